#include "tbe/functional.h"

#include <numeric>
#include <thread>

#include "config/hyperparameters.h"
#include "config/names.h"
#include "kernels/random.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "worker/selftest/reference.h"

namespace tbe::test {
namespace {

constexpr int64_t kRows = 6;
constexpr int64_t kDim = 7;

std::vector<float> noise(uint64_t key, size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = random_weight(key, static_cast<int64_t>(i), 1);
  return values;
}

// Dense and sparse steps in turn.
void check_against_reference(const OptimizerConfig& optimizer) {
  Reference reference(
      {.tables = {{.name = "t", .rows = kRows, .dim = kDim}}, .optimizer = optimizer});
  std::vector<float> weights = noise(0, kRows * kDim);
  std::vector<float> state(kRows * state_width(optimizer.type, kDim));
  std::ranges::copy(weights, reference.weights(0).begin());
  for (int64_t step = 1; step <= 6; ++step) {
    const IdList rows = step % 2 == 0 ? IdList{0, 1, 2, 3, 4, 5} : IdList{4, step, 1, 4};
    const std::vector<float> gradient = noise(step, rows.size() * kDim);
    if (step % 2 == 0) {
      update_dense(optimizer, step, {weights, state, kDim}, gradient);
    } else {
      update_sparse(optimizer, step, {weights, state, kDim}, rows, gradient);
    }
    IdList offsets(rows.size() + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    reference.backward({rows, offsets}, gradient);
    reference.update();
  }
  EXPECT_TRUE(close(weights, reference.weights(0), 1e-5)) << name_of(optimizer.type);
  EXPECT_TRUE(close(state, reference.state(0), 1e-5)) << name_of(optimizer.type);
}

TEST(Functional, EveryRuleAgreesWithTheReferenceOnAThreadOfItsOwn) {
  std::vector<std::jthread> threads;
  for (const std::string& name : names_of<OptimizerType>()) {
    threads.emplace_back([type = parse_name<OptimizerType>(name).value_or(OptimizerType())] {
      OptimizerConfig optimizer{.type = type,
                                .learning_rate = 0.1,
                                .eps = 0.01,
                                .eta = 0.5,
                                .weight_decay = 0.2,
                                .warmup_steps = 2};
      check_against_reference(optimizer);
      if (!has_trait(type, kOwnDecay)) optimizer.weight_decay_mode = DecayMode::kL2;
      optimizer.max_norm = 1.4;
      optimizer.gradient_scale = 2;
      optimizer.max_gradient = 1;
      check_against_reference(optimizer);
    });
  }
}

TEST(Functional, BadArgumentsChangeNothing) {
  std::vector<float> weights = {1, 2};
  const std::vector<float> ones = {1, 1};
  const auto refused = [&](ErrorKind kind, const std::string& part, const OptimizerConfig& config,
                           int64_t step, int64_t dim, const IdList& rows) {
    return fails(kind, {part},
                 [&] { update_sparse(config, step, {weights, {}, dim}, rows, ones); });
  };
  EXPECT_TRUE(refused(ErrorKind::kInput, "row 2 is out of range", {}, 1, 1, {0, 2}));
  EXPECT_TRUE(refused(ErrorKind::kInput, "the gradient has 2 values", {}, 1, 1, {0}));
  EXPECT_TRUE(refused(ErrorKind::kInput, "no rows of dim 3", {}, 1, 3, {0}));
  EXPECT_TRUE(refused(ErrorKind::kInput, "count from 1", {}, 0, 2, {0}));
  EXPECT_TRUE(refused(ErrorKind::kInput, "the state has 0 values", {.type = OptimizerType::kAdam},
                      1, 2, {0}));
  EXPECT_TRUE(refused(ErrorKind::kConfig, "learning_rate", {.learning_rate = -1}, 1, 2, {0}));
  EXPECT_TRUE(refused(ErrorKind::kConfig, "stamp",
                      {.weight_decay_mode = DecayMode::kDecoupleGlobal}, 1, 2, {0}));
  EXPECT_TRUE(close(weights, {1, 2}, 0));
}

}  // namespace
}  // namespace tbe::test
