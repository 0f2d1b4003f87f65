# Enables nvcc for scant's own programs. Sets scant_has_nvcc, or else scant_no_nvcc_reason.
include(CheckLanguage)

set(scant_has_nvcc FALSE)
if(NOT scant_has_cuda)
  set(scant_no_nvcc_reason "${scant_no_cuda_reason}")
  return()
elseif(NOT SCANT_NVCC)
  set(scant_no_nvcc_reason "SCANT_NVCC is off")
  return()
endif()

# The toolkit is also found where its bin/ is not on the PATH.
if(NOT DEFINED ENV{CUDACXX} AND CUDAToolkit_NVCC_EXECUTABLE)
  set(ENV{CUDACXX} "${CUDAToolkit_NVCC_EXECUTABLE}")
endif()
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  set(scant_no_nvcc_reason "nvcc was not found, or does not work with this host compiler")
  message(STATUS "scant: ${scant_no_nvcc_reason}, so the CUDA kernels are only emulated")
  return()
endif()

# Those of this machine's cards that both scant and nvcc take, as in "89-real".
function(scant_find_local_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE cards ERROR_QUIET TIMEOUT 30)
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${cards}")
  string(REPLACE "." "" cards "${cards}")
  set(found "")
  foreach(sm IN LISTS cards)
    if(sm GREATER_EQUAL 80 AND known MATCHES "sm_${sm}\n")
      if(sm EQUAL 90 AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
        set(sm 90a)  # for wgmma
      endif()
      list(APPEND found ${sm}-real)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES found)
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

# Each architecture compiles every kernel again. With no card to go by, sm_80's PTX serves all later ones.
scant_find_local_architectures(scant_local_architectures)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  if(scant_local_architectures)
    set(CMAKE_CUDA_ARCHITECTURES "${scant_local_architectures}" CACHE STRING "CUDA architectures")
  else()
    set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "CUDA architectures")
  endif()
endif()

enable_language(CUDA)
set(scant_has_nvcc TRUE)
