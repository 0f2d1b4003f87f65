find_package(benchmark REQUIRED)

# The report lists the works in the order of their files here.
add_executable(scant_bench
  main.cpp
  limits.cpp
  harness/accuracy.cpp
  harness/context.cpp
  harness/data.cpp
  harness/flags.cpp
  harness/machine.cpp
  harness/measure.cpp
  harness/report.cpp
  harness/rows.cpp
  harness/table.cpp
  harness/unguarded.cpp
  works/common.cpp
  works/formats.cpp
  works/model.cpp
  works/model_accuracy.cpp
  works/matmul.cpp
  works/cliffs.cpp
  works/guard.cpp
  works/quantize.cpp
  works/pack.cpp)
target_include_directories(scant_bench PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(scant_bench PRIVATE scant::io scant_warnings benchmark::benchmark Threads::Threads)

string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
string(STRIP "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${config}}" flags)
set_source_files_properties(harness/machine.cpp PROPERTIES COMPILE_DEFINITIONS
  "SCANT_BENCH_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${flags}\"")

scant_use_shared_kernels(scant_bench harness/context.cpp)

include(peers/peers.cmake)

# A family with a folder of its own adds its sources to scant_bench, and to scant_bench_torch if that target exists.
file(GLOB families CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/*/sources.cmake")
foreach(family IN LISTS families)
  include(${family})
endforeach()

# Every work runs and gives the right numbers. The timings mean nothing at this size.
add_test(NAME bench.smoke
  COMMAND scant_bench --set=all --shape=136x256 --side=scant --rounds=1 --turn-ms=1 --cold-mb=1)
