// The check of the step against the reference, on random settings and batches.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "tbe/communicator.h"
#include "tbe/config.h"

namespace tbe {

struct ScenarioOptions {
  uint64_t seed = 0;
  /// The scenario draws its own `bad_ids` and `deduplicate_ids`.
  RuntimeConfig runtime;
  /// Batches have thousands of samples instead of tens, so rows get tens of thousands of uses.
  bool large = false;
  /// If set, all tables have this sharding. Otherwise each table's is drawn.
  std::optional<Sharding> sharding{};
  /// There is a table of each kind of sharding, all with the same optimizer and precision.
  bool every_kind = false;
  /// The first table is a key table, and so are most others.
  bool keys = false;
};

struct ScenarioResult {
  /// What differed first on this rank, or "".
  std::string difference;
  int64_t replays = 0;
};

/// Collective. Draws tables, a plan, an optimizer and some steps from the seed, and compares every
/// output, weight and state with the reference.
ScenarioResult check_scenario(const ScenarioOptions& options,
                              const std::shared_ptr<Communicator>& communicator);
/// Runs a scenario for each seed from that of `options` up to `end`. The difference names its seed.
ScenarioResult check_scenarios(ScenarioOptions options, int64_t end,
                               const std::shared_ptr<Communicator>& communicator);

}  // namespace tbe
