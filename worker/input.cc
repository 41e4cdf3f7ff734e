#include "worker/input.h"

#include "job/control/heartbeat.h"
#include "job/control/run_files.h"

namespace tbe {

const Samples& RunInput::next_batch(Reader& reader) const {
  PhaseTimer::Clock::time_point read;
  const auto await = [&](double seconds) {
    try {
      const bool is_there = reader.await(seconds);
      read = PhaseTimer::Clock::now();
      return is_there;
    } catch (const Reader::Stall&) {
      const Beat own{.host = host_name(), .step = run.step(), .phase = "reading"};
      throw SystemError(with_advice(tell_of(run.peers.rank(), own, "is late"),
                                    run.job.embeddings.runtime.timeout_seconds));
    }
  };
  for (bool all_have_it = false; !all_have_it;) {
    run.activity.enter("reading");
    look();
    const auto begin = PhaseTimer::Clock::now();
    all_have_it = all_have_a_batch(run.peers, run.job, await);
    run.context.timer().add_input_wait(begin, read);
    if (run.peers.any_raised(Peers::kInterrupt)) handle();
  }
  return reader.next();
}

void RunInput::for_batches(const Dataset& dataset, int64_t batches, bool shuffles,
                           const std::function<void(const Samples&)>& use) const {
  Reader reader(run.job, dataset, {batches, run.peers.rank(), run.peers.size(), 0, shuffles});
  run.context.timer().set_on(false);
  for (int64_t batch = 0; batch < batches; ++batch) use(next_batch(reader));
  run.context.timer().set_on(true);
}

}  // namespace tbe
