#include "base/fork.h"

#include <pthread.h>

#include <atomic>

namespace tbe {
namespace {

std::atomic<int64_t> generation = 0;

}  // namespace

ProcessOfOrigin::ProcessOfOrigin() : generation_(generation) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
}

bool ProcessOfOrigin::is_forked() const { return generation_ != generation; }

}  // namespace tbe
