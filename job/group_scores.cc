#include "job/group_scores.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace tbe {

void GroupScores::add(const Samples& samples, const std::vector<float>& logits) {
  std::vector<std::string> parts(peers_.size());
  for (size_t b = 0; b < logits.size(); ++b) {
    if (samples.groups[b] == 0 || std::isnan(samples.labels[b]) || std::isnan(logits[b])) continue;
    const Item item{samples.groups[b], logits[b],
                    (2 * samples.labels[b] - 1) * samples.weight_of(b)};
    parts[item.group % parts.size()].append(reinterpret_cast<const char*>(&item), sizeof(item));
  }
  for (const std::string& part : peers_.exchange(std::move(parts))) {
    for (size_t at = 0; at < part.size(); at += sizeof(Item))
      std::memcpy(&items_.emplace_back(), part.data() + at, sizeof(Item));
  }
}

void GroupScores::add_figures_to(Evaluation& evaluation) {
  std::ranges::sort(items_, {}, [](const Item& item) { return std::pair(item.group, item.logit); });
  std::array<double, 3> sums{};
  auto& [weighted_aucs, weight, groups] = sums;
  for (auto item = items_.begin(); item != items_.end();) {
    double negatives = 0;
    double positives = 0;
    double ordered = 0;
    for (const uint64_t group = item->group; item != items_.end() && item->group == group;) {
      std::array<double, 2> tied{};
      for (const float logit = item->logit;
           item != items_.end() && item->group == group && item->logit == logit; ++item)
        tied[item->weight > 0 ? 1 : 0] += std::abs(item->weight);
      ordered += tied[1] * (negatives + tied[0] / 2);
      negatives += tied[0];
      positives += tied[1];
    }
    if (negatives == 0 || positives == 0) continue;
    weighted_aucs += (negatives + positives) * ordered / (negatives * positives);
    weight += negatives + positives;
    ++groups;
  }
  peers_.sum(sums);
  evaluation.groups = std::llround(groups);
  if (groups > 0) evaluation.group_auc = weighted_aucs / weight;
}

}  // namespace tbe
