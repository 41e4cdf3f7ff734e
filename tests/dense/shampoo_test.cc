// Shampoo on every backend and on several ranks. tests/python/test_shampoo.py checks its arithmetic
// against NumPy.

#include <cmath>
#include <numeric>

#include "base/random.h"
#include "dense/optimizer.h"
#include "tests/dense/placed_shampoo.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Preconditioner);

using Floats = std::vector<float>;

// In blocks of 8 there are ragged edges, pieces of one row and of one column, and both vectors.
std::vector<MatrixShape> shapes() { return {{17, 25}, {1, 11}, {6, 1}, {5, 3}, {1, 1}}; }
constexpr int64_t kCount = 17 * 25 + 11 + 6 + 15 + 1;

OptimizerConfig settings() {
  return {.type = OptimizerType::kShampoo,
          .learning_rate = 0.01,
          .momentum = 0.5,
          .weight_decay = 0.1,
          .nesterov = true,
          .max_preconditioner_dim = 8,
          .precondition_frequency = 4,
          .start_preconditioning_step = 10};
}

Floats random_floats(uint64_t key, int64_t count = kCount) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = random_weight(key + 1, i, 1);
  return values;
}

Floats trained(PlacedShampoo& model, int64_t until) {
  for (int64_t step = model.shampoo.steps(); step < until; ++step)
    model.step(random_floats(step + 1, model.count()));
  return model.weights();
}

Floats on_the_cpu(const OptimizerConfig& config, const std::vector<MatrixShape>& all, int64_t count,
                  int64_t steps, int threads = 1) {
  PlacedShampoo model(config, all, {.backend = BackendType::kCpu, .threads = threads}, alone(),
                      random_floats(0, count));
  return trained(model, steps);
}

std::vector<double> widened(const Floats& values) { return {values.begin(), values.end()}; }

bool all_finite(const Floats& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

TEST_P(Preconditioner, EachGraftingOnAnyRanksAgreesWithOneCpu) {
  for (const Grafting grafting :
       {Grafting::kSgd, Grafting::kAdagrad, Grafting::kRmsprop, Grafting::kAdam}) {
    OptimizerConfig config = settings();
    config.grafting = grafting;
    const std::vector expected = widened(on_the_cpu(config, shapes(), kCount, 20));
    on_ranks(grafting == Grafting::kSgd ? 1 : 3, [&](const Comm& comm) {
      PlacedShampoo model(config, shapes(), runtime(), comm, random_floats(0));
      EXPECT_TRUE(close(trained(model, 20), expected, 2e-5));
      EXPECT_EQ(model.shampoo.failed_roots(), 0);
    });
  }
}

TEST_P(Preconditioner, BlocksOfSeveralPanelsAgreeAndThreadsChangeNoBit) {
  OptimizerConfig config = settings();
  config.max_preconditioner_dim = 1024;
  config.start_preconditioning_step = 2;
  const std::vector<MatrixShape> large = {{260, 270}};
  const Floats expected = on_the_cpu(config, large, 260L * 270, 2);
  EXPECT_EQ(on_the_cpu(config, large, 260L * 270, 2, 3), expected);
  PlacedShampoo model(config, large, runtime(), alone(), random_floats(0, 260L * 270));
  EXPECT_TRUE(close(trained(model, 2), widened(expected), 2e-5));
}

TEST_P(Preconditioner, StateIsSharedOutEvenly) {
  const std::vector<MatrixShape> square = {{64, 64}, {1, 64}};
  const int64_t whole = ShampooWorkspace(settings(), square, runtime(), alone()).state_size();
  EXPECT_EQ(whole, 64 * (3 * 64 + 4 * 64) + 8 * (3 * 8 + 2 * 64));
  on_ranks(3, [&](const Comm& comm) {
    const int64_t own = ShampooWorkspace(settings(), square, runtime(), comm).state_size();
    EXPECT_NEAR(static_cast<double>(own) / static_cast<double>(whole), 1.0 / 3, 0.02);
  });
}

TEST_P(Preconditioner, SavedStateGoesOnBitForBitAndAlsoOnMoreRanksThanBlocks) {
  const std::vector<MatrixShape> two = {{7, 12}};
  PlacedShampoo whole(settings(), two, runtime(), alone(), random_floats(0, 84));
  const Floats halfway = trained(whole, 13);
  const ShampooState saved = whole.shampoo.read_state();
  const std::vector expected = widened(trained(whole, 21));
  for (const int ranks : {1, 3}) {
    on_ranks(ranks, [&](const Comm& comm) {
      PlacedShampoo resumed(settings(), two, runtime(), comm, halfway);
      resumed.shampoo.write_state(saved);
      EXPECT_EQ(resumed.shampoo.read_state().values, saved.values);
      // cuBLAS may choose its kernels by where a block lies.
      const bool exact = ranks == 1 || GetParam().backend == BackendType::kCpu;
      EXPECT_TRUE(close(trained(resumed, 21), expected, exact ? 0 : 1e-5));
    });
  }
}

TEST_P(Preconditioner, ZeroAndRankDeficientGradientsStayFinite) {
  OptimizerConfig config = settings();
  config.weight_decay = 0;
  config.start_preconditioning_step = 1;
  PlacedShampoo model(config, shapes(), runtime(), alone(), random_floats(0));
  for (int step = 0; step < 4; ++step) model.step(Floats(kCount));
  EXPECT_EQ(model.weights(), random_floats(0));
  for (const float value : {1.0F, 1e-20F, 1e15F}) {
    for (int step = 0; step < 4; ++step) model.step(Floats(kCount, value));
    EXPECT_TRUE(all_finite(model.weights()));
  }
  EXPECT_NE(model.weights(), random_floats(0));
  EXPECT_EQ(model.shampoo.failed_roots(), 0);
}

TEST_P(Preconditioner, ARootThatFailsStaysAndIsCountedOnAllRanks) {
  on_ranks(2, [&](const Comm& comm) {
    PlacedShampoo model(settings(), {{1, 4}}, runtime(), comm, random_floats(0, 4));
    trained(model, 11);
    // Three arrays of 4, then the factor and its root.
    ShampooState state = model.shampoo.read_state();
    const auto root_of = [](const Floats& values) {
      return Floats(values.begin() + 28, values.end());
    };
    const Floats root = root_of(state.values);
    ASSERT_GT(root[0], 0);
    state.values[12] = INFINITY;
    model.shampoo.write_state(state);
    EXPECT_TRUE(all_finite(trained(model, 16)));
    EXPECT_EQ(model.shampoo.failed_roots(), 2);
    EXPECT_EQ(root_of(model.shampoo.read_state().values), root);
  });
}

TEST_P(Preconditioner, AStepBehindAShutGateLeavesNoTrace) {
  const auto train = [&](bool with_skips) {
    Context context(runtime(), alone());
    const Buffer<float> weights = Buffer(context.device(), random_floats(0));
    const Buffer<float> gradient(context.device(), kCount);
    const Buffer<SkipFlag> skip_flags =
        Buffer(context.device(), std::vector<SkipFlag>{{}, {.in_a_row = 1}});
    DenseOptimizer optimizer(context, settings(), shapes(), {weights.data(), gradient.data()});
    const auto step = [&](const Floats& values, int skip_flag) {
      context.device().upload(gradient.data(), values.data(), kCount * sizeof(float));
      optimizer.step(skip_flags.data() + skip_flag);
    };
    for (int number = 1; number <= 17; ++number) {
      for (int skip = 0; with_skips && skip < number % 3; ++skip) step(Floats(kCount, NAN), 1);
      step(random_floats(number), 0);
    }
    return context.device().download(weights.data(), kCount);
  };
  const Floats expected = train(false);
  EXPECT_TRUE(close(expected, widened(on_the_cpu(settings(), shapes(), kCount, 17)), 2e-5));
  EXPECT_EQ(train(true), expected);
}

TEST_P(Preconditioner, BadArgumentsOnOneRankFailOnAllAndChangeNothing) {
  on_ranks(2, [&](const Comm& comm) {
    const bool odd = comm->rank() == 1;
    PlacedShampoo model(settings(), shapes(), runtime(), comm, random_floats(0));
    std::vector<DenseParameter> parameters = model.parameters;
    if (odd) parameters[3].gradient = parameters[3].gradient.first(14);
    EXPECT_TRUE(fails(ErrorKind::kInput, {"parameter 3", "the gradient"},
                      [&] { model.shampoo.step(parameters); }));
    EXPECT_TRUE(fails(ErrorKind::kConfig, {"learning_rate"}, [&] {
      model.shampoo.set_hyperparameters({.learning_rate = odd ? 0.5 : 0.25});
    }));
    ShampooState state = model.shampoo.read_state();
    if (odd) state.layout += "?";
    EXPECT_TRUE(
        fails(ErrorKind::kInput, {"the state is for"}, [&] { model.shampoo.write_state(state); }));
    EXPECT_TRUE(close(trained(model, 2), widened(on_the_cpu(settings(), shapes(), kCount, 2))));
    EXPECT_TRUE(fails(ErrorKind::kConfig, {"3x3", "3x4"}, [&] {
      const Shampoo other(settings(), {{3, odd ? 4 : 3}}, runtime(), comm);
    }));
  });
}

}  // namespace
}  // namespace tbe::test
