// Checks a step whose peer dies or freezes just before the exchange.

#include <algorithm>
#include <cmath>
#include <csignal>
#include <numeric>

#include "base/poll.h"
#include "diagnostics/selftest/checks.h"
#include "runtime/api/caller_arrays.h"
#include "runtime/step/engine.h"
#include "sharding/planner.h"

namespace tbe {
namespace {

constexpr int64_t kBags = 12;
constexpr double kShortDeadline = 2;
constexpr double kStreamWaitSeconds = 30;

}  // namespace

std::string check_lost_peer(const RuntimeConfig& runtime, int signal,
                            const std::shared_ptr<Communicator>& communicator) {
  const Config config{
      .tables = {{.name = "t", .rows = kBags, .dim = 1, .sharding = Sharding::kRow}},
      .runtime = runtime};
  Context context(config, communicator);
  Device& device = context.device();
  Engine engine(context, config, make_plan(config, context.cluster()));
  CallerArrays arrays(context);
  Mirror<float> output(device, kBags);
  std::vector<int64_t> offsets(kBags + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  const Ticket ticket =
      engine.prepare(arrays.take(Batch{std::span(offsets).first(kBags), offsets})).wait();
  const auto forward = [&] {
    const CallerArrays::Output open = arrays.open_output(std::span(output.device(), kBags));
    engine.forward(ticket, open.floats).wait();
    arrays.close_output(open);
  };
  // The first forward makes the connections and loads the kernels.
  forward();
  context.exchange().drain();
  context.peers().barrier("selftest");
  if (context.rank() == context.ranks() - 1) raise(signal);

  context.exchange().communicator().set_timeout(kShortDeadline);
  try {
    forward();
    output.download(Stream::kCaller);
    const std::unique_ptr<Event> copied = device.make_event();
    copied->record(Stream::kCaller);
    if (!poll_until(kStreamWaitSeconds, [&] { return copied->passed(); }))
      return "the program's own stream still waits";
    if (!std::all_of(output.host(), output.host() + kBags, [](float x) { return std::isnan(x); }))
      return "the output is not NaN";
    context.exchange().check_not_aborted();
  } catch (const CommunicationError&) {
    return "";
  }
  return "there was no error";
}

}  // namespace tbe
