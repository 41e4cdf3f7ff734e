#include "worker/selftest/scenario.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "config/hyperparameters.h"
#include "config/names.h"
#include "kernels/random.h"
#include "tbe/embeddings.h"
#include "worker/selftest/reference.h"

namespace tbe {
namespace {

constexpr int kSteps = 6;

struct Scale {
  int steps;
  int64_t most_floats;
  /// As a share of the largest value of an array, whose smaller ones are differences of large
  /// terms.
  double tolerance;
};
constexpr Scale kSmall{kSteps, 8000, 1e-4};
constexpr Scale kLarge{2, 100'000, 1e-3};

// All ranks make the same draws, so each knows the batches of the others.
class Dice {
 public:
  explicit Dice(uint64_t seed) : key_(random_bits(0, seed)) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(random_bits(key_, drawn_++) % count); }
  bool one_in(int64_t count) { return below(count) == 0; }
  // Sums of these are exact. Otherwise hundreds that nearly cancel would leave mostly rounding,
  // which the Adagrads magnify.
  float signed_unit() { return static_cast<float>(below(513) - 256) / 256; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

 private:
  uint64_t key_;
  int64_t drawn_ = 0;
};

TableConfig draw_table(Dice& dice, const std::string& name) {
  TableConfig table{
      .name = name,
      .rows = dice.pick<int64_t>({1, 2, 3, 7, 40, 300, 2500}),
      .dim = dice.one_in(2) ? 1 + dice.below(40)
                            : dice.pick<int64_t>({1, 4, 8, 16, 32, 64, 128, 130, 256, 300, 1100}),
      .pooling = dice.pick({Pooling::kSum, Pooling::kMean}),
      .sharding = dice.pick({Sharding::kAuto, Sharding::kTable, Sharding::kRow}),
      .init_range = 1};
  table.rows = std::min(table.rows, 40'000 / table.dim);
  for (int64_t f = dice.pick({1, 1, 2, 3}); f > 0; --f)
    table.features.push_back(fmt::format("f{}", f));
  return table;
}

Hyperparameters draw_overrides(Dice& dice) {
  const auto sometimes = [&](double value) {
    return dice.one_in(5) ? std::optional(value) : std::nullopt;
  };
  return {.learning_rate = sometimes(dice.pick({0.0, 0.1})),
          .eps = sometimes(0.2),
          .beta1 = sometimes(0.7),
          .momentum = sometimes(0.2),
          .max_norm = sometimes(1.5),
          .gradient_scale = sometimes(0.25),
          .max_gradient = sometimes(0.125)};
}

// 32 seeds in a row hold each optimizer with each kind of decay that it takes.
Config draw_config(Dice& dice, const ScenarioOptions& options) {
  const uint64_t seed = options.seed;
  Config config{.seed = dice.below(1000), .runtime = options.runtime};
  for (int64_t t = dice.below(4); t >= 0; --t)
    config.tables.push_back(draw_table(dice, fmt::format("t{}", t)));
  if (options.large) config.tables.front().rows = 2;
  const size_t types = names_of<OptimizerType>().size();
  const auto type = static_cast<OptimizerType>(seed % types);
  auto mode = static_cast<DecayMode>(seed / types % 4);
  if (has_trait(type, kOwnDecay) && mode != DecayMode::kNone) mode = DecayMode::kDecouple;
  for (TableConfig& table : config.tables) {
    table.optimizer = draw_overrides(dice);
    // A trust ratio leaps where a norm reaches zero, as that of a single value often nearly does.
    if (has_trait(type, kOwnDecay)) table.dim = std::max<int64_t>(table.dim, 5);
  }
  if (options.runtime.graph_ids == 0 && !options.large && dice.one_in(5)) {
    const int64_t dim = std::min<int64_t>(config.tables[0].dim, 130);
    for (TableConfig& table : config.tables) {
      table.pooling = Pooling::kNone;
      table.dim = dim;
    }
  }
  // With a tiny eps, the update of a gradient that rounds to nearly zero could take either sign.
  config.optimizer = {
      .type = type,
      .learning_rate = dice.pick({0.03, 0.2}),
      .eps = dice.pick({0.05, 0.5}),
      .beta1 = dice.pick({0.5, 0.9}),
      .beta2 = dice.pick({0.9, 0.999}),
      .momentum = dice.pick({0.0, 0.9}),
      .eta = 0.3,
      .weight_decay = mode == DecayMode::kNone ? 0 : dice.pick({0.02, 0.7}),
      .weight_decay_mode = mode,
      .decay_start_step = dice.pick({0, 0, 3}),
      .decay_lower_bound = dice.pick({0.0, 0.0, 0.97}),
      .decay_untouched = !dice.one_in(3),
      .max_norm = dice.pick({0.0, 0.0, 0.0, 3.0}),
      .warmup_steps = dice.pick({0, 3}),
      .schedule = dice.pick({Schedule::kConstant, Schedule::kLinear, Schedule::kCosine}),
      .total_steps = dice.pick({kSteps - 1, kSteps + 2}),
      .end_factor = dice.pick({0.0, 0.3})};
  config.runtime.bad_ids = dice.pick({BadIds::kError, BadIds::kSkip, BadIds::kRow0});
  return config;
}

struct Input {
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets = {0};
  std::vector<float> gradient;

  std::vector<float> weights;
  std::vector<int32_t> requires_grad;

  Batch batch() const { return {indices, offsets, weights, requires_grad}; }
};

int64_t draw_id(Dice& dice, int64_t rows, bool may_be_bad) {
  if (may_be_bad && dice.one_in(20))
    return dice.pick<int64_t>({-1, rows, (int64_t{1} << 32) + 1, INT64_MIN});
  return dice.below(dice.one_in(3) ? std::min<int64_t>(rows, 3) : rows);
}

Input draw_input(Dice& dice, const Config& config, int64_t output_dim, int64_t samples,
                 bool large) {
  const bool bad_ids = config.runtime.bad_ids != BadIds::kError && dice.one_in(2);
  Input input;
  for (const TableConfig& table : config.tables) {
    for (size_t f = 0; f < table.features.size(); ++f) {
      const int64_t longest = large && input.indices.empty() ? 150 : dice.pick({0, 1, 1, 4, 4, 45});
      for (int64_t b = 0; b < samples; ++b) {
        for (int64_t i = dice.below(longest + 1); i > 0; --i)
          input.indices.push_back(draw_id(dice, table.rows, bad_ids));
        input.offsets.push_back(std::ssize(input.indices));
      }
    }
  }
  const bool unpooled = config.tables[0].pooling == Pooling::kNone;
  if (!unpooled && dice.one_in(2)) {
    // Weights that cancel leave a gradient of pure rounding, which a trust ratio makes a whole
    // step.
    const float least = has_trait(config.optimizer.type, kOwnDecay) ? 0.5F : -1.0F;
    input.weights.resize(input.indices.size());
    std::ranges::generate(input.weights,
                          [&] { return dice.pick({least, 0.0F, 0.25F, 1.0F, 1.5F}); });
  }
  if (samples > 0 && dice.one_in(2)) {
    input.requires_grad.resize((input.offsets.size() - 1) / samples);
    std::ranges::generate(input.requires_grad, [&] { return dice.pick({0, 1, 1}); });
  }
  input.gradient.resize((unpooled ? std::ssize(input.indices) : samples) * output_dim);
  std::ranges::generate(input.gradient, [&] { return dice.signed_unit(); });
  return input;
}

class Scenario {
 public:
  Scenario(const ScenarioOptions& options, const std::shared_ptr<Communicator>& communicator)
      : large_(options.large),
        scale_(large_ ? kLarge : kSmall),
        dice_(options.seed),
        config_(draw_config(dice_, options)),
        embeddings_(config_, communicator),
        reference_(config_) {
    for (size_t t = 0; t < config_.tables.size(); ++t) {
      std::ranges::copy(embeddings_.read_table(config_.tables[t].name),
                        reference_.weights(t).begin());
    }
  }

  // A batch is sometimes prepared before the update of the one ahead of it, and sometimes leaves
  // its update to the next.
  ScenarioResult run() {
    std::vector<Input> next = draw_inputs();
    Ticket early;
    for (step_ = 1; step_ <= scale_.steps; ++step_) {
      const std::vector<Input> inputs = std::exchange(next, draw_inputs());
      const Input& own = inputs[embeddings_.rank()];
      Ticket ticket = early ? std::exchange(early, {}) : prepare(own);
      std::vector<float> output(own.gradient.size(), NAN);
      embeddings_.forward(ticket, output);
      compare("the output", output, reference_.forward(own.batch()));
      if (dice_.one_in(2)) early = prepare(next[embeddings_.rank()]);
      if (dice_.one_in(3)) change_hyperparameters();
      const bool updates = step_ == scale_.steps || !dice_.one_in(4);
      backward(std::move(ticket), inputs, updates);
      for (const Input& input : inputs) reference_.backward(input.batch(), input.gradient);
      if (updates) reference_.update();
      if (step_ == scale_.steps || dice_.one_in(6)) compare_tables();
    }
    return {difference_, embeddings_.graph_replays()};
  }

 private:
  // In 32 bits at every other step, if the ids fit.
  Ticket prepare(const Input& input) {
    const std::vector<int32_t> indices(input.indices.begin(), input.indices.end());
    const std::vector<int32_t> offsets(input.offsets.begin(), input.offsets.end());
    if (step_ % 2 == 0 || !std::ranges::equal(indices, input.indices))
      return embeddings_.prepare(input.batch());
    return embeddings_.prepare({indices, offsets, input.weights, input.requires_grad});
  }

  void backward(Ticket ticket, const std::vector<Input>& inputs, bool updates) {
    const Input& own = inputs[embeddings_.rank()];
    const auto weighted = [](const Input& input) {
      return input.weights.size() == input.indices.size();
    };
    if (config_.tables[0].pooling == Pooling::kNone || !std::ranges::all_of(inputs, weighted)) {
      embeddings_.backward(std::move(ticket), own.gradient, updates);
      return;
    }
    std::vector<float> of_weights(own.weights.size(), NAN);
    embeddings_.backward(std::move(ticket), own.gradient, of_weights, updates);
    if (!std::ranges::all_of(own.gradient, [](float value) { return std::isfinite(value); }))
      return;
    compare("the weights' gradient", of_weights,
            reference_.weight_gradient(own.batch(), own.gradient));
  }

  std::vector<Input> draw_inputs() {
    std::vector<Input> inputs(embeddings_.world_size());
    std::ranges::generate(inputs, [&] {
      const int64_t dim = embeddings_.output_dim();
      const int64_t wanted = large_ ? 3000 / std::ssize(inputs) : dice_.pick({0, 1, 2, 5, 17, 70});
      return draw_input(dice_, config_, dim, std::min(wanted, 1 + scale_.most_floats / dim),
                        large_);
    });
    std::vector<float>& gradient = inputs[dice_.below(std::ssize(inputs))].gradient;
    if (!gradient.empty() && dice_.one_in(12))
      gradient[dice_.below(std::ssize(gradient))] = dice_.pick({NAN, INFINITY, -INFINITY});
    return inputs;
  }

  void change_hyperparameters() {
    OptimizerConfig& optimizer = reference_.config().optimizer;
    optimizer.learning_rate *= dice_.pick({0.3, 1.2});
    optimizer.weight_decay *= dice_.pick({0.5, 1.0});
    embeddings_.set_hyperparameters(
        {.learning_rate = optimizer.learning_rate, .weight_decay = optimizer.weight_decay});
    if (!dice_.one_in(3)) return;
    TableConfig& table = reference_.config().tables.back();
    table.optimizer.learning_rate = dice_.pick({0.0, 0.05});
    embeddings_.set_hyperparameters(table.name, {.learning_rate = table.optimizer.learning_rate});
  }

  void compare_tables() {
    for (size_t t = 0; t < config_.tables.size(); ++t) {
      const TableConfig& table = config_.tables[t];
      compare("table " + table.name, embeddings_.read_table(table.name), reference_.weights(t));
      compare("the state of " + table.name, embeddings_.read_table_state(table.name),
              reference_.state(t));
    }
  }

  void compare(const std::string& what, const std::vector<float>& actual,
               const std::vector<double>& expected) {
    double largest = 1;
    for (const double value : expected) largest = std::max(largest, std::abs(value));
    for (size_t i = 0; i < expected.size() && difference_.empty(); ++i) {
      if (std::abs(actual.at(i) - expected[i]) <= scale_.tolerance * largest) continue;
      difference_ = fmt::format("at step {}, value {} of {} is {}, not {}", step_, i, what,
                                actual[i], expected[i]);
    }
  }

  bool large_;
  Scale scale_;
  Dice dice_;
  Config config_;
  Embeddings embeddings_;
  Reference reference_;
  int step_ = 0;
  std::string difference_;
};

}  // namespace

ScenarioResult check_scenario(const ScenarioOptions& options,
                              const std::shared_ptr<Communicator>& communicator) {
  return Scenario(options, communicator).run();
}

}  // namespace tbe
