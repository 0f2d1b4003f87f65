// The engine's threads, and the context that scant's ops run on.
#pragma once

#include <cstdint>
#include <functional>
#include <scant/quant.hpp>
#include <scant/thread_pool.hpp>

namespace llm {

class Cpu {
 public:
  // With 0, one thread for each CPU.
  explicit Cpu(int threads);

  static const char* isa();
  const scant::Context& context() const { return context_; }

  // Runs the body for each row in [0, rows), on all threads. It must not throw.
  void for_each(int64_t rows, const std::function<void(int64_t row)>& body);

 private:
  scant::ThreadPool pool_;
  scant::Context context_;
};

}  // namespace llm
