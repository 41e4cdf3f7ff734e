#include "diagnostics/selftest/scenario.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "diagnostics/selftest/draws.h"
#include "diagnostics/selftest/reference.h"

namespace tbe {
namespace {

struct Scale {
  int steps;
  int64_t most_floats;
  /// The tolerance is relative to an array's largest value, because its small values are
  /// differences of large terms.
  double tolerance;
};
constexpr Scale kTiny{4, 400, 1e-4};
constexpr Scale kSmall{kScenarioSteps, 8000, 1e-4};
constexpr Scale kLarge{2, 100'000, 1e-3};

// Returns the gap between the values that the table can store, at each of these weights.
std::vector<double> spacings(const TableConfig& table, const std::vector<double>& weights) {
  std::vector<double> spacing(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    const double power = std::exp2(std::floor(std::log2(std::abs(weights[i]))));
    if (table.precision == Precision::kFp16) spacing[i] = std::max(power, 0x1p-14) * 0x1p-10;
    if (table.precision == Precision::kBf16) spacing[i] = power * 0x1p-7;
    if (table.precision == Precision::kInt8 && i % table.dim == 0) {
      const auto [least, greatest] = std::ranges::minmax(std::span(&weights[i], table.dim));
      std::fill_n(&spacing[i], table.dim, (greatest - least) / 255);
    }
  }
  return spacing;
}

// The rows with which the drawn keys start, as another table of this name stores them.
std::vector<float> initial_rows_of(int64_t seed, const TableConfig& like) {
  Embeddings other({.seed = seed,
                    .tables = {{.name = like.name,
                                .dim = like.dim,
                                .ids = Ids::kKey,
                                .precision = like.precision,
                                .init_range = like.init_range}},
                    .runtime = {.backend = BackendType::kCpu, .threads = 1}},
                   in_process_communicators(1).front());
  other.set_keys(like.name, {drawn_keys()});
  return other.read_table(like.name);
}

class Scenario {
 public:
  Scenario(const ScenarioOptions& options, const std::shared_ptr<Communicator>& communicator)
      : large_(options.large),
        scale_(large_               ? kLarge
               : options.every_kind ? kTiny
                                    : kSmall),
        dice_(options.seed),
        config_(draw_config(dice_, options)),
        embeddings_(config_, communicator),
        reference_(config_, [this](size_t table, int64_t key) { return initial_row(table, key); }) {
    for (size_t t = 0; t < config_.tables.size(); ++t) {
      initial_rows_.push_back(config_.tables[t].has_keys()
                                  ? initial_rows_of(config_.seed, config_.tables[t])
                                  : std::vector<float>());
      std::ranges::copy(embeddings_.read_table(config_.tables[t].name),
                        reference_.weights(t).begin());
    }
  }

  // A batch is sometimes prepared before the update of the one ahead of it, and sometimes leaves
  // its update to the next.
  ScenarioResult run() {
    std::vector<DrawnInput> next = draw_inputs();
    Ticket early;
    for (step_ = 1; step_ <= scale_.steps; ++step_) {
      const std::vector<DrawnInput> inputs = std::exchange(next, draw_inputs());
      const DrawnInput& own = inputs[embeddings_.rank()];
      Ticket ticket = early ? std::exchange(early, {}) : prepare(own);
      std::vector<float> output(own.gradient.size(), NAN);
      embeddings_.forward(ticket, output);
      compare("the output", output, reference_.forward(own.batch()));
      if (dice_.one_in(2)) early = prepare(next[embeddings_.rank()]);
      if (dice_.one_in(3)) change_hyperparameters();
      const bool updates = step_ == scale_.steps || !dice_.one_in(4);
      backward(std::move(ticket), inputs, updates);
      for (const DrawnInput& input : inputs) reference_.backward(input.batch(), input.gradient);
      if (updates) reference_.update();
      for (size_t t = 0; t < config_.tables.size(); ++t) {
        if (config_.tables[t].has_keys()) compare_keys(t, step_ == scale_.steps);
      }
      if (updates) follow_rounding();
      if (dice_.one_in(6)) dice_.one_in(2) ? embeddings_.flush() : embeddings_.reset_cache();
      if (step_ == scale_.steps || dice_.one_in(6)) compare_tables();
    }
    return {difference_, embeddings_.graph_replays()};
  }

 private:
  std::vector<float> initial_row(size_t table, int64_t key) const {
    const int64_t dim = config_.tables[table].dim;
    const auto first = initial_rows_[table].begin() +
                       dim * (std::ranges::find(drawn_keys(), key) - drawn_keys().begin());
    return {first, first + dim};
  }

  // Counting removes the keys that have expired, so most steps leave those in the index.
  void compare_keys(size_t t, bool with_counts) {
    const std::string& name = config_.tables[t].name;
    const KeyHistory actual = embeddings_.key_history(name);
    const KeyHistory expected = reference_.keys(t).history();
    const auto numbers = [](const KeyCounts& c) {
      return std::array{c.held, c.made, c.evicted, c.expired, c.dropped};
    };
    const char* differing = actual.keys != expected.keys   ? "keys"
                            : actual.ages != expected.ages ? "ages"
                            : actual.uses != expected.uses ? "uses"
                                                           : nullptr;
    if (with_counts &&
        numbers(embeddings_.key_counts(name)) != numbers(reference_.keys(t).counts()) &&
        differing == nullptr)
      differing = "counts";
    if (differing != nullptr && difference_.empty())
      difference_ = fmt::format("at step {}, the {} of table {} differ", step_, differing, name);
  }

  // At every other step, the ids are passed in 32 bits if they fit.
  Ticket prepare(const DrawnInput& input) {
    const std::vector<int32_t> indices(input.indices.begin(), input.indices.end());
    const std::vector<int32_t> offsets(input.offsets.begin(), input.offsets.end());
    if (step_ % 2 == 0 || !std::ranges::equal(indices, input.indices))
      return embeddings_.prepare(input.batch());
    return embeddings_.prepare(
        {indices, offsets, input.weights, input.requires_grad, input.batch_sizes});
  }

  void backward(Ticket ticket, const std::vector<DrawnInput>& inputs, bool updates) {
    const DrawnInput& own = inputs[embeddings_.rank()];
    const auto weighted = [](const DrawnInput& input) {
      return input.weights.size() == input.indices.size();
    };
    if (!std::ranges::all_of(inputs, weighted)) {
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

  std::vector<DrawnInput> draw_inputs() {
    std::vector<DrawnInput> inputs(embeddings_.world_size());
    std::ranges::generate(inputs, [&] {
      const int64_t dim = embeddings_.output_dim();
      const int64_t wanted = large_ ? 3000 / std::ssize(inputs) : dice_.pick({0, 1, 2, 5, 17, 70});
      return draw_input(dice_, config_, std::min(wanted, 1 + scale_.most_floats / dim), large_);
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

  // An update may be off by one spacing, or by half of one if it rounds to the nearest. The
  // reference then goes on from what was stored, so that the bound need not grow.
  void follow_rounding() {
    for (size_t t = 0; t < config_.tables.size(); ++t) {
      const TableConfig& table = config_.tables[t];
      if (table.precision == Precision::kFp32) continue;
      const std::vector<float> stored = embeddings_.read_table(table.name);
      std::vector<double> slack = spacings(table, reference_.weights(t));
      for (double& each : slack) each *= table.stochastic_rounding ? 1 : 0.5;
      compare("the rounded table " + table.name, stored, reference_.weights(t), slack);
      if (stored.size() == reference_.weights(t).size())
        std::ranges::copy(stored, reference_.weights(t).begin());
    }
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
               const std::vector<double>& expected, const std::vector<double>& slack = {}) {
    double largest = 1;
    for (const double value : expected) largest = std::max(largest, std::abs(value));
    for (size_t i = 0; i < expected.size() && difference_.empty(); ++i) {
      if (std::abs(actual.at(i) - expected[i]) <=
          scale_.tolerance * largest + (slack.empty() ? 0 : slack[i]))
        continue;
      difference_ = fmt::format("at step {}, value {} of {} is {}, not {}", step_, i, what,
                                actual[i], expected[i]);
    }
  }

  bool large_;
  Scale scale_;
  Dice dice_;
  Config config_;
  Embeddings embeddings_;
  std::vector<std::vector<float>> initial_rows_;
  Reference reference_;
  int step_ = 0;
  std::string difference_;
};

}  // namespace

ScenarioResult check_scenario(const ScenarioOptions& options,
                              const std::shared_ptr<Communicator>& communicator) {
  return Scenario(options, communicator).run();
}

ScenarioResult check_scenarios(ScenarioOptions options, int64_t end,
                               const std::shared_ptr<Communicator>& communicator) {
  ScenarioResult all;
  for (; std::cmp_less(options.seed, end); ++options.seed) {
    const ScenarioResult result = check_scenario(options, communicator);
    all.replays += result.replays;
    if (all.difference.empty() && !result.difference.empty())
      all.difference = fmt::format("seed {}, {}", options.seed, result.difference);
  }
  return all;
}

}  // namespace tbe
