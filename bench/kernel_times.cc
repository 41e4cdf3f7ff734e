// Prints the time that each kernel of a CUDA program has taken, when that program exits. The driver
// loads this library into it if CUDA_INJECTION64_PATH names it.

#include <cupti.h>
#include <fmt/format.h>

#include <algorithm>
#include <boost/core/demangle.hpp>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

struct Kernel {
  double microseconds = 0;
  int64_t calls = 0;
  int registers = 0;
};

struct Profile {
  std::mutex mutex;
  std::map<std::string, Kernel> kernels;
};

Profile& profile() {
  static auto* const all = new Profile();  // it is used while the program exits
  return *all;
}

void give_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *bytes = 1 << 22;
  *buffer = new uint8_t[*bytes];
  *most_records = 0;
}

void take_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/,
                 size_t filled) {
  const std::scoped_lock lock(profile().mutex);
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    // Later versions of this record only add members at its end.
    const auto& launch = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    Kernel& kernel = profile().kernels[launch.name];
    kernel = {kernel.microseconds + 1e-3 * static_cast<double>(launch.end - launch.start),
              kernel.calls + 1, launch.registersPerThread};
  }
  delete[] buffer;
}

void print_profile() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::scoped_lock lock(profile().mutex);
  std::vector<std::pair<std::string, Kernel>> sorted(profile().kernels.begin(),
                                                     profile().kernels.end());
  std::ranges::sort(sorted, std::greater(),
                    [](const auto& each) { return each.second.microseconds; });
  fmt::print("{:>10} {:>7} {:>9} {:>9}  kernel\n", "total us", "calls", "mean us", "registers");
  for (const auto& [name, kernel] : sorted) {
    fmt::print("{:10.0f} {:7} {:9.1f} {:9}  {:.150}\n", kernel.microseconds, kernel.calls,
               kernel.microseconds / static_cast<double>(kernel.calls), kernel.registers,
               boost::core::demangle(name.c_str()));
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the driver asks for this name
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  const bool works = cuptiActivityRegisterCallbacks(give_buffer, take_buffer) == CUPTI_SUCCESS &&
                     cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS &&
                     std::atexit(print_profile) == 0;
  if (!works) fmt::print(stderr, "CUPTI cannot record kernels here\n");
  return works ? 1 : 0;
}
