// Waiting, with a deadline, for something that can only be asked about.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace tbe {

inline std::chrono::steady_clock::time_point deadline_in(double seconds) {
  return std::chrono::steady_clock::now() +
         std::chrono::duration_cast<std::chrono::steady_clock::duration>(
             std::chrono::duration<double>(seconds));
}

/// Set by a thread that shares its core with one that has work to do, as long as this is true.
inline thread_local const std::atomic<bool>* spare_the_core_while = nullptr;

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
    const bool spares = spare_the_core_while != nullptr && *spare_the_core_while;
    if (now - start > microseconds(spares ? 5 : 200'000)) {
      std::this_thread::sleep_for(microseconds(50));
    } else if (now - start > microseconds(5)) {
      std::this_thread::yield();
    }
  }
  return true;
}

}  // namespace tbe
