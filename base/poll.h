// Waiting with a deadline, by polling or by blocking.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace tbe {

inline std::chrono::steady_clock::time_point deadline_in(double seconds) {
  return std::chrono::steady_clock::now() +
         std::chrono::duration_cast<std::chrono::steady_clock::duration>(
             std::chrono::duration<double>(seconds));
}

/// A thread that shares its core sets this. While the flag is true, another thread on the core has
/// work to do, and `poll_until` sleeps instead of spinning.
inline thread_local const std::atomic<bool>* spare_the_core_while = nullptr;

/// A program such as Python sets this to tell whether its user has pressed Ctrl-C. It is called
/// only in waits that have lasted for kLongWait.
inline bool (*interrupt_check)() = [] { return false; };
/// A thread that waits on behalf of another sets this. The other raises the flag if interrupted.
inline thread_local const std::atomic<bool>* interrupt_flag = nullptr;
constexpr std::chrono::milliseconds kLongWait(200);

inline bool is_interrupted() {
  return interrupt_flag != nullptr ? interrupt_flag->load() : interrupt_check();
}

/// Calls `wait_until(time)`, which blocks and returns whether the event has happened. Returns false
/// if it has not happened after `seconds`, or if the wait was interrupted.
template <class WaitUntil>
bool block_until(double seconds, const WaitUntil& wait_until) {
  const auto deadline = deadline_in(seconds);
  while (!wait_until(std::min(deadline, std::chrono::steady_clock::now() + kLongWait))) {
    if (std::chrono::steady_clock::now() >= deadline || is_interrupted()) return false;
  }
  return true;
}

/// Returns false if `done` stayed false for `seconds`, or the wait was interrupted. A short wait
/// spins, a longer one yields to ranks that share the core, and one far longer than a step sleeps.
template <class Done>
bool poll_until(double seconds, const Done& done) {
  using std::chrono::microseconds;
  if (done()) return true;
  const auto start = std::chrono::steady_clock::now();
  const auto deadline = deadline_in(seconds);
  for (auto next_check = start + kLongWait; !done();) {
    const auto now = std::chrono::steady_clock::now();
    if (now > deadline) return done();
    if (now > next_check) {
      if (is_interrupted()) return done();
      next_check = now + kLongWait / 4;
    }
    const bool spares = spare_the_core_while != nullptr && *spare_the_core_while;
    if (now - start > (spares ? microseconds(5) : kLongWait)) {
      std::this_thread::sleep_for(microseconds(50));
    } else if (now - start > microseconds(5)) {
      std::this_thread::yield();
    }
  }
  return true;
}

}  // namespace tbe
