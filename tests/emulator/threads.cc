// A fiber for each thread of a block. Each runs as far as it can before the next gets a turn, from
// the first to the last or the other way round.

#include <sanitizer/common_interface_defs.h>

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include "tests/emulator/device.h"

namespace tbe::emulator {
namespace {

using boost::context::fiber;

constexpr unsigned kMostThreads = 256;

struct Side {
  fiber context;
  const void* stack = nullptr;
  size_t stack_bytes = 0;
};

// AddressSanitizer must be told of every change of stack.
void switch_to(Side& other) {
#ifdef __SANITIZE_ADDRESS__
  void* saved = nullptr;
  __sanitizer_start_switch_fiber(&saved, other.stack, other.stack_bytes);
#endif
  other.context = std::move(other.context).resume();
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(saved, &other.stack, &other.stack_bytes);
#endif
}

enum class State { kReady, kInWarp, kAtBarrier, kDone };

struct Thread {
  Side own;
  Side scheduler;
  State state = State::kDone;
  uint32_t mask = 0;
  uint32_t value = 0;
  int source = 0;
  WarpResult result{};

  void pause(State until) {
    state = until;
    switch_to(scheduler);
  }
};

const std::function<void()>* running_kernel = nullptr;

void start(Thread& thread) {
  boost::context::protected_fixedsize_stack allocator(256 << 10);
  const boost::context::stack_context stack = allocator.allocate();
  thread.own.stack = static_cast<char*>(stack.sp) - stack.size;
  thread.own.stack_bytes = stack.size;
  thread.own.context =
      fiber(std::allocator_arg, boost::context::preallocated(stack.sp, stack.size, stack),
            allocator, [&thread](fiber&& scheduler) -> fiber {
              thread.scheduler.context = std::move(scheduler);
#ifdef __SANITIZE_ADDRESS__
              __sanitizer_finish_switch_fiber(nullptr, &thread.scheduler.stack,
                                              &thread.scheduler.stack_bytes);
#endif
              for (;; thread.pause(State::kDone)) (*running_kernel)();
            });
}

// They are never destroyed, and so never unwound.
Thread* const threads = new Thread[kMostThreads];

void run_block(bool reversed) {
  const std::span all(threads, blockDim.x);
  for (Thread& thread : all) thread.state = State::kReady;
  for (unsigned left = blockDim.x; left > 0;) {
    bool any_ran = false;
    for (unsigned turn = 0; turn < blockDim.x; ++turn) {
      threadIdx.x = reversed ? blockDim.x - 1 - turn : turn;
      Thread& thread = all[threadIdx.x];
      if (thread.state != State::kReady) continue;
      if (!thread.own.context) start(thread);
      switch_to(thread.own);
      any_ran = true;
      left -= thread.state == State::kDone ? 1 : 0;
    }
    if (any_ran) continue;
    for (Thread& thread : all) {
      if (thread.state == State::kInWarp)
        fail("a lane waits in a warp collective for one that never comes");
      if (thread.state == State::kAtBarrier) thread.state = State::kReady;
    }
  }
}

}  // namespace

void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel) {
  if (block.x > kMostThreads || block.y * block.z * grid.z != 1)
    fail("this shape of launch is not emulated");
  gridDim = grid;
  blockDim = block;
  running_kernel = &kernel;
  const bool blocks_reversed = coin();
  for (unsigned turn = 0, count = grid.x * grid.y; turn < count; ++turn) {
    const unsigned index = blocks_reversed ? count - 1 - turn : turn;
    blockIdx = {index % grid.x, index / grid.x, 0};
    run_block(coin());
  }
}

void wait_for_block() { threads[threadIdx.x].pause(State::kAtBarrier); }

WarpResult meet_in_warp(uint32_t mask, uint32_t value, int source) {
  Thread& self = threads[threadIdx.x];
  Thread* warp = &threads[threadIdx.x / 32 * 32];
  if ((mask >> (&self - warp) & mask >> source & 1) == 0)
    fail("a warp collective names a lane outside its mask");
  self.state = State::kInWarp;
  self.mask = mask;
  self.value = value;
  self.source = source;
  uint32_t votes = 0;
  for (uint32_t rest = mask; rest != 0; rest &= rest - 1) {
    const Thread& other = warp[std::countr_zero(rest)];
    if (other.state != State::kInWarp || other.mask != mask) {
      self.pause(State::kInWarp);
      return self.result;
    }
    votes |= other.value != 0 ? rest & -rest : 0;
  }
  for (uint32_t rest = mask; rest != 0; rest &= rest - 1) {
    Thread& other = warp[std::countr_zero(rest)];
    other.result = {warp[other.source].value, votes};
    other.state = State::kReady;
  }
  return self.result;
}

}  // namespace tbe::emulator
