#include "support/attention_oracle.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

namespace scant::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using Vector = std::vector<double>;
using Rows = std::vector<Vector>;

std::size_t index_of(int64_t i) { return static_cast<std::size_t>(i); }
double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

void add_scaled(Vector& sum, double factor, const Vector& x) {
  for (std::size_t c = 0; c < x.size(); ++c) sum[c] += factor * x[c];
}

Vector row_of(const Grid& grid, int64_t r) {
  Vector row(index_of(grid.cols()));
  for (int64_t c = 0; c < grid.cols(); ++c) row[index_of(c)] = grid.value(r, c);
  return row;
}

// Returns the log of the sum.
double softmax_in_place(Vector& x) {
  const double top = *std::max_element(x.begin(), x.end());
  for (double& each : x) each = std::exp(each - top);
  const double total = std::accumulate(x.begin(), x.end(), 0.0);
  for (double& each : x) each /= total;
  return top + std::log(total);
}

Vector features(FeatureMap map, Vector x) {
  if (map == FeatureMap::softmax) softmax_in_place(x);
  for (double& each : x) {
    if (map == FeatureMap::elu) each = std::exp(std::min(each, 0.0)) + std::max(each, 0.0);
    if (map == FeatureMap::relu) each = std::max(each, 0.0);
  }
  return x;
}

Rows block_means(const Rows& rows, int64_t block) {
  Rows means;
  for (std::size_t first = 0; first < rows.size(); first += index_of(block)) {
    const std::size_t count = std::min(index_of(block), rows.size() - first);
    Vector& mean = means.emplace_back(rows[0].size());
    for (std::size_t r = 0; r < count; ++r) add_scaled(mean, 1, rows[first + r]);
    for (double& each : mean) each /= static_cast<double>(count);
  }
  return means;
}

struct Head {
  int64_t b;
  int64_t h;
  Rows q{};
  Rows k{};
  Rows v{};
};

template <class Visit>
void for_each_head(const AttentionProblem& p, const Visit& visit) {
  const AttentionShape& s = p.shape;
  for (int64_t i = 0; i < s.batch * s.heads; ++i) {
    Head head{i / s.heads, i % s.heads};
    for (int64_t t = 0; t < s.queries; ++t) head.q.push_back(row_of(p.q, p.q_row(head.b, head.h, t)));
    for (int64_t r = 0; r < s.keys; ++r) {
      head.k.push_back(row_of(p.k, p.kv_row(head.b, head.h * s.kv_heads / s.heads, r)));
      head.v.push_back(row_of(p.v, p.kv_row(head.b, head.h * s.kv_heads / s.heads, r)));
    }
    visit(head);
  }
}

// Calls visit(row of the map, scores, how far f32 may move one). Smoothing shifts a row alike, so f64 needs none.
template <class Visit>
void for_each_score_row(const AttentionProblem& p, const Visit& visit) {
  for_each_head(p, [&](const Head& head) {
    const Rows keys = block_means(head.k, p.shape.block_k);
    double longest = 0;
    for (const Vector& key : keys) longest = std::max(longest, dot(key, key));
    int64_t row = p.map_row(head.b, head.h, 0);
    for (const Vector& query : block_means(head.q, p.shape.block_q)) {
      Vector scores;
      for (const Vector& key : keys) scores.push_back(dot(query, key));
      visit(row++, scores, 2e-6 * std::sqrt(dot(query, query) * longest));
    }
  });
}

// Adds the sparse branch of row t, and returns its log-sum-exp.
double add_sparse(const AttentionProblem& p, const Head& head, const Grid& lut, int64_t t, Vector& sum) {
  const AttentionShape& s = p.shape;
  const double scale = p.options.scale ? static_cast<double>(*p.options.scale) : std::pow(s.head_dim, -0.5);
  std::vector<std::size_t> keys;
  Vector weights;
  for (int64_t n = 0; n < lut.cols(); ++n) {
    const int64_t first = lut.get(p.map_row(head.b, head.h, t / s.block_q), n) * s.block_k;  // past the keys for -1
    for (int64_t key = first; key < s.keys && key - first < s.block_k; ++key) {
      keys.push_back(index_of(key));
      weights.push_back(scale * dot(head.q[index_of(t)], head.k[keys.back()]));
    }
  }
  const double lse = keys.empty() ? -infinity : softmax_in_place(weights);
  for (std::size_t i = 0; i < keys.size(); ++i) add_scaled(sum, weights[i], head.v[keys[i]]);
  return lse;
}

// As a weighted mean of v's rows, with no D x D state.
Vector linear_row(FeatureMap map, const Vector& query, const Rows& key_features, const Rows& v) {
  const Vector mapped = features(map, query);
  Vector sum(query.size());
  double total = 1e-5;
  for (std::size_t s = 0; s < v.size(); ++s) {
    const double weight = dot(mapped, key_features[s]);
    add_scaled(sum, weight, v[s]);
    total += weight;
  }
  for (double& each : sum) each /= total;
  return sum;
}

struct RowError {
  int64_t row;
  double error;  // both squared
  double norm;
};

AssertionResult within(const AttentionProblem& p, const std::vector<RowError>& rows, double tolerance) {
  double error = 0;
  double norm = 0;
  for (const RowError& each : rows) {
    error += each.error;
    norm += each.norm;
  }
  for (const RowError& each : rows) {
    const double scale = std::max(each.norm, norm / static_cast<double>(rows.size()));
    if (each.error <= 9 * tolerance * tolerance * scale) continue;
    return AssertionFailure() << p << ": row " << each.row << " of out is off by " << std::sqrt(each.error / scale);
  }
  if (error <= tolerance * tolerance * norm) return testing::AssertionSuccess();
  return AssertionFailure() << p << ": out is off by " << std::sqrt(error / norm) << ", not at most " << tolerance;
}

AssertionResult matches(AttentionPass pass, const AttentionProblem& p, const Grid& lut, const Grid& out,
                        const Grid& lse, const AttentionCheck& check) {
  const double tolerance = check.tolerance;
  const int64_t queries = p.shape.queries;
  const int64_t count = check.sampled_rows != 0 ? std::min(check.sampled_rows, queries) : queries;
  const bool projects = pass == AttentionPass::forward && p.weight.present();
  Rows weight;
  for (int64_t c = 0; projects && c < p.shape.head_dim; ++c) weight.push_back(row_of(p.weight, c));
  std::vector<RowError> errors;
  AssertionResult verdict = testing::AssertionSuccess();
  for_each_head(p, [&](const Head& head) {
    Rows key_features;
    if (projects || pass == AttentionPass::linear) {
      for (const Vector& key : head.k) key_features.push_back(features(p.options.feature_map, key));
    }
    for (int64_t i = 0; i < count && verdict; ++i) {
      const int64_t t = count == 1 ? 0 : i * (queries - 1) / (count - 1);
      const Vector linear = linear_row(p.options.feature_map, head.q[index_of(t)], key_features,
                                       key_features.empty() ? key_features : head.v);
      Vector want = pass == AttentionPass::linear ? linear : Vector(linear.size());
      for (std::size_t c = 0; c < weight.size(); ++c) want[c] = dot(weight[c], linear);
      if (pass == AttentionPass::forward && p.bias.present()) add_scaled(want, 1, row_of(p.bias, 0));
      const double want_lse = pass == AttentionPass::linear ? 0 : add_sparse(p, head, lut, t, want);

      const int64_t row = p.q_row(head.b, head.h, t);
      Vector error = row_of(out, row);
      if (std::isnan(dot(want, want))) {
        if (!std::isnan(dot(error, error))) verdict = AssertionFailure() << p << ": row " << row << " hides a NaN";
        continue;
      }
      for (std::size_t c = 0; c < want.size(); ++c) {
        const double half_step =
            std::max(std::ldexp(std::fabs(want[c]), -mantissa_bits(p.dtype) - 1), value_of(p.dtype, 1) / 2);
        error[c] = std::max(std::fabs(error[c] - want[c]) - half_step, 0.0);
      }
      errors.push_back({row, dot(error, error), dot(want, want)});
      const double got_lse = lse.present() ? lse.value(head.b * p.shape.heads + head.h, t) : want_lse;
      if (got_lse == want_lse || std::fabs(got_lse - want_lse) <= tolerance * std::max(1.0, std::fabs(want_lse)))
        continue;
      verdict = AssertionFailure() << p << ": lse of row " << row << " is " << got_lse << ", not " << want_lse;
    }
  });
  return verdict ? within(p, errors, tolerance) : verdict;
}

// Null if row r of the outputs is right, else what is wrong with it.
const char* choice_defect(const Grid& lut, const Grid& map, int64_t r, int64_t kept, const Vector& scores,
                          double slack) {
  std::vector<bool> chosen(scores.size());
  for (int64_t n = 0; n < lut.cols(); ++n) {
    if (lut.get(r, n) >= scores.size()) return "holds an index out of range";
    if (n > 0 && lut.get(r, n - 1) >= lut.get(r, n)) return "does not ascend";
    chosen[lut.get(r, n)] = true;
  }
  for (int64_t j = 0; j < map.cols(); ++j) {
    if (!lut.present()) chosen[index_of(j)] = map.get(r, j) != 0;
    if (map.get(r, j) != (chosen[index_of(j)] ? 1U : 0U)) return "is not 1 for just the chosen blocks in sparse_map";
  }
  if (std::count(chosen.begin(), chosen.end(), true) != kept) return "has the wrong number of blocks";
  if (std::isnan(dot(scores, scores))) return nullptr;
  std::size_t worst = scores.size();
  for (std::size_t j = 0; j < scores.size(); ++j) {
    if (chosen[j] && (worst == scores.size() || scores[j] <= scores[worst])) worst = j;
  }
  for (std::size_t j = 0; j < scores.size(); ++j) {
    if (!chosen[j] && scores[j] > scores[worst] + slack) return "leaves out a better block";
    if (!chosen[j] && scores[j] == scores[worst] && j < worst) return "gives a tie to the higher index";
  }
  return nullptr;
}

// The target, and on a card whose tensor cores take the problem, its general kernel too.
std::vector<Target> kernels_for(const Target& target, const AttentionProblem& p) {
  const bool has_choice = target.is_card() && target.backend().empty();
  if (has_choice && starts_with(forward_op(target, p, p.new_out()).kernel(), "mma"))
    return {target, target.forcing("cuda/general")};
  return {target};
}

AssertionResult runs_right(const AttentionOp& op, AttentionPass pass, const AttentionProblem& p, const Grid& lut,
                           const Grid& out, const Grid& lse, AttentionCheck check) {
  const std::string kernel = op.kernel();
  if (check.tolerance == 0) check.tolerance = attention_bound(op.target, kernel);
  if (AssertionResult ran = succeeded(op.run()); !ran) return ran << " (" << p << ")";
  return matches(pass, p, lut, out, lse, check) << " (" << name(pass) << ", by " << kernel << ")";
}

}  // namespace

double attention_bound(const Target& target, std::string_view kernel) {
  if (target.backend() == "reference") return 1e-7;
  if (starts_with(kernel, "mma") || starts_with(kernel, "wgmma")) return 4e-3;
  return kernel.find("bf16") != std::string_view::npos ? 3e-3 : 2e-5;
}

Grid oracle_lut(const AttentionProblem& p) {
  Grid lut = p.new_lut();
  for_each_score_row(p, [&](int64_t r, const Vector& scores, double /*slack*/) {
    std::vector<uint32_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0U);
    std::stable_sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) { return scores[a] > scores[b]; });
    std::sort(order.begin(), order.begin() + lut.cols());
    for (int64_t n = 0; n < lut.cols(); ++n) lut.set(r, n, order[index_of(n)]);
  });
  return lut;
}

AssertionResult is_best_choice(const AttentionProblem& p, const Grid& lut, const Grid& map) {
  AssertionResult verdict = testing::AssertionSuccess();
  for_each_score_row(p, [&](int64_t r, const Vector& scores, double slack) {
    const char* defect = verdict ? choice_defect(lut, map, r, p.kept(), scores, slack) : nullptr;
    if (defect != nullptr) verdict = AssertionFailure() << p << ": row " << r << " of the block map " << defect;
  });
  return verdict;
}

AssertionResult matches_sparse(const AttentionProblem& p, const Grid& lut, const Grid& out, const Grid& lse,
                               const AttentionCheck& check) {
  return matches(AttentionPass::sparse, p, lut, out, lse, check);
}

AssertionResult matches_forward(const AttentionProblem& p, const Grid& lut, const Grid& out,
                                const AttentionCheck& check) {
  return matches(AttentionPass::forward, p, lut, out, {}, check);
}

AssertionResult sparse_matches(const Target& target, const AttentionProblem& p, const Grid& lut, Placement outputs,
                               const AttentionCheck& check) {
  for (const Target& each : kernels_for(target, p)) {
    const Grid out = p.new_out(outputs);
    const Grid lse = p.new_lse(outputs);
    if (auto r = runs_right(sparse_op(each, p, lut, out, lse), AttentionPass::sparse, p, lut, out, lse, check); !r)
      return r;
  }
  return testing::AssertionSuccess();
}

AssertionResult linear_matches(const Target& target, const AttentionProblem& p, Placement outputs,
                               const AttentionCheck& check) {
  for (const Target& each : kernels_for(target, p)) {
    const Grid out = p.new_out(outputs);
    if (auto r = runs_right(linear_op(each, p, out), AttentionPass::linear, p, {}, out, {}, check); !r) return r;
  }
  return testing::AssertionSuccess();
}

AssertionResult forward_matches(const Target& target, const AttentionProblem& p, Placement outputs,
                                const AttentionCheck& check) {
  for (const Target& each : kernels_for(target, p)) {
    const Grid lut = p.new_lut(outputs);
    const Grid map = p.new_map(outputs);
    const Grid out = p.new_out(outputs);
    if (auto r = succeeded(block_map_op(each, p, lut, map).run()); !r) return r << " (" << p << ")";
    if (auto r = is_best_choice(p, lut, map); !r) return r;
    if (auto r = runs_right(forward_op(each, p, out), AttentionPass::forward, p, lut, out, {}, check); !r) return r;
  }
  return testing::AssertionSuccess();
}

AssertionResult all_passes_match(const Target& target, const AttentionProblem& p, Placement outputs,
                                 const AttentionCheck& check) {
  if (auto r = sparse_matches(target, p, random_lut(p, p.kept()).placed(outputs), outputs, check); !r) return r;
  if (auto r = linear_matches(target, p, outputs, check); !r) return r;
  return forward_matches(target, p, outputs, check);
}

}  // namespace scant::test
