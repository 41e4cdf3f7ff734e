#include "data/mapped_reads.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <utility>

namespace tbe {
namespace {

thread_local volatile bool* failure_flag = nullptr;
struct sigaction earlier_action{};
uintptr_t page_bytes = 0;

void on_bus_error(int number, siginfo_t* fault, void* /*context*/) {
  if (failure_flag != nullptr && fault->si_code == BUS_ADRERR) {
    char* const address = static_cast<char*>(fault->si_addr);
    char* const page = address - reinterpret_cast<uintptr_t>(address) % page_bytes;
    *failure_flag = true;
    if (mmap(page, page_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
        MAP_FAILED)
      return;
  }
  sigaction(number, &earlier_action, nullptr);
  raise(number);
}

}  // namespace

MappedReads::MappedReads() : outer_(std::exchange(failure_flag, &failed_)) {
  [[maybe_unused]] static const int installed = [] {
    page_bytes = sysconf(_SC_PAGESIZE);
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    return sigaction(SIGBUS, &action, &earlier_action);
  }();
}

MappedReads::~MappedReads() { failure_flag = outer_; }

}  // namespace tbe
