# Each *_ops.cpp registers one family of ops.
file(GLOB ops CONFIGURE_DEPENDS *_ops.cpp)
add_executable(scant_replay host.cpp case.cpp main.cpp options.cpp timing.cpp ${ops})
target_link_libraries(scant_replay PRIVATE scant::io scant_warnings Threads::Threads)
scant_use_shared_kernels(scant_replay host.cpp)
set_target_properties(scant_replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

if(TARGET scant_rig)
  target_sources(scant_replay PRIVATE card.cpp)
  target_link_libraries(scant_replay PRIVATE scant_rig)
else()
  target_sources(scant_replay PRIVATE no_card.cpp)
endif()
