// Sizes past 32 bits. The table takes 16 GiB of memory, and as much of the temporary folder.

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>

#include "runtime/device/resources.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

TEST(Huge, RowsWhoseOffsetsPass32BitsStayDistinct) {
  if (look_at_host().free_memory < 17.0 * (1 << 30)) GTEST_SKIP() << "it needs 17 GiB of memory";
  Embeddings embeddings(
      {.tables = {{.name = "t", .rows = (1 << 25) + 1, .dim = 128, .init_range = 0}},
       .optimizer = {.learning_rate = 1}},
      alone());
  const IdList ids = {0, 1 << 24, 1 << 25};
  take_step(embeddings, {{ids[0], ids[1], ids[2]}, {ids[1], ids[2]}, {ids[2]}}, 1);
  std::vector<double> expected;
  for (const double value : {-1, -2, -3}) expected.insert(expected.end(), 128, value);
  EXPECT_TRUE(close(look_up(embeddings, {{ids[0]}, {ids[1]}, {ids[2]}}), expected, 0));
  EXPECT_TRUE(close(embeddings.read_rows("t", ids), expected, 0));

  const Scratch scratch;
  embeddings.save(scratch.path("saved"));
  take_step(embeddings, {ids}, 1);
  embeddings.load(scratch.path("saved"));
  EXPECT_TRUE(close(embeddings.read_rows("t", ids), expected, 0));
}

TEST(Huge, AMessageOfMoreThan2GiBArrivesWhole) {
  const Comm comm = world_communicator();
  ASSERT_EQ(comm->size(), 2) << "run it under mpirun -n 2";
  std::vector<uint32_t> words(((size_t{1} << 31) + 4096) / 4);
  const Extent all{0, words.size() * 4};
  std::array<Extent, 2> to{};
  std::array<Extent, 2> from{};
  if (comm->rank() == 0) {
    std::iota(words.begin(), words.end(), 0);
    to[1] = all;
  } else {
    from[0] = all;
  }
  comm->all_to_all(words.data(), to, words.data(), from, Stream::kCompute);
  EXPECT_TRUE(std::ranges::equal(words, std::views::iota(0U, static_cast<uint32_t>(words.size()))));
}

}  // namespace
}  // namespace tbe::test
