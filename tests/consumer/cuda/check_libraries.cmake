# cmake -DPROGRAM=FILE -DEXPECTED=NAME -P check_libraries.cmake: fails unless NAME, or nothing if it is empty, is all
# that the program needs of cuBLASLt and the CUDA runtime to start.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${PROGRAM}"
  RESOLVED_DEPENDENCIES_VAR resolved UNRESOLVED_DEPENDENCIES_VAR unresolved)
string(REGEX MATCHALL "libcublasLt|libcudart" needed "${resolved};${unresolved}")
if(NOT "${needed}" STREQUAL "${EXPECTED}")
  message(FATAL_ERROR "${PROGRAM} needs \"${needed}\" to start, but should need \"${EXPECTED}\"")
endif()
