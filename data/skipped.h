// The rows that `bad_rows = "skip"` has passed over.
#pragma once

#include <fmt/format.h>

#include <string>

#include "base/text.h"
#include "tbe/error.h"

namespace tbe {

/// What is wrong with one row, which `bad_rows = "skip"` can pass over.
class BadRow : public InputError {
 public:
  explicit BadRow(const std::string& message) : InputError(message) {}
};

struct Skipped {
  int64_t rows = 0;
  /// A stray quote makes one row of many.
  int64_t lines = 0;
  std::string first;

  void add(const InputError& bad, int64_t its_lines) {
    if (rows++ == 0) first = bad.what();
    lines += its_lines;
  }
  void add(const Skipped& later) {
    if (rows == 0) first = later.first;
    rows += later.rows;
    lines += later.lines;
  }

  /// `key` is the setting that named the files.
  std::string report(const char* key) const {
    return fmt::format("skipped {}{} of {}; the first is {}", counted(rows, "bad row"),
                       lines > rows ? fmt::format(", {} lines in all,", lines) : "", key, first);
  }

  [[noreturn]] void refuse_no_samples(const char* key, const std::string& first_file,
                                      bool has_others) const {
    throw InputError(fmt::format("{} gives no samples: {}", key,
                                 rows > 0 ? "every row is bad, such as " + first
                                          : "there are none in " + printable(first_file) +
                                                (has_others ? " or the other files" : "")));
  }
};

}  // namespace tbe
