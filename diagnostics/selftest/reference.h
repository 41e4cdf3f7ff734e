// The tables by their definition: unsharded, in float64, and with no regard for speed. It shares no
// code with the kernels or the rules, and global decay really scales every row at every step.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "diagnostics/selftest/key_reference.h"
#include "tbe/config.h"
#include "tbe/embeddings.h"

namespace tbe {

class Reference {
 public:
  /// Gives the weights with which a key's row starts.
  using InitialRow = std::function<std::vector<float>(size_t table, int64_t key)>;

  /// Weights start at zero, and key tables with no rows.
  explicit Reference(const Config& config, InitialRow initial_row = {});

  /// The weights are [rows, dim], and the state is laid out as Embeddings::read_state does.
  std::vector<double>& weights(size_t table) { return tables_[table].weights; }
  std::vector<double> state(size_t table) const;
  /// A key table's rows are in the order of its keys.
  const KeyReference& keys(size_t table) const { return tables_[table].keys; }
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
    /// For a key table, whose gradients are by key until its update: each key's row and its uses.
    KeyReference keys;
    std::map<int64_t, int64_t> rows_of_keys{};
    std::map<int64_t, int64_t> uses{};
  };
  /// One id in one bag.
  struct Term {
    size_t table;
    /// The row, or the key.
    int64_t id;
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
  /// It is 0 for a key without a row.
  double weight_of(const Term& term, int64_t column) const;
  Table fresh_table(const TableConfig& table, int64_t rows) const;
  void update_keys(size_t table);
  Vector descent(const OptimizerConfig& o, Table& table, int64_t row, const Vector& g) const;
  void update_table(const OptimizerConfig& o, Table& table) const;

  Config config_;
  InitialRow initial_row_;
  std::vector<size_t> table_of_feature_;
  bool all_pooled_ = true;
  int64_t output_dim_ = 0;
  std::vector<Table> tables_;
  int64_t step_ = 0;
  bool saw_non_finite_ = false;
};

}  // namespace tbe
