// Reads the columns of a Python request. What is not plain goes through tbe_runtime._columns first.
#pragma once

#include "python/native/module.h"
#include "serving/request.h"

namespace tbe::python {

/// Dates or times, as ticks from 1970. The least int64 is a missing one.
struct Times {
  std::vector<int64_t> ticks;
  /// It is 0 for dates, whose ticks are days.
  int64_t ticks_per_second = 0;
  bool has_time_zone = false;
};

/// Parses what the request needs of `columns`, and returns the number of samples. It holds the GIL.
int64_t read_columns(nb::handle columns, Request& request);

}  // namespace tbe::python
