#include "runtime/tables/table_store.h"

#include <algorithm>

#include "config/validate.h"
#include "runtime/tables/marked_rows.h"
#include "sharding/storage.h"

namespace tbe {
namespace {

// Hands out the parts of an arena or, without one, measures it.
struct Carver {
  static constexpr int64_t kAlignment = 256;
  char* arena = nullptr;
  int64_t used = 0;

  template <class T>
  void take(T*& array, int64_t count) {
    if (arena != nullptr) array = reinterpret_cast<T*>(arena + used);
    used += RowLayout::round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment);
  }

  // The size leaves room to read past the last row.
  size_t size() const { return used == 0 ? 0 : used + kAlignment; }
};

void carve(std::vector<Shard>& shards, const Config& config, Carver& fast, Carver& slow) {
  for (size_t t = 0; t < shards.size(); ++t) {
    Shard& shard = shards[t];
    if (shard.rows == 0) continue;
    (config.tables[t].placement == Placement::kResident ? fast : slow)
        .take(shard.memory, shard.layout.bytes);
    fast.take(shard.changed.words, Marks::words_for(shard.rows));
    Cache& cache = shard.cache;
    if (cache.line_count == 0) continue;
    fast.take(cache.records, int64_t{cache.line_count} * shard.layout.weights_stride);
    fast.take(cache.slots, shard.rows);
    fast.take(cache.lines, cache.line_count);
    cache.tally = &shard.tally->cache;
  }
}

}  // namespace

TableStore::TableStore(Context& context, const Config& config, const Plan& plan)
    : context_(context),
      plans_(plan.tables),
      clocks_(context.device(), optimizers_of(config)),
      tallies_(context.device(), config.tables.size()),
      lent_(config.tables.size()),
      offloaded_(context.device(), 0, Memory::kOffload),
      algorithm_(config.cache.algorithm),
      prefetched_(context.device().make_event()),
      rows_used_(context.device().make_event()) {
  no_work_.whole_quads = true;
  for (size_t t = 0; t < config.tables.size(); ++t) add_shard(config, t);
  Carver fast;
  Carver slow;
  carve(shards_, config, fast, slow);
  offloaded_.reset(slow.size());
  arena_.reset(fast.size());
  carve(shards_, config, fast = {arena_.data()}, slow = {offloaded_.data()});

  Device& device = context.device();
  device.zero(arena_.data(), arena_.size());
  for (size_t t = 0; t < shards_.size(); ++t) {
    device.kernels().initialize({shards_[t], static_cast<float>(config.tables[t].init_range),
                                 config.tables[t].padding_id.value_or(-1)});
  }
  publish();
  device.wait(Stream::kCompute);
}

void TableStore::publish() {
  int64_t rows = 0;
  int64_t replicated_rows = 0;
  for (size_t t = 0; t < shards_.size(); ++t) {
    Shard& shard = shards_[t];
    int64_t& before = plans_[t].is_replicated() ? replicated_rows : rows;
    shard.rows_before = std::exchange(before, before + shard.rows);
    if (shard.rows == 0) continue;
    caches_ = caches_ || shard.cached();
    no_work_.plain = no_work_.plain && shard.plain();
    no_work_.optimizer_types |= bit_of(shard.optimizer);
  }
  no_work_.shards = device_shards_.send(shards_);
  no_work_.shard_count = static_cast<int32_t>(shards_.size());
  no_replica_work_ = no_work_;
  no_work_.rows = rows;
  no_replica_work_.rows = replicated_rows;
}

void TableStore::add_shard(const Config& config, size_t table) {
  const TableConfig& given = config.tables[table];
  const TablePlan& plan = plans_[table];
  const std::optional<ShardPlan> held = plan.shard_on(context_.rank());
  const ShardPlan own =
      held.value_or(ShardPlan{.rows = {.step = plan.row_map().shards}, .columns = {0, given.dim}});
  const int64_t rows = given.has_keys() ? 0 : own.rows.count;
  const Storage storage(config, given, rows, own.columns.count);
  const Shard& shard = shards_.emplace_back(
      Shard{.layout = storage.layout,
            .cache = {.line_count = static_cast<uint32_t>(storage.cache_lines)},
            .clock = clocks_.clock(table),
            .rows = rows,
            .first_row = own.rows.first,
            .row_step = static_cast<int32_t>(own.rows.step),
            .dim = static_cast<int32_t>(own.columns.count),
            .first_column = static_cast<int32_t>(own.columns.first),
            .table_dim = static_cast<int32_t>(given.dim),
            .optimizer = optimizer_of(config.optimizer, given).type,
            .state_width = storage.state_width,
            .precision = given.precision,
            .stochastic = given.stochastic_rounding && given.precision != Precision::kFp32,
            .counts_rows = plan.row_map().shards > 1 || plan.owner_of(0) == context_.rank(),
            .key = random_key(config.seed, given.name),
            .tally = tallies_.data() + table});
  no_work_.whole_quads = no_work_.whole_quads && given.dim % 4 == 0 && shard.dim % 4 == 0;
  if (!held) return;
  no_work_.least_dim = std::min(no_work_.least_dim, shard.dim);
  no_work_.most_dim = std::max(no_work_.most_dim, shard.dim);
}

void TableStore::prefetch(const LookupBatch& work, const Pins& pins) {
  CacheMove* moves = moves_.reserve(work.ids);
  await_row_users();
  context_.timer().time(Phase::kLookup, Stream::kPrepare, [&] {
    context_.device().kernels().prefetch({work, algorithm_, pins, moves});
  });
  prefetched_->record(Stream::kPrepare);
}

void TableStore::flush(bool empties) {
  use_rows([&] {
    for (const Shard& shard : shards_) {
      if (shard.cached()) context_.device().kernels().flush({shard, empties});
    }
  });
  context_.device().wait(Stream::kCompute);
}

void TableStore::settle(size_t table) {
  const Shard& shard = shards_[table];
  use_rows([&] {
    if (shard.cached()) context_.device().kernels().flush({shard, true});
    if (shard.stamped()) context_.device().kernels().settle(shard);
  });
  context_.device().wait(Stream::kCompute);
}

std::optional<std::vector<uint32_t>> TableStore::take_changed_rows(size_t table) {
  const Shard& shard = shards_[table];
  const MarkedRows marked(context_.device(), shard.changed, shard.rows);
  if (lent_[table] || marked.count() > shard.rows / 2) return std::nullopt;
  return marked.list();
}

CacheCounts TableStore::cache_counts(size_t table) const {
  if (!shards_[table].cached()) return {};
  prefetched_->wait_on(Stream::kCompute);
  const CacheTally tally = context_.device().download(shards_[table].cache.tally, 1).front();
  return {static_cast<int64_t>(tally.hits), static_cast<int64_t>(tally.misses),
          static_cast<int64_t>(tally.evictions)};
}

}  // namespace tbe
