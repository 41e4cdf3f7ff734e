// An earlier job, fitted to data that has other columns.
#pragma once

#include "data/init/survey.h"

namespace tbe {

/// Drops the inputs whose columns the surveyed data lacks, and adds some for its new columns. All
/// else stays, so that the job can take over the earlier model. Returns a sentence for each change.
std::vector<std::string> extend_job(LoadedJob& loaded, const Survey& survey);

}  // namespace tbe
