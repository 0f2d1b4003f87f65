# Each *_ops.cpp registers one family of ops.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(scant_replay ${sources})
target_link_libraries(scant_replay PRIVATE scant::io scant_warnings Threads::Threads)
set_target_properties(scant_replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
