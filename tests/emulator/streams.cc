// Streams, events and graphs. Nothing runs until the host asks for it.

#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "tests/emulator/emulator.h"

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
struct CUgraph_st {
  std::deque<std::function<bool()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st : CUgraph_st {
  int device = 0;
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  bool timed = false;
  /// These two are of its latest record.
  std::shared_ptr<bool> passed = std::make_shared<bool>(true);
  std::shared_ptr<std::chrono::steady_clock::time_point> time{};
};
// NOLINTEND(readability-identifier-naming)

namespace tbe::emulator {
namespace {

struct Scheduler {
  std::mt19937_64 random;
  CUstream_st legacy;
  std::vector<CUstream_st*> streams = {&legacy};

  Scheduler() {
    const char* seed = std::getenv("TBE_EMULATOR_SEED");
    random.seed(seed == nullptr ? 1 : std::stoull(seed));
  }
};

Scheduler& scheduler() {
  static auto* const instance = new Scheduler();  // it outlives every static that uses a stream
  return *instance;
}

thread_local bool capturing = false;

void refuse_in_capture() {
  if (capturing) fail("a graph's capture holds a call that cannot be captured");
}

// Without the lock between attempts, since another thread may have to abort what it waits for.
void block_until(const std::function<bool()>& done) {
  refuse_in_capture();
  while (!run_until(done)) std::this_thread::yield();
  const auto held = lock();
  ++counters().blocking_calls;
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

void reseed(uint64_t seed) { scheduler().random.seed(seed); }
bool coin() { return scheduler().random() % 2 == 0; }

size_t queued_work() {
  const auto held = lock();
  size_t count = 0;
  for (const CUstream_st* stream : scheduler().streams) count += stream->work.size();
  return count;
}

void enqueue_until(cudaStream_t stream, std::function<bool()> attempt) {
  const auto held = lock();
  if (stream == nullptr) {
    stream = &scheduler().legacy;
  } else if (stream->device != current_device()) {
    fail("work was queued on a stream of another device than the current one");
  }
  (stream->capture ? stream->capture->work : stream->work).push_back(std::move(attempt));
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  enqueue_until(stream, [work = std::move(work)] { return work(), true; });
}

void enqueue_launch(cudaStream_t stream, std::function<void()> work) {
  const auto held = lock();
  counters().launches += capturing ? 0 : 1;
  enqueue(stream, std::move(work));
}

// A stream keeps its lead for a while, so that one can overtake another by several calls.
bool run_until(const std::function<bool()>& done) {
  const auto held = lock();
  if (done()) return true;
  const DeviceAccess access;
  std::vector<CUstream_st*>& streams = scheduler().streams;
  for (bool first = true; !done(); first = false) {
    if (first || scheduler().random() % 8 == 0) std::ranges::shuffle(streams, scheduler().random);
    const auto ran = std::ranges::find_if(streams, [](CUstream_st* stream) {
      return !stream->work.empty() && stream->work.front()();
    });
    if (ran == streams.end()) return false;
    (*ran)->work.pop_front();
  }
  return true;
}

void block_on_device() {
  block_until([] {
    return std::ranges::all_of(scheduler().streams,
                               [](CUstream_st* stream) { return stream->work.empty(); });
  });
}

}  // namespace tbe::emulator

using namespace tbe::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  if (flags != cudaStreamNonBlocking)
    fail("streams that wait for the default one are not emulated");
  const auto held = lock();
  *stream = scheduler().streams.emplace_back(new CUstream_st());
  (*stream)->device = current_device();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  block_until([=] { return (stream == nullptr ? scheduler().legacy : *stream).work.empty(); });
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return block_on_device(), cudaSuccess; }

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  const auto held = lock();
  std::erase(scheduler().streams, stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return *event = new CUevent_st{(flags & cudaEventDisableTiming) == 0}, cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  refuse_in_capture();
  const auto held = lock();
  event->passed = std::make_shared<bool>(false);
  event->time = std::make_shared<std::chrono::steady_clock::time_point>();
  enqueue(stream, [record = *event] {
    *record.time = std::chrono::steady_clock::now();
    *record.passed = true;
  });
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  const auto held = lock();
  if (!start->timed || !end->timed || !start->time || !end->time)
    return cudaErrorInvalidResourceHandle;
  if (!*start->passed || !*end->passed) return cudaErrorNotReady;
  *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  refuse_in_capture();
  enqueue_until(stream, [passed = event->passed] { return *passed; });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto held = lock();
  return *event->passed || (coin() && run_until([=] { return *event->passed; }))
             ? cudaSuccess
             : cudaErrorNotReady;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) {
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const auto held = lock();
  stream->capture = std::make_unique<CUgraph_st>();
  capturing = true;
  ++counters().captures;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  capturing = false;
  *graph = stream->capture.release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return *executable = new CUgraphExec_st{*graph}, cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  enqueue_launch(stream, [] {});
  for (const std::function<bool()>& work : executable->work) enqueue_until(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return delete executable, cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
