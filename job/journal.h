// What `tbe set` has changed, and when. A job that goes back to a checkpoint makes each later
// change again at its step, and so ends as it would have.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/changes.h"

namespace tbe {

class Journal {
 public:
  struct Entry {
    /// The number of steps that were done before the change.
    int64_t step = 0;
    std::string key;
    double value = 0;
    /// The job file's value at the time of the change.
    std::optional<double> given{};
  };

  Journal() = default;
  /// Parses the output of `json()`. Throws InputError.
  explicit Journal(const std::string& text);
  std::string json() const;

  const std::vector<Entry>& entries() const { return entries_; }
  bool changes_at(int64_t step) const;
  Changes in_force(int64_t step) const;

  /// Records changes at this step, and drops any later changes of the same keys. Throws
  /// ConfigError, and changes nothing, if the job would be invalid at any step.
  void add(int64_t step, const Changes& changes, const Job& job);

  /// Drops the changes whose key has since been edited in the job file, or is `overridden` on the
  /// command line, since those values are newer. Returns a warning for each.
  std::vector<std::string> yield_to(const Job& job, const std::set<std::string>& overridden);

  /// The `--set` flags that would bring back the job's own values. Empty if nothing was changed.
  std::string undoing_overrides(const Job& job) const;

 private:
  void check(const Job& job) const;

  /// The entries are sorted by step.
  std::vector<Entry> entries_;
};

}  // namespace tbe
