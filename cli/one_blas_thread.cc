// When OpenBLAS loads, it starts a thread for each core that it sees, and each maps 128 MiB. The
// programs never use them, and under ulimit -v those threads spin for ever and block the exit. So
// the process shows one core until the libraries have loaded. An environment variable cannot be set
// so early.

#include <sched.h>

#include <array>

namespace {

// The mask has room for the 8192 cores that Linux can be built for.
std::array<cpu_set_t, 8> own_mask;
bool is_narrowed = false;

// Sanitizers may not be ready yet.
__attribute__((no_sanitize("address", "undefined"))) void show_one_core() {
  std::array<cpu_set_t, 8> one{};
  const int core = sched_getcpu();
  if (core < 0 || sched_getaffinity(0, sizeof(own_mask), own_mask.data()) != 0) return;
  CPU_SET_S(core, sizeof(one), one.data());
  is_narrowed = sched_setaffinity(0, sizeof(one), one.data()) == 0;
}

// These run before and after the constructors of all shared libraries.
__attribute__((section(".preinit_array"), used)) void (*const before_libraries)() = show_one_core;

__attribute__((constructor(101))) void show_all_cores() {
  if (is_narrowed) sched_setaffinity(0, sizeof(own_mask), own_mask.data());
}

}  // namespace
