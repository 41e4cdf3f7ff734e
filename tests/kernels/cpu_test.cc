// The CPU backend's helpers. Its kernels are tested through the step.

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "base/random.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/sort.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/support/checks.h"

namespace tbe::cpu {
namespace {

TEST(Sort, AgreesWithTheStandardSortForRowsOfEveryWidth) {
  for (const int64_t rows : {1L, 2L, 2048L, 2049L, 1L << 22, (1L << 22) + 1, 1L << 32}) {
    for (const uint32_t count : {1, 47, 48, 5000}) {
      std::vector<Use> uses(2 * count);
      std::map<uint32_t, uint32_t> uses_by_row;
      for (uint32_t i = 0; i < count; ++i) {
        const auto row =
            static_cast<uint32_t>(i % 7 == 0 ? rows - 1 : random_bits(0, i % 999) % rows);
        uses[i] = make_use(row, i / 3);
        ++uses_by_row[row];
      }
      std::vector expected(uses.begin(), uses.begin() + count);
      std::ranges::sort(expected);
      std::vector<Use> runs;
      uint32_t end = 0;
      runs.reserve(uses_by_row.size());
      for (const auto& [row, length] : uses_by_row) runs.push_back(make_use(row, end += length));

      const SortedUses sorted = sort_uses(uses.data(), uses.data() + count, count, rows);
      EXPECT_EQ(std::vector(sorted.uses, sorted.uses + count), expected);
      EXPECT_EQ(std::vector(sorted.runs, sorted.runs + sorted.run_count), runs);
    }
  }
}

TEST(ThreadPools, RunEachTaskOnceJobAfterJob) {
  ThreadPool pool(4);
  for (int job = 0; job < 2000; ++job) {
    std::vector<int> runs(job % 23);
    pool.run(std::ssize(runs), [&](int64_t task, int thread) { runs[task] += thread < 4 ? 1 : 9; });
    ASSERT_EQ(runs, std::vector(runs.size(), 1));
  }
}

TEST(Pages, AreZeroAndLargeOnesStartOnAHugePage) {
  for (const size_t bytes : {size_t{100}, (size_t{4} << 20) + 1}) {
    auto* memory = static_cast<char*>(allocate_pages(bytes));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % (bytes > 100 ? 2 << 20 : 64), 0);
    EXPECT_EQ(std::count(memory, memory + bytes, 0), bytes);
    release_pages(memory, bytes);
  }
  EXPECT_TRUE(test::fails(ErrorKind::kSystem, {"out of memory", "PiB"},
                          [] { allocate_pages(size_t{1} << 60); }));
}

}  // namespace
}  // namespace tbe::cpu
