#include "harness/rows.hpp"

#include <algorithm>
#include <stdexcept>

#include "harness/flags.hpp"

namespace bench {
namespace {

// "ggml" stands for every side named "ggml-...".
bool side_matches(const std::string& pattern, const std::string& name) {
  return matches({pattern, pattern + "-*"}, name);
}

bool is_wanted(const std::string& side) {
  const std::vector<std::string>& patterns = flags().sides;
  return std::any_of(patterns.begin(), patterns.end(), [&](const std::string& p) { return side_matches(p, side); });
}

std::vector<const Side*> find_sides(const std::vector<Side>& sides, const std::vector<std::string>& patterns) {
  std::vector<const Side*> found;
  for (const Side& side : sides) {
    if (matches(patterns, side.name) && is_wanted(side.name)) found.push_back(&side);
  }
  return found;
}

std::vector<Shape> shapes_in_set(const Work& work) {
  // A work that was asked for by name runs even if it has no target.
  const bool named = flags().works != Flags().works;
  const bool sweep = flags().set == "sweep" || (flags().set.empty() && named && work.target_shapes.empty());
  std::vector<Shape> shapes = sweep ? work.sweep_shapes : work.target_shapes;
  if (flags().set == "all") shapes.insert(shapes.end(), work.sweep_shapes.begin(), work.sweep_shapes.end());
  return shapes;
}

std::vector<Shape> selected_shapes(const Work& work) {
  std::vector<Shape> shapes;
  for (const Shape& own : shapes_in_set(work)) {
    if (own.m == 0 && !flags().ms.empty()) continue;
    for (const int64_t m : flags().ms.empty() ? std::vector{own.m} : flags().ms) {
      for (const Shape& weight : flags().shapes.empty() ? std::vector{own} : flags().shapes) {
        const Shape shape{m, weight.n, weight.k};
        if (std::find(shapes.begin(), shapes.end(), shape) == shapes.end()) shapes.push_back(shape);
      }
    }
  }
  return shapes;
}

void check_filters(const Catalog& catalog) {
  for (const std::string& pattern : flags().works) {
    const auto hit = [&](const Work& work) { return matches({pattern}, work.ours.name); };
    if (std::any_of(catalog.works.begin(), catalog.works.end(), hit)) continue;
    throw std::runtime_error("no work is named \"" + pattern + "\"; see --set=all --list");
  }
  for (const std::string& pattern : flags().sides) {
    const auto hit = [&](const Side& side) { return side_matches(pattern, side.name); };
    if (side_matches(pattern, "scant") || std::any_of(catalog.peers.begin(), catalog.peers.end(), hit) ||
        std::any_of(catalog.limits.begin(), catalog.limits.end(), hit)) {
      continue;
    }
    throw std::runtime_error("this build has no side named \"" + pattern + "\"; see --set=all --list");
  }
}

// Each cold side may hold 512 MiB, so this bounds the memory.
constexpr std::size_t max_rows_in_group = 6;

void add_row(Selection& selection, const Catalog& catalog, const Work& work, const Shape& shape) {
  const Rivals rivals = work.rivals(shape);
  const Group wanted{shape,
                     {},
                     is_wanted("scant"),
                     find_sides(catalog.peers, rivals.peers),
                     find_sides(catalog.limits, rivals.limits)};
  auto group = std::find_if(selection.groups.begin(), selection.groups.end(), [&](const Group& g) {
    return g.shape == shape && g.peers == wanted.peers && g.limits == wanted.limits &&
           g.rows.size() < max_rows_in_group;
  });
  if (group == selection.groups.end()) group = selection.groups.insert(group, wanted);
  group->rows.push_back(selection.rows.size());
  selection.rows.push_back({&work, shape, rivals.target});
}

}  // namespace

Selection select_rows(const Catalog& catalog) {
  check_filters(catalog);
  Selection selection;
  for (const Work& work : catalog.works) {
    if (!matches(flags().works, work.ours.name)) continue;
    for (const Shape& shape : selected_shapes(work)) add_row(selection, catalog, work, shape);
  }
  if (selection.rows.empty()) throw std::runtime_error("the filters leave no row; see --set=all --list");
  return selection;
}

}  // namespace bench
