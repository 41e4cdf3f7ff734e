// The loss of one sample, in forms that do not overflow.
#pragma once

#include <cmath>

#include "base/portable.h"

namespace tbe {

TBE_INLINE double sigmoid(double logit) { return 1 / (1 + exp(-logit)); }

TBE_INLINE double log_loss(double logit, double label) {
  return fmax(logit, 0.0) - logit * label + log1p(exp(-fabs(logit)));
}

}  // namespace tbe
