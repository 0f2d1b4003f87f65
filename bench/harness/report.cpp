#include "harness/report.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <map>
#include <set>

#include "harness/flags.hpp"
#include "harness/machine.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

std::string fixed(double value, int decimals) {
  char text[64];
  (void)std::snprintf(text, sizeof text, "%.*f", decimals, value);
  return text;
}

std::string three_digits(double value) {
  return fixed(value, value > 0 ? std::clamp(2 - static_cast<int>(std::floor(std::log10(value))), 0, 6) : 0);
}

std::string percent(double share) { return fixed(100 * share, 0) + "%"; }
std::string milliseconds(double seconds) { return three_digits(seconds * 1e3); }
bool was_timed(const Timing& timing) { return !timing.turns.empty(); }

std::string error_of(const Timing* timing) {
  return timing == nullptr || !timing->error ? "" : error_text(*timing->error);
}

std::string rate(const Timing& timing, const Shape& shape) {
  const bool by_bytes = timing.flops == 0 || (timing.bytes != 0 && shape.m == 1);
  return three_digits((by_bytes ? timing.bytes : timing.flops) / timing.median() * 1e-9) +
         (by_bytes ? " GB/s" : " GFLOP/s");
}

// The time that our work would take at the limit's rate, over the time that it took.
double share_of(const Timing& limit, const Timing& ours) {
  return (limit.flops != 0 ? ours.flops / limit.flops : ours.bytes / limit.bytes) * limit.median() / ours.median();
}

// The median of each round's own ratio, in which the machine's slow drifts cancel.
double ratio_of(const Timing& peer, const Timing& ours) {
  Timing ratios;
  for (std::size_t i = 0; i < ours.rounds.size(); ++i) ratios.turns.push_back(peer.rounds[i] / ours.rounds[i]);
  std::sort(ratios.turns.begin(), ratios.turns.end());
  return ratios.median();
}

struct Verdict {
  const Timing* ours = nullptr;
  const Timing* peer = nullptr;   // the fastest
  const Timing* limit = nullptr;  // the one that we come nearest to
  double ratio = 0;
  double read_share = 0;
};

Verdict judge(const Row& row) {
  Verdict v;
  for (const Timing& peer : row.peers) {
    if (!peer.rounds.empty() && (v.peer == nullptr || peer.median() < v.peer->median())) v.peer = &peer;
  }
  if (!row.ours || !was_timed(*row.ours)) return v;
  v.ours = &*row.ours;
  if (v.peer != nullptr) v.ratio = ratio_of(*v.peer, *v.ours);
  for (const Timing& limit : row.limits) {
    if (!was_timed(limit) || (limit.flops != 0 && limit.side != v.ours->peak)) continue;
    if (v.limit == nullptr || share_of(limit, *v.ours) > share_of(*v.limit, *v.ours)) v.limit = &limit;
    if (limit.side == "limit-read") v.read_share = share_of(limit, *v.ours);
  }
  return v;
}

// The peers' threads wait for each other at barriers, so sharing a core hurts them more than us and inflates the ratio.
bool was_disturbed(const Row& row) { return row.foreign_load > 0.15; }

std::string ratio_text(const Row& row, const Verdict& v) {
  return v.ratio == 0 ? ""
                      : fixed(v.ratio, std::abs(v.ratio - 1) < 0.1 ? 3 : 2) + (was_disturbed(row) ? "x (busy)" : "x");
}

std::string share_text(const Verdict& v) {
  if (v.limit == nullptr) return "";
  return percent(share_of(*v.limit, *v.ours)) + " of " + v.limit->side.substr(v.limit->side.find('-') + 1);
}

std::string target_text(const Target& target) {
  if (target.ratio == 0) return "";
  return fixed(target.ratio, 2) + "x" + (target.read_share == 0 ? "" : " or " + percent(target.read_share));
}

std::string met_text(const Row& row, const Verdict& v) {
  if (row.is_wrong()) return "**wrong result**";
  if (row.target.ratio == 0 || v.ours == nullptr) return "";
  if (row.target.read_share != 0 && v.read_share >= row.target.read_share) return "yes";
  if (v.peer == nullptr) return "no peer";
  return v.ratio >= row.target.ratio ? "yes" : "**no**";
}

void print_head(const Catalog& catalog) {
  std::cout << "- CPU: " << cpu_name() << "; " << flags().threads << " threads\n- Compiler: " << compiler_name()
            << '\n';
  for (const std::string& line : catalog.versions) std::cout << "- " << line << '\n';
  if (catalog.versions.empty()) std::cout << "- Built without peers; `bench/run.sh --install-peers` adds them\n";
  std::cout << "- Times are medians of " << flags().rounds << " interleaved turns of about " << flags().turn_ms
            << " ms. Cold data rotates over " << flags().cold_mb << " MiB\n"
            << "- Errors are relative RMS on sampled outputs. A matmul's is against float64 on the bf16 activations\n"
               "  and that side's own dequantized weights, so it counts any rounding of activations and outputs, and\n"
               "  not that of the weights. A quantizer's is against its input, and attention's against the reference\n";
}

void print_limits(const std::vector<Row>& rows) {
  std::map<std::string, Timing> pooled;
  for (const Row& row : rows) {
    for (const Timing& limit : row.limits) {
      if (!was_timed(limit)) continue;
      const auto [entry, is_new] = pooled.emplace(limit.side, limit);
      std::vector<double>& turns = entry->second.turns;
      if (!is_new) turns.insert(turns.end(), limit.turns.begin(), limit.turns.end());
    }
  }
  std::vector<Cells> table{{"Limit", "How", "Median of the run"}};
  for (auto& [name, limit] : pooled) {
    std::sort(limit.turns.begin(), limit.turns.end());
    table.push_back({name, limit.kernel, rate(limit, {})});
  }
  if (!pooled.empty()) print_table(table);
}

void print_rows(const std::vector<Row>& rows) {
  std::vector<Cells> table{{"Work", "M x N x K", "scant, ms", "Rate", "Kernel", "Fastest peer", "Peer, ms", "Ratio",
                            "Share of limit", "Target", "Met", "Our error", "Peer's error"}};
  for (const Row& row : rows) {
    const Verdict v = judge(row);
    const bool ours = v.ours != nullptr;
    const bool peer = v.peer != nullptr;
    table.push_back({row.work->ours.name, describe(row.shape), ours ? milliseconds(v.ours->median()) : "",
                     ours ? rate(*v.ours, row.shape) : "", ours ? v.ours->kernel : "", peer ? v.peer->side : "",
                     peer ? milliseconds(v.peer->median()) : "", ratio_text(row, v), share_text(v),
                     target_text(row.target), met_text(row, v), error_of(v.ours), error_of(v.peer)});
  }
  print_table(table);
}

// No cell holds a comma or a quote.
void print_csv(const std::vector<Row>& rows) {
  std::cout << "work,isa,m,n,k,ms,rate,share_of_limit,peer,ratio,error,peer_error,note\n";
  for (const Row& row : rows) {
    const Verdict v = judge(row);
    if (v.ours == nullptr && !row.is_wrong()) continue;
    const char* note = row.is_wrong() ? "wrong result" : (was_disturbed(row) ? "busy" : "");
    std::cout << row.work->ours.name << ',' << (flags().isa.empty() ? "best" : flags().isa) << ',' << row.shape.m << ','
              << row.shape.n << ',' << row.shape.k << ','
              << (v.ours != nullptr ? milliseconds(v.ours->median()) + ',' + rate(*v.ours, row.shape) : ",") << ','
              << share_text(v) << ',' << (v.ratio != 0 ? v.peer->side + ',' + fixed(v.ratio, 3) : ",") << ','
              << error_of(v.ours) << ',' << error_of(v.peer) << ',' << note << '\n';
  }
}

std::vector<Timing> all_sides(const Row& row) {
  std::vector<Timing> sides;
  if (row.ours) sides.push_back(*row.ours);
  sides.insert(sides.end(), row.peers.begin(), row.peers.end());
  sides.insert(sides.end(), row.limits.begin(), row.limits.end());
  return sides;
}

void print_details(const std::vector<Row>& rows) {
  std::vector<Cells> table{{"Side", "M x N x K", "Median, ms", "Best, ms", "Worst, ms", "Turns", "Rate", "Error"}};
  for (const Row& row : rows) {
    for (const Timing& side : all_sides(row)) {
      if (!was_timed(side)) continue;
      const Cells cells{side.side,
                        describe(row.shape),
                        milliseconds(side.median()),
                        milliseconds(side.turns.front()),
                        milliseconds(side.turns.back()),
                        std::to_string(side.turns.size()),
                        rate(side, row.shape),
                        error_of(&side)};
      if (std::find(table.begin(), table.end(), cells) == table.end()) table.push_back(cells);
    }
  }
  print_table(table);
}

void print_notes(const std::vector<Row>& rows) {
  std::set<std::string> lines;
  for (const Row& row : rows) {
    for (const Timing& side : all_sides(row)) {
      if (!side.failure.empty()) lines.insert(side.side + " failed at " + describe(row.shape) + ": " + side.failure);
    }
  }
  if (std::any_of(rows.begin(), rows.end(), was_disturbed)) {
    lines.insert("(busy): other processes ran meanwhile, which tends to flatter scant. Run those rows again");
  }
  if (!lines.empty()) std::cout << '\n';
  for (const std::string& line : lines) std::cout << "- " << line << '\n';
}

}  // namespace

std::string describe(const Shape& shape) {
  const std::string weight = shape.n == 0 ? "a model" : std::to_string(shape.n) + " x " + std::to_string(shape.k);
  return shape.m == 0 ? weight : std::to_string(shape.m) + " x " + weight;
}

std::string summary(const Row& row) {
  const Verdict v = judge(row);
  std::string text = row.work->ours.name + " " + describe(row.shape) + ":";
  if (v.ours != nullptr) text += " " + milliseconds(v.ours->median()) + " ms, " + rate(*v.ours, row.shape) + ";";
  if (v.peer != nullptr) text += " " + v.peer->side + " " + milliseconds(v.peer->median()) + " ms;";
  return text + " " + ratio_text(row, v) + " " + share_text(v) + (row.is_wrong() ? " WRONG RESULT" : "");
}

void print_report(const Catalog& catalog, const std::vector<Row>& rows) {
  if (flags().csv) return print_csv(rows);
  print_head(catalog);
  print_limits(rows);
  print_rows(rows);
  if (flags().details) print_details(rows);
  print_notes(rows);
}

}  // namespace bench
