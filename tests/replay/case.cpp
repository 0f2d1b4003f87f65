#include "case.hpp"

#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

#include "scant/io.hpp"

namespace replay {
namespace {

std::map<std::string, Family::Op>& registered_ops() {
  static std::map<std::string, Family::Op> ops;
  return ops;
}

}  // namespace

Family::Family(std::initializer_list<std::pair<const std::string, Op>> ops) { registered_ops().insert(ops); }

Case::Case(const Options& options, const scant::Context& context)
    : options_(options),
      context_(context),
      given_(std::make_shared<scant::io::Safetensors>(scant::or_throw(scant::io::Safetensors::open(options.given)))) {}

void Case::replay() {
  const auto op = registered_ops().find(text("op"));
  if (op == registered_ops().end()) throw UsageError("there is no op \"" + text("op") + "\"");
  op->second(*this);
}

std::string Case::text(const std::string& key, const char* fallback) const {
  if (const auto found = given_->metadata().find(key); found != given_->metadata().end()) return found->second;
  if (fallback == nullptr) throw UsageError(options_.given + " has no \"" + key + "\" in its metadata");
  return fallback;
}

scant::View Case::input(const std::string& name) const {
  return given_->contains("in." + name) ? scant::or_throw(given_->tensor("in." + name)) : scant::View();
}

scant::MutView Case::output(const std::string& name, scant::DType dtype, const scant::Dims& shape) {
  const scant::MutView out = (outputs_["out." + name] = scant::or_throw(scant::Tensor::zeros(dtype, shape))).view();
  // Zeros would hide an element or padding that the library fails to write.
  if (out.size() != 0) std::memset(out.data(), 0xA5, static_cast<std::size_t>(out.size() * scant::size_of(dtype)));
  return out;
}

void Case::run(const scant::Resolution& chosen, const Views& weights, const Prepare& prepare) {
  scant::or_throw(prepare(weights)());
  std::vector<scant::io::NamedView> results;
  results.reserve(outputs_.size());
  for (const auto& [name, tensor] : std::as_const(outputs_)) results.push_back({name, tensor.view()});
  scant::or_throw(scant::io::write_safetensors(options_.written, results));

  // Only an emulated device counts launches, and this build has none.
  nlohmann::json report{{"kernel", chosen.backend + " " + chosen.kernel}, {"launches", 0}};
  if (options_.seconds) report["median_ms"] = median_ms(weights, prepare, *options_.seconds, options_.cold_bytes);
  std::puts(report.dump().c_str());
}

}  // namespace replay
