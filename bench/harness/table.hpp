// Markdown tables.
#pragma once

#include <string>
#include <vector>

namespace bench {

using Cells = std::vector<std::string>;

std::string error_text(double error);

// The first row is the heading. Padded, so that it reads in a terminal too.
void print_table(const std::vector<Cells>& table);

}  // namespace bench
