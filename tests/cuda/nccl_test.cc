// Under mpirun, with an emulated GPU for each rank.

#include <mpi.h>

#include "runtime/context.h"
#include "tests/emulator/emulator.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"

namespace tbe::test {
namespace {

Config config_with(double timeout_seconds) {
  return {.tables = {{.name = "t", .rows = 6, .dim = 1, .sharding = Sharding::kRow}},
          .runtime = {.backend = BackendType::kCuda, .timeout_seconds = timeout_seconds}};
}

struct Outage {
  double timeout_seconds;
  /// What the others are told.
  std::string cause;
  std::function<void(Context&)> begin = [](Context&) {};
  std::function<void(Context&, Buffer<float>&)> wait = [](Context& context, Buffer<float>&) {
    context.wait(Stream::kCompute);
  };
};

// Rank 1 never joins the all-reduce of the others, and stays until they have given up.
void expect_failure(const Outage& outage) {
  on_ranks(3, [&](const Comm& comm) {
    Context context(config_with(outage.timeout_seconds), comm);
    Buffer<float> values(context.backend(), 10);
    const auto reduce = [&] {
      context.exchange().all_reduce({values.data(), values.size()}, Stream::kCompute);
    };
    MPI_Barrier(MPI_COMM_WORLD);
    if (comm->rank() != 1) reduce();
    MPI_Barrier(MPI_COMM_WORLD);
    outage.begin(context);
    if (comm->rank() != 1) {
      EXPECT_TRUE(
          fails(ErrorKind::kCommunication, {outage.cause}, [&] { outage.wait(context, values); }));
      EXPECT_TRUE(fails(ErrorKind::kCommunication, {outage.cause}, reduce));
    }
    MPI_Barrier(MPI_COMM_WORLD);
  });
}

TEST(Nccl, EachRankOpensOnlyTheGpuOfItsLocalRankAndGivesAChosenOneBack) {
  on_ranks(3, [](const Comm& comm) {
    Embeddings embeddings(config_with(60), comm);
    const int64_t calls = emulator::counters().nccl_calls;
    take_step(embeddings, {{0, 1, 2}}, 1);
    EXPECT_EQ(emulator::counters().nccl_calls - calls, 5);
    EXPECT_EQ(embeddings.hardware(),
              "cuda (emulated GPU " + std::to_string(comm->rank()) + ", sm_80) over NCCL");
    EXPECT_EQ(emulator::counters().opened_devices, 1 << comm->rank());
    cudaSetDevice(2);
    take_step(embeddings, {{0}}, 1);
    EXPECT_EQ(emulator::current_device(), 2);
  });
}

TEST(Nccl, AnArrayOnAnotherGpuFailsEveryRank) {
  on_ranks(3, [](const Comm& comm) {
    Embeddings embeddings(config_with(60), comm);
    const Context first_gpu(config_with(60), alone());
    const Buffer<int64_t> offsets(first_gpu.backend(), 1);
    EXPECT_TRUE(fails(ErrorKind::kInput, {"on GPU 0", "on rank 1"},
                      [&] { embeddings.prepare({{}, {offsets.data(), 1}}); }));
  });
}

TEST(Nccl, AStalledPeerEndsTheWaitAtTheDeadline) {
  expect_failure({3, "did not finish within 3 s"});
}

// In these two, the deadline is longer than the test may take.
TEST(Nccl, APeerThatFailsEndsTheWaitAtOnce) {
  expect_failure({1e6, "rank 1 failed: it ran out of luck", [](Context& context) {
                    if (context.rank() == 1) context.exchange().abort("it ran out of luck");
                  }});
}

TEST(Nccl, AnAsynchronousErrorEndsTheWaitOfAllRanksAtOnce) {
  expect_failure({1e6, R"(rank 2 failed: NCCL reports "the link is down")", [](Context& context) {
                    if (context.rank() == 2) emulator::break_nccl();
                  }});
}

TEST(Nccl, FreeingMemoryDoesNotWaitForAStalledPeerForEver) {
  expect_failure({.timeout_seconds = 3,
                  .cause = "within 3 s",
                  .wait = [](Context& context, Buffer<float>& values) {
                    values.reset(0);
                    context.exchange().check();
                  }});
}

}  // namespace
}  // namespace tbe::test
