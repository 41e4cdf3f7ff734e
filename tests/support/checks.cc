#include "tests/support/checks.h"

#include <cmath>

namespace tbe::test {

testing::AssertionResult close(const std::vector<float>& actual,
                               const std::vector<double>& expected, double tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]))) continue;
    return testing::AssertionFailure()
           << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult fails(ErrorKind kind, const std::vector<std::string>& parts,
                               const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() != kind)
      return testing::AssertionFailure() << "another kind of error: " << message;
    for (const std::string& part : parts) {
      if (message.find(part) != std::string::npos) continue;
      return testing::AssertionFailure() << "'" << part << "' is not in: " << message;
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace tbe::test
