// What can be measured. A work makes rows; a row sets our side against its peers and the machine's limits.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace bench {

// x [m, k] times w [n, k]. A work on one matrix [n, k] has m = 0, and one on a model's layers n = k = 0.
struct Shape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int outliers = 1;  // a few channels of x are this many times larger than the rest

  double flops() const { return 2.0 * static_cast<double>(m * n * k); }
  friend bool operator==(const Shape& a, const Shape& b) {
    return std::tie(a.m, a.n, a.k, a.outliers) == std::tie(b.m, b.n, b.k, b.outliers);
  }
};

// One side, set up for one shape. The two functions own its memory.
struct Trial {
  std::function<void(int64_t call)> run{};  // `call` counts up, to rotate over cold copies
  std::function<double()> error{};          // relative, of the last run; limits have none
  std::string kernel{};
  double bytes = 0;  // that one call must move from or to memory
  double flops = 0;
  double size = 1;     // of a call, in units of the row's work, for a side that runs another shape
  std::string peak{};  // the limit for the arithmetic that our kernel uses
};

struct Side {
  std::string name{};
  // Gives nothing if the side cannot take the shape, and throws if it fails.
  std::function<std::optional<Trial>(const Shape&)> prepare{};
};

// Met by either figure; 0 stands for none.
struct Target {
  double ratio = 0;
  double read_share = 0;
};

// Peers and limits are patterns over the names of sides, so a peer that is not installed matches nothing.
struct Rivals {
  std::vector<std::string> peers{};
  std::vector<std::string> limits{};
  Target target{};
};

struct Work {
  Side ours{};  // its name is the work's
  std::vector<Shape> target_shapes{};
  std::vector<Shape> sweep_shapes{};
  std::function<Rivals(const Shape&)> rivals{};
  double max_error = 0;  // above this our result is wrong, and its speed counts for nothing
};

struct Catalog {
  std::vector<Work> works{};
  std::vector<Side> peers{};
  std::vector<Side> limits{};
  std::vector<std::string> versions{};  // lines for the report's head
  // Rounds activations to q8_0 and back, in a build that has ggml.
  std::function<void(std::vector<float>& x)> round_like_ggml{};
};

// One of these at namespace scope adds a file's works or sides. They are added after the flags are read.
class Registration {
 public:
  explicit Registration(void (*add)(Catalog&)) noexcept : add_(add), previous_(std::exchange(last(), this)) {}

  static Catalog collect() {
    std::vector<const Registration*> all;
    for (const Registration* each = last(); each != nullptr; each = each->previous_) all.insert(all.begin(), each);
    Catalog catalog;
    for (const Registration* each : all) each->add_(catalog);
    return catalog;
  }

 private:
  static const Registration*& last() noexcept {
    static const Registration* registration = nullptr;
    return registration;
  }

  void (*add_)(Catalog&);
  const Registration* previous_;
};

}  // namespace bench
