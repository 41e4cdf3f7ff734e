#include "tbe/functional.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "config/hyperparameters.h"
#include "config/validate.h"
#include "optim/scalar_rules.h"

namespace tbe {
namespace {

template <class Rule>
void update_row(const StepScalars& scalars, int64_t dim, const float* gradient, float* weights,
                float* state) {
  const auto state_of = [=](int64_t c) { return Rule::kElementStates > 0 ? state + c : nullptr; };
  float means[Rule::kSums + 1] = {};
  if constexpr (Rule::kSums > 0) {
    for (int64_t c = 0; c < dim; ++c)
      scalar::add_terms_at<Rule>(scalars, gradient[c], weights[c], state_of(c), dim, means);
    for (float& mean : means) mean /= static_cast<float>(dim);
  }
  const RowRates rates = Rule::row_rates(scalars, means, state + Rule::kElementStates * dim);
  for (int64_t c = 0; c < dim; ++c) {
    weights[c] = scalar::update_at<Rule>(scalars, rates, scalars.keep, gradient[c], weights[c],
                                         state_of(c), dim);
  }
  if (scalars.max_norm == 0) return;
  const float factor =
      shrink_to_norm(scalars, std::inner_product(weights, weights + dim, weights, 0.0F));
  for (int64_t c = 0; c < dim; ++c) weights[c] *= factor;
}

// One step over some rows: `add` a row's gradients, then `apply` them.
class Updater {
 public:
  Updater(const OptimizerConfig& config, int64_t step, const Parameters& parameters)
      : config_(config), parameters_(parameters) {
    validate(config);
    if (step < 1) throw InputError(fmt::format("steps count from 1, not from {}", step));
    const int64_t dim = parameters.dim;
    if (dim < 1 || parameters.weights.size() % dim != 0) {
      throw InputError(
          fmt::format("{} weights are no rows of dim {}", parameters.weights.size(), dim));
    }
    state_width_ = state_width(config.type, dim);
    check_size("the state", parameters.state.size(), rows(), state_width_);
    clock_.step = step - 1;
    advance(config, clock_);
    sum_.resize(dim);
    update_row_ =
        scalar::with_rule(config.type, []<class Rule>(Rule) { return &update_row<Rule>; });
  }

  int64_t rows() const { return std::ssize(parameters_.weights) / parameters_.dim; }

  void add(const float* gradient) {
    const Conditioning conditioning(config_);
    for (float& sum : sum_) sum += conditioning.clip(conditioning.scale * *gradient++);
  }

  void apply(int64_t row) {
    if (!clock_.scalars.frozen()) {
      update_row_(clock_.scalars, parameters_.dim, sum_.data(),
                  &parameters_.weights[row * parameters_.dim],
                  parameters_.state.data() + row * state_width_);
    }
    std::ranges::fill(sum_, 0);
  }

 private:
  const OptimizerConfig& config_;
  const Parameters& parameters_;
  int64_t state_width_ = 0;
  Clock clock_;
  std::vector<float> sum_;
  decltype(&update_row<scalar::Sgd>) update_row_ = nullptr;
};

}  // namespace

int64_t state_width(OptimizerType type, int64_t dim) {
  return scalar::with_rule(
      type, [dim]<class Rule>(Rule) { return Rule::kElementStates * dim + Rule::kRowStates; });
}

void update_dense(const OptimizerConfig& config, int64_t step, const Parameters& parameters,
                  std::span<const float> gradient) {
  Updater updater(config, step, parameters);
  check_size("the gradient", gradient.size(), updater.rows(), parameters.dim);
  for (int64_t row = 0; row < updater.rows(); ++row) {
    updater.add(&gradient[row * parameters.dim]);
    updater.apply(row);
  }
}

void update_sparse(const OptimizerConfig& config, int64_t step, const Parameters& parameters,
                   std::span<const int64_t> rows, std::span<const float> gradient) {
  if (has_stamps(config)) {
    throw ConfigError(
        "decouple_global needs a clock and a stamp for each row, which only Embeddings keeps");
  }
  Updater updater(config, step, parameters);
  check_size("the gradient", gradient.size(), std::ssize(rows), parameters.dim);
  for (const int64_t row : rows) {
    if (row >= 0 && row < updater.rows()) continue;
    throw InputError(fmt::format("row {} is out of range: there are {}", row, updater.rows()));
  }
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return rows[i]; });
  for (size_t i = 0; i < order.size(); ++i) {
    updater.add(&gradient[order[i] * parameters.dim]);
    if (i + 1 == order.size() || rows[order[i + 1]] != rows[order[i]])
      updater.apply(rows[order[i]]);
  }
}

}  // namespace tbe
