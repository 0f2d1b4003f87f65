if(NOT TARGET scant::io)
  return()
endif()
get_target_property(io_definitions scant::io INTERFACE_COMPILE_DEFINITIONS)
if(NOT "SCANT_USE_PCRE2" IN_LIST io_definitions)
  message(STATUS "scant: the example engine's tokenizer needs PCRE2, so there is no scant_llm")
  return()
endif()

# What runs before the first token.
add_library(scant_llm_setup STATIC
  config.cpp files.cpp format.cpp load.cpp modules.cpp options.cpp rope.cpp splitter.cpp tokenizer.cpp)
target_link_libraries(scant_llm_setup PUBLIC scant::io scant_warnings Threads::Threads)
target_compile_definitions(scant_llm_setup PUBLIC PCRE2_CODE_UNIT_WIDTH=8)
find_library(SCANT_UTF8PROC utf8proc)
if(SCANT_UTF8PROC)
  target_link_libraries(scant_llm_setup PRIVATE ${SCANT_UTF8PROC})
  target_compile_definitions(scant_llm_setup PRIVATE SCANT_LLM_UTF8PROC)
endif()

add_executable(scant_llm commands.cpp cpu.cpp main.cpp sampler.cpp sequence.cpp)
scant_use_shared_kernels(scant_llm cpu.cpp)
target_compile_options(scant_llm PRIVATE -fopenmp-simd)  # for the pragmas of norms and RoPE; it links nothing
# Last, so that the linker keeps the optimized copy of each inline function.
target_link_libraries(scant_llm PRIVATE scant_llm_setup)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  # Most of each file's time would go on the same headers, and on optimizing readers that run once.
  target_compile_options(scant_llm_setup PRIVATE -Og)
  set_target_properties(scant_llm scant_llm_setup PROPERTIES UNITY_BUILD ON)
endif()

add_dependencies(scant_demos scant_llm)
if(SCANT_BUILD_TESTS)
  # tests/ is read after this folder.
  cmake_language(DEFER DIRECTORY "${PROJECT_SOURCE_DIR}" CALL
    target_compile_definitions scant_programs_test PRIVATE SCANT_LLM="$<TARGET_FILE:scant_llm>")
  cmake_language(DEFER DIRECTORY "${PROJECT_SOURCE_DIR}" CALL add_dependencies scant_tests scant_llm)
endif()
