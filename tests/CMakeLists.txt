if(NOT TARGET GTest::gmock_main)
  find_package(GTest CONFIG REQUIRED)
endif()
find_package(OpenMP QUIET COMPONENTS CXX)

# Builds all that CTest runs.
add_custom_target(scant_tests)

# The only test files that compile kernels, and so the only ones that keep the build's full optimization.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(scant_test_support STATIC ${support_sources})
target_include_directories(scant_test_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(scant_test_support PUBLIC scant::scant scant_warnings GTest::gmock Threads::Threads)
scant_use_shared_kernels(scant_test_support support/contexts.cpp support/host_emulation.cpp)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(scant_test_support PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
endif()
# The emulation's vectors are wider than the target's, but never leave its file.
set_property(SOURCE support/host_emulation.cpp APPEND PROPERTY COMPILE_OPTIONS -Wno-psabi)

if(SCANT_SANITIZE)
  # AMX's emulation meets the kernels' memory only in memcpy, which the sanitizer still watches.
  set_property(SOURCE support/amx_emulation.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all -O2)
  # Making inputs and expected values would take most of a sanitized run.
  list(FILTER support_sources INCLUDE REGEX "(_oracle|/cache_problem|/formats|/gptq_layer|/grid|/inputs|/matrix)\\.cpp$")
  set_property(SOURCE ${support_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endif()

# What all test bodies are compiled with.
add_library(scant_test_flags INTERFACE)
target_link_libraries(scant_test_flags INTERFACE scant_quick_build
  scant::scant scant_warnings GTest::gmock Threads::Threads $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

# The headers that nearly every test includes, parsed once.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(scant_test_headers OBJECT "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
target_link_libraries(scant_test_headers PRIVATE scant_test_flags)
target_precompile_headers(scant_test_headers PRIVATE <gmock/gmock.h> <cmath> <functional> <scant/experts.hpp>)

# Makes scant_NAME_test from the files that SOURCES match, and has CTest list its tests as NAME.SUITE and NAME.TARGET.
function(scant_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  set(target scant_${name}_test)
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE scant_test_flags scant_test_support GTest::gmock_main ${arg_LIBRARIES})
  target_precompile_headers(${target} REUSE_FROM scant_test_headers)
  # These programs' files spend most of their time on the same templates, so their names must not clash.
  if(NOT DEFINED CMAKE_UNITY_BUILD AND NOT name MATCHES "^(emulator|programs)$")
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 13)
  endif()
  add_dependencies(scant_tests ${target})

  set(script "${CMAKE_CURRENT_BINARY_DIR}/${name}_suites")
  file(GENERATE OUTPUT "${script}_$<CONFIG>.cmake" CONTENT
    "include([[${PROJECT_SOURCE_DIR}/cmake/discover_suites.cmake]])
     scant_discover_suites(${name} [[${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:${target}>]])")
  if(scant_multi_config)
    set(config "\${CTEST_CONFIGURATION_TYPE}")
  else()
    set(config "${CMAKE_BUILD_TYPE}")
  endif()
  file(WRITE "${script}.cmake" "include(\"${script}_${config}.cmake\")")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}.cmake")
endfunction()

# Keeps a test that cannot run here in CTest's list.
function(scant_add_skipped_test name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped")
endfunction()

# open_card(), with which a suite runs on cards. Without it they are skipped, and the program loads no CUDA library.
add_library(scant_test_no_cards OBJECT cuda/no_machine.cpp)
target_link_libraries(scant_test_no_cards PRIVATE scant_test_flags scant_test_support)
set(cards scant_test_no_cards)
if(TARGET scant_fixture)
  add_library(scant_test_cards OBJECT cuda/machine.cpp)
  target_link_libraries(scant_test_cards PRIVATE scant_test_flags scant_test_support PUBLIC scant_fixture)
  set(cards scant_test_cards)
endif()

foreach(folder core format cpu)
  scant_add_tests(${folder} SOURCES ${folder}/*_test.cpp LIBRARIES scant_test_no_cards)
endforeach()
# It is a program of its own, since it replaces the allocator.
scant_add_tests(allocation SOURCES cpu/allocation/*_test.cpp LIBRARIES scant_test_no_cards)
scant_add_tests(ops SOURCES ops/*_test.cpp LIBRARIES ${cards})
foreach(op quant gptq matmul experts lora attention)
  scant_add_tests(${op} SOURCES ops/${op}/*_test.cpp LIBRARIES ${cards})
endforeach()
if(TARGET scant::io)
  scant_add_tests(io SOURCES io/*_test.cpp LIBRARIES scant::io scant_test_no_cards)
else()
  scant_add_skipped_test(io "nlohmann_json was not found")
endif()

if(TARGET scant_fixture)
  scant_add_tests(cuda SOURCES cuda/*_test.cpp LIBRARIES ${cards})
  scant_add_tests(emulator SOURCES emulator/*/*_test.cpp LIBRARIES scant_fixture)
  # Hopper and Blackwell between them have every recipe.
  add_test(NAME gpu_bench.sm_90 COMMAND scant_gpu_bench --emulate 90)
  add_test(NAME gpu_bench.sm_100 COMMAND scant_gpu_bench --emulate 100 --only dispatch)
  add_test(NAME gpu_bench.sweep COMMAND scant_gpu_bench --emulate 90 --sweep --only sweep-fp8-row)
  file(CONFIGURE OUTPUT peers.txt CONTENT "int4 1x136x256 int4pack 5.5\nattention 1x70x128 CUDNN 9\n")
  add_test(NAME gpu_bench.peers COMMAND scant_gpu_bench --emulate 90 --peers peers.txt --only versus-int4)
  add_dependencies(scant_tests scant_gpu_bench)
else()
  foreach(name cuda emulator gpu_bench)
    scant_add_skipped_test(${name} "${scant_no_cuda_reason}")
  endforeach()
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
  else()
    add_test(NAME emulated_cpu.${cpu}
      COMMAND ${SCANT_QEMU} -cpu ${cpu} $<TARGET_FILE:scant_cpu_test> --gtest_filter=Smoke.*)
    set_tests_properties(emulated_cpu.${cpu} PROPERTIES FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
  endif()
endforeach()

add_test(NAME quickstart.matches_readme COMMAND ${CMAKE_COMMAND} -P "${PROJECT_SOURCE_DIR}/cmake/check_readme.cmake")
if(TARGET scant_quickstart)
  add_test(NAME quickstart.prints_64 COMMAND scant_quickstart)
  set_tests_properties(quickstart.prints_64 PROPERTIES PASS_REGULAR_EXPRESSION "^y.0. = 64\n$")
  add_dependencies(scant_tests scant_quickstart)
else()
  scant_add_skipped_test(quickstart.prints_64 "SCANT_BUILD_EXAMPLES is off")
endif()

if(TARGET scant_cuda_quickstart)
  add_test(NAME cuda_quickstart.answers COMMAND scant_cuda_quickstart)
  add_test(NAME cuda_quickstart.prints_32 COMMAND scant_cuda_quickstart)
  set(no_card "^Gpu::open: there is no CUDA (driver|device)")
  set_tests_properties(cuda_quickstart.answers PROPERTIES PASS_REGULAR_EXPRESSION "^y.0. = ;${no_card}")
  set_tests_properties(cuda_quickstart.prints_32 PROPERTIES
    PASS_REGULAR_EXPRESSION "^y.0. = 32\n$" SKIP_REGULAR_EXPRESSION "${no_card}" LABELS gpu TIMEOUT 120)
  add_dependencies(scant_tests scant_cuda_quickstart)
else()
  scant_add_skipped_test(cuda_quickstart "it needs nvcc and SCANT_BUILD_EXAMPLES")
endif()

# The programs, run as a user runs them.
if(TARGET scant_demo)
  scant_add_tests(programs SOURCES programs/*_test.cpp LIBRARIES scant::io)
  target_compile_definitions(scant_programs_test PRIVATE
    SCANT_DEMO="$<TARGET_FILE:scant_demo>" SCANT_REPLAY="$<TARGET_FILE:scant_replay>"
    SCANT_HAS_CUDA=$<TARGET_EXISTS:scant::cuda>)
  add_dependencies(scant_tests scant_demo scant_replay)
else()
  scant_add_skipped_test(programs "the demo is not built")
endif()

include(consumer/tests.cmake)
include(docs/tests.cmake)
