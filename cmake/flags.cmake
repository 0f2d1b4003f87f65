# Compiler flags for scant's own programs. None of them reaches a user's target.
if(NOT DEFINED CMAKE_CXX_STANDARD)
  set(CMAKE_CXX_STANDARD 17)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_library(scant_warnings INTERFACE)
target_compile_options(scant_warnings INTERFACE
  -Wall -Wextra -Wshadow -Wconversion $<$<BOOL:${SCANT_WERROR}>:-Werror>)

# The kernels unroll their own loops and are measured at -O2, which compiles faster than Release's -O3.
if(CMAKE_CXX_FLAGS_RELEASE STREQUAL "-O3 -DNDEBUG")
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
endif()

if(SCANT_SANITIZE)
  # -g1 gives reports their line numbers at a fraction of the cost of -g.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=address,undefined)
endif()
