// `tbe init`: a job file for some data.
#pragma once

#include <string>

#include "config/job.h"

namespace tbe {

/// From the `train`, `label`, `decimal` and `quotes` of `data`. Throws InputError if no job could
/// train on it.
std::string propose_job(DataConfig data);

}  // namespace tbe
