#include "tests/support/targets.h"

namespace tbe::test {

std::vector<Target> targets() { return {{"cuda", BackendType::kCuda, Simd::kAuto}}; }

}  // namespace tbe::test
