// Under mpirun, with an emulated GPU for each rank.

#include <mpi.h>

#include "base/poll.h"
#include "runtime/device/context.h"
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

// As under torchrun, where the abort travels apart from the exchanges. It also arrives after NCCL
// has seen the peer's connections close.
Comm with_late_aborts(const Comm& comm) {
  return transport_communicator(
      {.rank = comm->rank(),
       .size = comm->size(),
       .all_to_all = [=](auto send, auto to, auto receive, auto from,
                         double) { comm->all_to_all(send, to, receive, from, Stream::kCompute); },
       .abort = [=](const std::string& reason) { comm->abort(reason); },
       .peer_failure =
           [comm, asked = std::make_shared<std::atomic<int>>()] {
             const std::string reason = comm->failure();
             return reason.empty() || ++*asked <= 5 ? "" : reason;
           }});
}

struct Outage {
  double timeout_seconds;
  /// What the others are told.
  std::string cause;
  std::function<void(Context&)> begin = [](Context&) {};
  std::function<void(Context&, Buffer<float>&)> wait = [](Context& context, Buffer<float>&) {
    context.device().wait(Stream::kCompute);
  };
  bool aborts_are_late = false;
};

// Rank 1 never joins the all-reduce of the others, and stays until they have given up.
void expect_failure(const Outage& outage) {
  on_ranks(3, [&](const Comm& comm) {
    Context context(config_with(outage.timeout_seconds),
                    outage.aborts_are_late ? with_late_aborts(comm) : comm);
    Buffer<float> values(context.device(), 10);
    const auto reduce = [&] {
      context.exchange().communicator().all_reduce({values.data(), values.size()},
                                                   Stream::kCompute);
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
    EXPECT_EQ(emulator::counters().nccl_calls - calls, 3);
    EXPECT_TRUE(embeddings.hardware().starts_with(
        "cuda (emulated GPU " + std::to_string(comm->rank()) + ", sm_80) over NCCL 2."));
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
    const Buffer<int64_t> offsets(first_gpu.device(), 1);
    EXPECT_TRUE(fails(ErrorKind::kInput, {"on GPU 0", "on rank 1"},
                      [&] { embeddings.prepare({{}, {offsets.data(), 1}}); }));
  });
}

TEST(Nccl, AStalledPeerEndsTheWaitAtTheDeadline) {
  expect_failure({3, "did not finish within 3 s"});
}

// In these two, the deadline is longer than the test may take.
TEST(Nccl, APeerThatFailsEndsTheWaitAtOnceWithItsOwnReason) {
  for (const bool late : {false, true}) {
    expect_failure({.timeout_seconds = 1e6,
                    .cause = "rank 1 failed: it ran out of luck",
                    .begin =
                        [](Context& context) {
                          if (context.rank() == 1)
                            context.exchange().communicator().abort("it ran out of luck");
                        },
                    .aborts_are_late = late});
  }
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
                    context.exchange().communicator().check();
                  }});
}

TEST(Nccl, AStuckKernelOfAnotherLibraryDoesNotHoldUpTheError) {
  expect_failure(
      {.timeout_seconds = 3, .cause = "within 3 s", .wait = [](Context& context, Buffer<float>&) {
         // The other stream goes on only once the wait has thrown.
         const auto waiting = std::make_shared<bool>();
         emulator::enqueue_until(nullptr,
                                 [seen = std::weak_ptr(waiting)] { return seen.expired(); });
         context.device().wait(Stream::kCompute);
       }});
}

// What `loss.item()` does: it waits for the caller's stream, and asks nothing of the library.
bool callers_stream_finishes(Device& device) {
  const std::unique_ptr<Event> event = device.make_event();
  event->record(Stream::kCaller);
  return poll_until(30, [&] { return event->passed(); });
}

// Rank 1 makes every call, but its GPU never gets to the exchange of the outputs.
void expect_release(const Comm& comm, double timeout_seconds, const std::string& cause,
                    const std::function<void(Embeddings&)>& outage) {
  Embeddings embeddings(config_with(timeout_seconds), comm);
  Context own(RuntimeConfig{.backend = BackendType::kCuda, .gpu = comm->rank()}, alone());
  const Buffer<float> output(own.device(), 1);
  const OwnedBatch batch({{0, 1, 2}});
  const Ticket ticket = embeddings.prepare(batch.view());
  embeddings.forward(ticket, std::span(output.data(), 1));
  EXPECT_TRUE(callers_stream_finishes(own.device()));

  std::atomic<bool> released = comm->rank() != 1;
  emulator::enqueue_until(nullptr, [&] { return released.load(); });
  embeddings.forward(ticket, std::span(output.data(), 1));
  MPI_Barrier(MPI_COMM_WORLD);
  const std::jthread failing([&] { outage(embeddings); });
  if (comm->rank() != 1) {
    EXPECT_TRUE(callers_stream_finishes(own.device()));
    EXPECT_TRUE(std::isnan(own.device().download(output.data(), 1)[0]));
    EXPECT_TRUE(fails(ErrorKind::kCommunication, {cause}, [&] { look_up(embeddings, {{0}}); }));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  released = true;
  EXPECT_TRUE(callers_stream_finishes(own.device()));
}

TEST(Nccl, TheCallersOwnWaitEndsAtTheDeadlineWithNan) {
  on_ranks(3, [](const Comm& comm) {
    expect_release(comm, 3, "did not finish within 3 s", [](Embeddings&) {});
  });
}

void abort_on_rank_1(Embeddings& embeddings) {
  if (embeddings.rank() == 1) embeddings.abort("it ran out of luck");
}

TEST(Nccl, TheCallersOwnWaitEndsWhenAPeerAborts) {
  on_ranks(3, [](const Comm& comm) {
    expect_release(comm, 1e6, "rank 1 failed: it ran out of luck", abort_on_rank_1);
  });
}

TEST(Nccl, TheCallersOwnWaitEndsWhenALinkBreaks) {
  on_ranks(3, [](const Comm& comm) {
    expect_release(comm, 1e6, "the link is down", [](Embeddings& embeddings) {
      if (embeddings.rank() != 1) emulator::break_nccl();
    });
  });
}

TEST(Nccl, TheCallersOwnWaitEndsWhenATransportHearsOfAnAbort) {
  on_ranks(3, [](const Comm& comm) {
    expect_release(with_late_aborts(comm), 1e6, "it ran out of luck", abort_on_rank_1);
  });
}

}  // namespace
}  // namespace tbe::test
