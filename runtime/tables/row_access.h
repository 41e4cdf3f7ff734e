// Reads and writes rows by their numbers in the table, wherever they live. It is collective,
// takes host memory, and trusts its arguments.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/step/step.h"

namespace tbe {

std::vector<float> read_rows(Step& step, size_t table, RowPart what, std::span<const int64_t> ids);
std::vector<float> read_range(Step& step, size_t table, RowPart what, int64_t first, int64_t count);
std::vector<float> read_table(Step& step, size_t table, RowPart what);

void write_rows(Step& step, size_t table, RowPart what, std::span<const int64_t> ids,
                std::span<const float> rows);
/// Not collective. Of the table's rows from `first` on, it takes this rank's own.
void write_range(Step& step, size_t table, RowPart what, int64_t first,
                 std::span<const float> rows);

}  // namespace tbe
