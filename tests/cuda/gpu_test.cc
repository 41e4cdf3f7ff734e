// What only a GPU has: graphs, arrays in its memory, and work that runs behind the host's back.

#include <thread>

#include "diagnostics/selftest/reference.h"
#include "diagnostics/selftest/scenario.h"
#include "kernels/cuda/device.h"
#include "runtime/step/engine.h"
#include "sharding/planner.h"
#include "tests/emulator/emulator.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Gpus);

// The caller's own arrays on the GPU, filled and read on its stream with no wait between.
class Caller {
 public:
  Caller() : context_({.tables = {{.name = "t", .rows = 1, .dim = 1}}}, alone()) {}

  template <class T>
  struct Array : Mirror<T> {
    Array(Device& device, const std::vector<T>& values) : Mirror<T>(device, values.size()) {
      std::ranges::copy(values, this->host());
    }
    std::span<T> span() const { return {this->device(), this->size()}; }
    std::vector<T> values() const { return {this->host(), this->host() + this->size()}; }
  };

  template <class T>
  Array<T> array(const std::vector<T>& values) const {
    return {context_.device(), values};
  }
  cudaStream_t take_own_stream() {
    cudaStream_t stream =
        dynamic_cast<cuda::CudaDevice&>(context_.device()).queue(Stream::kPrepare).stream;
    context_.device().set_caller_stream(stream);
    return stream;
  }
  void wait() { context_.device().wait(Stream::kCaller); }

 private:
  Context context_;
};

TEST_P(Gpus, AGraphCapturedOnceFollowsAWarmUpAndLeavesLargerBatchesAlone) {
  Config config = one_table(50, 6, Sharding::kAuto, OptimizerType::kAdam);
  config.optimizer.learning_rate = 0.1;
  config.optimizer.warmup_steps = 20;
  config.optimizer.weight_decay = 0.5;
  config.optimizer.weight_decay_mode = DecayMode::kDecoupleGlobal;
  Embeddings uncaptured(config, alone());
  config.runtime.plan_batch_size = 8;
  config.runtime.graph_ids = 100;
  Embeddings embeddings(config, alone());
  Reference reference(config);

  const int64_t captures = emulator::counters().captures;
  int64_t fitting = 0;
  for (int64_t step = 0; step < 30; ++step) {
    BagList bags(step % 11);
    for (int64_t b = 0; b < std::ssize(bags); ++b)
      bags[b].assign(step % 4 * 6, (step + b * b) % 50);
    const OwnedBatch batch(bags);
    fitting += bags.size() <= 8 && batch.indices.size() <= 100 ? 1 : 0;
    if (step == 25) {
      reference.config().optimizer.learning_rate = 0.3;
      for (Embeddings* each : {&embeddings, &uncaptured})
        each->set_hyperparameters({.learning_rate = 0.3});
    }
    EXPECT_TRUE(close(take_step(embeddings, bags, 0.5), reference.forward(batch.view()), 1e-5));
    take_step(uncaptured, bags, 0.5);
    reference.backward(batch.view(), std::vector(bags.size() * 6, 0.5F));
    reference.update();
  }
  EXPECT_TRUE(close(embeddings.read_table("t"), reference.weights(0), 1e-5));
  EXPECT_EQ(embeddings.read_table("t"), uncaptured.read_table("t"));
  EXPECT_EQ(emulator::counters().captures - captures, 2);
  EXPECT_EQ(embeddings.graph_replays(), 2 * fitting);
  EXPECT_TRUE(fitting > 15 && fitting < 25) << fitting;
}

TEST_P(Gpus, RandomStepsThroughGraphsAgreeWithTheReference) {
  RuntimeConfig settings = runtime();
  settings.plan_batch_size = 20;
  settings.graph_ids = 1100;
  int64_t replays = 0;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    const ScenarioResult result = check_scenario({.seed = seed, .runtime = settings}, alone());
    EXPECT_EQ(result.difference, "") << "seed " << seed;
    replays += result.replays;
  }
  EXPECT_GT(replays, 100);
}

TEST_P(Gpus, ArraysInItsMemoryAreUsedInOrderWithTheCallersStream) {
  for (int seed = 0; seed < 80; ++seed) {
    emulator::reseed(seed);
    Config config = one_table(4, 1);
    config.runtime.graph_ids = seed % 2 * 10;
    Embeddings embeddings(config, alone());
    embeddings.write_table("t", std::vector<float>{1, 2, 4, 8});
    take_step(embeddings, {{0, 1}, {2}}, 0);
    Caller caller;
    cudaStream_t stream = seed < 40 ? nullptr : caller.take_own_stream();
    embeddings.set_stream(stream);
    auto indices = caller.array(IdList{3, 1, 2});
    auto offsets = caller.array(IdList{0, 2, 3});
    auto output = caller.array<float>({0, 0});
    auto gradient = caller.array<float>({1, 2});
    auto later = caller.array<float>({9, 9});

    indices.upload(Stream::kCaller);
    offsets.upload(Stream::kCaller);
    Ticket ticket = embeddings.forward({indices.span(), offsets.span()}, output.span());
    output.download(Stream::kCaller);
    gradient.upload(Stream::kCaller);
    embeddings.backward(std::move(ticket), gradient.span());
    cudaMemcpyAsync(gradient.device(), later.host(), 8, cudaMemcpyDefault, stream);
    caller.wait();
    EXPECT_TRUE(close(output.values(), {10, 4}));
    EXPECT_TRUE(close(embeddings.read_table("t"), {1, 1, 2, 7}));
  }
}

TEST_P(Gpus, EveryCallIsOrderedWithWhatTheCallerQueuesOnAView) {
  const Scratch folder;
  for (uint64_t seed = 0; seed < 10; ++seed) {
    emulator::reseed(seed);
    Embeddings embeddings(one_table(1, 1), alone());
    Caller caller;
    cudaStream_t stream = caller.take_own_stream();
    embeddings.set_stream(stream);
    void* row = embeddings.view("t").weights;
    auto values = caller.array<float>({1, 2, 3, 4, 5});
    const auto write = [&](int i) {
      cudaMemcpyAsync(row, values.host() + i, sizeof(float), cudaMemcpyDefault, stream);
    };
    write(0);
    EXPECT_TRUE(close(embeddings.read_table("t"), {1}, 0));
    write(1);
    embeddings.save(folder.path("saved"));
    write(2);
    embeddings.write_table("t", std::vector<float>{7});
    caller.wait();
    EXPECT_TRUE(close(embeddings.read_table("t"), {7}, 0));
    write(3);
    embeddings.load(folder.path("saved"));
    caller.wait();
    EXPECT_TRUE(close(embeddings.read_table("t"), {2}, 0));
    write(4);
    EXPECT_TRUE(close(take_step(embeddings, {{0}}, 10), {5}, 0));
    cudaMemcpyAsync(values.host(), row, sizeof(float), cudaMemcpyDefault, stream);
    caller.wait();
    EXPECT_EQ(values.host()[0], -5);
  }
}

TEST_P(Gpus, AViewInHostMemoryShowsAnUpdateAsSoonAsItsCallReturns) {
  Config config = one_table(1, 1);
  config.tables[0].placement = Placement::kOffloaded;
  Embeddings embeddings(config, alone());
  const auto* row = static_cast<const float*>(embeddings.view("t").weights);
  for (int step = 1; step < 20; ++step) {
    take_step(embeddings, {{0}}, -1);
    EXPECT_EQ(*row, step);
  }
}

TEST_P(Gpus, KeptGradientsAreReadInPlaceBeforeTheCallerReusesThem) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    emulator::reseed(seed);
    Embeddings embeddings(one_table(2, 4), alone());
    Caller caller;
    cudaStream_t stream = caller.take_own_stream();
    embeddings.set_stream(stream);
    auto values = caller.array<float>({1, 2, 3, 4, 0, 10, 10, 10, 10});
    const std::array tickets{embeddings.prepare(OwnedBatch(BagList{{1}}).view()),
                             embeddings.prepare(OwnedBatch({{0, 1}}).view())};
    values.upload(Stream::kCaller);
    embeddings.update(std::array{BatchGradient{tickets.data(), values.span().first(4)},
                                 BatchGradient{&tickets[1], values.span().last(4)}});
    cudaMemsetAsync(values.device(), 0, values.span().size_bytes(), stream);
    caller.wait();
    EXPECT_TRUE(close(embeddings.read_table("t"), {-10, -10, -10, -10, -11, -12, -13, -14}, 0));
  }
}

TEST_P(Gpus, ABufferGrowsIntoWhatAnotherAllocatorGivesBack) {
  Embeddings embeddings(one_table(1, 1), alone());
  const auto usual =
      std::exchange(cuda::release_cached_memory, [] { emulator::memory_is_full() = false; });
  emulator::memory_is_full() = true;
  EXPECT_TRUE(close(take_step(embeddings, {{0}}, 1), {0}, 0));
  EXPECT_FALSE(std::exchange(emulator::memory_is_full(), false));
  cuda::release_cached_memory = usual;
}

TEST_P(Gpus, AProgramsOwnDeviceIsTakenUnlessTheSettingsChoose) {
  const auto gpu = [](const std::string& runtime) {
    const std::string tables = R"(tables = [{name = "t", rows = 1, dim = 1}])";
    return Embeddings::from_toml(tables + "\n" + runtime, alone(), {.gpu = 0}).config().runtime.gpu;
  };
  EXPECT_EQ(gpu(""), 0);
  EXPECT_EQ(gpu("runtime.gpu = -1"), -1);
  EXPECT_EQ(gpu(R"(runtime.backend = "cpu")"), -1);
}

// A poll may happen to run the queued work. A wait always would.
TEST_P(Gpus, MetricsWaitForNoKernel) {
  const Config config = one_table(100, 8);
  Context context(config, alone());
  Engine step(context, config, make_plan(config, context.cluster()));
  const Buffer<int64_t> ids = Buffer(context.device(), IdList{0, 1});
  const Buffer<float> vector(context.device(), 8);
  size_t after_forward = 0;
  size_t after_backward = 0;
  for (int i = 0; i < 60; ++i) {
    step.metrics().publish_all();
    std::this_thread::sleep_for(kGpuInterval);  // so the step is timed, and its counts are fetched
    const Ticket ticket = step.prepare({{ids.data(), 1}, {ids.data(), 2}}).wait();
    step.forward(ticket, vector.data()).wait();
    after_forward = std::max(after_forward, emulator::queued_work());
    step.backward(ticket, {vector.data()}).wait();
    step.update();
    context.timer().end_round();
    after_backward = std::max(after_backward, emulator::queued_work());
  }
  EXPECT_GT(after_forward, 5);
  EXPECT_GT(after_backward, after_forward);
}

TEST_P(Gpus, ArraysInItsMemoryNeedOnlyTheAlignmentOfAFloat) {
  for (const int64_t graph_ids : {0, 10}) {
    Config config = one_table(2, 4);
    config.runtime.graph_ids = graph_ids;
    Embeddings embeddings(config, alone());
    take_step(embeddings, {{1}}, -2);
    Caller caller;
    auto array = caller.array<float>({9, 9, 9, 9, 9});
    const std::span odd = array.span().subspan(1);
    embeddings.backward(embeddings.forward(OwnedBatch({{1, 1}}).view(), odd), odd);
    EXPECT_TRUE(close(embeddings.read_table("t"), {0, 0, 0, 0, -6, -6, -6, -6}));
    EXPECT_EQ(embeddings.graph_replays(), graph_ids > 0 ? 2 : 0);
  }
}

TEST_P(Gpus, RanksThatShareOneSaySoAndSplitItsMemory) {
  const double whole = Context(one_table(1, 1), alone()).cluster().budget;
  on_threads(2, [&](const Comm& comm) {
    const Context context(one_table(1, 1), comm);
    EXPECT_EQ(context.cluster().budget, whole / 2);
    ASSERT_EQ(context.hardware().warnings.size(), 1);
    EXPECT_TRUE(context.hardware().warnings[0].ends_with("ranks share a GPU, which NCCL refuses"));
  });
}

TEST_P(Gpus, WhatItCannotDoIsRefusedAtStartUp) {
  Config config = one_table(int64_t{1} << 32, 1);
  config.runtime.memory_budget = int64_t{1} << 40;
  EXPECT_TRUE(fails(ErrorKind::kPlan, {"a GPU holds at most 4294967295"},
                    [&] { Embeddings(config, alone()); }));
  config.tables[0].rows -= 1;
  EXPECT_TRUE(fails(ErrorKind::kSystem, {"16.50 GiB of GPU memory", "out of memory"},
                    [&] { Embeddings(config, alone()); }));
  config.runtime.graph_ids = 10;
  on_threads(2, [&](const Comm& comm) {
    EXPECT_TRUE(fails(ErrorKind::kConfig, {"one rank only"}, [&] { Embeddings(config, comm); }));
  });
}

}  // namespace
}  // namespace tbe::test
