#include "harness/flags.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace bench {
namespace {

Flags& current() {
  static Flags value;
  return value;
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

int number(const std::string& flag, const std::string& text, int min) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc() && stop == end && value >= min) return value;
  throw std::runtime_error(flag + " has \"" + text + "\", but needs a whole number from " + std::to_string(min));
}

Shape shape(const std::string& text) {
  const std::vector<std::string> sizes = split(text, 'x');
  if (sizes.size() != 2) throw std::runtime_error("--shape has \"" + text + "\", but needs NxK, as in 4096x11008");
  return {0, number("--shape", sizes[0], 1), number("--shape", sizes[1], 1)};
}

std::string choice(const std::string& flag, const std::string& text, const std::string& choices) {
  if (matches(split(choices, '|'), text)) return text;
  throw std::runtime_error(flag + " has \"" + text + "\", but needs " + choices);
}

bool read_switch(Flags& f, const std::string& arg) {
  const std::pair<const char*, bool*> switches[] = {{"--accuracy", &f.accuracy},
                                                    {"--details", &f.details},
                                                    {"--csv", &f.csv},
                                                    {"--list", &f.list},
                                                    {"--help", &f.help}};
  for (const auto& [name, value] : switches) {
    if (arg != name) continue;
    *value = true;
    return true;
  }
  return false;
}

void read_value(Flags& f, const std::string& flag, const std::string& value) {
  if (flag == "--set") {
    f.set = choice(flag, value, "target|sweep|all");
  } else if (flag == "--work") {
    f.works = split(value, ',');
  } else if (flag == "--side") {
    f.sides = split(value, ',');
  } else if (flag == "--m") {
    for (const std::string& each : split(value, ',')) f.ms.push_back(number(flag, each, 1));
  } else if (flag == "--shape") {
    for (const std::string& each : split(value, ',')) f.shapes.push_back(shape(each));
  } else if (flag == "--isa") {
    f.isa = value;
  } else if (flag == "--layers") {
    f.layers = value;
  } else if (flag == "--threads") {
    f.threads = number(flag, value, 1);
  } else if (flag == "--rounds") {
    f.rounds = number(flag, value, 1);
  } else if (flag == "--turn-ms") {
    f.turn_ms = number(flag, value, 1);
  } else if (flag == "--cold-mb") {
    f.cold_mb = number(flag, value, 0);
  } else {
    throw std::runtime_error("there is no flag " + flag + "; see --help");
  }
}

}  // namespace

const char* usage() {
  return R"(usage: scant_bench [FLAG...]
Times scant, its peers and the machine's limits in turns. Progress goes to stderr, a Markdown report to stdout.
A LIST is separated by commas, and names may be shell patterns.

  --set=NAME     target (default), sweep (many M, odd shapes, more works) or all
  --work=LIST    only these works, as in nvfp4,'fp8-*'; --list shows the names
                 attention-long, a million tokens within 4 GiB, runs only when it is named alone
  --m=LIST       these numbers of rows in place of the set's; leaves out the quantizers and attention
  --shape=LIST   these weight shapes NxK in place of the set's
  --side=LIST    only these sides: scant, ik, ggml, torch, onednn, limit, or a full name such as limit-read
  --isa=NAME     hold scant to an ISA, such as avx2
  --layers=FILE  adds the works guard-model-*, over the layers that bench/capture_layers.py wrote
  --threads=N    for every side (2)
  --rounds=N     turns that each side takes; the median counts (9)
  --turn-ms=N    the length of a turn (40)
  --cold-mb=N    cold data rotates over this many MiB; 0 keeps one copy (512)
  --accuracy     time nothing; print our error beside ggml's, with and without outlier channels in x;
                 with --layers, that of the works *-a8 on the model's own activations
  --details      add a table of every side, with its best turn and its spread
  --csv          print the rows as CSV, as in docs/speed.csv, in place of the report
  --list         print the selected rows and their sides, and measure nothing
)";
}

void read_flags(const std::vector<std::string>& args) {
  for (std::size_t i = 0; i < args.size(); ++i) {
    const std::string& arg = args[i];
    if (read_switch(current(), arg)) continue;
    if (const std::size_t equals = arg.find('='); equals != std::string::npos) {
      read_value(current(), arg.substr(0, equals), arg.substr(equals + 1));
    } else {
      read_value(current(), arg, ++i < args.size() ? args[i] : "");
    }
  }
}

const Flags& flags() { return current(); }

bool matches(const std::vector<std::string>& patterns, const std::string& name) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const std::string& pattern) { return fnmatch(pattern.c_str(), name.c_str(), 0) == 0; });
}

}  // namespace bench
