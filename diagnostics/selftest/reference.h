// The tables as their definition has them: whole, in float64, and with no regard for speed. It
// shares no code with the kernels or the rules, and global decay really scales every row at every
// step.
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

  /// [rows, dim], and the state as Embeddings::read_state lays it out.
  std::vector<double>& weights(size_t table) { return tables_[table].weights; }
  std::vector<double> state(size_t table) const;
  /// Its hyperparameters may be changed.
  Config& config() { return config_; }

  std::vector<double> forward(const Batch& batch) const;
  std::vector<double> weight_gradient(const Batch& batch, const std::vector<float>& gradient) const;
  /// Collects one rank's gradients, for `update` to apply.
  void backward(const Batch& batch, const std::vector<float>& gradient);
  /// False if it was skipped.
  bool update();

 private:
  using Vector = std::vector<double>;
  struct Table {
    Vector weights;
    /// By row. The row-wise optimizers use one element of `squares`.
    std::vector<Vector> means;
    std::vector<Vector> squares;
    std::map<int64_t, Vector> gradients;
    /// By row: the global decay since its last update, before any lower bound; and whether it
    /// decays.
    Vector pending;
    std::vector<bool> decays;
  };
  /// One id in one bag.
  struct Term {
    size_t table;
    int64_t row;
    int64_t output;
    /// Its place in the batch, its per-sample weight, and 1 / length for a mean.
    int64_t place;
    double weight;
    double share;
    bool wants_gradient;
  };

  std::vector<Term> terms_of(const Batch& batch) const;
  Vector descent(const OptimizerConfig& o, Table& table, int64_t row, const Vector& g) const;
  void update_table(const OptimizerConfig& o, Table& table) const;

  Config config_;
  std::vector<size_t> table_of_feature_;
  bool unpooled_;
  int64_t output_dim_ = 0;
  std::vector<Table> tables_;
  int64_t step_ = 0;
  bool saw_non_finite_ = false;
};

}  // namespace tbe
