#include "runtime/step/key_snapshot.h"

#include <fmt/format.h>

#include <bit>
#include <numeric>

#include "base/text.h"
#include "config/schema.h"
#include "runtime/checkpoint/chain.h"
#include "runtime/comm/packing.h"
#include "runtime/step/snapshot.h"

namespace tbe {
namespace {

constexpr int64_t kLoadedBytes = 4 << 20;

// What the arrays of a shard are fetched from during a save.
struct Listing {
  std::vector<HeldKey> keys;
  std::vector<int32_t> uses;
  std::string bytes{};

  // Returns what `pick` gives for some of the keys.
  template <class Pick>
  std::span<const char> column(Slice rows, const Pick& pick) {
    bytes.clear();
    for (const HeldKey& key : std::span(keys).subspan(rows.first, rows.count)) {
      const auto value = pick(key);
      append(bytes, &value, 1);
    }
    return bytes;
  }
};

// The lines of counters that each shard of a table has.
std::vector<int64_t> counter_lines(KeyMap map, int64_t all_lines) {
  std::vector<int64_t> lines(map.shards);
  for (int s = 0; s < map.shards; ++s) lines[s] = all_lines / kPrefixes * map.range_of(s).size();
  return lines;
}

void add_counters(Engine& engine, size_t table, const std::optional<TableDelta>& delta,
                  const StoredTable& stored, Snapshot& snapshot) {
  const KeyShard* own = engine.keys().shard(table);
  LiveArray counters{{stored.array("counters"), Dtype::kU8,
                      engine.plan().tables[table].of_part(0, UseCounters::kLineBytes)},
                     own == nullptr ? nullptr : reinterpret_cast<char*>(own->view().counters.lines),
                     UseCounters::kLineBytes};
  counters.shape.plan.rows = engine.config().tables[table].count_memory / UseCounters::kLineBytes;
  counters.shape.shard_rows = counter_lines(engine.keys().map(table), counters.shape.plan.rows);
  if (delta) {
    const std::string changed = stored.array("changed_counters");
    const std::shared_ptr<const std::vector<uint32_t>> lines(delta->keys,
                                                             &delta->keys->counter_lines);
    snapshot.arrays.push_back(list_array(changed, Dtype::kU32, engine.keys().ranks(table),
                                         delta->counter_lines, pack<uint32_t>(*lines)));
    counters = patch_of(counters, engine.context().rank(), changed, lines);
  }
  snapshot.arrays.push_back(std::move(counters));
}

// Reads the stored shards of one table.
class KeyReader {
 public:
  KeyReader(Engine& engine, const Checkpoint& checkpoint, size_t table, bool stores)
      : engine_(engine),
        checkpoint_(checkpoint),
        table_(table),
        stored_(*checkpoint.manifest.table(engine.config().tables[table].name)),
        own_(*engine.keys().shard(table)),
        stores_(stores),
        mover_(engine.context().device()) {}

  void read(const Peers::Progress& progress) {
    const StoredArray& keys = checkpoint_.manifest.arrays[find("keys", sizeof(int64_t))];
    const KeyMap map{stored_.key_bits.value_or(0), keys.plan.shard_count()};
    if (stores_) engine_.keys().clear(table_, own_.share_of(stored_.rows));
    for (int s = 0; s < map.shards; ++s) {
      const HashRange range = map.range_of(s);
      if (range.empty() || range.begin >= own_.range().end || range.end <= own_.range().begin)
        continue;
      const ChainReader file(checkpoint_, keys.plan.owner_of(s));
      read_rows(file, keys.rows_of(s), progress);
      if (has("counters")) read_counters(file, map, s, progress);
    }
  }

 private:
  bool has(const char* part) const { return checkpoint_.manifest.find(stored_.array(part)) >= 0; }
  size_t find(const char* part, int64_t row_bytes) const {
    return find_key_array(checkpoint_, stored_, stored_.array(part), row_bytes);
  }

  void read_rows(const ChainReader& file, int64_t rows, const Peers::Progress& progress) {
    RowReader keys(file, find("keys", sizeof(int64_t)));
    RowReader ages(file, find("ages", sizeof(int32_t)));
    std::optional<RowReader> uses;
    if (has("uses")) uses.emplace(file, find("uses", sizeof(int32_t)));
    std::vector<RowReader> parts;
    int64_t row_bytes = sizeof(HeldKey);
    for (const LiveArray& array : row_arrays(engine_, table_)) {
      parts.emplace_back(
          file, find_key_array(checkpoint_, stored_, array.shape.name, array.shape.row_bytes()));
      row_bytes += array.shape.row_bytes();
    }
    const auto numbers = [](RowReader& reader, int64_t count) {
      const std::span bytes = reader.take(count);
      return unpack<int32_t>({bytes.data(), bytes.size()});
    };
    for (int64_t count = 0; rows > 0; rows -= count) {
      count = std::min(rows, 1 + kLoadedBytes / row_bytes);
      const std::span bytes = keys.take(count);
      const KeyHistory some{unpack<int64_t>({bytes.data(), bytes.size()}), numbers(ages, count),
                            uses ? numbers(*uses, count) : std::vector<int32_t>()};
      std::vector<std::span<const char>> values;
      values.reserve(parts.size());
      for (RowReader& part : parts) values.push_back(part.take(count));
      if (stores_) store(some, values);
      progress();
    }
  }

  // Keys that are too old for this job's `expire_steps` stay out.
  void store(const KeyHistory& some, const std::vector<std::span<const char>>& values) {
    std::vector<size_t> places;
    KeyHistory own;
    for (size_t i = 0; i < some.keys.size(); ++i) {
      if (!own_.range().holds(hash_of_key(some.keys[i])) || some.ages[i] > own_.view().oldest)
        continue;
      places.push_back(i);
      own.keys.push_back(some.keys[i]);
      own.ages.push_back(some.ages[i]);
      if (!some.uses.empty()) own.uses.push_back(some.uses[i]);
    }
    const std::vector slots = engine_.keys().slots_for_load(table_, own.keys, own.ages, own.uses);
    const std::vector<LiveArray> arrays = row_arrays(engine_, table_);
    for (size_t a = 0; a < arrays.size() && !slots.empty(); ++a) {
      const int64_t width = arrays[a].shape.row_bytes();
      const RowPlace place{arrays[a].data, arrays[a].stride, width, std::ssize(slots),
                           slots.data()};
      char* next = mover_.room_for(place);
      for (const size_t i : places) next = std::copy_n(values[a].data() + i * width, width, next);
      mover_.store(place);
    }
  }

  void read_counters(const ChainReader& file, KeyMap map, int shard,
                     const Peers::Progress& progress) {
    constexpr int64_t kLine = UseCounters::kLineBytes;
    const size_t index = checkpoint_.manifest.find(stored_.array("counters"));
    const StoredArray& array = file.array(index);
    const auto bytes = static_cast<size_t>(array.plan.rows * array.row_bytes());
    if (array.row_bytes() != kLine || !std::has_single_bit(bytes) || bytes < kLeastCountMemory ||
        bytes > kMostCountMemory || array.shard_rows != counter_lines(map, array.plan.rows) ||
        file.shard_of(index) != shard)
      report_damage(checkpoint_.path / kManifestName,
                    quote(array.name) + " does not fit its table");
    RowReader lines(file, index);
    int64_t first = array.plan.rows / kPrefixes * map.range_of(shard).begin;
    for (int64_t left = array.rows_of(shard), count = 0; left > 0; left -= count, first += count) {
      count = std::min(left, kLoadedBytes / kLine);
      const std::span some = lines.take(count);
      if (stores_) {
        own_.raise_counters(array.plan.rows * kLine, first * kLine,
                            {reinterpret_cast<const uint8_t*>(some.data()), some.size()});
      }
      progress();
    }
  }

  Engine& engine_;
  const Checkpoint& checkpoint_;
  size_t table_;
  const StoredTable& stored_;
  KeyShard& own_;
  bool stores_;
  RowMover mover_;
};

}  // namespace

void add_key_table(Engine& engine, size_t table, const std::optional<TableDelta>& delta,
                   StoredTable& stored, Snapshot& snapshot) {
  const TableConfig& config = engine.config().tables[table];
  const KeyShard* own = engine.keys().shard(table);
  const auto listing = std::make_shared<Listing>(
      own == nullptr ? Listing{{}, {}}
                     : Listing{delta ? delta->keys->keys : own->keys(), own->uses()});
  const std::vector<int> ranks = engine.keys().ranks(table);
  std::vector<int64_t> shard_rows;
  if (delta) {
    shard_rows = delta->held;
    const std::span keys =
        listing->column({0, std::ssize(listing->keys)}, std::mem_fn(&HeldKey::key));
    snapshot.arrays.push_back(list_array(stored.array("changed"), Dtype::kI64, ranks,
                                         delta->changed, {keys.data(), keys.size()}));
    snapshot.arrays.push_back(list_array(stored.array("left"), Dtype::kI64, ranks, delta->left,
                                         pack<int64_t>(delta->keys->left)));
  } else {
    const std::vector sizes = engine.context().peers().gather(std::to_string(listing->keys.size()));
    for (const int rank : ranks) shard_rows.push_back(std::stoll(sizes[rank]));
  }
  const KeyMap map = engine.keys().map(table);
  stored.rows = std::reduce(shard_rows.begin(), shard_rows.end());
  stored.key_bits = map.bits;

  const auto add = [&](StoredArray shape, const decltype(LiveArray::fetch)& fetch) {
    shape.plan.rows = stored.rows;
    shape.shard_rows = shard_rows;
    if (delta) {
      shape.patch = {stored.array("changed"), stored.array("keys"), stored.array("left"),
                     shape.name == stored.array("ages") ? delta->aged : 0};
    }
    snapshot.arrays.push_back({.shape = std::move(shape), .fetch = fetch});
  };
  const TablePlan& plan = engine.plan().tables[table];
  const auto add_column = [&](const char* part, Dtype type, const auto& pick) {
    add({stored.array(part), type, plan.of_part(0, 1)},
        [=](RowMover& /*mover*/, Slice rows) { return listing->column(rows, pick); });
  };
  add_column("keys", Dtype::kI64, [](const HeldKey& held) { return held.key; });
  add_column("ages", Dtype::kI32, [](const HeldKey& held) { return held.age; });
  if (config.eviction == Eviction::kLfu)
    add_column("uses", Dtype::kI32, [=](const HeldKey& held) { return listing->uses[held.slot]; });
  for (const LiveArray& array : row_arrays(engine, table)) {
    add(array.shape, [=](RowMover& mover, Slice rows) {
      std::vector<uint32_t> slots(rows.count);
      std::ranges::transform(std::span(listing->keys).subspan(rows.first, rows.count),
                             slots.begin(), &HeldKey::slot);
      return mover.fetch(
          {array.data, array.stride, array.shape.row_bytes(), rows.count, slots.data()});
    });
  }

  if (config.min_count > 1) add_counters(engine, table, delta, stored, snapshot);
}

void check_room_for_keys(Engine& engine, const Manifest& manifest) {
  const std::vector<TableConfig>& tables = engine.config().tables;
  KeyStore::Wanted own_keys;
  for (size_t t = 0; t < tables.size(); ++t) {
    const StoredTable* stored = manifest.table(tables[t].name);
    const int64_t keys = stored == nullptr ? 0 : stored->rows;
    if (tables[t].has_keys() && tables[t].rows > 0 && keys > tables[t].rows) {
      throw ConfigError(
          fmt::format("table {} has {} keys in the checkpoint, and rows = {} in this job",
                      quote(tables[t].name), keys, tables[t].rows));
    }
    if (const KeyShard* own = engine.keys().shard(t)) own_keys[t] = own->share_of(keys);
  }
  engine.keys().check_room(own_keys);
}

void read_key_tables(Engine& engine, const Checkpoint& checkpoint, bool stores) {
  if (!any_keys(engine.config().tables)) return;
  engine.context().peers().work_at_length("load", [&](const Peers::Progress& progress) {
    for (size_t t = 0; t < engine.config().tables.size(); ++t) {
      if (engine.keys().shard(t) == nullptr ||
          checkpoint.manifest.table(engine.config().tables[t].name) == nullptr)
        continue;
      KeyReader(engine, checkpoint, t, stores).read(progress);
    }
  });
}

}  // namespace tbe
