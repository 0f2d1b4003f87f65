#include "harness/table.hpp"

#include <algorithm>
#include <cstdio>
#include <iostream>

namespace bench {

std::string error_text(double error) {
  char text[32];
  (void)std::snprintf(text, sizeof text, "%.1e", error);
  return text;
}

void print_table(const std::vector<Cells>& table) {
  std::vector<std::size_t> widths(table.front().size(), 1);
  for (const Cells& cells : table) {
    for (std::size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::cout << '\n';
  for (const Cells& cells : table) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      std::cout << "| " << cells[i] << std::string(widths[i] - cells[i].size() + 1, ' ');
    }
    std::cout << "|\n";
    if (&cells != &table.front()) continue;
    for (const std::size_t width : widths) std::cout << '|' << std::string(width + 2, '-');
    std::cout << "|\n";
  }
}

}  // namespace bench
