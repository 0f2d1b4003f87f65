// The matmul: dispatch beside a bare cuBLASLt call, and the weight-only kernels beside a copy, bf16 cuBLASLt and
// PyTorch, and tuned plans beside default ones. Weights rotate. x and y do not, as in an engine, where the op before
// has just written x.
#include <cstdio>
#include <utility>
#include <vector>

#include "bare_matmul.hpp"
#include "rows.hpp"
#include "scant/matmul.hpp"
#include "weights.hpp"

namespace gpu_bench {
namespace {

constexpr double dispatch_target = 1 / 1.03;
constexpr double gemm_target = 0.6;

// scant's matmul as an engine runs it: repacked weights, a plan, and a workspace of the planned size.
class PlannedMatmul {
 public:
  PlannedMatmul(const Card& card, const scant::Operand& x, const std::vector<scant::Operand>& w, bool tune = false)
      : x_(x),
        y_(card, DType::bf16, {x.rows(), w.front().rows()}),
        storage_(card, DType::u8, {or_throw(scant::repacked_bytes(card.context(), w.front()))},
                 static_cast<int64_t>(w.size())),
        w_(repacked(card, w, storage_)),
        plan_(or_throw(scant::plan_matmul(card.context(), x, w_.front(), y(), options(tune)))),
        workspace_(card, DType::u8, {plan_.workspace_bytes()}),
        context_(or_throw(
            card.fixture().context(card.gpu(), card.stream(), {workspace_.at(0).data(), workspace_.bytes()}))) {}

  Side side(double work, Launch launch) const {
    const auto call = [this, out = y()](int64_t i) {
      or_throw(scant::matmul(context_, plan_, x_, w_[static_cast<std::size_t>(i) % w_.size()], out));
    };
    return {call, storage_.count(), work, launch};
  }

  scant::MutView y() const { return y_.at(0); }
  const std::string& kernel() const { return plan_.kernel(); }
  const scant::MatmulPlan& plan() const { return plan_; }

 private:
  static scant::MatmulOptions options(bool tune) {
    scant::MatmulOptions options;
    options.tune = tune;
    return options;
  }

  static std::vector<scant::Operand> repacked(const Card& card, const std::vector<scant::Operand>& w,
                                              const Copies& storage) {
    std::vector<scant::Operand> copies;
    for (int64_t i = 0; i < storage.count(); ++i) {
      copies.push_back(or_throw(scant::repack(card.context(), w[static_cast<std::size_t>(i)], storage.at(i))));
    }
    card.wait();
    return copies;
  }

  scant::Operand x_;
  Copies y_;
  Copies storage_;
  std::vector<scant::Operand> w_;
  scant::MatmulPlan plan_;
  Copies workspace_;
  scant::Context context_;
};

Outcome beside_cublaslt(const Card& card, const PlannedMatmul& ours, const scant::Operand& x,
                        const std::vector<scant::Operand>& w, Launch launch) {
  const Copies y(card, DType::bf16, ours.y().shape());
  const BareMatmul bare(card, x, w, y.at(0));
  const double work = 2.0 * static_cast<double>(ours.y().size() * x.cols());
  const Medians medians =
      measure(card, ours.side(work, launch), {std::cref(bare), static_cast<int64_t>(w.size()), work, launch});
  card.require_agreement(ours.y(), y.at(0));
  return {Unit::operations, work, work, medians, ours.kernel()};
}

// Operands that are already as the card wants them.
struct NativeOperands {
  NativeOperands(const Card& card, scant::Layout layout, int64_t m, Shape shape)
      : w(scaled_weights(card, swizzled(layout), shape, ScaleOrder::cublaslt)),
        x(card, layout == scant::fp8_128x128 ? scant::fp8_1x128 : swizzled(layout), {m, shape.k}, 1,
          ScaleOrder::cublaslt) {
    x.fill(card);
  }

  static scant::Layout swizzled(scant::Layout layout) {
    return layout == scant::mxfp8 || layout == scant::nvfp4 ? layout.with(scant::Swizzle::tile_32_4_4) : layout;
  }

  ColdWeights w;
  QuantizedCopies x;
};

Outcome dispatch_row(const Card& card, const NativeOperands& operands, Launch launch) {
  const scant::Operand x = operands.x.operand(0);
  return beside_cublaslt(card, PlannedMatmul(card, x, operands.w.copies), x, operands.w.copies, launch);
}

Copies dequantized(const Card& card, const scant::Operand& w, int64_t count) {
  Copies wide(card, DType::bf16, {w.rows(), w.cols()}, count);
  for (int64_t i = 0; i < count; ++i) or_throw(scant::dequantize(card.context(), w, wide.at(i)));
  card.wait();
  return wide;
}

// The target allows a fixed cost for each call, and `share` of the copy's rate for the bytes.
Outcome gemv_row(const Card& card, const ColdWeights& w, int64_t m, double share) {
  const scant::Operand& first = w.copies.front();
  const scant::View x = card.values(m, first.cols());
  const PlannedMatmul ours(card, x, w.copies);
  const int64_t bytes = w.bytes + 2 * m * (first.rows() + first.cols());
  Outcome outcome = beside_copy(card, ours.side(static_cast<double>(bytes), Launch::graph));
  outcome.kernel = ours.kernel();
  const double copy_us = outcome.medians.peer_us * outcome.ours_work / outcome.peer_work;
  outcome.target = copy_us / ((m <= 8 ? 2 : 3) + copy_us / share);
  const Copies wide = dequantized(card, first, 1);
  const Copies y(card, DType::bf16, ours.y().shape());
  const BareMatmul bare(card, x, {scant::View(wide.at(0))}, y.at(0));
  bare(0);
  card.wait();
  card.require_agreement(ours.y(), y.at(0));
  return outcome;
}

Outcome gemm_row(const Card& card, const ColdWeights& w, int64_t m) {
  const scant::Operand& first = w.copies.front();
  const Copies wide = dequantized(card, first, cold_count(card, 2 * first.rows() * first.cols()));
  std::vector<scant::Operand> copies;
  for (int64_t i = 0; i < wide.count(); ++i) copies.emplace_back(wide.at(i));
  const scant::View x = card.values(m, first.cols());
  return beside_cublaslt(card, PlannedMatmul(card, x, w.copies), x, copies, Launch::graph);
}

double target_beside_bf16(int bits, int64_t m) {
  if (m == 32 || m == 64) return bits == 4 ? 1.5 : (bits == 8 ? 1.2 : 0);
  return m == 4096 ? gemm_target : 0;
}

Outcome int4_row(const Card& card, const ColdWeights& w, int64_t m, const Peer& peer) {
  const PlannedMatmul ours(card, card.values(m, w.at(0).cols()), w.copies);
  const double work = 2.0 * static_cast<double>(ours.y().size() * w.at(0).cols());
  return {Unit::operations, work, work, measure(card, ours.side(work, Launch::graph), peer.us), ours.kernel()};
}

// The search is the library's own. Its winner is then checked, and timed as every other row is.
Outcome sweep_row(const Card& card, const scant::Operand& x, const ColdWeights& w) {
  const PlannedMatmul usual(card, x, w.copies);
  const PlannedMatmul tuned(card, x, w.copies, true);
  const double work = 2.0 * static_cast<double>(usual.y().size() * x.cols());
  Outcome outcome{Unit::operations, work, work,
                  measure(card, tuned.side(work, Launch::graph), usual.side(work, Launch::graph))};
  card.require_agreement(tuned.y(), usual.y());
  for (const scant::MatmulTrial& trial : tuned.plan().trials()) {
    char time[32] = "";
    if (!card.emulated()) std::snprintf(time, sizeof time, "%.1f us: ", trial.microseconds);
    outcome.kernel +=
        (outcome.kernel.empty() ? "" : "<br>") + std::string(time) + trial.kernel + (trial.chosen ? " (kept)" : "");
  }
  return outcome;
}

std::string product_text(int64_t m, Shape shape) { return std::to_string(m) + " x " + text_of(shape); }

void add_product_rows(const Sizes& sizes, Table& table, const std::string& name, int64_t m, double target,
                      const std::function<Outcome(Shape)>& run) {
  for (const Shape shape : sizes.shapes) table.row(name, product_text(m, shape), target, [&] { return run(shape); });
}

std::vector<int64_t> all_rows(const Sizes& sizes) {
  std::vector<int64_t> rows = sizes.gemv_rows;
  rows.insert(rows.end(), sizes.gemm_rows.begin(), sizes.gemm_rows.end());
  return rows;
}

}  // namespace

void add_floor_rows(const Card& card, const Sizes& sizes, Table& table) {
  const auto read = [&](int64_t bytes) {
    const Copies data(card, DType::u8, {bytes}, bytes == 0 ? 1 : cold_count(card, bytes));
    return moving(card, bytes, data.count(),
                  [&](int64_t i) { or_throw(card.fixture().read(card.context(), data.at(i).data(), bytes)); });
  };
  table.section("The floors: an empty kernel, and one that only reads a weight's codes", "Copy");
  table.row("floor-empty", "", 0, [&] { return read(0); });
  for (const int bits : {2, 4, 8}) {
    for (const Shape shape : sizes.shapes) {
      table.row("floor-read-" + std::to_string(bits) + "-bits", text_of(shape), 0,
                [&] { return read(shape.n * shape.k * bits / 8); });
    }
  }
}

void add_matmul_rows(const Card& card, const Sizes& sizes, const Peers& peers, Table& table) {
  table.section("Dispatch, called from the host and replayed from a graph", "Bare cuBLASLt");
  for (const NamedLayout& named : named_layouts) {
    if (!card.gpu().runs_natively(named.layout)) continue;
    for (const Launch launch : {Launch::host, Launch::graph}) {
      const std::string name = std::string("dispatch-") + named.name + (launch == Launch::host ? "-host" : "-graph");
      for (const int64_t m : sizes.dispatch_rows) {
        add_product_rows(sizes, table, name, m, dispatch_target, [&](Shape shape) {
          return dispatch_row(card, {card, named.layout, m, shape}, launch);
        });
      }
    }
  }

  table.section("Weight-only matmul, few rows of bf16", "Copy");
  for (const WeightFormat& format : weight_formats()) {
    for (const int64_t m : sizes.gemv_rows) {
      add_product_rows(sizes, table, "few-rows-" + format.name, m, 0,
                       [&](Shape shape) { return gemv_row(card, format.make(card, shape), m, format.share); });
    }
  }

  table.section("Weight-only matmul, beside the weight in bf16", "bf16 cuBLASLt");
  for (const WeightFormat& format : weight_formats()) {
    for (const int64_t m : card.emulated() ? sizes.gemm_rows : all_rows(sizes)) {
      add_product_rows(sizes, table, "versus-bf16-" + format.name, m, target_beside_bf16(format.bits, m),
                       [&](Shape shape) { return gemm_row(card, format.make(card, shape), m); });
    }
  }

  table.section("Weight-only matmul, 4 bits in groups of 128", "PyTorch's int4");
  for (const WeightFormat& format : weight_formats()) {
    for (const int64_t m : all_rows(sizes)) {
      for (const Shape shape : sizes.shapes) {
        const Peer* peer = peers.find("int4", m, shape.n, shape.k);
        if (peer == nullptr || format.name != "gptq4") continue;
        table.row("versus-int4-gptq4", product_text(m, shape), 0,
                  [&] { return int4_row(card, format.make(card, shape), m, *peer); });
      }
    }
  }
}

// Few rows come first, since their defaults are the least certain.
void add_sweep_rows(const Card& card, const Sizes& sizes, Table& table) {
  table.section("Tuned plans. The notes give each candidate's time in the search, the default first", "Default plan");
  for (const int64_t m : all_rows(sizes)) {
    for (const WeightFormat& format : weight_formats()) {
      add_product_rows(sizes, table, "sweep-" + format.name, m, 0,
                       [&](Shape shape) { return sweep_row(card, card.values(m, shape.k), format.make(card, shape)); });
    }
    for (const NamedLayout& named : named_layouts) {
      if (!card.gpu().runs_natively(named.layout)) continue;
      add_product_rows(sizes, table, std::string("sweep-") + named.name + "-native", m, 0, [&](Shape shape) {
        const NativeOperands operands(card, named.layout, m, shape);
        return sweep_row(card, operands.x.operand(0), operands.w);
      });
    }
  }
}

}  // namespace gpu_bench
