# scant_rig: emulated and real NVIDIA cards for scant_replay, the tests and the GPU benchmark, which so share one build
# of the kernels. It needs no GoogleTest.
set(scant_tests_dir "${PROJECT_SOURCE_DIR}/tests")
file(GLOB scant_rig_sources CONFIGURE_DEPENDS
  "${scant_tests_dir}/emulator/cuda/*.cpp" "${scant_tests_dir}/emulator/cublaslt/*.cpp" "${scant_tests_dir}/rig/*.cpp")
list(FILTER scant_rig_sources EXCLUDE REGEX "(_test|/no_hardware)\\.cpp$")
if(scant_has_nvcc)
  file(GLOB scant_hardware_sources CONFIGURE_DEPENDS "${scant_tests_dir}/rig/*.cu")
  # It has no kernels, and nvcc would parse it again for each architecture.
  set_source_files_properties("${scant_tests_dir}/rig/hardware.cu" PROPERTIES LANGUAGE CXX)
else()
  set(scant_hardware_sources "${scant_tests_dir}/rig/no_hardware.cpp")
endif()

add_library(scant_rig STATIC ${scant_hardware_sources} ${scant_rig_sources})
target_include_directories(scant_rig PUBLIC "${scant_tests_dir}")
target_link_libraries(scant_rig PUBLIC scant::cuda scant_warnings Threads::Threads)

# For kernels that are compiled for the host: they round each step as written, and read memory through any type.
target_compile_options(scant_rig PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-strict-aliasing>")
