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
    /// The steps done before it.
    int64_t step = 0;
    std::string key;
    double value = 0;
    /// What the job file said then.
    std::optional<double> given{};
  };

  Journal() = default;
  /// From `json()`. Throws InputError.
  explicit Journal(const std::string& text);
  std::string json() const;

  const std::vector<Entry>& entries() const { return entries_; }
  bool changes_at(int64_t step) const;
  Changes in_force(int64_t step) const;

  /// It takes the place of any later change of the same keys. Throws ConfigError, and changes
  /// nothing, if the job would be invalid at any step.
  void add(int64_t step, const Changes& changes, const Job& job);

  /// A value that has since been edited in the job file is the later word, and so is one that is
  /// `overridden` on the command line. Returns a warning for each.
  std::vector<std::string> yield_to(const Job& job, const std::set<std::string>& overridden);

  /// The `--set` flags that would bring back the job's own values. Empty if nothing was changed.
  std::string undoing_overrides(const Job& job) const;

 private:
  void check(const Job& job) const;

  /// By step.
  std::vector<Entry> entries_;
};

}  // namespace tbe
