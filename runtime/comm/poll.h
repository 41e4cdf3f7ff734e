// Waiting, with a deadline, for something that can only be asked about.
#pragma once

#include <chrono>
#include <thread>

namespace tbe {

inline std::chrono::steady_clock::time_point deadline_in(double seconds) {
  return std::chrono::steady_clock::now() +
         std::chrono::duration_cast<std::chrono::steady_clock::duration>(
             std::chrono::duration<double>(seconds));
}

/// False if `done` stayed false for `seconds`. A short wait spins, a longer one offers the core to
/// ranks that share it, and one far longer than a step sleeps.
template <class Done>
bool poll_until(double seconds, const Done& done) {
  using std::chrono::microseconds;
  if (done()) return true;
  const auto start = std::chrono::steady_clock::now();
  const auto deadline = deadline_in(seconds);
  while (!done()) {
    const auto now = std::chrono::steady_clock::now();
    if (now > deadline) return done();
    if (now - start > microseconds(200'000)) {
      std::this_thread::sleep_for(microseconds(50));
    } else if (now - start > microseconds(5)) {
      std::this_thread::yield();
    }
  }
  return true;
}

}  // namespace tbe
