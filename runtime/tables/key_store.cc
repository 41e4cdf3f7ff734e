#include "runtime/tables/key_store.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "sharding/storage.h"

namespace tbe {

// Keys from the host, as the one block of a batch.
class KeyStore::Listed {
 public:
  Listed(KeyStore& store, size_t table, std::span<const int64_t> keys)
      : store_(store),
        table_(static_cast<int32_t>(table)),
        words_(store.device_, halves_of(keys)),
        block_{.rows = words_.data() + 2 * keys.size(),
               .hashes = words_.data(),
               .ids = std::ssize(keys),
               .shard = table_},
        on_device_(store.device_, std::vector{block_}) {
    work_.blocks = on_device_.data();
    work_.block_count = 1;
    work_.ids = work_.most_ids = block_.ids;
  }

  void find() { store_.find(work_, 0, false); }
  void make_rows(KeyUse use) {
    store_.make_rows(work_, 0, use, table_);
    find();
  }
  void edit(KeyEdit::Kind kind, const int32_t* ages = nullptr, const int32_t* uses = nullptr) {
    store_.device_.key_kernels().edit({store_.shard(table_)->view(), block_, kind, ages, uses,
                                       store_.tables_.shard(table_).changed});
  }
  std::vector<uint32_t> slots() const { return store_.device_.download(block_.rows, block_.ids); }

 private:
  // It leaves room for the places.
  static std::vector<uint32_t> halves_of(std::span<const int64_t> keys) {
    std::vector<uint32_t> words((2 + KeyBlock::kWordsForId) * keys.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      words[i] = static_cast<uint32_t>(hash_of_key(keys[i]));
      words[keys.size() + i] = static_cast<uint32_t>(hash_of_key(keys[i]) >> 32);
    }
    return words;
  }

  KeyStore& store_;
  int32_t table_;
  Buffer<uint32_t> words_;
  Block block_;
  Buffer<Block> on_device_;
  LookupBatch work_ = store_.tables_.no_work();
};

KeyStore::KeyStore(Context& context, TableStore& tables, const Config& config, const Plan& plan)
    : context_(context),
      device_(context.device()),
      tables_(tables),
      config_(config),
      plan_(plan),
      shards_(config.tables.size()),
      views_(shards_.size()),
      miss_counts_(device_, shards_.size()),
      tallies_(device_, shards_.size(), Memory::kStaging),
      parts_(device_, shards_.size()),
      sizes_(shards_.size()) {
  for (size_t t = 0; t < shards_.size(); ++t) {
    const TableConfig& table = config.tables[t];
    const std::optional<ShardPlan> own = plan.tables[t].shard_on(context.rank());
    if (!table.has_keys() || !own || map(t).range_of(own->index).empty()) continue;
    shards_[t] = std::make_unique<KeyShard>(device_, config, table, map(t), own->index,
                                            tables.growing_shard(t));
    own_.push_back(t);
    any_cached_ = any_cached_ || tables.shard(t).cached();
  }
  if (empty()) return;
  publish();
  device_.wait(Stream::kCompute);
}

KeyMap KeyStore::map(size_t table) const {
  return KeyMap::of(config_.tables[table].rows, plan_.tables[table].shard_count());
}

// A steady step changes nothing here, and so uploads nothing.
void KeyStore::publish() {
  for (const size_t t : own_) views_[t] = shard(t)->view();
  on_device_ = device_views_.send(views_);
  tables_.publish();
}

void KeyStore::find_ahead(const LookupBatch& work) {
  if (!any_cached_) return;
  tables_.await_row_users();
  device_.key_kernels().find({work, on_device_}, Stream::kPrepare);
}

void KeyStore::find(const LookupBatch& work, int64_t serial, bool counts) {
  if (empty()) return;
  device_.zero(miss_counts_.device(), miss_counts_.size() * sizeof(Total));
  device_.key_kernels().find({work, on_device_, miss_counts_.device(), counts}, Stream::kCompute);
  miss_counts_.download(Stream::kCompute);
  device_.copy(tallies_.data(), tables_.tallies(), tallies_.size() * sizeof(TableTally),
               Stream::kCompute);
  found_->record(Stream::kCompute);
  found_serial_ = serial;
}

void KeyStore::find_again(const LookupBatch& work, int64_t serial) {
  if (serial == 0 || serial != found_serial_) find(work, serial, false);
}

void KeyStore::make_rows(LookupBatch& work, int64_t serial, KeyUse use, int32_t only_table) {
  if (empty()) return;
  find_again(work, serial);
  found_serial_ = 0;
  context_.exchange().await(*found_);
  KeyUpdate update = begin_update(work, use, only_table);
  device_.key_kernels().touch(update);
  for (const size_t t : own_) {
    if (only_table < 0 || std::cmp_equal(t, only_table)) grow(t, use);
  }
  publish();
  work.rows = tables_.no_work().rows;
  if (device_.gpu() >= 0 && work.rows > kMaxGpuRows)
    throw SystemError(
        fmt::format("a GPU can hold at most {} rows of all tables together", kMaxGpuRows));
  device_.key_kernels().make_rows(update);
}

KeyUpdate KeyStore::begin_update(const LookupBatch& work, KeyUse use, int32_t only_table) {
  KeyUpdate update{.work = work,
                   .tables = on_device_,
                   .use = use,
                   .only_table = only_table,
                   .miss_counts = miss_counts_.device(),
                   .parts = parts_.data()};
  for (const size_t t : own_) {
    const auto misses = static_cast<int64_t>(miss_counts_.host()[t]);
    update.all_misses += misses;
    update.most_misses = std::max(update.most_misses, misses);
    const KeyTable& view = shard(t)->view();
    if (view.capacity > 0) {
      update.most_partitions =
          std::max<int64_t>(update.most_partitions, view.end_partition - view.first_partition);
    }
  }
  update.misses = misses_.reserve(update.all_misses);
  return update;
}

// Each miss may be a new key.
void KeyStore::grow(size_t table, KeyUse use) {
  KeyShard& own = *shard(table);
  const KeyTally& known = tallies_.data()[table].keys;
  const auto slots = static_cast<int64_t>(known.slots);
  auto more = static_cast<int64_t>(miss_counts_.host()[table]);
  if (use == KeyUse::kNumbering) return own.grow_rows(slots + more);
  if (use != KeyUse::kLoad && own.view().capacity > 0) more = std::min(more, own.view().capacity);
  own.grow_rows(std::max(slots, known.held() + more));
  own.grow_index(known, more);
  if (use != KeyUse::kUpdate) return;
  own.sweep(known);
  sizes_[table] = {slots, known.held(), std::max<int64_t>(0, known.held() - sizes_[table].held)};
}

void KeyStore::check_room(const Wanted& wanted) const {
  if (const std::string lack = lack_of_room(wanted); !lack.empty()) throw PlanError(lack);
}

// The plan has set memory aside for some tables. The others share what it leaves.
std::string KeyStore::lack_of_room(const Wanted& wanted) const {
  // A size is one update old, and the worker may take one more before it stops.
  constexpr int64_t kUpdatesAhead = 3;
  if (empty()) return "";
  const Cluster& cluster = plan_.cluster;
  Load load = plan_.loads[context_.rank()];
  int64_t rows = tables_.no_work().rows;
  std::tuple<double, size_t, int64_t> largest;
  bool any_grows = false;
  bool beyond_numbers = false;
  for (const size_t t : own_) {
    if (plan_.tables[t].rows > 0) continue;
    const TableConfig& table = config_.tables[t];
    const Size& size = sizes_[t];
    int64_t keys = wanted.contains(t) ? wanted.at(t) : size.held + 1 + kUpdatesAhead * size.growth;
    if (table.rows > 0) keys = std::min(keys, shard(t)->share_of(table.rows));
    any_grows = any_grows || keys > size.slots;
    const int64_t slots = std::max(keys, size.slots);
    Load own = Storage(config_, table, slots, table.dim).load;
    own += key_load(table, slots, cluster.on_gpus);
    load += own;
    rows += slots - tables_.shard(t).rows;
    largest = std::max(largest, {own.memory() + own.offloaded, t, slots});
    beyond_numbers = beyond_numbers || slots > kMaxShardKeys;
  }
  const bool main = load.memory() > cluster.budget;
  beyond_numbers = beyond_numbers || (cluster.on_gpus && rows > kMaxGpuRows);
  if (!any_grows || (!main && load.offloaded <= cluster.offload_budget && !beyond_numbers))
    return "";
  const char* const budget = main ? "runtime.memory_budget" : "runtime.offload_budget";
  return fmt::format(
      "the key tables have no room for more keys: rank {} would need {}, and {}. The largest is "
      "{}, with about {} keys there. Give it a limit (rows) or a life for its keys "
      "(expire_steps), admit fewer (min_count), use more ranks{}",
      context_.rank(), format_bytes(main ? load.memory() : load.offloaded),
      beyond_numbers
          ? "more rows than it can number"
          : fmt::format("has {}", format_bytes(main ? cluster.budget : cluster.offload_budget)),
      quote(config_.tables[std::get<1>(largest)].name), std::get<2>(largest),
      beyond_numbers ? "" : fmt::format(", or raise {}", budget));
}

KeyTally KeyStore::note_held(size_t table) {
  const KeyTally tally = shard(table)->read_tally();
  sizes_[table] = {static_cast<int64_t>(tally.slots), tally.held(), sizes_[table].growth};
  found_serial_ = 0;
  return tally;
}

int64_t KeyStore::count_with(size_t table, std::span<const int64_t> keys) {
  if (shard(table) == nullptr) return 0;
  const int64_t held = note_held(table).held();
  return held + std::ranges::count(slots_of(table, keys), kZeroSlot);
}

std::vector<uint32_t> KeyStore::slots_of(size_t table, std::span<const int64_t> keys) {
  if (keys.empty()) return {};
  Listed listed(*this, table, keys);
  tables_.use_rows([&] { listed.find(); });
  return listed.slots();
}

// Even a write of no keys here lets partitions evict that a load has left over their capacity, as
// it would if the table had one shard.
std::vector<uint32_t> KeyStore::slots_for_write(size_t table, std::span<const int64_t> keys) {
  if (shard(table) == nullptr) return {};
  Listed listed(*this, table, keys);
  tables_.use_rows([&] {
    listed.make_rows(KeyUse::kWrite);
    listed.edit(KeyEdit::Kind::kRenew);
  });
  note_held(table);
  return listed.slots();
}

std::vector<uint32_t> KeyStore::slots_for_load(size_t table, std::span<const int64_t> keys,
                                               std::span<const int32_t> ages,
                                               std::span<const int32_t> uses) {
  if (keys.empty()) return {};
  Listed listed(*this, table, keys);
  const Buffer device_ages(device_, std::vector(ages.begin(), ages.end()));
  const Buffer device_uses(device_, std::vector(uses.begin(), uses.end()));
  tables_.use_rows([&] {
    listed.make_rows(KeyUse::kLoad);
    listed.edit(KeyEdit::Kind::kLoad, device_ages.data(), device_uses.data());
  });
  note_held(table);
  return listed.slots();
}

void KeyStore::erase(size_t table, std::span<const int64_t> keys) {
  if (keys.empty()) return;
  Listed listed(*this, table, keys);
  tables_.use_rows([&] {
    listed.find();
    listed.edit(KeyEdit::Kind::kErase);
  });
  note_held(table);
}

void KeyStore::clear(size_t table, int64_t expected) {
  if (shard(table) == nullptr) return;
  tables_.use_rows([&] {
    shard(table)->clear(expected);
    publish();
  });
  note_held(table);
}

KeyTally KeyStore::exact_tally(size_t table) {
  if (shard(table) == nullptr) return {};
  tables_.use_rows([&] { shard(table)->sweep_all(); });
  return note_held(table);
}

}  // namespace tbe
