#include "kernels/cpu/offload_file.h"

#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

TEST(OffloadFile, StartsZeroedHasNoNameAndTakesWritesEitherWay) {
  const Scratch scratch;
  constexpr size_t kBytes = 100'000;
  for (const size_t most_dirty : {size_t{0}, kBytes}) {
    const cpu::OffloadFile file(scratch.path(""), kBytes, most_dirty);
    EXPECT_EQ(std::count(file.data(), file.data() + kBytes, 0), kBytes);
    EXPECT_TRUE(std::filesystem::is_empty(scratch.path("")));
    file.data()[4094] = 'a';
    file.write(file.data() + 4095, "bc", 2);
    EXPECT_STREQ(file.data() + 4094, "abc");
  }
}

TEST(OffloadFile, MoreThanTheDiskHasIsRefusedAtOnce) {
  const Scratch scratch;
  EXPECT_TRUE(fails(ErrorKind::kSystem, {"No space left", scratch.path(""), "offload_folder"},
                    [&] { cpu::OffloadFile(scratch.path(""), size_t{1} << 59); }));
}

}  // namespace
}  // namespace tbe::test
