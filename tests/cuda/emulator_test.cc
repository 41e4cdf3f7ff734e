// Each planted fault is caught, and the same code without it passes.

// clang-format off
#include "tests/emulator/device.h"
// clang-format on

#include <gtest/gtest.h>

#include <numeric>

#include "kernels/cuda/device.h"
#include "kernels/cuda/launch.h"
#include "runtime/device/context.h"
#include "tests/support/ranks.h"

namespace tbe::cuda {
namespace {

__global__ void number(int* values, int count) {
  if (static_cast<int>(threadIdx.x) < count) values[threadIdx.x] = static_cast<int>(threadIdx.x);
}

__global__ void take_from_neighbour(int* values, int distance, bool barrier) {
  __shared__ int shared[kThreads];
  shared[threadIdx.x] = -1;
  __syncthreads();
  shared[threadIdx.x] = 1;
  if (barrier) __syncthreads();
  values[threadIdx.x] = shared[std::clamp<int>(threadIdx.x + distance, 0, kThreads - 1)];
}

__global__ void vote_among(unsigned lanes) {
  if (threadIdx.x < lanes) __ballot_sync(0xff, true);
}

class Emulator : public testing::Test {
 protected:
  Emulator() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  Queue queue(Stream stream = Stream::kCompute) const {
    return dynamic_cast<CudaDevice&>(context.device()).queue(stream);
  }

  int sum(const Buffer<int>& buffer) {
    const std::vector<int> all = context.device().download(buffer.data(), buffer.size());
    return std::reduce(all.begin(), all.end());
  }

  // Of 40 seeds.
  static int seeds_that_fail(const std::function<bool()>& passes) {
    int failures = 0;
    for (int seed = 0; seed < 40; ++seed) {
      emulator::reseed(seed);
      failures += passes() ? 0 : 1;
    }
    return failures;
  }

  Context context{
      {.tables = {{.name = "t", .rows = 1, .dim = 1}}, .runtime = {.backend = BackendType::kCuda}},
      test::alone()};
  Buffer<int> values{context.device(), kThreads};
};

TEST_F(Emulator, CatchesAWriteOutOfBounds) {
  const auto fill_five = [&](int count) {
    const Buffer<int> five(context.device(), 5);
    launch(queue(), {}, number, five.data(), count);
    return sum(five);
  };
  EXPECT_EQ(fill_five(5), 10);
  EXPECT_DEATH(fill_five(6), "wrote out of bounds|use-after-poison");
}

TEST_F(Emulator, CatchesAMissingBarrierInEitherDirection) {
  for (const int distance : {-1, 1}) {
    const auto passes = [&](bool barrier) {
      launch(queue(), {}, take_from_neighbour, values.data(), distance, barrier);
      return sum(values) == kThreads;
    };
    EXPECT_EQ(seeds_that_fail([&] { return passes(true); }), 0);
    EXPECT_GT(seeds_that_fail([&] { return passes(false); }), 10);
  }
}

TEST_F(Emulator, CatchesAMissingEventWait) {
  const std::unique_ptr<Event> written = context.device().make_event();
  const auto passes = [&](bool waits) {
    const Buffer<int> five(context.device(), 5);
    context.device().download(five.data(), 5);
    launch(queue(Stream::kPrepare), {}, number, five.data(), 5);
    written->record(Stream::kPrepare);
    if (waits) written->wait_on(Stream::kCompute);
    return sum(five) == 10;
  };
  EXPECT_EQ(seeds_that_fail([&] { return passes(true); }), 0);
  EXPECT_GT(seeds_that_fail([&] { return passes(false); }), 10);
}

TEST_F(Emulator, CatchesAHostReadOfDeviceMemory) {
  EXPECT_EQ(sum(values), 0);
  EXPECT_DEATH(std::exit(*values.data()), "the host touched device memory");
}

TEST_F(Emulator, CatchesAHostPointerInAKernelAndACopyThatIsNotPinned) {
  std::vector<int> host(kThreads);
  EXPECT_DEATH(launch(queue(), {}, number, host.data(), 1), "host pointer");
  EXPECT_DEATH(context.device().copy(host.data(), values.data(), 4, Stream::kCompute),
               "not pinned");
}

TEST_F(Emulator, CatchesAWarpCollectiveThatALaneSkips) {
  const auto vote = [&](unsigned lanes) {
    launch(queue(), {}, vote_among, lanes);
    context.device().wait(Stream::kCompute);
  };
  vote(8);
  EXPECT_DEATH(vote(7), "never comes");
}

}  // namespace
}  // namespace tbe::cuda
