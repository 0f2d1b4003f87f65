// One conformance case, as the function that replays its op sees it.
#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "options.hpp"
#include "scant/core/resolver.hpp"
#include "scant/core/tensor.hpp"
#include "scant/exceptions.hpp"
#include "timing.hpp"

namespace scant::io {
class Safetensors;
}

namespace replay {

// Whatever the library refuses is thrown as a scant::Error.
class Case {
 public:
  Case(const Options& options, const scant::Context& context);

  // Calls the function that is registered for the case's op.
  void replay();

  const scant::Context& context() const { return context_; }
  std::string_view backend() const { return options_.backend; }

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

  // in.NAME, or an absent view: the library says whether the op can do without it.
  scant::View input(const std::string& name) const;

  // Memory that run() writes to the file as out.NAME.
  scant::MutView output(const std::string& name, scant::DType dtype, const scant::Dims& shape);

  // Makes the call once and writes the outputs, then times it if that was asked for, and prints the report.
  void run(const scant::Resolution& chosen, const Views& weights, const Prepare& prepare);

 private:
  const Options& options_;
  const scant::Context& context_;
  std::shared_ptr<const scant::io::Safetensors> given_;  // by pointer, so that only case.cpp compiles the JSON parser
  std::map<std::string, scant::Tensor> outputs_;
};

// A file adds its ops by defining one of these.
struct Family {
  using Op = void (*)(Case&);
  Family(std::initializer_list<std::pair<const std::string, Op>> ops);
};

}  // namespace replay
