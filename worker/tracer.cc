#include "worker/tracer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/console.h"

namespace tbe {
namespace {

constexpr std::string_view kOpening = R"({"otherData":{"version":1,"first_step":)";

// A rank is a process of the trace, and a stream is a thread. The CPU backend has only one.
std::string events_of(const std::vector<TracedSpan>& spans, int rank, bool on_gpu) {
  std::string text = fmt::format(
      R"({{"ph":"M","name":"process_name","pid":{0},"args":{{"name":"rank {0}"}}}})", rank);
  constexpr std::array kStreams = {"compute stream", "prepare stream", "host"};
  for (size_t stream = on_gpu ? 0 : kStreams.size() - 1; stream < kStreams.size(); ++stream) {
    text +=
        ",\n" +
        fmt::format(R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                    rank, stream, kStreams[stream]);
  }
  for (const TracedSpan& span : spans) {
    text += ",\n" +
            fmt::format(R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}}})",
                        kPhaseNames[static_cast<size_t>(span.phase)], rank,
                        static_cast<int>(on_gpu ? span.stream : Stream::kCaller), 1e6 * span.begin,
                        1e6 * (span.end - span.begin));
  }
  return text;
}

}  // namespace

Tracer::Tracer(Run& run)
    : context_(run.context),
      file_(run.options.trace),
      first_step_(std::max(run.step(), std::min(run.step() + kSteps, run.steps - kSteps))) {
  if (file_.empty()) return;
  context_.peers().on_first_rank("trace", [&] {
    rule_ = {"an earlier trace", [](std::string_view start) { return start.starts_with(kOpening); },
             run.folder.protected_paths()};
    // Opening a pipe would end what its reader reads.
    if (!std::filesystem::is_fifo(file_)) const OutputFile trial(file_, rule_);
  });
}

void Tracer::reach(int64_t step) {
  if (file_.empty()) return;
  if (step == first_step_ + kSteps) finish();
  if (step != first_step_) return;
  // The ranks' clocks count from when they leave the barrier.
  context_.exchange().drain();
  context_.peers().barrier("trace");
  context_.timer().begin_trace();
  running_ = true;
}

void Tracer::finish() {
  if (file_.empty()) return;
  const std::filesystem::path file = std::exchange(file_, {});
  Peers& peers = context_.peers();
  if (!running_) {
    if (peers.rank() == 0) warn({"there is no trace: the job ended before its steps"});
    return;
  }
  context_.exchange().drain();
  const std::vector<std::string> events = peers.gather_on_first(
      events_of(context_.timer().end_trace(), peers.rank(), context_.device().gpu() >= 0));
  if (peers.rank() > 0) return;
  try {
    OutputFile output(file, rule_);
    output.write(fmt::format(R"({}{}}},"traceEvents":[{}]}}{})", kOpening, first_step_ + 1,
                             fmt::join(events, ",\n"), '\n'));
    output.commit();
  } catch (const Error& error) {
    warn({fmt::format("there is no trace: {}", error.what())});
  }
}

}  // namespace tbe
