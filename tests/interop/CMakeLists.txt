if(NOT TARGET scant::io)
  message(FATAL_ERROR "SCANT_BUILD_INTEROP needs scant::io, and so nlohmann_json")
endif()
find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_executable(scant_interop_client client.cpp adapters.cpp)
target_link_libraries(scant_interop_client PRIVATE scant::io scant_warnings Threads::Threads)
scant_use_shared_kernels(scant_interop_client client.cpp)

if(TARGET scant_llm)
  set(llm_option "--llm=$<TARGET_FILE:scant_llm>")
endif()

# A target and not a test, so that the quick suite never waits for PyTorch.
add_custom_target(scant_interop
  COMMAND Python3::Interpreter -B -m pytest -q -rs -p no:cacheprovider "${CMAKE_CURRENT_SOURCE_DIR}"
          "--client=$<TARGET_FILE:scant_interop_client>" ${llm_option}
  DEPENDS scant_interop_client scant_replay USES_TERMINAL VERBATIM)
