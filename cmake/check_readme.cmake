# cmake -P check_readme.cmake: fails unless the README's first C++ block is examples/quickstart.cpp.
file(READ "${CMAKE_CURRENT_LIST_DIR}/../README.md" readme)
file(READ "${CMAKE_CURRENT_LIST_DIR}/../examples/quickstart.cpp" program)

string(REGEX MATCH "```(cpp|c\\+\\+)\n([^`]*)```" block "${readme}")
if(NOT "${CMAKE_MATCH_2}" STREQUAL "${program}")
  message(FATAL_ERROR "The first C++ block of README.md is not examples/quickstart.cpp. It reads:\n${block}")
endif()
