// Under mpirun, with a blocking communicator such as DDP's on the same thread and the same GPU. It
// runs once for each kind of NCCL, and the emulator fails if two kernels could swap their order.

#include <nccl.h>

#include "base/poll.h"
#include "runtime/device/context.h"
#include "tests/emulator/emulator.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"

namespace tbe::test {
namespace {

Config two_rows_for_each_rank() {
  return {
      .tables = {{.name = "t", .rows = 4, .dim = 1, .sharding = Sharding::kRow, .init_range = 0}},
      .optimizer = {.learning_rate = 1},
      .runtime = {.backend = BackendType::kCuda, .timeout_seconds = 60}};
}

class OtherCommunicator {
 public:
  explicit OtherCommunicator(const Comm& ranks) {
    cudaSetDevice(ranks->rank());
    ncclUniqueId id{};
    ncclGetUniqueId(&id);
    Peers(ranks).broadcast({id.internal, sizeof(id)}).copy(id.internal, sizeof(id));
    if (ncclCommInitRank(&comm_, ranks->size(), id, ranks->rank()) != ncclSuccess)
      throw SystemError("the other communicator does not start");
    cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, 0);
    cudaMalloc(&value_, sizeof(float));
  }
  OtherCommunicator(const OtherCommunicator&) = delete;
  ~OtherCommunicator() {
    ncclCommDestroy(comm_);
    cudaStreamDestroy(stream_);
    cudaFree(value_);
  }

  /// On a stream of its own, which gets there after the delay.
  ncclResult_t all_reduce(double delay_seconds) {
    emulator::enqueue_until(stream_, [time = deadline_in(delay_seconds)] {
      return std::chrono::steady_clock::now() >= time;
    });
    return ncclAllReduce(value_, value_, 1, ncclFloat, ncclSum, comm_, stream_);
  }

 private:
  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = nullptr;
  void* value_ = nullptr;
};

TEST(NcclBesideAnother, OurCallsLeaveTheThreadFitForABlockingCommunicator) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(two_rows_for_each_rank(), comm);
    OtherCommunicator ddp(comm);
    take_step(embeddings, {{0, 1}}, 1);
    EXPECT_EQ(ddp.all_reduce(0), ncclSuccess);
  });
}

TEST(NcclBesideAnother, OurKernelsWaitForEarlierOnesOfAStreamThatWeDoNotKnow) {
  on_ranks(2, [](const Comm& comm) {
    OtherCommunicator ddp(comm);
    Embeddings embeddings(two_rows_for_each_rank(), comm);
    // The first step allocates, which waits for the whole device.
    take_step(embeddings, {{0, 1}}, 1);
    EXPECT_EQ(ddp.all_reduce(0.2), ncclSuccess);
    take_step(embeddings, {{0, 1}}, 1);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-4, -4, 0, 0}));
  });
}

TEST(NcclBesideAnother, LaterKernelsWaitForOurs) {
  on_ranks(2, [](const Comm& comm) {
    OtherCommunicator ddp(comm);
    Context context(two_rows_for_each_rank(), comm);
    const Buffer<float> values = Buffer(context.device(), std::vector{1.0F});
    // Rank 0's kernel is still waiting for its peer when the other one is called.
    if (comm->rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    context.exchange().communicator().all_reduce({values.data(), 1}, Stream::kCompute);
    EXPECT_EQ(ddp.all_reduce(0), ncclSuccess);
    EXPECT_EQ(context.device().download(values.data(), 1)[0], 2);
  });
}

TEST(NcclBesideAnother, TheVersionIsShownAndOnlyTheSlowerOrderIsWarnedOf) {
  on_ranks(2, [](const Comm& comm) {
    const Embeddings embeddings(two_rows_for_each_rank(), comm);
    const char* version = std::getenv("TBE_EMULATED_NCCL");
    const std::string kind = version == nullptr ? "no order" : version;
    const std::string warning = embeddings.warnings().empty() ? "" : embeddings.warnings().back();
    if (kind == "22809") {
      EXPECT_TRUE(embeddings.hardware().ends_with("over NCCL 2.28.9"));
      EXPECT_EQ(warning, "");
    } else {
      EXPECT_TRUE(warning.ends_with(kind == "22105" ? "NCCL 2.21.5 is older than 2.26"
                                                    : "NCCL_LAUNCH_ORDER_IMPLICIT=1"));
    }
  });
}

}  // namespace
}  // namespace tbe::test
