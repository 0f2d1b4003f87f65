// The host as a Machine. The only file here that compiles kernels.
#include <cstring>
#include <vector>

#include "machine.hpp"
#include "scant/core/tensor.hpp"
#include "scant/cpu.hpp"
#include "scant/exceptions.hpp"
#include "scant/thread_pool.hpp"

namespace replay {
namespace {

class Host final : public Machine {
 public:
  explicit Host(const Options& options)
      : pool_(options.threads), context_(scant::cpu::context(pool_.executor(), {}, {options.max_isa})) {}

  const scant::Context& context() const override { return context_; }
  void reserve(int64_t bytes) override { scant::or_throw(context_.reserve(bytes)); }

  scant::MutView allocate(int64_t bytes) override {
    return memory_.emplace_back(scant::or_throw(scant::Tensor::zeros(scant::DType::u8, {bytes}))).view();
  }
  void upload(const scant::MutView& to, const void* host) override { copy(to.data(), host, bytes_of(to)); }
  void download(void* host, const scant::View& from) override { copy(host, from.data(), bytes_of(from)); }

  scant::Status wait() override { return {}; }
  int64_t launches() const override { return 0; }

 private:
  static void copy(void* to, const void* from, int64_t bytes) {
    if (bytes != 0) std::memcpy(to, from, static_cast<std::size_t>(bytes));
  }

  scant::ThreadPool pool_;
  scant::Context context_;
  std::vector<scant::Tensor> memory_;
};

}  // namespace

std::unique_ptr<Machine> open_host(const Options& options) { return std::make_unique<Host>(options); }

}  // namespace replay
