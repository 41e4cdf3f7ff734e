#include <fmt/format.h>

#include <ctime>
#include <future>
#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"
#include "data/reader.h"
#include "diagnostics/bench/measure.h"
#include "job/ranks.h"
#include "worker/input.h"
#include "worker/stopwatch.h"

namespace tbe {
namespace {

// Those of all threads of this process.
double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

BenchResults read_an_epoch(const Job& job, bool json,
                           const std::shared_ptr<Communicator>& communicator) {
  Peers peers(communicator);
  Stopwatch watch;
  const Ranks ranks = ranks_of(peers);
  Job whole = job;
  whole.data.holdout = 0;
  whole.data.eval.clear();
  const double cpu_at_start = cpu_seconds();
  peers.barrier("the start");
  const Dataset data = open_data(whole, {}, {}, ranks).train;
  const double counting = watch.lap();
  const bool shuffles = job.train.shuffle;
  const int64_t batches = batches_per_epoch(job, data);
  const std::unique_ptr reader = make_reader(job, data, {batches, 0, shuffles}, ranks);
  for (int64_t batch = 0; batch < batches; ++batch) {
    while (!all_have_a_batch(peers, job, [&](double seconds) { return reader->await(seconds); })) {
    }
    reader->next();
  }
  peers.barrier("the end");
  const double reading = watch.lap();
  const double cpu = cpu_seconds() - cpu_at_start;
  const double peak = max_over_ranks(peers, process_memory("VmHWM:"));
  if (peers.rank() > 0) return {};
  const BenchResult result = {{"stage", "reader"},          {"samples", data.size()},
                              {"shuffled", shuffles},       {"counting_seconds", counting},
                              {"reading_seconds", reading}, {"peak_bytes", std::llround(peak)},
                              {"cpu_seconds", cpu}};
  say(json ? result.dump() + "\n"
           : fmt::format(
                 "counted {} in {:.3f} s, and read them {} in {:.3f} s; memory peaked at {}\n",
                 counted(data.size(), "sample"), counting, shuffles ? "shuffled" : "in order",
                 reading, format_bytes(peak)));
  return BenchResults(1, result);
}

}  // namespace

BenchResults bench_reader(const Job& job, bool json, int own_ranks,
                          const std::shared_ptr<Communicator>& communicator) {
  if (own_ranks == 1) return read_an_epoch(job, json, communicator);
  if (communicator->size() > 1) throw ConfigError("--ranks is for a process without mpirun", true);
  std::vector<std::future<BenchResults>> results;
  for (const auto& each : in_process_communicators(own_ranks))
    results.push_back(std::async(std::launch::async, read_an_epoch, job, json, each));
  return results.front().get();
}

}  // namespace tbe
