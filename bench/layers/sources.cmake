target_sources(scant_bench PRIVATE layers/experts.cpp layers/kv.cpp layers/problems.cpp)
if(TARGET scant_bench_torch)
  target_sources(scant_bench_torch PRIVATE peers/torch_kv.cpp)
endif()
