#include "base/temporary.h"

#include <gtest/gtest.h>

#include <thread>

#include "tests/support/scratch.h"

namespace tbe {
namespace {

TEST(TemporaryFolders, SurviveAnotherWritersSearchForStaleOnes) {
  const test::Scratch scratch;
  const std::filesystem::path parent = scratch.path("");
  {
    const std::jthread other([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) remove_stale_temporaries(parent);
    });
    for (int i = 0; i < 3000; ++i) {
      const TemporaryFolder folder(parent);
      File::create(folder.path() / "contents").write(0, std::string_view("text"));
      remove_stale_temporaries(parent);
      ASSERT_EQ(read_text(folder.path() / "contents"), "text");
    }
  }
  EXPECT_TRUE(std::filesystem::is_empty(parent));
}

}  // namespace
}  // namespace tbe
