#include "runtime/metering/phase_timer.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "monitoring/families.h"

namespace tbe {
namespace {

constexpr std::array kBounds = {1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3,
                                0.01, 0.03, 0.1,  0.3,  1.0,  10.0};
// A caller may use one ticket for ever.
constexpr size_t kMostSpansOfBatch = 32;

double seconds_of(PhaseTimer::Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace

PhaseTimer::PhaseTimer(Device& device, Registry& registry)
    : device_(device),
      registry_(registry),
      peer_wait_(registry.series(families::kPeerWait)),
      increments_(kBounds.size() + 1) {}

int PhaseTimer::begin_span(Phase phase, Stream stream) {
  const bool inner = phase == Phase::kPeerWait;
  if (!on_ || (inner && !open_)) return -1;
  if (!inner && ++spans_of_batch_ > kMostSpansOfBatch) end_round();
  if (!std::exchange(open_, true)) {
    ++rounds_since_timed_;
    const Clock::time_point now = Clock::now();
    timed_ = device_.gpu() < 0 || origin_ || now >= next_timed_;
    if (timed_) next_timed_ = now + kGpuInterval;
  }
  if (!timed_) return -1;
  if (used_ == spans_.size())
    spans_.push_back({device_.make_event(Timed::kYes), device_.make_event(Timed::kYes)});
  Span& span = spans_[used_];
  span.phase = phase;
  span.stream = stream;
  span.ended = false;
  span.weight = 0;
  span.begin->record(stream);
  return static_cast<int>(used_++);
}

void PhaseTimer::end_span(int span) {
  spans_[span].end->record(spans_[span].stream);
  spans_[span].ended = true;
}

void PhaseTimer::add_input_wait(Clock::time_point begin, Clock::time_point read) {
  if (!on_) return;
  const Clock::time_point end = Clock::now();
  observe(Phase::kInputWait, seconds_of(read - begin), 1);
  wait_for_peers_input_ += seconds_of(end - read);
  if (!origin_) return;
  const auto at = [this](Clock::time_point time) { return seconds_of(time - host_origin_); };
  trace_.push_back({Phase::kInputWait, Stream::kCaller, at(begin), at(read)});
  trace_.push_back({Phase::kIdExchange, Stream::kCaller, at(read), at(end)});
}

void PhaseTimer::begin_batch() {
  if (has_batch_) end_round();
  has_batch_ = true;
}

void PhaseTimer::await_update() {
  has_batch_ = false;
  spans_of_batch_ = 0;
}

void PhaseTimer::end_round() {
  if (used_ > closed_) {
    spans_[used_ - 1].weight = std::exchange(rounds_since_timed_, 0);
    closed_ = used_;
  }
  open_ = has_batch_ = false;
  spans_of_batch_ = 0;
  while (closed_ > 0 && publish_round()) {
  }
}

bool PhaseTimer::publish_round() {
  const auto last = std::ranges::find_if(spans_, [](const Span& span) { return span.weight > 0; });
  const std::span round(spans_.begin(), last + 1);
  // From the back, where one that has not passed is found soonest.
  if (std::any_of(round.rbegin(), round.rend(),
                  [](const Span& span) { return span.ended && !span.end->passed(); }))
    return false;

  std::array<std::optional<double>, kPhaseCount + 1> totals;
  for (const Span& span : round) {
    if (!span.ended) continue;
    std::optional<double>& total = totals[static_cast<size_t>(span.phase)];
    total = total.value_or(0) + span.end->seconds_since(*span.begin);
    if (origin_) {
      trace_.push_back({span.phase, span.stream, span.begin->seconds_since(*origin_),
                        span.end->seconds_since(*origin_)});
    }
  }
  for (size_t phase = 0; phase < totals.size(); ++phase) {
    if (const std::optional<double>& total = totals[phase])
      observe(static_cast<Phase>(phase), *total, last->weight);
  }
  std::rotate(spans_.begin(), last + 1, spans_.begin() + static_cast<ptrdiff_t>(used_));
  used_ -= round.size();
  closed_ -= round.size();
  return true;
}

void PhaseTimer::observe(Phase phase, double seconds, int64_t weight) {
  if (phase == Phase::kIdExchange)
    seconds += std::exchange(wait_for_peers_input_, 0) / static_cast<double>(weight);
  const double all = seconds * static_cast<double>(weight);
  if (phase == Phase::kPeerWait) {
    peer_wait_.Increment(all);
    return;
  }
  const auto index = static_cast<size_t>(phase);
  Histogram*& histogram = histograms_[index];
  if (histogram == nullptr) {
    histogram = &registry_.series(families::kPhases, {kBounds.begin(), kBounds.end()},
                                  {{"phase", kPhaseNames[index]}});
  }
  if (weight == 1) {
    histogram->Observe(seconds);
    return;
  }
  std::ranges::fill(increments_, 0);
  increments_[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()] =
      static_cast<double>(weight);
  histogram->ObserveMultiple(increments_, all);
}

void PhaseTimer::begin_trace() {
  end_round();
  origin_ = device_.make_event(Timed::kYes);
  origin_->record(Stream::kCompute);
  // No span of the other stream may come before it.
  origin_->wait_on(Stream::kPrepare);
  host_origin_ = Clock::now();
}

std::vector<TracedSpan> PhaseTimer::end_trace() {
  end_round();
  origin_.reset();
  return std::exchange(trace_, {});
}

}  // namespace tbe
