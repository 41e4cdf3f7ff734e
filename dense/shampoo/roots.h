// The inverse roots of Shampoo's factors, which the host computes in float64 for every device.
#pragma once

#include <cstdint>
#include <span>

#include "dense/shampoo/rule.h"
#include "runtime/device/context.h"

namespace tbe::shampoo {

/// Runs inside Peers::work_at_length. Each factor is first scaled by `correction`. Returns how many
/// roots stayed as they were, because the decomposition failed or a number was not finite.
int64_t recompute_roots(Context& context, std::span<const BlockView> blocks, double correction,
                        double eps, const Peers::Progress& progress);

}  // namespace tbe::shampoo
