#include "options.hpp"

#include "scant/exceptions.hpp"

namespace replay {
namespace {

template <class Number>
Number in_range(const std::string& option, const std::string& text, int min, int max) {
  const auto value = parse_number<Number>(option, text);
  if (value >= min && value <= max) return value;
  throw UsageError(option + " is " + text + ", but must be from " + std::to_string(min) + " to " + std::to_string(max));
}

void set_option(Options& options, const std::string& option, const std::string& value) {
  if (option == "--backend") {
    options.emulated = value == "cuda-emulated";
    options.backend = options.emulated ? "cuda" : value;
  } else if (option == "--sm") {
    const int sm = options.sm = parse_number<int>(option, value);
    if (sm != 80 && sm != 89 && sm != 90 && sm != 100 && sm != 120) {
      throw UsageError(option + " is " + value + ", but must be 80, 89, 90, 100 or 120");
    }
  } else if (option == "--isa") {
    options.max_isa = scant::or_throw(scant::parse<scant::cpu::Isa>(value));
  } else if (option == "--activations") {
    options.activations = scant::or_throw(scant::parse<scant::Activations>(value));
  } else if (option == "--threads") {
    options.threads = in_range<int>(option, value, 1, 1024);
  } else if (option == "--time") {
    options.seconds = in_range<double>(option, value, 0, 3600);
  } else if (option == "--cold-mb") {
    options.cold_bytes = in_range<int64_t>(option, value, 0, 1 << 20) << 20;
  } else {
    throw UsageError("there is no option " + option + "; see --help");
  }
}

}  // namespace

const char* const usage = R"(usage: scant_replay GIVEN.safetensors WRITTEN.safetensors [options]

Runs the op that GIVEN's metadata names on its in.* tensors, and writes the results as out.*.
The last line printed is JSON: kernel, launches and, with --time, median_ms.

  --backend NAME   cpu (default), reference, cuda or cuda-emulated
  --sm N           the architecture of cuda-emulated: 80, 89, 90 (default), 100 or 120
  --isa NAME       use nothing above it: scalar; avx2, avx_vnni, avx512 or amx; neon, neon_dot, neon_i8mm or
                   neon_bf16 (default: the best but amx)
  --activations A  auto (default) or int8, for products with a dense x
  --threads N      default 1
  --time SECONDS   repeat the call for that long
  --cold-mb N      with --time: rotate over enough copies of the weights or input to fill N MiB

Exit status: 0 on success, 2 if the library refuses or there is no card, 1 for a malformed command or case.
)";

Options parse_options(const std::vector<std::string>& arguments) {
  Options options;
  std::vector<std::string> files;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument.rfind("--", 0) != 0) {
      files.push_back(argument);
    } else if (++i < arguments.size()) {
      set_option(options, argument, arguments[i]);
    } else {
      throw UsageError(argument + " has no value; see --help");
    }
  }
  if (files.size() != 2) throw UsageError("two files are needed, GIVEN and WRITTEN; see --help");
  if (options.cold_bytes != 0 && !options.seconds) throw UsageError("--cold-mb needs --time");
  options.given = files[0];
  options.written = files[1];
  return options;
}

}  // namespace replay
