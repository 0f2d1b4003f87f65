# Takes nlohmann/json and GoogleTest from SCANT_DEPENDENCIES, a folder that `bootstrap.sh gpu-folder` fills.
find_package(Threads REQUIRED)

add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
target_include_directories(nlohmann_json::nlohmann_json INTERFACE "${SCANT_DEPENDENCIES}/include")

# From its three top sources, so that its own CMake files need not suit this machine's CMake.
set(scant_gtest_roots "${SCANT_DEPENDENCIES}/googletest/googletest" "${SCANT_DEPENDENCIES}/googletest/googlemock")
list(TRANSFORM scant_gtest_roots APPEND /include OUTPUT_VARIABLE scant_gtest_headers)

add_library(scant_gmock STATIC EXCLUDE_FROM_ALL
  "${SCANT_DEPENDENCIES}/googletest/googletest/src/gtest-all.cc"
  "${SCANT_DEPENDENCIES}/googletest/googlemock/src/gmock-all.cc")
add_library(GTest::gmock ALIAS scant_gmock)
target_include_directories(scant_gmock SYSTEM PUBLIC ${scant_gtest_headers} PRIVATE ${scant_gtest_roots})
target_compile_features(scant_gmock PUBLIC cxx_std_17)
target_compile_options(scant_gmock PRIVATE -O0)
target_link_libraries(scant_gmock PUBLIC Threads::Threads)

add_library(scant_gmock_main STATIC EXCLUDE_FROM_ALL "${SCANT_DEPENDENCIES}/googletest/googlemock/src/gmock_main.cc")
add_library(GTest::gmock_main ALIAS scant_gmock_main)
target_link_libraries(scant_gmock_main PUBLIC scant_gmock)
