#include "launcher/hosts.h"

#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

using Hosts = std::vector<Host>;

TEST(Hosts, ThoseWithoutANumberShareTheRanksThatAreLeft) {
  EXPECT_EQ(parse_hosts("a,b", 5), (Hosts{{"a", 3}, {"b", 3}}));
  EXPECT_EQ(parse_hosts("a:4,b,c", 8), (Hosts{{"a", 4}, {"b", 2}, {"c", 2}}));
  EXPECT_EQ(parse_hosts("a,b,a", 3), (Hosts{{"a", 2}, {"b", 1}}));
}

TEST(Hosts, TheyAreFilledInOrderAndTheRestAreSpare) {
  EXPECT_EQ(fill(parse_hosts("a:2,b:2,c:2", 3), 3), (Hosts{{"a", 2}, {"b", 1}}));
  EXPECT_FALSE(spans_hosts({{"localhost", 2}}));
  EXPECT_TRUE(spans_hosts({{"localhost", 2}, {"elsewhere", 1}}));
}

TEST(Hosts, AFileMayHaveCommentsAndEitherLineEnd) {
  const Scratch scratch;
  EXPECT_EQ(read_hostfile(scratch.write("hosts", "# two\r\na slots=3 # big\r\n\r\n b\r\n"), 4),
            (Hosts{{"a", 3}, {"b", 1}}));
  EXPECT_TRUE(fails(ErrorKind::kConfig, {"hosts:2", "max_slots=2"},
                    [&] { read_hostfile(scratch.write("hosts", "a\nb max_slots=2"), 1); }));
}

TEST(Hosts, ANameStaysAName) {
  for (const char* list : {"-oProxyCommand", "a b", "$(a)", "a,,b", "a:0", "a:2x", ""})
    EXPECT_TRUE(fails(ErrorKind::kConfig, {"--hosts"}, [&] { parse_hosts(list, 1); })) << list;
}

}  // namespace
}  // namespace tbe::test
