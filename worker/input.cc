#include "worker/input.h"

#include "data/read_ahead.h"
#include "job/control/heartbeat.h"
#include "job/control/run_files.h"
#include "job/ranks.h"

namespace tbe {

void RunInput::meet() const {
  look();
  run.peers.barrier("reading");
  if (run.peers.any_raised(Peers::kInterrupt)) handle();
}

const Samples& RunInput::next_batch(Reader& reader) const {
  PhaseTimer::Clock::time_point read;
  const auto await = [&](double seconds) {
    try {
      const bool is_there = reader.await(seconds);
      read = PhaseTimer::Clock::now();
      return is_there;
    } catch (const ReadingStall&) {
      const Beat own{.host = host_name(), .step = run.step(), .phase = "reading"};
      throw SystemError(with_advice(tell_of(run.peers.rank(), own, "is late"),
                                    run.job.embeddings.runtime.timeout_seconds));
    }
  };
  for (;;) {
    run.activity.enter("reading");
    look();
    const auto begin = PhaseTimer::Clock::now();
    const bool all_have_it = all_have_a_batch(run.peers, run.job, await);
    const bool interrupted = run.peers.any_raised(Peers::kInterrupt);
    if (all_have_it && !interrupted) {
      const auto met = PhaseTimer::Clock::now();
      const Samples& samples = reader.next();
      run.context.timer().add_input_wait(begin, read + (PhaseTimer::Clock::now() - met));
      return samples;
    }
    run.context.timer().add_input_wait(begin, read);
    if (interrupted) handle();
    if (all_have_it) return reader.next();
  }
}

void RunInput::for_batches(const Dataset& dataset, int64_t batches, bool shuffles,
                           const std::function<void(const Samples&)>& use) const {
  if (batches == 0) return;
  const std::unique_ptr reader =
      make_reader(run.job, dataset, {batches, 0, shuffles}, ranks_of(run.peers));
  run.context.timer().set_on(false);
  try {
    for (int64_t batch = 0; batch < batches; ++batch) use(next_batch(*reader));
  } catch (const Error&) {
    run.context.timer().set_on(true);
    throw;
  }
  run.context.timer().set_on(true);
}

}  // namespace tbe
