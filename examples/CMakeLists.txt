add_executable(scant_quickstart quickstart.cpp)
target_link_libraries(scant_quickstart PRIVATE scant::scant scant_warnings)
scant_use_shared_kernels(scant_quickstart quickstart.cpp)

if(TARGET scant::io)
  add_executable(scant_demo demo/main.cpp demo/converted.cpp demo/measure.cpp demo/model.cpp demo/report.cpp)
  target_link_libraries(scant_demo PRIVATE scant::io scant_warnings Threads::Threads)
  scant_use_shared_kernels(scant_demo demo/main.cpp)
endif()

# It compiles every kernel once more, so CI spends that on an architecture that scant_rig does not have.
set(SCANT_EXAMPLE_ARCHITECTURES "" CACHE STRING "For scant_cuda_quickstart, in place of CMAKE_CUDA_ARCHITECTURES")
mark_as_advanced(SCANT_EXAMPLE_ARCHITECTURES)
if(scant_has_nvcc)
  add_executable(scant_cuda_quickstart cuda_quickstart.cu)
  target_link_libraries(scant_cuda_quickstart PRIVATE scant::cuda scant_warnings)
  if(SCANT_EXAMPLE_ARCHITECTURES)
    set_property(TARGET scant_cuda_quickstart
      PROPERTY CUDA_ARCHITECTURES ${SCANT_EXAMPLE_ARCHITECTURES} ${scant_local_architectures})
  endif()
endif()
