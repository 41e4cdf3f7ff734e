#include "runtime/step/diagnose.h"

#include <fmt/format.h>

#include "base/text.h"
#include "config/validate.h"

namespace tbe {
namespace {

std::string offsets_problem(const Batch& batch) {
  const std::span<const int64_t> offsets = batch.offsets;
  if (offsets.front() != 0) return fmt::format("offsets[0] is {} and must be 0", offsets.front());
  for (size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i] >= offsets[i - 1]) continue;
    return fmt::format("offsets[{}] is {}, less than the {} before it", i, offsets[i],
                       offsets[i - 1]);
  }
  if (offsets.back() == std::ssize(batch.indices)) return "";
  return fmt::format("the last offset is {}, but there are {} ids", offsets.back(),
                     batch.indices.size());
}

std::string ids_problem(const Config& config, const Batch& batch,
                        std::span<const int64_t> bag_counts) {
  constexpr int64_t kNamed = 5;
  std::string named;
  int64_t count = 0;
  const int64_t* offset = batch.offsets.data();
  auto bags = bag_counts.begin();
  for (const TableConfig& table : config.tables) {
    for (const std::string& feature : features_of(table)) {
      for (int64_t sample = 0, samples = *bags++; sample < samples; ++sample, ++offset) {
        for (const int64_t id : batch.indices.subspan(offset[0], offset[1] - offset[0])) {
          if (table.has_row(id) || id == table.padding_id || ++count > kNamed) continue;
          named += fmt::format("{}id {} in sample {} of feature {} (table {} has {} rows)",
                               count > 1 ? ", " : "", id, sample, quote(feature), quote(table.name),
                               table.rows);
        }
      }
    }
  }
  return fmt::format(R"({} out of range: {}{}; runtime.bad_ids = "skip" would drop such ids)",
                     count == 1 ? "an id is" : fmt::format("{} ids are", count), named,
                     count > kNamed ? " and more" : "");
}

void check_limit(int64_t bags, size_t ids) {
  if (std::max<size_t>(bags, ids) > INT32_MAX) {
    throw InputError(fmt::format("the batch has {} ids in {} bags, and may have {} of either", ids,
                                 bags, INT32_MAX));
  }
}

}  // namespace

int64_t samples_of(size_t offsets, size_t ids, int64_t features) {
  const int64_t bags = static_cast<int64_t>(offsets) - 1;
  if (bags < 0 || bags % features != 0) {
    throw InputError(
        fmt::format("offsets has {} entries, but needs one for each of the {} features of each "
                    "sample, and one more",
                    offsets, features));
  }
  check_limit(bags, ids);
  return bags / features;
}

void check_batch_sizes(std::span<const int64_t> sizes, size_t offsets, size_t ids,
                       int64_t features) {
  if (std::ssize(sizes) != features) {
    throw InputError(
        fmt::format("batch_sizes has {} entries, but needs one for each of the {} features",
                    sizes.size(), features));
  }
  int64_t bags = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > INT32_MAX)
      throw InputError(fmt::format("a feature cannot have {} bags", size));
    bags += size;
  }
  if (std::cmp_not_equal(offsets, bags + 1)) {
    throw InputError(
        fmt::format("offsets has {} entries, but needs one for each of the {} bags of "
                    "batch_sizes, and one more",
                    offsets, bags));
  }
  check_limit(bags, ids);
}

std::string diagnose(const Config& config, const Batch& batch, std::span<const int64_t> bag_counts,
                     int rank) {
  const std::string offsets = offsets_problem(batch);
  return fmt::format("rank {}: {}", rank,
                     offsets.empty() ? ids_problem(config, batch, bag_counts) : offsets);
}

}  // namespace tbe
