#include "data/init/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "data/features.h"

namespace tbe {
namespace {

std::vector<double> sorted_values(const ColumnSurvey& column) {
  std::vector<double> values = column.values;
  std::erase_if(values, [](double value) { return std::isnan(value); });
  std::ranges::sort(values);
  return values;
}

struct Moments {
  double mean = 0;
  double deviation = 0;
  double skew = 0;

  explicit Moments(const std::vector<double>& values) {
    const auto count = static_cast<double>(values.size());
    for (const double value : values) mean += value / count;
    for (const double value : values) deviation += std::pow(value - mean, 2) / count;
    deviation = std::sqrt(deviation);
    for (const double value : values)
      skew += deviation > 0 ? std::pow((value - mean) / deviation, 3) / count : 0;
  }
};

// Keeps the digits down to a hundredth of `unit`, so that the job file stays readable.
double rounded_to(double value, double unit) {
  const double digits = std::ceil(std::log10(std::max(std::abs(value), unit) / unit)) + 3;
  return with_digits(value, static_cast<int>(std::min(digits, 17.0)));
}

// The rows that have a value, in the order of their values.
class SortedRows {
 public:
  struct Cut {
    double worth = -HUGE_VAL;
    size_t place = 0;
  };

  SortedRows(const std::vector<double>& values, const std::vector<float>& labels) {
    std::vector<std::pair<double, float>> rows;
    for (size_t row = 0; row < labels.size(); ++row) {
      if (std::abs(values[row]) < 1e300) rows.emplace_back(values[row], labels[row]);
    }
    std::ranges::sort(rows);
    for (const auto& [value, label] : rows) {
      values_.push_back(value);
      positives_.push_back(positives_.back() + label);
    }
  }

  size_t size() const { return values_.size(); }

  // A number of few digits that lies well between the values on the two sides, so that a change of
  // type moves no value across it.
  double boundary_at(size_t place) const {
    const double gap = values_[place] - values_[place - 1];
    const double middle = values_[place] - gap / 2;
    for (int digits = 1; digits < 17; ++digits) {
      const double rounded = with_digits(middle, digits);
      if (std::abs(rounded - middle) < 0.4 * gap) return rounded;
    }
    return values_[place];
  }

  // Of the places at which the value changes, the one that is worth most.
  Cut best_cut(size_t begin, size_t end, const auto& worth_of) const {
    constexpr size_t kFewest = 20;
    const size_t margin = std::clamp<size_t>(size() / 10, 1, kFewest);
    Cut best;
    for (size_t place = begin + margin; place + margin <= end; ++place) {
      if (values_[place] == values_[place - 1]) continue;
      if (const double worth = worth_of(begin, place, end); worth > best.worth)
        best = {worth, place};
    }
    return best;
  }

  // Pearson's statistic for the labels on the two sides.
  double chi_squared(size_t begin, size_t place, size_t end) const {
    const auto left = static_cast<double>(place - begin);
    const auto all = static_cast<double>(end - begin);
    const double rate = (positives_[end] - positives_[begin]) / all;
    const double excess = positives_[place] - positives_[begin] - rate * left;
    return excess * excess / (rate * (1 - rate) * left * (1 - left / all) + 1);
  }

  // Pearson's statistic for the buckets' rates of positives, against the best line through the
  // ranks of their values.
  double distance_from_a_line(const std::vector<size_t>& edges) const {
    const auto all = static_cast<double>(size());
    const double rate = positives_.back() / std::max(1.0, all);
    double scatter = 0;
    double covariance = 0;
    double variance = 1e-9;
    for (size_t i = 1; i < edges.size() && all > 0; ++i) {
      const auto rows = static_cast<double>(edges[i] - edges[i - 1]);
      const double excess = positives_[edges[i]] - positives_[edges[i - 1]] - rate * rows;
      const double middle = static_cast<double>(edges[i] + edges[i - 1]) / 2 / all;
      // The logit spreads the ranks out as a bell curve's values are spread.
      const double x = std::log(middle / (1 - middle));
      scatter += excess * excess / rows;
      covariance += excess * x;
      variance += rows * x * x;
    }
    return (scatter - covariance * covariance / variance) / (rate * (1 - rate) + 1e-9);
  }

 private:
  std::vector<double> values_;
  std::vector<double> positives_ = {0};
};

}  // namespace

double with_digits(double value, int digits) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

ScalingConfig scaling_for(const ColumnSurvey& column) {
  constexpr double kLimit = 5;
  std::vector<double> values = sorted_values(column);
  ScalingConfig scaling{
      .name = column.name, .limit = kLimit, .missing_flag = values.size() < column.values.size()};
  if (values.empty()) return scaling;
  // A few wild values, such as 999999 for "unknown", must not squeeze all others together.
  const double low = values[values.size() / 1000];
  const double high = values[values.size() - 1 - values.size() / 1000];
  for (double& value : values) value = low < high ? std::clamp(value, low, high) : value;
  const Moments plain(values);
  for (double& value : values) value = squashed(value);
  const Moments logged(values);
  scaling.log = !(plain.deviation > 1e-100 && plain.deviation < 1e100 &&
                  std::abs(plain.skew) < std::abs(logged.skew) + 0.5);
  const Moments& chosen = scaling.log ? logged : plain;
  if (chosen.deviation > 0) scaling.scale = rounded_to(chosen.deviation, chosen.deviation);
  scaling.center =
      std::abs(chosen.mean) < scaling.scale / 1000 ? 0 : rounded_to(chosen.mean, scaling.scale);
  return scaling;
}

Buckets buckets_for(const std::vector<double>& values, const std::vector<float>& labels) {
  constexpr size_t kMostBuckets = 32;
  constexpr double kClearly = 9;
  const SortedRows rows(values, labels);
  std::vector<size_t> edges = {0, rows.size()};
  const auto cut_while_above = [&](double least, const auto& worth_of) {
    while (edges.size() <= kMostBuckets) {
      SortedRows::Cut best;
      for (size_t i = 1; i < edges.size(); ++i) {
        const SortedRows::Cut own = rows.best_cut(edges[i - 1], edges[i], worth_of);
        if (own.worth > best.worth) best = own;
      }
      if (best.worth <= least) return;
      edges.insert(std::ranges::upper_bound(edges, best.place), best.place);
    }
  };
  const auto chi_squared = std::bind_front(&SortedRows::chi_squared, &rows);
  cut_while_above(kClearly, chi_squared);
  cut_while_above(static_cast<double>(rows.size()) / 8, [](size_t begin, size_t place, size_t end) {
    return static_cast<double>(std::min(place - begin, end - place));
  });
  Buckets buckets{
      .matter = rows.best_cut(0, rows.size(), chi_squared).worth > 2 * kClearly,
      .bend = rows.distance_from_a_line(edges) > 2 * kClearly + static_cast<double>(edges.size())};
  for (size_t i = 1; i + 1 < edges.size(); ++i)
    buckets.boundaries.push_back(rows.boundary_at(edges[i]));
  return buckets;
}

}  // namespace tbe
