// One conformance case, as the function that replays its op sees it.
#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "machine.hpp"
#include "options.hpp"
#include "scant/exceptions.hpp"
#include "timing.hpp"

namespace scant::io {
class Adapter;
class Safetensors;
}  // namespace scant::io

namespace replay {

// Whatever the library refuses is thrown as a scant::Error.
class Case {
 public:
  Case(const Options& options, Machine& machine);

  // Calls the function that is registered for the case's op.
  void replay();

  // For an op that no card runs: from now on, the case is on the host.
  void stay_on_host();

  const scant::Context& context() const { return machine_->context(); }
  // Gives the context a workspace of a plan's size.
  void reserve(int64_t bytes) { machine_->reserve(bytes); }
  std::string_view backend() const { return host_ ? std::string_view("cpu") : options_.backend; }
  scant::Activations activations() const { return options_.activations; }

  // A value of the metadata. A key with no fallback must be there.
  std::string text(const std::string& key, const char* fallback = nullptr) const;

  template <class Enum>
  Enum choice(const std::string& key, const char* fallback = nullptr) const {
    return scant::or_throw(scant::parse<Enum>(text(key, fallback)));
  }

  template <class Number>
  Number number(const std::string& key, const char* fallback = nullptr) const {
    return parse_number<Number>(key, text(key, fallback));
  }

  // in.NAME on the context's device, or an absent view: the library says whether the op can do without it.
  scant::View input(const std::string& name);

  // What follows in.PREFIX in the names that start with it.
  std::vector<std::string> inputs_after(const std::string& prefix) const;

  // The adapter file whose keys are in.file.KEY, with the metadata's config.
  scant::io::Adapter adapter();

  // A contiguous result of the library's own, which must live until run() has written it as out.NAME.
  void output(const std::string& name, const scant::View& result) { outputs_["out." + name] = result; }

  // The same for one that is on the host, which may go at once.
  void output_from_host(const std::string& name, const scant::View& result) { output(name, uploaded(result)); }

  // The device's memory that run() writes to the file as out.NAME.
  scant::MutView output(const std::string& name, scant::DType dtype, const scant::Dims& shape);

  // Bytes on the context's device, as for a repacked weight.
  scant::MutView storage(int64_t bytes) { return machine_->allocate(bytes); }

  // Makes the call once and writes the outputs, then times it if that was asked for, and prints the report.
  void run(const std::string& kernel, const Weights& weights, const Prepare& prepare);

 private:
  scant::MutView uploaded(const scant::View& host);
  void write_outputs() const;

  const Options& options_;
  Machine* machine_;
  std::unique_ptr<Machine> host_;                        // in a card's place
  std::shared_ptr<const scant::io::Safetensors> given_;  // by pointer, so that only case.cpp compiles the JSON parser
  std::map<std::string, scant::View> outputs_;
};

// A file adds its ops by defining one of these.
struct Family {
  using Op = void (*)(Case&);
  Family(std::initializer_list<std::pair<const std::string, Op>> ops);
};

}  // namespace replay
