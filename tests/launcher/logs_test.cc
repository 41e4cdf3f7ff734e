#include "launcher/logs.h"

#include <gtest/gtest.h>

#include "base/files.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

TEST(Logs, EachRanksLinesAreJoinedWhereverMpirunCutThem) {
  const Scratch scratch;
  Logs logs(scratch.path("logs"));
  logs.take(0, "[1,1]<stdout>:one [1,1]<stdout>:line\n[1,");
  logs.take(1, "mpirun noticed\r\n[prterun-a-1@1,2]<stderr>: error: the cause\n");
  logs.take(0, "2]<stdout>:no end[1,1]<stdout>:last");
  logs.flush();
  EXPECT_EQ(read_text(scratch.path("logs/rank-1.log")), "one line\nlast\n");
  EXPECT_EQ(read_text(scratch.path("logs/rank-2.log")), "error: the cause\nno end\n");
  EXPECT_EQ(read_text(scratch.path("logs/mpirun.log")), "mpirun noticed\n");
  EXPECT_EQ(logs.complaint(), "the cause");
}

}  // namespace
}  // namespace tbe::test
