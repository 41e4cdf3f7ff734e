#include "kernels/cpu/offload_file.h"

#include <sys/mman.h>

#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

TEST(OffloadFile, StartsZeroedAndLeavesNoNameBehind) {
  const Scratch scratch;
  constexpr size_t kBytes = 100'000;
  auto* bytes = static_cast<char*>(cpu::map_offload_file(scratch.path(""), kBytes));
  EXPECT_EQ(std::count(bytes, bytes + kBytes, 0), kBytes);
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path("")));
  munmap(bytes, kBytes);
}

TEST(OffloadFile, MoreThanTheDiskHasIsRefusedAtOnce) {
  const Scratch scratch;
  EXPECT_TRUE(fails(ErrorKind::kSystem, {"No space left", scratch.path(""), "offload_folder"},
                    [&] { cpu::map_offload_file(scratch.path(""), size_t{1} << 59); }));
}

}  // namespace
}  // namespace tbe::test
