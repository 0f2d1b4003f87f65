// Opens a checkpoint, multiplies by it and rewrites it while it is mapped, in the current folder.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <scant/exceptions.hpp>
#include <scant/io.hpp>
#include <scant/scant.hpp>
#include <scant/thread_pool.hpp>
#include <stdexcept>

namespace {

using scant::or_throw;
using scant::view;
using scant::io::Checkpoint;

constexpr int64_t size = 128;
const char* const folder = "mod\xC3\xA8le \xE6\xA8\xA1\xE5\x9E\x8B";

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

// With few rows and with many, against the reference.
void multiply(const scant::Context& ctx, const scant::View& x, const scant::Operand& w) {
  scant::MatmulOptions reference;
  reference.backend = "reference";
  for (const int64_t rows : {1, 33}) {
    std::vector<float> got(static_cast<std::size_t>(rows * size));
    std::vector<float> want(got.size());
    or_throw(scant::matmul(ctx, x.slice(0, 0, rows), w, view(got, {rows, size})));
    or_throw(scant::matmul(ctx, x.slice(0, 0, rows), w, view(want, {rows, size}), reference));
    const auto is_close = [](float a, float b) { return std::fabs(a - b) < 0.01F; };
    require(want[0] > 1 && std::equal(got.begin(), got.end(), want.begin(), is_close), "a product is wrong");
  }
}

void run() {
  using scant::cpu::Formats, scant::cpu::Isa, scant::Ops;
  scant::ThreadPool pool(2);
  const auto ctx = scant::cpu::context<Ops::matmul | Ops::gptq, Formats::dense | Formats::gptq, Isa::avx2, Isa::neon>(
      pool.executor());
  std::vector<float> values(size * size);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(std::sin(i * i));
  const scant::View x = view(values, {size, size});
  or_throw(scant::io::write_safetensors("dense.safetensors", {{"l.weight", x}}));
  const Checkpoint dense = or_throw(Checkpoint::open("dense.safetensors"));
  const scant::Weight w = or_throw(dense.layer("l"));
  multiply(ctx, x, w);

  or_throw(scant::io::write_safetensors("dense.safetensors", {{"renamed.weight", w.operand().data()}}));
  dense.release(w);
  multiply(ctx, x, w);
  require(or_throw(Checkpoint::open("dense.safetensors")).contains("renamed.weight"), "the file was not replaced");

  // The second save changes the configs of a folder whose weights are still mapped.
  std::vector<scant::Weight> saved;
  for (const int bits : {4, 8}) {
    const scant::Weight made =
        or_throw(scant::quantized(ctx, w.operand().data(), scant::GptqLayout{scant::GptqFormat::gptq_v2, bits, 32}));
    or_throw(scant::io::write_gptq_checkpoint(folder, {{"l", made}}));
    saved.emplace_back(or_throw(or_throw(Checkpoint::open(folder)).layer("l")));
    require(saved.back().operand().gptq_layout().bits == bits, "the folder was not replaced");
  }
  for (const scant::Weight& each : saved) {
    multiply(ctx, x, each);
    const scant::Weight faster = or_throw(scant::repacked(ctx, each));
    multiply(ctx, x, faster);
  }

  require(Checkpoint::open("no/such").code() == scant::StatusCode::not_found, "a missing file is not reported so");
  require(scant::io::write_safetensors(folder, {}).code() == scant::StatusCode::io_error, "a folder was replaced");
  std::printf("passed with %s\n", or_throw(scant::explain(ctx, Ops::matmul)).kernel.c_str());
}

}  // namespace

int main() try {
  run();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
