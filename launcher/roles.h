// What `tbe init` takes a column for.
#pragma once

#include <string>

#include "data/init/survey.h"

namespace tbe {

struct Role {
  enum class Kind { kNone, kNumber, kCategory };
  Kind kind;
  /// For a comment in the job file.
  std::string reason;
};

Role role_of(const ColumnSurvey& column, const Survey& survey);

}  // namespace tbe
