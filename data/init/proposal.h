// The inputs that `tbe init` gives a model, and its reasons.
#pragma once

#include <map>

#include "data/init/order.h"

namespace tbe {

struct Proposal {
  /// It has the data with a holdout, the scaling, the derived columns and the tables.
  Job job;
  RowOrder order;
  /// Sentences on the columns that are left out or may be misjudged.
  std::vector<std::string> notes{};
  /// Those of the notes that must not be overlooked.
  std::vector<std::string> warnings{};
  /// By a table's name, what there is to say of it.
  std::map<std::string, std::string> comments{};
};

/// Throws InputError if no column is of use.
Proposal propose_inputs(const Survey& survey);

}  // namespace tbe
