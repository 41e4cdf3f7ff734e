// Turns the values of the files into what the model gets.
#pragma once

#include <span>

#include "data/inputs.h"
#include "data/samples.h"

namespace tbe {

/// Some samples, by column. The members mean what those of Samples do.
struct Features {
  std::vector<float> labels;
  std::vector<float> weights;
  std::vector<uint64_t> groups;
  std::vector<float> dense;
  /// There is one for each feature.
  std::vector<IdBags> bags;
  std::vector<std::string> keys;
  /// Each sample's part of Samples::digest.
  std::vector<uint64_t> digests;

  /// Takes the samples of `inputs`, which is empty afterwards.
  void take(const Job& job, Inputs& inputs);
  /// `order` gives, for each sample of the batch, its place here. Without it they keep their order,
  /// as keys always do.
  void copy_to(Samples& samples, std::span<const int64_t> order = {}) const;
};

/// The hour, weekday, period or bucket of a number. A missing time has no hour or weekday.
std::optional<int64_t> id_of_number(const DerivedConfig& derived, double value);

/// The seconds from 1970 of a time in seconds, or in thousandths, millionths or billionths of one.
double in_seconds(double time);

/// Returns sign(x) log(1 + |x|).
float squashed(double value);

}  // namespace tbe
