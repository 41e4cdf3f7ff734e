// How `tbe init` decides whether a column is a number, a category or of no use.
#pragma once

#include <string>

#include "data/init/survey.h"

namespace tbe {

struct Role {
  enum class Kind { kNone, kNumber, kCategory };
  Kind kind;
  /// The reason becomes a comment in the job file.
  std::string reason;
};

Role role_of(const ColumnSurvey& column, const Survey& survey);

}  // namespace tbe
