// Assertions on arrays and on errors.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "tbe/error.h"

namespace tbe::test {

/// Each value is within `tolerance * (1 + |expected|)`. A NaN never is.
testing::AssertionResult close(const std::vector<float>& actual,
                               const std::vector<double>& expected, double tolerance = 1e-6);

/// `call` throws an Error of this kind, whose message holds all of `parts`.
testing::AssertionResult fails(ErrorKind kind, const std::vector<std::string>& parts,
                               const std::function<void()>& call);

}  // namespace tbe::test
