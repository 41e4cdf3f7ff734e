// What the host does in a steady step, and that it never needs the step before to have run.

#include <atomic>

#include "diagnostics/bench/measure.h"
#include "diagnostics/bench/workload.h"
#include "kernels/cuda/device.h"
#include "tests/emulator/emulator.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "worker/model.h"

namespace tbe::test {
namespace {

struct HostWork {
  int64_t waits = 0;
  /// On the rank that has the most.
  int64_t launches = 0;
  int64_t nccl_calls = 0;

  bool operator==(const HostWork&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const HostWork& work) {
    return out << work.waits << " waits, " << work.launches << " launches, " << work.nccl_calls
               << " NCCL calls";
  }
};

// Holds up all that is queued on a stream while it lives.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) {
    emulator::enqueue_until(stream, [is_open = is_open_] { return is_open->load(); });
  }
  Gate(const Gate&) = delete;
  ~Gate() { *is_open_ = true; }

 private:
  std::shared_ptr<std::atomic<bool>> is_open_ = std::make_shared<std::atomic<bool>>(false);
};

// A worker's pipeline, with two hidden layers in each MLP and a table split by rows.
class SteadyWorker final : WaitGuard {
 public:
  SteadyWorker(const Comm& comm, ModelType type, ProductPrecision precision)
      : job_(make_job(type, precision)),
        context_(job_.embeddings, comm),
        model_(context_, job_, plan_job(job_, context_.cluster())) {
    model_.metrics().set_on(false);
    context_.device().set_guard(this);
    stage();
    for (int step = 0; step < 9; ++step) take_step();
  }
  SteadyWorker(const SteadyWorker&) = delete;
  ~SteadyWorker() override { context_.device().set_guard(&context_.exchange()); }

  HostWork count_a_step() {
    constexpr int kSteps = 24;
    const emulator::Counters before = emulator::counters();
    waits_ = 0;
    for (int step = 0; step < kSteps; ++step) take_step();
    const emulator::Counters after = emulator::counters();
    EXPECT_EQ(after.blocking_calls, before.blocking_calls);
    EXPECT_EQ(after.unaligned_transfers, before.unaligned_transfers);
    EXPECT_EQ(waits_ % kSteps, 0);
    return {waits_ / kSteps,
            static_cast<int64_t>(max_over_ranks(
                context_.peers(), static_cast<double>(after.launches - before.launches))) /
                kSteps,
            (after.nccl_calls - before.nccl_calls) / kSteps};
  }

  // A wait for the first of the two steps would end at the deadline.
  void queue_two_steps() {
    stage();
    const Gate gate(dynamic_cast<cuda::CudaDevice&>(context_.device()).queue().stream);
    model_.learn();
    take_step();
  }

 private:
  static Job make_job(ModelType type, ProductPrecision precision) {
    Job job{.embeddings = {.runtime = {.backend = BackendType::kCuda,
                                       .timeout_seconds = 20,
                                       .exchange_precision = Precision::kBf16}},
            .data = {.dense = {"x"}},
            .model = {.type = type,
                      .bottom = {8, 8},
                      .top = {8, 8},
                      .cross_rank = 8,
                      .precision = precision},
            .train = {.batch_size = 12}};
    for (const char* name : {"a", "b", "c"}) {
      job.embeddings.tables.push_back(
          {.name = name,
           .rows = 50,
           .dim = 4,
           .sharding = *name == 'a' ? Sharding::kRow : Sharding::kTable});
    }
    return job;
  }

  void stage() {
    const int64_t own = job_.train.batch_size / context_.ranks();
    const Shape shape{"", {50, 50, 50}, {3, 1, 2}, {4}, job_.train.batch_size, 1};
    const IdBatch ids = make_batch(shape, 0, own * context_.rank(), own * (context_.rank() + 1));
    const std::vector<float> ones(own, 1);
    model_.stage({shape.batch, ids.indices, ids.offsets, ones, ones});
  }

  void take_step() {
    stage();
    model_.learn();
  }

  void await(Event& event) override {
    ++waits_;
    context_.exchange().await(event);
  }
  void drain() override { context_.exchange().drain(); }

  Job job_;
  Context context_;
  int64_t waits_ = 0;
  Model model_;
};

void expect_steady_steps(const Comm& comm, HostWork of_dlrm, HostWork of_dcnv2) {
  SteadyWorker dlrm(comm, ModelType::kDlrm, ProductPrecision::kFp32);
  EXPECT_EQ(dlrm.count_a_step(), of_dlrm);
  SteadyWorker dcnv2(comm, ModelType::kDcnV2, ProductPrecision::kBf16);
  EXPECT_EQ(dcnv2.count_a_step(), of_dcnv2);
  dcnv2.queue_two_steps();
}

TEST(SteadyStep, OfTheLibraryNeedsNothingOfTheStepBeforeEvenAtANewRate) {
  const Config config{.tables = {{.name = "t", .rows = 4, .dim = 1}},
                      .runtime = {.backend = BackendType::kCuda, .timeout_seconds = 20}};
  Embeddings embeddings(config, alone());
  Context caller(config, alone());
  const cuda::CudaDevice& device = dynamic_cast<cuda::CudaDevice&>(caller.device());
  embeddings.set_stream(device.queue().stream);
  const Buffer<float> output(caller.device(), 1);
  const Buffer<float> gradient(caller.device(), std::vector<float>{1});
  embeddings.write_table("t", std::vector<float>(4));
  const IdList ids = {0, 1};
  const Batch batch{std::span(ids).last(1), ids};
  const auto step = [&](double rate) {
    Ticket ticket = embeddings.forward(batch, std::span(output.data(), 1));
    embeddings.set_hyperparameters({.learning_rate = rate});
    embeddings.backward(std::move(ticket), std::span(gradient.data(), 1));
  };
  for (const double rate : {1, 2, 4}) step(rate);
  {
    const Gate gate(device.queue().stream);
    step(8);
    embeddings.forward(batch, std::span(output.data(), 1));
  }
  EXPECT_TRUE(close(embeddings.read_table("t"), {0, -15, 0, 0}));
}

TEST(SteadyStep, PreparesIdsOfTheGpuOnTheirOwnStreamWhileTheCallersIsHeldUp) {
  const Config config{.tables = {{.name = "t", .rows = 4, .dim = 1}},
                      .optimizer = {.learning_rate = 1},
                      .runtime = {.backend = BackendType::kCuda, .timeout_seconds = 20}};
  Embeddings embeddings(config, alone());
  Context caller(config, alone());
  const cuda::CudaDevice& device = dynamic_cast<cuda::CudaDevice&>(caller.device());
  const Buffer<float> output(caller.device(), 1);
  const Buffer<float> gradient(caller.device(), std::vector<float>{1});
  const Buffer<int64_t> ids(caller.device(), IdList{0, 1});
  embeddings.write_table("t", std::vector<float>(4));
  const auto forward = [&] {
    embeddings.set_stream(device.queue(Stream::kPrepare).stream);
    Ticket ticket = embeddings.prepare(Batch{{ids.data() + 1, 1}, {ids.data(), 2}});
    embeddings.set_stream(device.queue().stream);
    embeddings.forward(ticket, std::span(output.data(), 1));
    return ticket;
  };
  const auto step = [&] { embeddings.backward(forward(), std::span(gradient.data(), 1)); };
  for (int warmup = 0; warmup < 3; ++warmup) step();
  {
    const Gate gate(device.queue().stream);
    step();
    step();
  }
  EXPECT_TRUE(close(embeddings.read_table("t"), {0, -5, 0, 0}));
}

TEST(SteadyStep, OnOneRank) { expect_steady_steps(alone(), {1, 17, 0}, {1, 20, 0}); }

TEST(NcclSteadyStep, OnFourRanks) {
  on_ranks(4, [](const Comm& comm) { expect_steady_steps(comm, {1, 34, 4}, {1, 37, 4}); });
}

}  // namespace
}  // namespace tbe::test
