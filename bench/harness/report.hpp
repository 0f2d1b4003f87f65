// The Markdown report.
#pragma once

#include <string>
#include <vector>

#include "harness/rows.hpp"

namespace bench {

std::string describe(const Shape& shape);

// One line of progress for a row that was just measured.
std::string summary(const Row& row);

void print_report(const Catalog& catalog, const std::vector<Row>& rows);

}  // namespace bench
