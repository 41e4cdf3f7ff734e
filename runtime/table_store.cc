#include "runtime/table_store.h"

#include <algorithm>

#include "config/hyperparameters.h"
#include "config/validate.h"
#include "kernels/random.h"
#include "tbe/functional.h"

namespace tbe {
namespace {

// Gives each shard its arrays from `arena`, and returns the bytes used. With no arena it measures.
size_t carve(std::vector<Shard>& shards, bool stamps, char* arena) {
  constexpr size_t kAlignment = 256;
  size_t used = 0;
  const auto take = [&]<class T>(T*& array, int64_t count) {
    if (arena != nullptr) array = reinterpret_cast<T*>(arena + used);
    used += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
  };
  for (Shard& shard : shards) {
    take(shard.weights, shard.rows * shard.dim);
    take(shard.state, shard.rows * shard.state_width);
    if (stamps) take(shard.stamps, shard.rows);
  }
  return used;
}

}  // namespace

TableStore::TableStore(Context& context, const Config& config, const Plan& plan)
    : clocks_(context, optimizers_of(config)),
      arena_(context.backend()),
      backend_shards_(context.backend()) {
  const auto own_shard = [&](size_t t) {
    return plan.tables[t].shard_on(context.rank(), context.ranks());
  };
  for (size_t t = 0; t < config.tables.size(); ++t) {
    const TableConfig& table = config.tables[t];
    shards_.push_back(
        {.clock = clocks_.clock(t),
         .rows = own_shard(t) < 0 ? 0 : plan.tables[t].shard_rows(own_shard(t), table.rows),
         .rows_before = no_work_.rows,
         .dim = static_cast<int32_t>(table.dim),
         .state_width = static_cast<int32_t>(state_width(config.optimizer.type, table.dim))});
    no_work_.rows += shards_[t].rows;
    if (own_shard(t) >= 0) no_work_.most_dim = std::max(no_work_.most_dim, shards_[t].dim);
  }
  const bool stamps = has_stamps(config.optimizer);
  arena_.reset(carve(shards_, stamps, nullptr));
  carve(shards_, stamps, arena_.data());

  Backend& backend = context.backend();
  for (size_t t = 0; t < shards_.size(); ++t) {
    const Shard& shard = shards_[t];
    backend.initialize({.weights = shard.weights,
                        .rows = shard.rows,
                        .dim = shard.dim,
                        .first_row = own_shard(t),
                        .row_step = plan.tables[t].shards,
                        .key = random_key(config.seed, config.tables[t].name),
                        .range = static_cast<float>(config.tables[t].init_range)});
    backend.zero(shard.state, shard.rows * shard.state_width * sizeof(float));
    if (stamps) backend.zero(shard.stamps, shard.rows * sizeof(double));
  }
  backend_shards_ = context.upload(shards_);
  no_work_.shards = backend_shards_.data();
  no_work_.shard_count = static_cast<int32_t>(shards_.size());
}

}  // namespace tbe
