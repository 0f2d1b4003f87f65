# A strict parent project. With SCANT_CHECKOUT it takes scant through FetchContent, else through find_package.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

find_package(Threads REQUIRED)
add_compile_options(-Wall -Wextra -Werror -fno-exceptions -fno-rtti)

if(SCANT_CHECKOUT)
  include(FetchContent)
  get_cmake_property(cache_before CACHE_VARIABLES)
  FetchContent_Declare(scant SOURCE_DIR "${SCANT_CHECKOUT}")
  FetchContent_MakeAvailable(scant)
  include(check_footprint.cmake)
  add_executable(consumer first.cpp second.cpp)
  set(include_dir "${SCANT_CHECKOUT}/include")
else()
  find_package(scant ${SCANT_EXPECTED_VERSION} EXACT CONFIG REQUIRED)
  add_executable(consumer installed.cpp)
  get_target_property(include_dir scant::scant INTERFACE_INCLUDE_DIRECTORIES)
endif()

target_link_libraries(consumer PRIVATE scant::scant Threads::Threads)

# Every source file gets every public header that needs no toolkit, including those added after this test was written.
file(GLOB headers RELATIVE "${include_dir}" CONFIGURE_DEPENDS "${include_dir}/scant/*.hpp")
if(EXPECT_IO)
  target_link_libraries(consumer PRIVATE scant::io)
else()
  list(REMOVE_ITEM headers scant/io.hpp)
endif()
list(REMOVE_ITEM headers scant/cuda.hpp)
list(TRANSFORM headers PREPEND "SHELL:-include ")
target_compile_options(consumer PRIVATE ${headers})

if(EXPECT_CUDA)
  add_subdirectory(cuda)
elseif(TARGET scant::cuda OR TARGET scant::cuda_dlopen)
  message(FATAL_ERROR "scant defined its CUDA targets where there should be none")
endif()
