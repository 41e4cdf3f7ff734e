// `tbe init`: a job file for some data.
#pragma once

#include <string>

#include "config/job.h"

namespace tbe {

/// Returns the text of a job file for the files, the label and the reading settings of `data`.
/// Throws InputError if no job could train on them.
std::string propose_job(DataConfig data);

}  // namespace tbe
