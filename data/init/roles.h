// How `tbe init` decides whether a column is a number, a category, a time or of no use.
#pragma once

#include <span>
#include <string>

#include "data/init/survey.h"

namespace tbe {

struct Role {
  enum class Kind { kNone, kNumber, kCategory, kTime };
  Kind kind;
  /// The reason becomes a comment in the job file.
  std::string reason;
  /// The column is left out, though it would be of use once mended.
  bool is_lost = false;
};

/// `labelled` has the rows whose labels it may look at.
Role role_of(const ColumnSurvey& column, const Survey& survey, std::span<const size_t> labelled);

/// Whether the name is that of a day, a week or the like.
bool names_a_period(const std::string& name);

}  // namespace tbe
