// The whole attention pass, beside dense attention. Rates count the operations of dense attention on both sides, so a
// ratio is a speed-up. One call's tensors are several times the L2 cache, so nothing rotates.
#include <string>

#include "rows.hpp"
#include "scant/attention.hpp"

namespace gpu_bench {
namespace {

constexpr int64_t attention_head_dim = 128;

// As Wan's self-attention has them: q, k and v, and a projection.
struct AttentionTensors {
  AttentionTensors(const Card& card, int64_t length, int64_t heads)
      : sequences(card, DType::bf16, {1, length, heads, attention_head_dim}, 3),
        projection{card.values(attention_head_dim, attention_head_dim), card.values(1, attention_head_dim).at(0)} {
    const int64_t count = length * heads * attention_head_dim;
    for (int64_t i = 0; i < 3; ++i) {
      const scant::View shifted = card.values(1, count + 2).at(0).slice(0, i, i + count);
      or_throw(scant::cast(card.context(), shifted, sequences.at(i).reshaped({count})));
    }
  }

  Copies sequences;
  scant::AttentionProjection projection;
};

scant::AttentionOptions attention_options(const char* backend, Shape blocks) {
  scant::AttentionOptions options{scant::AttentionLayout::blhd, blocks.n, blocks.k};
  options.backend = backend;
  return options;
}

class AttentionRun {
 public:
  AttentionRun(const Card& card, const AttentionTensors& tensors, double topk, const scant::AttentionOptions& options)
      : tensors_(tensors),
        out_(card, DType::bf16, tensors.sequences.at(0).shape()),
        layer_(or_throw(scant::attention_layer(card.context(), DType::bf16, attention_head_dim, topk, options))),
        found_(or_throw(with_operands(scant::explain_attention, card.context()))),
        workspace_(card, DType::u8, {found_.workspace_bytes}),
        context_(or_throw(
            card.fixture().context(card.gpu(), card.stream(), {workspace_.at(0).data(), workspace_.bytes()}))) {}

  Side side(double work) const {
    return {[this](int64_t /*iteration*/) { or_throw(with_operands(scant::attention, context_)); }, 1, work,
            Launch::graph};
  }

  scant::MutView out() const { return out_.at(0); }
  const std::string& kernel() const { return found_.kernel; }

 private:
  template <class Answer, class... Arguments>
  Answer with_operands(Answer (*op)(Arguments...), const scant::Context& ctx) const {
    const Copies& x = tensors_.sequences;
    return op(ctx, layer_, x.at(0), x.at(1), x.at(2), tensors_.projection, out(), {});
  }

  const AttentionTensors& tensors_;
  Copies out_;
  scant::AttentionLayer layer_;
  scant::Resolution found_;
  Copies workspace_;
  scant::Context context_;
};

class AttentionRows {
 public:
  AttentionRows(const Card& card, const Peers& peers, Table& table)
      : card_(card), table_(table), peer_(peers.find("attention", heads_, length_, attention_head_dim)) {}

  void add_beside_dense(const std::string& kernel) const {
    table_.section("Attention in bf16, at the rate of the dense attention that it replaces",
                   peer_ != nullptr ? "PyTorch's " + peer_->kernel : "cuda/mma at topk 1");
    const auto add = [&](const std::string& topk, Shape blocks, double target) {
      table_.row("attention-" + kernel + "-topk-" + topk, shape(blocks), peer_ != nullptr ? target : 0, [&] {
        const AttentionTensors tensors(card_, length_, heads_);
        const AttentionRun ours(card_, tensors, std::stod(topk), attention_options(("cuda/" + kernel).c_str(), blocks));
        if (peer_ != nullptr) return outcome(ours, measure(card_, ours.side(work_), peer_->us));
        const AttentionRun dense(card_, tensors, 1, attention_options("cuda/mma", {128, 64}));
        return outcome(ours, measure(card_, ours.side(work_), dense.side(work_)));
      });
    };
    add("0.05", {128, 64}, 14);
    if (card_.emulated()) return;
    add("1", {128, 64}, 1);
    add("0.1", {128, 64}, 0);
    add("0.15", {128, 64}, 0);
    add("0.05", {64, 64}, 0);
    add("0.05", {128, 128}, 0);
  }

  void add_wgmma_beside_mma() const {
    table_.section("Attention in bf16 on cuda/wgmma", "cuda/mma");
    const auto add = [&](const std::string& topk, Shape blocks, double target) {
      table_.row("attention-wgmma-versus-mma-topk-" + topk, shape(blocks), target, [&] {
        const AttentionTensors tensors(card_, length_, heads_);
        const AttentionRun ours(card_, tensors, std::stod(topk), attention_options("cuda/wgmma", blocks));
        const AttentionRun mma(card_, tensors, std::stod(topk), attention_options("cuda/mma", blocks));
        const Medians medians = measure(card_, ours.side(work_), mma.side(work_));
        card_.require_agreement(ours.out(), mma.out());
        return outcome(ours, medians);
      });
    };
    add("1", {128, 64}, 1.4);
    if (card_.emulated()) return;
    add("0.05", {128, 64}, 1.25);
    add("1", {64, 64}, 0);
    add("0.05", {64, 64}, 0);
  }

  bool has_peer() const { return peer_ != nullptr; }

 private:
  std::string shape(Shape blocks) const {
    return std::to_string(heads_) + " heads of " + text_of({length_, attention_head_dim}) + ", blocks " +
           text_of(blocks);
  }

  Outcome outcome(const AttentionRun& ours, Medians medians) const {
    return {Unit::operations, work_, work_, medians, ours.kernel()};
  }

  const Card& card_;
  Table& table_;
  int64_t length_ = card_.emulated() ? 70 : 32760;
  int64_t heads_ = card_.emulated() ? 1 : 12;
  double work_ = 4.0 * static_cast<double>(heads_ * length_ * length_ * attention_head_dim);
  const Peer* peer_;
};

}  // namespace

void add_attention_rows(const Card& card, const Peers& peers, Table& table) {
  AttentionRows(card, peers, table).add_beside_dense("mma");
}

void add_wgmma_rows(const Card& card, const Peers& peers, Table& table) {
  if (!scant::attention_layer(card.context(), DType::bf16, attention_head_dim, 1,
                              attention_options("cuda/wgmma", {128, 64}))
           .ok())
    return;
  const AttentionRows rows(card, peers, table);
  rows.add_wgmma_beside_mma();
  if (rows.has_peer()) rows.add_beside_dense("wgmma");
}

}  // namespace gpu_bench
