// Times the phases of a step with the device's events, and never waits for one.
//
// The spans of a step, or of a batch with no backward, make a *round*. On a CPU every round is
// timed. A GPU's events cost as much as a small kernel, so there a round is timed at most every
// `kGpuInterval`, and also stands for those that were left out before it.
#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <vector>

#include "kernels/device.h"
#include "monitoring/phases.h"
#include "monitoring/registry.h"

namespace tbe {

constexpr std::chrono::milliseconds kGpuInterval{25};

struct TracedSpan {
  Phase phase;
  /// The host's own spans are on Stream::kCaller.
  Stream stream;
  /// Seconds since the trace began.
  double begin;
  double end;
};

class PhaseTimer {
 public:
  using Clock = std::chrono::steady_clock;

  PhaseTimer(Device& device, Registry& registry);

  /// Times what `work` queues on `stream`.
  template <class Function>
  void time(Phase phase, Stream stream, const Function& work) {
    const int span = begin_span(phase, stream);
    work();
    if (span >= 0) end_span(span);
  }
  /// The host has waited for its input, and from `read` until now for the other ranks to have
  /// theirs, which counts towards the id exchange. No such wait is left out.
  void add_input_wait(Clock::time_point begin, Clock::time_point read);

  /// Ends the round if it already has a batch.
  void begin_batch();
  /// Lets the next batch join the round.
  void await_update();
  /// Also publishes the rounds that the device has finished.
  void end_round();
  /// Nothing is timed while it is off.
  void set_on(bool on) { on_ = on; }
  bool is_on() const { return on_; }

  /// Every round between these two is timed and kept. The device must be idle at both.
  void begin_trace();
  std::vector<TracedSpan> end_trace();

 private:
  struct Span {
    std::unique_ptr<Event> begin;
    std::unique_ptr<Event> end;
    Phase phase{};
    Stream stream{};
    /// It stays false if the span's work threw.
    bool ended = false;
    /// In the last span of a round, the rounds that it stands for.
    int64_t weight = 0;
  };

  int begin_span(Phase phase, Stream stream);
  void end_span(int span);
  bool publish_round();
  void observe(Phase phase, double seconds, int64_t weight);

  Device& device_;
  Registry& registry_;
  Counter& peer_wait_;
  /// Each is served from its first use.
  std::array<Histogram*, kPhaseCount> histograms_{};
  std::vector<double> increments_;

  /// Those before `used_` are not yet published. Of them, those before `closed_` are whole rounds.
  std::vector<Span> spans_;
  size_t used_ = 0;
  size_t closed_ = 0;
  bool on_ = true;
  bool open_ = false;
  bool timed_ = false;
  bool has_batch_ = false;
  size_t spans_of_batch_ = 0;
  double wait_for_peers_input_ = 0;
  int64_t rounds_since_timed_ = 0;
  Clock::time_point next_timed_;

  /// These are set while tracing.
  std::unique_ptr<Event> origin_;
  Clock::time_point host_origin_;
  std::vector<TracedSpan> trace_;
};

}  // namespace tbe
