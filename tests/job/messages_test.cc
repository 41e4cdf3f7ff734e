#include "job/control/messages.h"

#include <gtest/gtest.h>

namespace tbe::test {
namespace {

TEST(Messages, ACountTooLargeForAnIntegerIsRefusedAndOtherFloatsAreNot) {
  EXPECT_THROW(parse_line(R"({"beat": {"step": )" + std::string(128, '6') + "}}"),
               std::range_error);
  EXPECT_EQ(parse_line(R"({"step": 2, "loss": 1e30})").at("loss"), 1e30);
}

}  // namespace
}  // namespace tbe::test
