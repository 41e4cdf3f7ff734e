#include "job/scores.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <sstream>
#include <utility>

#include "dense/logistic.h"

namespace tbe {
namespace {

constexpr uint64_t kAllKeys = uint64_t{1} << 32;

// Maps floats to integers of the same order.
uint32_t key_of(float value) {
  const auto bits = std::bit_cast<uint32_t>(value == 0 ? 0.0F : value);
  return (bits >> 31) != 0 ? ~bits : bits | (1U << 31);
}

// Joins the narrow ranges into about ten bins of equal weight.
std::vector<CalibrationBin> bins_of(std::span<const double> ranges, double all) {
  constexpr double kBins = 10;
  std::vector<CalibrationBin> bins;
  double below = 0;
  double last_tenth = -1;
  for (size_t i = 0; i < ranges.size(); i += 3) {
    const double weight = ranges[i] + ranges[i + 1];
    if (weight == 0) continue;
    const double tenth =
        std::floor(kBins * (std::exchange(below, below + weight) + weight / 2) / all);
    if (std::exchange(last_tenth, tenth) != tenth) bins.emplace_back();
    bins.back().score += ranges[i + 2];
    bins.back().rate += ranges[i + 1];
    bins.back().share += weight;
  }
  for (CalibrationBin& bin : bins)
    bin = {bin.score / bin.share, bin.rate / bin.share, bin.share / all};
  return bins;
}

}  // namespace

void RankSketch::add(Item item, size_t level) {
  constexpr size_t kCapacity = 1 << 19;
  if (level == levels_.size()) levels_.emplace_back();
  levels_[level].push_back(item);
  if (levels_[level].size() < kCapacity) return;
  std::ranges::sort(levels_[level], {}, &Item::number);
  for (size_t i = 0; i < kCapacity; i += 2) {
    const Item low = levels_[level][i];
    const Item high = levels_[level][i + 1];
    const bool takes_high = low.weight == high.weight ? level % 2 == 1 : high.weight > low.weight;
    add({takes_high ? high.number : low.number, low.weight + high.weight}, level + 1);
  }
  levels_[level].clear();
}

void RankSketch::sort() {
  for (std::vector<Item>& level : levels_) std::ranges::sort(level, {}, &Item::number);
}

std::vector<double> RankSketch::weights_in(std::span<const uint64_t> starts, uint64_t width) const {
  std::vector<double> weights(starts.size());
  for (const std::vector<Item>& level : levels_) {
    auto item = level.begin();
    for (size_t i = 0; i < starts.size(); ++i) {
      for (; item != level.end() && item->number < starts[i] + width; ++item)
        weights[i] += item->number >= starts[i] ? item->weight : 0;
    }
  }
  return weights;
}

void ScoreHistogram::add(float logit, float label, float weight) {
  // The ranges cover the logits from -16 to 16.
  const float place =
      std::isnan(logit) ? 0 : std::clamp<float>((logit / 32 + 0.5F) * kRanges, 0, kRanges - 1);
  double* range = &sums_[3 * static_cast<size_t>(place)];
  range[label > 0 ? 1 : 0] += weight;
  range[2] += weight * sigmoid(logit);
  sums_[3 * kRanges] += weight * log_loss(logit, label);
  ++sums_.back();
}

// What has faded to nothing, or is not finite, is forgotten.
void ScoreHistogram::fade(double factor) {
  for (double& sum : sums_) sum = sum > 1e-30 && sum < HUGE_VAL ? sum * factor : 0;
}

ScoreHistogram ScoreHistogram::summed(const SumOverRanks& sum) const {
  ScoreHistogram all = *this;
  sum(all.sums_);
  return all;
}

std::array<double, 3> ScoreHistogram::totals() const {
  std::array<double, 3> totals{};
  for (size_t i = 0; i < ranges().size(); ++i) totals[i % 3] += sums_[i];
  return totals;
}

double ScoreHistogram::pairs() const { return totals()[0] * totals()[1]; }

Evaluation ScoreHistogram::evaluation() const {
  const auto [negatives, positives, scores] = totals();
  const double all = negatives + positives;
  Evaluation result{.auc = {},
                    .logloss = all > 0 ? sums_[3 * kRanges] / all : 0,
                    .samples = std::llround(sums_.back()),
                    .bins = bins_of(ranges(), all)};
  if (pairs() == 0) return result;
  double ordered = 0;
  double lower_negatives = 0;
  for (size_t i = 0; i < ranges().size(); i += 3) {
    ordered += sums_[i + 1] * (lower_negatives + sums_[i] / 2);
    lower_negatives += sums_[i];
  }
  result.auc = ordered / pairs();
  result.normalized_entropy =
      result.logloss / log_loss(std::log(positives / negatives), positives / all);
  result.calibration = scores / positives;
  return result;
}

std::string ScoreHistogram::text() const { return fmt::format("{:.7g}", fmt::join(sums_, " ")); }

ScoreHistogram ScoreHistogram::of_text(const std::string& text) {
  ScoreHistogram histogram;
  std::istringstream numbers(text);
  for (double& sum : histogram.sums_) numbers >> sum;
  return histogram;
}

void Scores::add(float logit, float label, float weight) {
  logits_[label > 0 ? 1 : 0].add({key_of(logit), weight});
  histogram_.add(logit, label, weight);
}

// A positive and a negative in different ranges of keys have a known order. A range is split
// further while it holds more than 1 / kFineness^2 of all pairs, and its own pairs then count half.
// By the Cauchy-Schwarz inequality, those are at most 1 / kFineness of all.
double Scores::ordered_pairs(double all_pairs, const SumOverRanks& sum) const {
  constexpr double kFineness = 1 << 14;
  constexpr uint64_t kParts = 16;
  double ordered = 0;
  std::vector<uint64_t> ranges = {0};
  for (uint64_t width = kAllKeys / kParts; !ranges.empty(); width /= kParts) {
    std::vector<uint64_t> parts;
    for (const uint64_t begin : ranges) {
      for (uint64_t part = begin; part < begin + kParts * width; part += width)
        parts.push_back(part);
    }
    std::vector<double> counts = logits_[0].weights_in(parts, width);
    std::ranges::copy(logits_[1].weights_in(parts, width), std::back_inserter(counts));
    sum(counts);
    std::vector<uint64_t> finer;
    auto count = counts.begin();
    for (const uint64_t begin : ranges) {
      double lower_negatives = 0;
      for (uint64_t part = begin; part < begin + kParts * width; part += width) {
        const double positives = count[std::ssize(parts)];
        const double negatives = *count++;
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

Evaluation Scores::evaluation(const SumOverRanks& sum) {
  for (RankSketch& sketch : logits_) sketch.sort();
  const ScoreHistogram all = histogram_.summed(sum);
  Evaluation result = all.evaluation();
  if (result.auc) result.auc = ordered_pairs(all.pairs(), sum) / all.pairs();
  return result;
}

}  // namespace tbe
