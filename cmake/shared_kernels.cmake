# One copy of the CPU kernels for the examples, scant_replay and the tests.
add_library(scant_shared_kernels STATIC EXCLUDE_FROM_ALL "${CMAKE_CURRENT_LIST_DIR}/shared_kernels.cpp")
target_link_libraries(scant_shared_kernels PRIVATE scant::scant scant_warnings)

# `source` is the target's file that makes a context.
function(scant_use_shared_kernels target source)
  target_link_libraries(${target} PRIVATE scant_shared_kernels)
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS "-include${PROJECT_SOURCE_DIR}/cmake/shared_kernels.hpp")
endfunction()
