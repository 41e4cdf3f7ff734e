#include "runtime/tables/row_access.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <string>

#include "base/text.h"
#include "optim/rule_shape.h"
#include "runtime/comm/packing.h"

namespace tbe {
namespace {

// A whole table moves in chunks of about this many floats.
constexpr int64_t kChunkFloats = 1 << 22;

TablePlan plan_of_part(const TablePlan& plan, const Shard& shard, RowPart part) {
  if (part == RowPart::kDecaying) return plan.of_part(0, width_of(shard, part));
  const RuleShape rule = rule_shape(shard.optimizer);
  return part == RowPart::kState ? plan.of_part(rule.element_states, rule.row_states) : plan;
}

}  // namespace

RowAccess::RowAccess(Context& context, TableStore& tables, KeyStore& keys, const Config& config,
                     size_t table, RowPart part)
    : context_(context),
      tables_(tables),
      keys_(keys),
      table_(table),
      config_(config.tables[table]),
      shard_(tables.shard(table)),
      plan_(plan_of_part(tables.plan(table), shard_, part)),
      part_(part),
      all_rows_decay_(config.optimizer.decay_untouched || config_.has_keys()),
      width_(width_of(shard_, part)) {
  for (int shard = 0; shard < plan_.shard_count(); ++shard) {
    gathered_.push_back(plan_.columns_into(shard, plan_.whole(), 0));
    dealt_.push_back(plan_.whole().columns_into(0, plan_, shard));
  }
}

template <class Visit>
void RowAccess::for_holders(std::span<const int64_t> ids, bool writes, const Visit& visit) const {
  const KeyMap key_map = keys_.map(table_);
  const bool reads_here = !writes && plan_.is_replicated() && shard_.rows > 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (plan_.is_replicated() && writes) {
      for (const int rank : plan_.ranks) visit(i, 0, rank);
      continue;
    }
    const Slice shards = config_.has_keys() ? Slice{key_map.shard_of(hash_of_key(ids[i])), 1}
                                            : plan_.shards_of(ids[i]);
    for (auto s = static_cast<int>(shards.first); s < shards.first + shards.count; ++s)
      visit(i, s, reads_here ? context_.rank() : plan_.owner_of(s));
  }
}

// Returns, by rank, the ids of this rank's shard that it has named.
std::vector<std::string> RowAccess::send_ids(std::span<const int64_t> ids, bool writes) {
  std::vector<std::string> parts(context_.ranks());
  for_holders(ids, writes,
              [&](size_t i, int /*shard*/, int rank) { append(parts[rank], &ids[i], 1); });
  return context_.peers().exchange(std::move(parts));
}

std::vector<uint32_t> RowAccess::own_rows(std::span<const int64_t> ids, bool writes) {
  if (config_.has_keys())
    return writes ? keys_.slots_for_write(table_, ids) : keys_.slots_of(table_, ids);
  std::vector<uint32_t> rows(ids.size());
  std::ranges::transform(ids, rows.begin(), [&](int64_t id) {
    return static_cast<uint32_t>(plan_.row_map().locate(id).row);
  });
  return rows;
}

// A write evicts any key but its own.
void RowAccess::check_capacity(std::span<const int64_t> keys) const {
  if (config_.rows == 0) return;
  const KeyMap map = keys_.map(table_);
  std::map<uint32_t, int64_t> counts;
  for (const int64_t key : keys) {
    const uint32_t partition = map.partition_of(hash_of_key(key));
    if (++counts[partition] <= map.capacity_of(partition, config_.rows)) continue;
    throw InputError(fmt::format(
        "table {} cannot hold all the keys of this write. With rows = {}, it is sure to have room "
        "for {}",
        quote(config_.name), config_.rows, map.bits == 0 ? config_.rows : config_.rows * 9 / 10));
  }
}

void RowAccess::append_columns(std::string& bytes, const float* row, int shard) const {
  for (const ColumnRun& run : dealt_[shard]) append(bytes, row + run.from, run.count);
}

void RowAccess::copy_own_rows(bool writes, const std::vector<uint32_t>& rows, void* values) {
  Device& device = context_.device();
  const Buffer device_rows(device, rows);
  const Buffer<float> device_values(device, rows.size() * width_);
  const size_t bytes = device_values.size() * sizeof(float);
  if (writes) device.upload(device_values.data(), values, bytes);
  tables_.use_rows([&] {
    device.kernels().copy_rows({part_, writes, shard_, device_rows.data(), std::ssize(rows),
                                device_values.data(), all_rows_decay_});
  });
  if (!writes) device.download(values, device_values.data(), bytes);
}

std::vector<float> RowAccess::read(std::span<const int64_t> ids) {
  const size_t row_bytes = width_ * sizeof(float);
  std::vector<std::string> parts = send_ids(ids, false);
  for (std::string& part : parts) {
    const std::vector rows = own_rows(unpack<int64_t>(part), false);
    part.resize(rows.size() * row_bytes);
    copy_own_rows(false, rows, part.data());
  }
  parts = context_.peers().exchange(std::move(parts));

  std::vector<float> result(ids.size() * width());
  std::vector<size_t> taken(parts.size());
  for_holders(ids, false, [&](size_t i, int shard, int rank) {
    const size_t row = std::exchange(taken[rank], taken[rank] + plan_.width_of(shard));
    for (const ColumnRun& run : gathered_[shard]) {
      parts[rank].copy(reinterpret_cast<char*>(result.data() + i * width() + run.to),
                       run.count * sizeof(float), (row + run.from) * sizeof(float));
    }
  });
  return result;
}

std::vector<float> RowAccess::read_range(int64_t first, int64_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return read(ids);
}

std::vector<float> RowAccess::read_all(std::optional<std::span<const int64_t>> ids) {
  const int64_t chunk = 1 + kChunkFloats / shard_.table_dim / context_.ranks();
  const int64_t all = ids ? std::ssize(*ids) : plan_.rows;
  std::vector<float> result;
  result.reserve(all * width());
  for (int64_t first = 0; first < all; first += chunk) {
    const int64_t count = std::min(chunk, all - first);
    const std::vector rows = ids ? read(ids->subspan(first, count)) : read_range(first, count);
    result.insert(result.end(), rows.begin(), rows.end());
  }
  return result;
}

void RowAccess::write(std::span<const int64_t> ids, std::span<const float> values) {
  const std::vector<std::string> named = send_ids(ids, true);
  std::vector<std::string> parts(named.size());
  for_holders(ids, true, [&](size_t i, int shard, int rank) {
    append_columns(parts[rank], values.data() + i * width(), shard);
  });
  parts = context_.peers().exchange(std::move(parts));

  std::map<int64_t, const char*> latest;
  for (size_t source = 0; source < named.size(); ++source) {
    const char* next = parts[source].data();
    for (const int64_t id : unpack<int64_t>(named[source])) {
      latest[id] = std::exchange(next, next + width_ * sizeof(float));
    }
  }
  std::vector<int64_t> distinct;
  std::string packed;
  for (const auto& [id, bytes] : latest) {
    distinct.push_back(id);
    packed.append(bytes, width_ * sizeof(float));
  }
  if (config_.has_keys()) {
    context_.peers().agree("a write", [&] {
      check_capacity(distinct);
      keys_.check_room({{table_, keys_.count_with(table_, distinct)}});
    });
  }
  copy_own_rows(true, own_rows(distinct, true), packed.data());
}

void RowAccess::write_held(std::span<const int64_t> keys, std::span<const float> values) {
  const int64_t chunk = 1 + kChunkFloats / shard_.dim;
  for (int64_t first = 0; first < std::ssize(keys); first += chunk) {
    const std::span some = keys.subspan(first, std::min(chunk, std::ssize(keys) - first));
    std::vector<int64_t> own;
    std::string packed;
    for_holders(some, true, [&](size_t i, int shard, int rank) {
      if (rank != context_.rank()) return;
      own.push_back(some[i]);
      append_columns(packed, values.data() + (first + i) * width(), shard);
    });
    copy_own_rows(true, own_rows(own, false), packed.data());
  }
}

void RowAccess::write_range(int64_t first, std::span<const float> values,
                            std::optional<Slice> only) {
  const Slice columns = only.value_or(Slice{0, width()});
  const std::optional<ShardPlan> own = plan_.shard_on(context_.rank());
  if (!own || values.empty()) return;
  const int64_t end = plan_.rows_before(own->index, first + std::ssize(values) / columns.count);
  const int64_t chunk = 1 + kChunkFloats / shard_.dim;
  for (int64_t begin = plan_.rows_before(own->index, first); begin < end; begin += chunk) {
    std::vector<uint32_t> rows(std::min(chunk, end - begin));
    std::iota(rows.begin(), rows.end(), begin);
    std::vector<float> packed(rows.size() * width_);
    if (columns.count < width()) copy_own_rows(false, rows, packed.data());
    for (const ColumnRun& run : dealt_[own->index]) {
      const int64_t from = std::max(run.from, columns.first);
      const int64_t count = std::min(run.from + run.count, columns.first + columns.count) - from;
      for (size_t i = 0; i < rows.size() && count > 0; ++i) {
        std::copy_n(&values[(own->rows[rows[i]] - first) * columns.count + from - columns.first],
                    count, &packed[i * width_ + run.to + from - run.from]);
      }
    }
    copy_own_rows(true, rows, packed.data());
  }
}

}  // namespace tbe
