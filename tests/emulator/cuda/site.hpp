// A place in a kernel's source. It tells collectives apart, and shows where a fault was.
#pragma once

namespace scant::test::emulator {

struct Site {
  // As a default argument, it is the place of the call.
  static constexpr Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }

  const char* file = "";
  int line = 0;
};

}  // namespace scant::test::emulator
