#include "tbe/functional.h"

#include <numeric>
#include <thread>

#include "base/random.h"
#include "config/names.h"
#include "diagnostics/selftest/reference.h"
#include "runtime/device/context.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Functions);

constexpr int64_t kSize = 6 * 131;

std::vector<float> noise(uint64_t key, size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = random_weight(key, static_cast<int64_t>(i), 1);
  return values;
}

template <class T>
std::span<T> view(const Buffer<T>& buffer) {
  return {buffer.data(), buffer.size()};
}

// Dense and sparse steps in turn, on arrays in the context's memory.
void check_against_reference(const OptimizerConfig& optimizer, int64_t rows, Context& context,
                             Workspace* workspace) {
  const int64_t dim = kSize / rows;
  Reference reference(
      {.tables = {{.name = "t", .rows = rows, .dim = dim}}, .optimizer = optimizer});
  std::ranges::copy(noise(0, kSize), reference.weights(0).begin());
  const bool global = optimizer.weight_decay_mode == DecayMode::kDecoupleGlobal;
  const Buffer weights = Buffer(context.device(), noise(0, kSize));
  const Buffer<float> state(context.device(), rows * state_width(optimizer.type, dim));
  const Buffer<double> stamps(context.device(), global ? rows : 0);
  double clock = 0;
  const Parameters parameters{view(weights), view(state), rows == 1 ? 0 : dim, view(stamps),
                              global ? &clock : nullptr};
  IdList all(rows);
  std::iota(all.begin(), all.end(), 0);
  for (int64_t step = 1; step <= 5; ++step) {
    const IdList named = step == 3 ? all : IdList{4 % rows, step % rows, 1 % rows, 4 % rows};
    const std::vector<float> gradient = noise(step, named.size() * dim);
    const Buffer placed = Buffer(context.device(), gradient);
    if (step == 3) {
      update_dense(optimizer, step, parameters, view(placed), workspace);
    } else {
      update_sparse(optimizer, step, parameters,
                    step == 2 ? view(Buffer(context.device(), named)) : std::span(named),
                    view(placed), workspace);
    }
    IdList offsets(named.size() + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    reference.backward({named, offsets}, gradient);
    reference.update();
    const std::unique_ptr<Event> done = context.device().make_event();
    done->record(Stream::kCaller);
    done->wait_on(Stream::kCompute);
  }
  const Buffer<float> settled(context.device(), kSize);
  read_rows(optimizer, parameters, all, view(settled), workspace);
  context.device().wait(Stream::kCaller);
  EXPECT_TRUE(close(context.device().download(settled.data(), kSize), reference.weights(0), 1e-5))
      << name_of(optimizer.type);
  EXPECT_TRUE(
      close(context.device().download(state.data(), state.size()), reference.state(0), 1e-5))
      << name_of(optimizer.type);
}

void check_rule(const std::string& name, const RuntimeConfig& runtime, Workspace* workspace) {
  Context context({.tables = {{.name = "t", .rows = 1, .dim = 1}}, .runtime = runtime}, alone());
  const OptimizerType type = parse_name<OptimizerType>(name).value_or(OptimizerType());
  for (const DecayMode mode : {DecayMode::kDecouple, DecayMode::kL2, DecayMode::kDecoupleGlobal}) {
    OptimizerConfig optimizer{.type = type,
                              .learning_rate = 0.1,
                              .eps = 0.01,
                              .eta = 0.5,
                              .weight_decay = 0.2,
                              .warmup_steps = 2};
    if (!has_trait(type, kOwnDecay)) optimizer.weight_decay_mode = mode;
    if (mode == DecayMode::kL2) {
      optimizer.gradient_scale = 2;
      optimizer.max_gradient = 1;
    }
    if (mode == DecayMode::kDecoupleGlobal) optimizer.max_norm = 6;
    for (const int64_t rows : {1, 6}) check_against_reference(optimizer, rows, context, workspace);
  }
}

TEST_P(Functions, EveryRuleAgreesWithTheReferenceInOneWorkspace) {
  Workspace workspace(runtime());
  for (const std::string& name : names_of_rules()) check_rule(name, runtime(), &workspace);
}

TEST_P(Functions, AGpuRefusesArraysInHostMemory) {
  Workspace workspace(runtime());
  std::vector<float> weights = {1};
  const auto step = [&] {
    update_dense({.learning_rate = 1}, 1, {weights, {}}, std::vector{1.0F}, &workspace);
  };
  if (runtime().backend == BackendType::kCuda) {
    EXPECT_TRUE(fails(ErrorKind::kInput, {"the weights must lie in the memory of"}, step));
  } else {
    step();
    EXPECT_EQ(weights[0], 0);
  }
}

TEST(Functional, EveryRuleAgreesWithTheReferenceOnAThreadOfItsOwn) {
  std::vector<std::jthread> threads;
  for (const std::string& name : names_of_rules())
    threads.emplace_back(check_rule, name,
                         RuntimeConfig{.backend = BackendType::kCpu, .threads = 1}, nullptr);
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
  EXPECT_TRUE(refused(ErrorKind::kInput, "stamp", {.weight_decay_mode = DecayMode::kDecoupleGlobal},
                      1, 2, {0}));
  EXPECT_TRUE(close(weights, {1, 2}, 0));
}

TEST(Functional, OnlyARuleThatLooksAtNoRowTakesALongerOneThanATableHas) {
  std::vector<float> weights(70'000);
  std::vector<float> state(140'000);
  const std::vector<float> gradient(70'000, 1);
  EXPECT_TRUE(fails(ErrorKind::kInput, {"give the parameters a dim"}, [&] {
    update_dense({.type = OptimizerType::kLamb}, 1, {weights, state}, gradient);
  }));
  update_dense({.type = OptimizerType::kAdam}, 1, {weights, state}, gradient);
  EXPECT_TRUE(close(weights, std::vector(70'000, -0.01)));
}

TEST(Functional, AStepWithNoRowsStillDecaysThemAll) {
  const OptimizerConfig config{
      .learning_rate = 1, .weight_decay = 0.5, .weight_decay_mode = DecayMode::kDecoupleGlobal};
  std::vector<float> weights = {8};
  std::vector<double> stamps(1);
  double clock = 0;
  const Parameters parameters{weights, {}, 1, stamps, &clock};
  for (const int64_t step : {1, 2}) update_sparse(config, step, parameters, {}, {});
  std::vector<float> value(1);
  read_rows(config, parameters, IdList{0}, value);
  EXPECT_TRUE(close(value, {2}));
}

}  // namespace
}  // namespace tbe::test
