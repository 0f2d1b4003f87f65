// Runs one of the project's programs in a folder of its own.
#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include "io/files.hpp"

namespace scant::test {

#ifdef SCANT_LLM
inline const std::string llm_program = SCANT_LLM;
#else
inline const std::string llm_program;
#endif

struct Outcome {
  int status;  // -1 if a signal ended it
  std::string out;
  std::string err;
};

class ProgramTest : public InScratchFolder {
 protected:
  // The shell splits the arguments.
  Outcome run(const std::string& program, const std::string& arguments) const {
    const std::string command = "cd " + quoted(folder()) + " && " + quoted(program) + " " + arguments + " >out 2>err";
    const int status = std::system(command.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, contents("out"), contents("err")};
  }

 private:
  static std::string quoted(const std::string& word) {
    std::string text = "'";
    for (const char c : word) text += c == '\'' ? "'\\''" : std::string(1, c);
    return text + "'";
  }
};

}  // namespace scant::test
