// The tables by their definition: unsharded, in float64, and with no regard for speed. It shares no
// code with the kernels or the rules, and global decay really scales every row at every step.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "tbe/config.h"
#include "tbe/embeddings.h"

namespace tbe {

class Reference {
 public:
  /// Weights start at zero.
  explicit Reference(const Config& config);

  /// The weights are [rows, dim], and the state is laid out as Embeddings::read_state does.
  std::vector<double>& weights(size_t table) { return tables_[table].weights; }
  std::vector<double> state(size_t table) const;
  /// The caller may change the hyperparameters.
  Config& config() { return config_; }

  std::vector<double> forward(const Batch& batch) const;
  std::vector<double> weight_gradient(const Batch& batch, const std::vector<float>& gradient) const;
  /// Collects one rank's gradients, for `update` to apply.
  void backward(const Batch& batch, const std::vector<float>& gradient);
  /// Returns false if the update was skipped.
  bool update();

 private:
  using Vector = std::vector<double>;
  struct Table {
    Vector weights;
    /// Each row's first and second moments. A row-wise optimizer has one second moment.
    std::vector<Vector> means;
    std::vector<Vector> squares;
    std::map<int64_t, Vector> gradients;
    /// Each row's global decay since its last update, before any lower bound, and whether the row
    /// decays at all.
    Vector pending;
    std::vector<bool> decays;
  };
  /// One id in one bag.
  struct Term {
    size_t table;
    int64_t row;
    int64_t output;
    /// The id's position in the batch, its per-sample weight, and 1 / length for a mean.
    int64_t place;
    double weight;
    double share;
    bool wants_gradient;
  };

  struct Terms {
    std::vector<Term> all;
    int64_t output_size = 0;
  };

  Terms terms_of(const Batch& batch) const;
  Vector descent(const OptimizerConfig& o, Table& table, int64_t row, const Vector& g) const;
  void update_table(const OptimizerConfig& o, Table& table) const;

  Config config_;
  std::vector<size_t> table_of_feature_;
  bool all_pooled_ = true;
  int64_t output_dim_ = 0;
  std::vector<Table> tables_;
  int64_t step_ = 0;
  bool saw_non_finite_ = false;
};

}  // namespace tbe
