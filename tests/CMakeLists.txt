find_package(GTest CONFIG REQUIRED)
find_package(OpenMP QUIET COMPONENTS CXX)
include(GoogleTest)

# Builds all that CTest runs.
add_custom_target(scant_tests)

# The only test files that compile kernels, and so the only ones that keep the build's full optimization.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(scant_test_support STATIC ${support_sources})
target_include_directories(scant_test_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(scant_test_support PUBLIC scant::scant scant_warnings GTest::gmock Threads::Threads)

# Makes scant_FOLDER_test from FOLDER/*_test.cpp, linked with any further arguments.
function(scant_add_test_folder folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(NOT sources)
    return()
  endif()
  string(MAKE_C_IDENTIFIER scant_${folder}_test target)
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE
    scant_test_support GTest::gmock_main $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX> ${ARGN})
  # Test bodies take far longer to optimize than to run.
  target_compile_options(${target} PRIVATE -O0)
  gtest_discover_tests(${target} TEST_PREFIX ${folder}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  add_dependencies(scant_tests ${target})
endfunction()

# Keeps a test that cannot run here in CTest's list.
function(scant_add_skipped_test name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped")
endfunction()

foreach(folder core quant matmul cpu)
  scant_add_test_folder(${folder})
endforeach()
scant_add_test_folder(matmul/allocation)  # apart, since it replaces the allocator
if(TARGET scant::io)
  scant_add_test_folder(io scant::io)
else()
  scant_add_skipped_test(io "nlohmann_json was not found")
endif()

# A default build must pick its instructions at run time: Haswell stops at AVX2, and Nehalem has no AVX.
find_program(SCANT_QEMU qemu-x86_64)
foreach(cpu Haswell Nehalem)
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    scant_add_skipped_test(emulated_cpu.${cpu} "this is not an x86-64 build")
  elseif(SCANT_SANITIZE)
    scant_add_skipped_test(emulated_cpu.${cpu} "AddressSanitizer does not run under qemu")
  elseif(NOT SCANT_QEMU)
    scant_add_skipped_test(emulated_cpu.${cpu} "qemu-x86_64 (package qemu-user) was not found")
  elseif(TARGET scant_matmul_test)
    add_test(NAME emulated_cpu.${cpu}
      COMMAND ${SCANT_QEMU} -cpu ${cpu} $<TARGET_FILE:scant_matmul_test> --gtest_filter=Smoke*:*/Smoke*)
    set_tests_properties(emulated_cpu.${cpu} PROPERTIES FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
  endif()
endforeach()
