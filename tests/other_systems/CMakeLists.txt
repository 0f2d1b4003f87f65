# A parent project, which .ci/other_systems.sh builds with other toolchains.
cmake_minimum_required(VERSION 3.21)
project(rewrite LANGUAGES CXX)

if(JSON_INCLUDE_DIR)
  add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
  target_include_directories(nlohmann_json::nlohmann_json INTERFACE "${JSON_INCLUDE_DIR}")
endif()
add_subdirectory(../.. scant)
find_package(Threads REQUIRED)
add_executable(rewrite rewrite.cpp)
target_link_libraries(rewrite PRIVATE scant::io Threads::Threads)
target_compile_options(rewrite PRIVATE -Wall -Wextra -Wshadow -Wconversion -Werror)
