#include "diagnostics/selftest/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "config/validate.h"

namespace tbe {

namespace {

using enum OptimizerType;

bool is_any(OptimizerType type, std::initializer_list<OptimizerType> types) {
  return std::ranges::count(types, type) > 0;
}
bool is_row_wise(OptimizerType type) {
  return is_any(type, {kRowwiseAdagrad, kPartialRowwiseAdam, kPartialRowwiseLamb});
}

double norm(std::span<const double> values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

void scale(std::span<double> values, double factor) {
  for (double& value : values) value *= factor;
}

double conditioned(const OptimizerConfig& o, double gradient) {
  const double scaled = o.gradient_scale * gradient;
  return o.max_gradient > 0 ? std::clamp(scaled, -o.max_gradient, o.max_gradient) : scaled;
}

std::optional<int64_t> row_of(const TableConfig& table, int64_t id, BadIds bad_ids) {
  if (id != table.padding_id && !table.has_keys() && (id < 0 || id >= table.rows)) {
    if (bad_ids != BadIds::kRow0) return std::nullopt;
    id = 0;
  }
  return id == table.padding_id ? std::nullopt : std::optional(id);
}

double rate_at(const OptimizerConfig& o, int64_t number) {
  const auto step = static_cast<double>(number);
  const auto warmup = static_cast<double>(o.warmup_steps);
  if (step <= warmup) return o.learning_rate * step / warmup;
  if (o.schedule == Schedule::kConstant) return o.learning_rate;
  const double x = number > o.total_steps
                       ? 1
                       : (step - 1 - warmup) / (static_cast<double>(o.total_steps) - warmup);
  const double fall =
      o.schedule == Schedule::kLinear ? x : std::pow(std::sin(std::numbers::pi * x / 2), 2);
  return o.learning_rate * std::lerp(1.0, o.end_factor, fall);
}

}  // namespace

Reference::Reference(const Config& config, InitialRow initial_row)
    : config_(config), initial_row_(std::move(initial_row)) {
  for (const TableConfig& table : config.tables) {
    all_pooled_ = all_pooled_ && table.pooling != Pooling::kNone;
    const size_t features = std::max<size_t>(1, table.features.size());
    table_of_feature_.insert(table_of_feature_.end(), features, tables_.size());
    output_dim_ += static_cast<int64_t>(features) * table.dim;
    tables_.push_back(fresh_table(table, table.has_keys() ? 0 : table.rows));
  }
}

Reference::Table Reference::fresh_table(const TableConfig& table, int64_t rows) const {
  const OptimizerType type = table.optimizer_type.value_or(config_.optimizer.type);
  const int64_t means = is_any(type, {kSgd, kAdagrad, kRowwiseAdagrad}) ? 0 : table.dim;
  const int64_t squares = is_any(type, {kSgd, kLarsSgd}) ? 0 : is_row_wise(type) ? 1 : table.dim;
  return {Vector(rows * table.dim),
          std::vector(rows, Vector(means)),
          std::vector(rows, Vector(squares)),
          {},
          Vector(rows, 1),
          std::vector(rows, config_.optimizer.decay_untouched || table.has_keys()),
          KeyReference(table)};
}

// Builds the table anew, with a row for each key that it holds after this update.
void Reference::update_keys(size_t table) {
  Table& old = tables_[table];
  const std::set<int64_t> afresh = old.keys.update(old.uses);
  const std::vector<int64_t> keys = old.keys.history().keys;
  const int64_t dim = config_.tables[table].dim;
  Table next = fresh_table(config_.tables[table], std::ssize(keys));
  for (int64_t row = 0; row < std::ssize(keys); ++row) {
    const int64_t key = keys[row];
    next.rows_of_keys[key] = row;
    if (old.gradients.contains(key)) next.gradients[row] = old.gradients[key];
    if (afresh.contains(key)) {
      std::ranges::copy(initial_row_(table, key), &next.weights[row * dim]);
      continue;
    }
    const int64_t was = old.rows_of_keys.at(key);
    std::copy_n(&old.weights[was * dim], dim, &next.weights[row * dim]);
    next.means[row] = old.means[was];
    next.squares[row] = old.squares[was];
    next.pending[row] = old.pending[was];
  }
  next.keys = std::move(old.keys);
  old = std::move(next);
}

double Reference::weight_of(const Term& term, int64_t column) const {
  const TableConfig& config = config_.tables[term.table];
  const Table& table = tables_[term.table];
  if (config.has_keys() && !table.rows_of_keys.contains(term.id)) return 0;
  return table.weights[(config.has_keys() ? table.rows_of_keys.at(term.id) : term.id) * config.dim +
                       column];
}

std::vector<double> Reference::state(size_t table) const {
  Vector all;
  for (size_t row = 0; row < tables_[table].means.size(); ++row) {
    std::ranges::copy(tables_[table].means[row], std::back_inserter(all));
    std::ranges::copy(tables_[table].squares[row], std::back_inserter(all));
  }
  return all;
}

Reference::Terms Reference::terms_of(const Batch& batch) const {
  const int64_t samples = (std::ssize(batch.offsets) - 1) / std::ssize(table_of_feature_);
  const bool side_by_side = all_pooled_ && batch.batch_sizes.empty();
  Terms terms;
  int64_t column = 0;
  size_t bag = 0;
  for (size_t f = 0; f < table_of_feature_.size(); ++f) {
    const TableConfig& table = config_.tables[table_of_feature_[f]];
    const bool wanted = batch.feature_requires_grad.empty() || batch.feature_requires_grad[f] != 0;
    const int64_t bags = batch.batch_sizes.empty() ? samples : batch.batch_sizes[f];
    for (int64_t sample = 0; sample < bags; ++sample, ++bag) {
      const size_t first = terms.all.size();
      for (int64_t i = batch.offsets[bag]; i < batch.offsets[bag + 1]; ++i) {
        const int64_t output = side_by_side ? sample * output_dim_ + column : terms.output_size;
        if (table.pooling == Pooling::kNone) terms.output_size += table.dim;
        if (const std::optional row = row_of(table, batch.indices[i], config_.runtime.bad_ids)) {
          terms.all.push_back({table_of_feature_[f], *row, output, i,
                               batch.weights.empty() ? 1 : batch.weights[i], 1, wanted});
        }
      }
      for (size_t i = first; i < terms.all.size() && table.pooling == Pooling::kMean; ++i)
        terms.all[i].share /= static_cast<double>(terms.all.size() - first);
      if (table.pooling != Pooling::kNone) terms.output_size += table.dim;
    }
    column += table.dim;
  }
  return terms;
}

std::vector<double> Reference::forward(const Batch& batch) const {
  const Terms terms = terms_of(batch);
  Vector output(terms.output_size);
  for (const Term& term : terms.all) {
    const int64_t dim = config_.tables[term.table].dim;
    for (int64_t c = 0; c < dim; ++c) {
      output[term.output + c] += term.weight * term.share * weight_of(term, c);
    }
  }
  return output;
}

void Reference::backward(const Batch& batch, const std::vector<float>& gradient) {
  saw_non_finite_ = saw_non_finite_ || !std::ranges::all_of(gradient, [](float value) {
                      return std::isfinite(value);
                    });
  const std::vector<OptimizerConfig> optimizers = optimizers_of(config_);
  for (const Term& term : terms_of(batch).all) {
    const OptimizerConfig& o = optimizers[term.table];
    ++tables_[term.table].uses[term.id];
    Vector& sum = tables_[term.table].gradients[term.id];
    sum.resize(config_.tables[term.table].dim);
    for (size_t c = 0; c < sum.size(); ++c)
      sum[c] += term.weight * term.share * conditioned(o, gradient[term.output + c]);
  }
}

std::vector<double> Reference::weight_gradient(const Batch& batch,
                                               const std::vector<float>& gradient) const {
  const std::vector<OptimizerConfig> optimizers = optimizers_of(config_);
  Vector result(batch.indices.size());
  for (const Term& term : terms_of(batch).all) {
    const int64_t dim = config_.tables[term.table].dim;
    for (int64_t c = 0; c < dim && term.wants_gradient; ++c) {
      result[term.place] += term.share *
                            conditioned(optimizers[term.table], gradient[term.output + c]) *
                            weight_of(term, c);
    }
  }
  return result;
}

// Returns the vector to subtract from the row. `o` holds the rate of this step.
Reference::Vector Reference::descent(const OptimizerConfig& o, Table& table, int64_t row,
                                     const Vector& g) const {
  Vector& m = table.means[row];
  Vector& v = table.squares[row];
  const std::span<const double> w(&table.weights[row * g.size()], g.size());
  if (o.type == kLarsSgd) {
    const double trust =
        norm(w) * norm(g) == 0 ? 1 : o.eta * norm(w) / (norm(g) + o.weight_decay * norm(w));
    for (size_t c = 0; c < g.size(); ++c)
      m[c] = o.momentum * m[c] + o.learning_rate * trust * (g[c] + o.weight_decay * w[c]);
    return m;
  }
  const bool adam = !m.empty();
  const bool lamb = is_any(o.type, {kLamb, kPartialRowwiseLamb});
  for (size_t c = 0; c < v.size(); ++c) {
    const double square =
        is_row_wise(o.type) ? norm(g) * norm(g) / static_cast<double>(g.size()) : g[c] * g[c];
    v[c] = adam ? o.beta2 * v[c] + (1 - o.beta2) * square : v[c] + square;
  }
  Vector u = g;
  for (size_t c = 0; c < g.size() && !v.empty(); ++c) {
    double square = v[is_row_wise(o.type) ? 0 : c];
    if (adam) {
      m[c] = o.beta1 * m[c] + (1 - o.beta1) * g[c];
      u[c] = m[c] / (1 - std::pow(o.beta1, step_));
      square /= 1 - std::pow(o.beta2, step_);
    }
    u[c] = u[c] / (std::sqrt(square) + o.eps) + (lamb ? o.weight_decay * w[c] : 0);
  }
  scale(u, o.learning_rate * (lamb && norm(w) * norm(u) > 0 ? norm(w) / norm(u) : 1));
  return u;
}

void Reference::update_table(const OptimizerConfig& o, Table& table) const {
  const DecayMode mode = o.weight_decay_mode;
  const bool decouples =
      mode != DecayMode::kL2 && !is_any(o.type, {kLamb, kPartialRowwiseLamb, kLarsSgd});
  const double keep = decouples ? 1 - o.learning_rate * o.weight_decay : 1;
  const bool global = mode == DecayMode::kDecoupleGlobal && step_ >= o.decay_start_step;
  const size_t dim = table.weights.size() / std::max<size_t>(1, table.pending.size());
  for (int64_t row = 0; row < std::ssize(table.pending); ++row) {
    const std::span w(&table.weights[row * dim], dim);
    double& pending = table.pending[row];
    if (!table.gradients.contains(row)) {
      if (!global || !table.decays[row]) continue;
      scale(w,
            std::max(o.decay_lower_bound, pending * keep) / std::max(o.decay_lower_bound, pending));
      pending *= keep;
      continue;
    }
    pending = 1;
    if (global) table.decays[row] = true;
    Vector& g = table.gradients[row];
    for (size_t c = 0; c < dim && mode == DecayMode::kL2; ++c) g[c] += o.weight_decay * w[c];
    const Vector down = descent(o, table, row, g);
    for (size_t c = 0; c < dim; ++c) w[c] = keep * w[c] - down[c];
    if (o.max_norm > 0 && norm(w) > o.max_norm) scale(w, o.max_norm / norm(w));
  }
}

bool Reference::update() {
  const bool skipped = std::exchange(saw_non_finite_, false);
  step_ += skipped ? 0 : 1;
  std::vector<OptimizerConfig> optimizers = optimizers_of(config_);
  for (size_t t = 0; t < tables_.size(); ++t) {
    OptimizerConfig& o = optimizers[t];
    o.learning_rate = skipped ? 0 : rate_at(o, step_);
    if (o.learning_rate > 0 && config_.tables[t].has_keys()) update_keys(t);
    if (o.learning_rate > 0) update_table(o, tables_[t]);
    tables_[t].gradients.clear();
    tables_[t].uses.clear();
  }
  return !skipped;
}

}  // namespace tbe
