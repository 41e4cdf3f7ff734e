// What the two halves of the Parquet module share.
#pragma once

#include <arrow/result.h>

#include "data/parquet/module.h"

namespace tbe {

/// Files of scores have this as the name of the program that made them.
constexpr const char* kScoresCreator = "tbe predict";

inline void check(const arrow::Status& status) {
  if (status.IsOutOfMemory()) throw std::bad_alloc();
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

std::unique_ptr<ParquetWriter> create_with_arrow(const std::vector<ParquetColumn>& columns,
                                                 ParquetModule::Write write);

}  // namespace tbe
