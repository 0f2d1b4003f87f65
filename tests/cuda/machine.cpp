#include "cuda/machine.hpp"

#include <sstream>
#include <stdexcept>
#include <utility>

#include "fixture/fixture.hpp"
#include "scant/exceptions.hpp"

namespace scant::test {
namespace {

struct FixtureCard final : Card {
  FixtureCard(std::shared_ptr<Fixture> cards, bool is_emulation, int index)
      : fixture(std::move(cards)),
        gpu(std::make_shared<cuda::Gpu>(or_throw(fixture->open(index)))),
        stream(fixture->stream(index)) {
    device = gpu->device();
    sm = gpu->compute_capability();
    cublas_version = gpu->cublas_version();
    emulated = is_emulation;
  }

  Context context(const Workspace& workspace) const override {
    return or_throw(fixture->context(*gpu, stream.get(), workspace));
  }
  Status wait(const Context& ctx) const override { return cuda::wait(ctx); }
  std::shared_ptr<uint8_t> allocate(int64_t bytes) const override { return fixture->allocate(bytes, device.index()); }
  void upload(void* to, const void* from, int64_t bytes) const override { fixture->upload(to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes) const override { fixture->download(to, from, bytes); }
  int64_t launches() const override { return fixture->counts().kernels + fixture->counts().matmuls; }

  int64_t slow_calls() const override {
    const Counts counts = fixture->counts();
    return counts.heuristics + counts.allocations + counts.synchronizations;
  }

  std::shared_ptr<Fixture> fixture;
  std::shared_ptr<const cuda::Gpu> gpu;
  std::shared_ptr<CUstream_st> stream;
};

const FixtureCard& card_of(const Target& target) { return static_cast<const FixtureCard&>(target.card()); }

}  // namespace

Machine machine_named(const std::string& name) {
  Emulation emulation;
  std::istringstream words(name);
  for (std::string word; std::getline(words, word, '_');) {
    if (word == "reversed") {
      emulation.reverse_order = true;
    } else if (word.find("sm") == 0) {
      emulation.sm = std::stoi(word.substr(2));
    } else if (word.find("mp") != std::string::npos) {
      emulation.multiprocessors = std::stoi(word);
    } else if (word.find("devices") != std::string::npos) {
      emulation.devices = std::stoi(word);
    } else if (word != "repacked") {
      throw std::invalid_argument("no machine is named " + name);
    }
  }
  const auto card = std::make_shared<FixtureCard>(emulated_fixture(emulation), true, 0);
  card->repacks_layers = name.find("repacked") != std::string::npos;
  return Machine(Target(card));
}

Result<Target> open_card(const std::string& name) {
  if (name != "hardware") return Target(machine_named(name));
  Result<std::unique_ptr<Fixture>> fixture = hardware_fixture();
  if (!fixture.ok()) return fixture.status();
  return Target(std::make_shared<FixtureCard>(*std::move(fixture), false, 0));
}

Machine::Machine(const Emulation& emulation)
    : Target(std::make_shared<FixtureCard>(emulated_fixture(emulation), true, 0)) {}

Machine Machine::with_new_stream() const {
  auto other = std::make_shared<FixtureCard>(card_of(*this));
  other->stream = fixture().stream(device().index());
  return Machine(Target(other));
}

Machine Machine::on_device(int index) const {
  return Machine(Target(std::make_shared<FixtureCard>(card_of(*this).fixture, is_emulated(), index)));
}

Fixture& Machine::fixture() const { return *card_of(*this).fixture; }
const cuda::Gpu& Machine::gpu() const { return *card_of(*this).gpu; }
CUstream_st* Machine::stream() const { return card_of(*this).stream.get(); }
int Machine::multiprocessors() const { return gpu().multiprocessors(); }
int64_t Machine::kernels() const { return fixture().counts().kernels; }

Status finished(const Context& ctx, const Status& queued) {
  const Status waited = cuda::wait(ctx);
  return queued.ok() ? waited : queued;
}

void OnEachMachine::SetUp() {
  OnEachTarget::SetUp();
  if (!IsSkipped()) machine_ = std::make_unique<Machine>(target());
}

}  // namespace scant::test
