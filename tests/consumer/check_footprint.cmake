# Fails the configure step if scant gave its parent anything but its INTERFACE targets.
function(expect_empty what list)
  if(list)
    message(FATAL_ERROR "scant added ${what} to its parent: ${list}")
  endif()
endfunction()

get_directory_property(targets DIRECTORY "${scant_SOURCE_DIR}" BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM targets scant_scant scant_io scant_cuda scant_cuda_dlopen)
expect_empty(targets "${targets}")

foreach(property SUBDIRECTORIES TESTS)
  get_directory_property(entries DIRECTORY "${scant_SOURCE_DIR}" ${property})
  expect_empty(${property} "${entries}")
endforeach()

foreach(property COMPILE_OPTIONS COMPILE_DEFINITIONS LINK_OPTIONS LINK_LIBRARIES)
  get_target_property(entries scant::scant INTERFACE_${property})
  expect_empty(${property} "${entries}")
endforeach()

get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
list(REMOVE_ITEM languages CXX)
expect_empty(languages "${languages}")

expect_empty("a build type" "${CMAKE_BUILD_TYPE}")

get_cmake_property(cache_added CACHE_VARIABLES)
list(REMOVE_ITEM cache_added ${cache_before})
list(FILTER cache_added EXCLUDE REGEX "^(SCANT_|scant_|FETCHCONTENT_|CMAKE_PROJECT_|nlohmann_json_DIR$|FIND_PACKAGE_)")
list(FILTER cache_added EXCLUDE REGEX "^(CUDAToolkit_|CUDA_)")
expect_empty("cache entries" "${cache_added}")
