// The plan of a whole job: its tables, beside the dense model and the readers.
#pragma once

#include <string>

#include "config/job.h"
#include "sharding/plan.h"

namespace tbe {

/// The worker holds the inputs of three steps: one that a GPU may still work on, and two staged.
constexpr int64_t kStepsInMemory = 3;

/// The most samples that a rank has in one micro-batch.
int64_t most_at_once(const Job& job, int ranks);

/// A plan for the job's tables that leaves room for the rest of the worker. It keeps the placement
/// of an earlier `plan.json` where it can.
Plan plan_job(const Job& job, Cluster cluster, const std::string& earlier = "");

}  // namespace tbe
