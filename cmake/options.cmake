# The options of a top-level build.
get_property(scant_multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
if(NOT scant_multi_config AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release, RelWithDebInfo or MinSizeRel" FORCE)
endif()

# Installing the headers or building the demo must not need GoogleTest. Asking for the tests does.
if(NOT DEFINED SCANT_BUILD_TESTS AND NOT TARGET GTest::gmock_main)
  find_package(GTest CONFIG QUIET)
  if(NOT TARGET GTest::gmock_main)
    message(STATUS "scant: GoogleTest with GoogleMock was not found, so SCANT_BUILD_TESTS is off")
    set(SCANT_BUILD_TESTS OFF CACHE BOOL "Build the test suite")
  endif()
endif()

option(SCANT_BUILD_TESTS "Build the test suite" ON)
option(SCANT_BUILD_EXAMPLES "Build the quickstart and the demo" ON)
option(SCANT_BUILD_BENCH "Build the benchmarks" OFF)
option(SCANT_BUILD_INTEROP "Build the tests against files that PyTorch and its tools write" OFF)
option(SCANT_NVCC "Compile the CUDA kernels with nvcc, where it is found; without it they are only emulated" ON)
option(SCANT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
set(SCANT_DEPENDENCIES "" CACHE PATH "A folder from `bootstrap.sh gpu-folder`, in place of installed libraries")
option(SCANT_WERROR "Make warnings errors; off so that a newer compiler cannot break a user's build" OFF)
