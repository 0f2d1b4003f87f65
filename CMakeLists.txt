cmake_minimum_required(VERSION 3.21)
project(scant VERSION 0.1.0 LANGUAGES CXX)

add_library(scant_scant INTERFACE)
add_library(scant::scant ALIAS scant_scant)
target_include_directories(scant_scant INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(scant_scant INTERFACE cxx_std_17)

find_package(nlohmann_json 3.9 QUIET)
if(TARGET nlohmann_json::nlohmann_json)
  add_library(scant_io INTERFACE)
  add_library(scant::io ALIAS scant_io)
  target_link_libraries(scant_io INTERFACE scant::scant nlohmann_json::nlohmann_json)
endif()
