#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"
#include "data/reader.h"
#include "diagnostics/bench/measure.h"
#include "worker/stopwatch.h"

namespace tbe {

BenchResults bench_reader(const Job& job, bool json,
                          const std::shared_ptr<Communicator>& communicator) {
  Peers peers(communicator);
  Stopwatch watch;
  Dataset data;
  peers.agree("counting", [&] {
    data = open_files(job, list_data(job, job.data.train, "data.train"), "data.train");
  });
  const double counting = watch.lap();
  const bool shuffles =
      job.train.shuffle && std::ranges::all_of(data.files, &DataFile::can_shuffle);
  peers.agree("reading", [&] {
    const int64_t batches = batches_per_epoch(job, data);
    Reader reader(
        job, data,
        {.batches = batches, .rank = peers.rank(), .ranks = peers.size(), .shuffles = shuffles});
    for (int64_t batch = 0; batch < batches; ++batch) reader.next();
  });
  const double reading = watch.lap();
  const double peak = max_over_ranks(peers, process_memory("VmHWM:"));
  if (peers.rank() > 0) return {};
  const BenchResult result = {{"stage", "reader"},          {"samples", data.size()},
                              {"shuffled", shuffles},       {"counting_seconds", counting},
                              {"reading_seconds", reading}, {"peak_bytes", std::llround(peak)}};
  say(json ? result.dump() + "\n"
           : fmt::format(
                 "counted {} in {:.3f} s, and read them {} in {:.3f} s; memory peaked at {}\n",
                 counted(data.size(), "sample"), counting, shuffles ? "shuffled" : "in order",
                 reading, format_bytes(peak)));
  return BenchResults(1, result);
}

}  // namespace tbe
