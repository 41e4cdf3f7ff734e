// The whole model on a backend against the same on the CPU, whose tests check its gradients.
#pragma once

#include <memory>
#include <string>

#include "tbe/communicator.h"
#include "tbe/config.h"

namespace tbe {

/// Collective. Trains a few steps on both, and returns how this rank's logits differ, or "".
std::string check_model(const RuntimeConfig& runtime,
                        const std::shared_ptr<Communicator>& communicator);

}  // namespace tbe
