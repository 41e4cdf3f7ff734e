#include "job/scores.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "dense/logistic.h"

namespace tbe {
namespace {

constexpr uint64_t kAllKeys = uint64_t{1} << 32;

// Maps floats to integers of the same order.
uint32_t key_of(float value) {
  const auto bits = std::bit_cast<uint32_t>(value == 0 ? 0.0F : value);
  return (bits >> 31) != 0 ? ~bits : bits | (1U << 31);
}

}  // namespace

void RankSketch::add(uint32_t number, size_t level) {
  constexpr size_t kCapacity = 1 << 19;
  if (level == levels_.size()) levels_.emplace_back();
  levels_[level].push_back(number);
  if (levels_[level].size() < kCapacity) return;
  std::ranges::sort(levels_[level]);
  for (size_t i = level % 2; i < kCapacity; i += 2) add(levels_[level][i], level + 1);
  levels_[level].clear();
}

void RankSketch::sort() {
  for (std::vector<uint32_t>& level : levels_) std::ranges::sort(level);
}

double RankSketch::count_below(uint64_t bound) const {
  int64_t count = 0;
  for (size_t level = 0; level < levels_.size(); ++level) {
    const std::vector<uint32_t>& kept = levels_[level];
    count += (std::lower_bound(kept.begin(), kept.end(), bound) - kept.begin()) << level;
  }
  return static_cast<double>(count);
}

void Scores::add(float logit, float label) {
  logits_[label > 0 ? 1 : 0].add(key_of(logit));
  loss_ += log_loss(logit, label);
}

// A positive and a negative in different ranges of keys have a known order. A range is split
// further while it holds more than 1 / kFineness^2 of all pairs, and its own pairs then count half.
// By the Cauchy-Schwarz inequality, those are at most 1 / kFineness of all.
double Scores::ordered_pairs(double all_pairs, const Sum& sum) const {
  constexpr double kFineness = 1 << 14;
  constexpr uint64_t kParts = 16;
  double ordered = 0;
  std::vector<uint64_t> ranges = {0};
  for (uint64_t width = kAllKeys / kParts; !ranges.empty(); width /= kParts) {
    std::vector<double> counts;
    for (const uint64_t begin : ranges) {
      for (uint64_t part = begin; part < begin + kParts * width; part += width) {
        for (const RankSketch& sketch : logits_)
          counts.push_back(sketch.count_below(part + width) - sketch.count_below(part));
      }
    }
    sum(counts);
    std::vector<uint64_t> finer;
    auto count = counts.begin();
    for (const uint64_t begin : ranges) {
      double lower_negatives = 0;
      for (uint64_t part = begin; part < begin + kParts * width; part += width) {
        const double negatives = *count++;
        const double positives = *count++;
        ordered += positives * lower_negatives;
        lower_negatives += negatives;
        if (width > 1 && positives * negatives * kFineness * kFineness > all_pairs) {
          finer.push_back(part);
        } else {
          ordered += positives * negatives / 2;
        }
      }
    }
    ranges = std::move(finer);
  }
  return ordered;
}

Evaluation Scores::evaluation(const Sum& sum) {
  for (RankSketch& sketch : logits_) sketch.sort();
  std::array totals = {logits_[0].count_below(kAllKeys), logits_[1].count_below(kAllKeys), loss_};
  sum(totals);
  const auto [negatives, positives, loss] = totals;
  Evaluation result{std::nullopt, loss / (negatives + positives),
                    std::llround(negatives + positives)};
  if (const double pairs = negatives * positives; pairs > 0)
    result.auc = ordered_pairs(pairs, sum) / pairs;
  return result;
}

}  // namespace tbe
