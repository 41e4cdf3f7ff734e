#include "worker/selftest/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tbe {

Reference::Reference(const Config& config) : config_(config) {
  const OptimizerType type = config.optimizer.type;
  for (const TableConfig& table : config.tables) {
    const size_t features = std::max<size_t>(1, table.features.size());
    table_of_feature_.insert(table_of_feature_.end(), features, tables_.size());
    output_dim_ += static_cast<int64_t>(features) * table.dim;
    const int64_t squares = type == OptimizerType::kSgd              ? 0
                            : type == OptimizerType::kRowwiseAdagrad ? 1
                                                                     : table.dim;
    tables_.push_back(
        {Vector(table.rows * table.dim),
         std::vector(table.rows, Vector(type == OptimizerType::kAdam ? table.dim : 0)),
         std::vector(table.rows, Vector(squares)),
         {}});
  }
}

std::vector<double> Reference::state(size_t table) const {
  Vector all;
  for (int64_t row = 0; row < config_.tables[table].rows; ++row) {
    std::ranges::copy(tables_[table].means[row], std::back_inserter(all));
    std::ranges::copy(tables_[table].squares[row], std::back_inserter(all));
  }
  return all;
}

std::vector<Reference::Term> Reference::terms_of(const Batch& batch) const {
  const int64_t samples = (std::ssize(batch.offsets) - 1) / std::ssize(table_of_feature_);
  std::vector<Term> terms;
  int64_t column = 0;
  size_t bag = 0;
  for (const size_t t : table_of_feature_) {
    const TableConfig& table = config_.tables[t];
    for (int64_t sample = 0; sample < samples; ++sample, ++bag) {
      std::vector<int64_t> rows;
      for (int64_t i = batch.offsets[bag]; i < batch.offsets[bag + 1]; ++i) {
        const bool bad = batch.indices[i] < 0 || batch.indices[i] >= table.rows;
        if (!bad || config_.runtime.bad_ids == BadIds::kRow0)
          rows.push_back(bad ? 0 : batch.indices[i]);
      }
      const double weight = table.pooling == Pooling::kMean
                                ? 1 / static_cast<double>(std::max<size_t>(1, rows.size()))
                                : 1;
      for (const int64_t row : rows)
        terms.push_back({t, row, sample * output_dim_ + column, weight});
    }
    column += table.dim;
  }
  return terms;
}

std::vector<double> Reference::forward(const Batch& batch) const {
  Vector output((batch.offsets.size() - 1) / table_of_feature_.size() * output_dim_);
  for (const Term& term : terms_of(batch)) {
    const int64_t dim = config_.tables[term.table].dim;
    for (int64_t c = 0; c < dim; ++c) {
      output[term.output + c] += term.weight * tables_[term.table].weights[term.row * dim + c];
    }
  }
  return output;
}

void Reference::backward(const Batch& batch, const std::vector<float>& gradient) {
  for (const Term& term : terms_of(batch)) {
    Vector& sum = tables_[term.table].gradients[term.row];
    sum.resize(config_.tables[term.table].dim);
    for (size_t c = 0; c < sum.size(); ++c) sum[c] += term.weight * gradient[term.output + c];
  }
}

double Reference::rate() const {
  const OptimizerConfig& o = config_.optimizer;
  const auto step = static_cast<double>(step_);
  const auto warmup = static_cast<double>(o.warmup_steps);
  if (step <= warmup) return o.learning_rate * step / warmup;
  if (o.schedule == Schedule::kConstant) return o.learning_rate;
  const double x = step_ > o.total_steps
                       ? 1
                       : (step - 1 - warmup) / (static_cast<double>(o.total_steps) - warmup);
  const double fall =
      o.schedule == Schedule::kLinear ? x : std::pow(std::sin(std::numbers::pi * x / 2), 2);
  return o.learning_rate * std::lerp(1.0, o.end_factor, fall);
}

// What the rate is multiplied by, and taken from the row.
Reference::Vector Reference::descent(Table& table, int64_t row, const Vector& g) const {
  const OptimizerConfig& o = config_.optimizer;
  Vector& m = table.means[row];
  Vector& v = table.squares[row];
  if (o.type == OptimizerType::kRowwiseAdagrad) {
    v[0] += std::inner_product(g.begin(), g.end(), g.begin(), 0.0) / static_cast<double>(g.size());
  }
  Vector result = g;
  for (size_t c = 0; c < g.size(); ++c) {
    if (o.type == OptimizerType::kRowwiseAdagrad) {
      result[c] /= std::sqrt(v[0]) + o.eps;
    } else if (o.type == OptimizerType::kAdagrad) {
      v[c] += g[c] * g[c];
      result[c] /= std::sqrt(v[c]) + o.eps;
    } else if (o.type == OptimizerType::kAdam) {
      m[c] = o.beta1 * m[c] + (1 - o.beta1) * g[c];
      v[c] = o.beta2 * v[c] + (1 - o.beta2) * g[c] * g[c];
      result[c] = m[c] / (1 - std::pow(o.beta1, step_)) /
                  (std::sqrt(v[c] / (1 - std::pow(o.beta2, step_))) + o.eps);
    }
  }
  return result;
}

void Reference::update() {
  ++step_;
  const double decay = config_.optimizer.weight_decay;
  const DecayMode mode = config_.optimizer.weight_decay_mode;
  for (Table& table : tables_) {
    if (mode == DecayMode::kDecoupleGlobal) {
      for (double& w : table.weights) w *= 1 - rate() * decay;
    }
    for (auto& [row, g] : table.gradients) {
      double* w = &table.weights[row * g.size()];
      for (size_t c = 0; c < g.size(); ++c) {
        if (mode == DecayMode::kL2) g[c] += decay * w[c];
        if (mode == DecayMode::kDecouple) w[c] *= 1 - rate() * decay;
      }
      const Vector down = descent(table, row, g);
      for (size_t c = 0; c < g.size(); ++c) w[c] -= rate() * down[c];
    }
    table.gradients.clear();
  }
}

}  // namespace tbe
