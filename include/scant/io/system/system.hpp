// What scant::io needs of the operating system beyond std::filesystem. Each system's file defines the same names.
#pragma once

#ifdef _WIN32
#include "scant/io/system/windows.hpp"
#else
#include "scant/io/system/posix.hpp"
#endif
