#include "runtime/comm/nccl_library.h"

#include <fmt/format.h>

#include <cstdlib>
#include <string_view>

#include "kernels/cuda/api.h"
#include "runtime/comm/nccl_communicator.h"

namespace tbe {
namespace {

constexpr const char* kLaunchOrder = "NCCL_LAUNCH_ORDER_IMPLICIT";

bool is_launch_order_set() {
  const char* setting = std::getenv(kLaunchOrder);
  return setting != nullptr && std::string_view(setting) == "1";
}

bool was_launch_order_set_in_time = false;

// NCCL reads the variable once, at the first launch of any communicator. So it is set when this
// library is loaded, unless the program has already used CUDA and that launch may have passed.
[[gnu::constructor]] void ask_for_launch_order() {
  if (!cuda::has_used_cuda()) setenv(kLaunchOrder, "1", 0);
  was_launch_order_set_in_time = is_launch_order_set();
}

}  // namespace

std::string NcclLibrary::version() const {
  int code = 0;
  ncclGetVersion(&code);
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

bool NcclLibrary::is_before_2_26() const {
  int code = 0;
  ncclGetVersion(&code);
  return code < NCCL_VERSION(2, 26, 0);
}

std::string NcclLibrary::why_no_launch_order() const {
  if (is_before_2_26()) return fmt::format("NCCL {} is older than 2.26", version());
  if (was_launch_order_set_in_time && is_launch_order_set()) return "";
  return fmt::format("the program was not started with {}=1", kLaunchOrder);
}

std::string NcclLibrary::explain(ncclResult_t result) const {
  return fmt::format("NCCL reports \"{}\"; NCCL_DEBUG=WARN shows more", ncclGetErrorString(result));
}

std::string nccl_problem() {
  try {
    const NcclLibrary loaded;
    return "";
  } catch (const SystemError& error) {
    return error.what();
  }
}

}  // namespace tbe
