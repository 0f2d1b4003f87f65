# For .ci/other_cpus.sh, whose cross build has no GoogleTest.
add_executable(scant_check_isas EXCLUDE_FROM_ALL check_isas.cpp)
target_link_libraries(scant_check_isas PRIVATE scant::scant scant_warnings)
scant_use_shared_kernels(scant_check_isas check_isas.cpp)
set_target_properties(scant_check_isas PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
