// Tests that run once for each backend and instruction set.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

#include "tbe/config.h"

namespace tbe::test {

struct Target {
  std::string name;
  BackendType backend;
  Simd simd;

  friend void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }  // NOLINT
};

inline constexpr std::array<Sharding, 5> kEveryKind = {
    Sharding::kTable, Sharding::kRow, Sharding::kReplicated, Sharding::kColumn, Sharding::kHost};

/// Each test program links its own list.
std::vector<Target> targets();

class OnTarget : public testing::TestWithParam<Target> {
 protected:
  static RuntimeConfig runtime() {
    return {.backend = GetParam().backend,
            .simd = GetParam().simd,
            .threads = 1,
            .timeout_seconds = 60};
  }

  /// One table "t" that starts at zero, and an optimizer at rate 1. A host has two ranks.
  static Config one_table(int64_t rows, int64_t dim, Sharding sharding = Sharding::kRow,
                          OptimizerType type = OptimizerType::kSgd) {
    return {
        .tables = {{.name = "t", .rows = rows, .dim = dim, .sharding = sharding, .init_range = 0}},
        .optimizer = {.type = type, .learning_rate = 1},
        .runtime = runtime(),
        .hardware = {.ranks_per_host = 2}};
  }
};

}  // namespace tbe::test

#define TBE_SUITE_ON_TARGETS(suite)                                 \
  using suite = OnTarget; /* NOLINT(bugprone-macro-parentheses) */  \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::ValuesIn(targets()), \
                           testing::PrintToStringParamName())
