# Each NAME.cpp here is the program scant_NAME, and a test that passes if it exits with 0.
add_custom_target(scant_examples)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  file(STRINGS "${source}" needs_io REGEX "^#include .scant/io")
  if(needs_io AND NOT TARGET scant::io)
    continue()
  endif()
  add_executable(scant_${name} "${source}")
  target_link_libraries(scant_${name} PRIVATE scant::scant scant_warnings Threads::Threads)
  if(needs_io)
    target_link_libraries(scant_${name} PRIVATE scant::io)
  endif()
  scant_use_shared_kernels(scant_${name} "${source}")
  add_dependencies(scant_examples scant_${name})
  if(SCANT_BUILD_TESTS AND NOT name STREQUAL "quickstart")  # tests/ checks what that one prints
    add_test(NAME example.${name} COMMAND scant_${name})
  endif()
endforeach()
if(SCANT_BUILD_TESTS)
  # tests/, which defines scant_tests, may be read after this folder.
  cmake_language(DEFER DIRECTORY "${PROJECT_SOURCE_DIR}" CALL add_dependencies scant_tests scant_examples)
endif()

if(TARGET scant::io)
  add_executable(scant_demo demo/main.cpp demo/converted.cpp demo/measure.cpp demo/model.cpp demo/report.cpp)
  target_link_libraries(scant_demo PRIVATE scant::io scant_warnings Threads::Threads)
  scant_use_shared_kernels(scant_demo demo/main.cpp)
  # What cmake/bootstrap.sh demo runs.
  add_custom_target(scant_demos DEPENDS scant_demo)
endif()

# It compiles every kernel once more, so CI spends that on an architecture that scant_fixture does not have.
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

add_subdirectory(llm)
add_subdirectory(mpi)
