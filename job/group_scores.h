// The AUC within each group of samples, such as each user's.
#pragma once

#include <vector>

#include "data/samples.h"
#include "job/evaluation.h"
#include "runtime/comm/peers.h"

namespace tbe {

/// Each group's samples go to one rank, which keeps 16 bytes for each. Both methods are collective.
class GroupScores {
 public:
  explicit GroupScores(Peers& peers) : peers_(peers) {}

  /// It leaves out the samples that have no label or no group.
  void add(const Samples& samples, const std::vector<float>& logits);
  /// Sets the figures by group: the mean of the groups' AUCs, each counting by its weight.
  void add_figures_to(Evaluation& evaluation);

 private:
  struct Item {
    uint64_t group;
    float logit;
    /// It is negated for a negative sample.
    float weight;
  };

  Peers& peers_;
  std::vector<Item> items_;
};

}  // namespace tbe
