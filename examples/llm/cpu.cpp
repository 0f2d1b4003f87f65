// The only file here that compiles kernels.
#include "cpu.hpp"

#include <algorithm>
#include <scant/cpu.hpp>

namespace llm {

Cpu::Cpu(int threads) : pool_(threads), context_(scant::cpu::context(pool_.executor())) {}

const char* Cpu::isa() { return scant::name(scant::cpu::best_isa()); }

void Cpu::for_each(int64_t rows, const std::function<void(int64_t row)>& body) {
  const scant::Executor executor = pool_.executor();
  const auto tasks = static_cast<int>(std::min<int64_t>(rows, executor.workers));
  auto task = [&](int i) {
    for (int64_t row = rows * i / tasks; row < rows * (i + 1) / tasks; ++row) body(row);
  };
  executor.run(
      executor.self, tasks, [](void* arg, int i) { (*static_cast<decltype(task)*>(arg))(i); }, &task);
}

}  // namespace llm
