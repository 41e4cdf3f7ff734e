#include "config/names.h"
#include "kernels/cpu/simd.h"
#include "tests/support/targets.h"

namespace tbe::test {

std::vector<Target> targets() {
  std::vector<Target> all;
  for (const Simd simd : cpu::supported_simd())
    all.push_back({name_of(simd), BackendType::kCpu, simd});
  return all;
}

}  // namespace tbe::test
