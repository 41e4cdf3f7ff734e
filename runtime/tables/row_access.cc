#include "runtime/tables/row_access.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <string>

#include "optim/rule_shape.h"

namespace tbe {
namespace {

// A whole table moves in chunks of about this many floats.
constexpr int64_t kChunkFloats = 1 << 22;

template <class T>
void append(std::string& bytes, const T* values, size_t count) {
  if (count > 0) bytes.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

template <class T>
std::vector<T> unpack(const std::string& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(values.data()), bytes.size());
  return values;
}

TablePlan plan_of_part(const TablePlan& plan, const Shard& shard, RowPart part) {
  if (part == RowPart::kDecaying) return plan.of_part(0, width_of(shard, part));
  const RuleShape rule = rule_shape(shard.optimizer);
  return part == RowPart::kState ? plan.of_part(rule.element_states, rule.row_states) : plan;
}

}  // namespace

RowAccess::RowAccess(Context& context, TableStore& tables, const Config& config, size_t table,
                     RowPart part)
    : context_(context),
      tables_(tables),
      shard_(tables.shard(table)),
      plan_(plan_of_part(tables.plan(table), shard_, part)),
      part_(part),
      all_rows_decay_(config.optimizer.decay_untouched),
      width_(width_of(shard_, part)) {
  for (int shard = 0; shard < plan_.shard_count(); ++shard) {
    gathered_.push_back(plan_.columns_into(shard, plan_.whole(), 0));
    dealt_.push_back(plan_.whole().columns_into(0, plan_, shard));
  }
}

template <class Visit>
void RowAccess::for_holders(std::span<const int64_t> ids, bool writes, const Visit& visit) const {
  const bool reads_here = !writes && plan_.is_replicated() && shard_.rows > 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (plan_.is_replicated() && writes) {
      for (const int rank : plan_.ranks) visit(i, 0, rank);
      continue;
    }
    const Slice shards = plan_.shards_of(ids[i]);
    for (auto s = static_cast<int>(shards.first); s < shards.first + shards.count; ++s)
      visit(i, s, reads_here ? context_.rank() : plan_.owner_of(s));
  }
}

// Returns, by rank, the rows of this rank's shard that it has named.
std::vector<std::string> RowAccess::send_ids(std::span<const int64_t> ids, bool writes) {
  std::vector<std::string> parts(context_.ranks());
  for_holders(ids, writes, [&](size_t i, int /*shard*/, int rank) {
    const auto row = static_cast<uint32_t>(plan_.row_map().locate(ids[i]).row);
    append(parts[rank], &row, 1);
  });
  return context_.peers().exchange(std::move(parts));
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
    const std::vector rows = unpack<uint32_t>(part);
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

std::vector<float> RowAccess::read_all() {
  const int64_t chunk = 1 + kChunkFloats / shard_.table_dim / context_.ranks();
  std::vector<float> result;
  result.reserve(plan_.rows * width());
  for (int64_t first = 0; first < plan_.rows; first += chunk) {
    const std::vector rows = read_range(first, std::min(chunk, plan_.rows - first));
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

  std::map<uint32_t, const char*> latest;
  for (size_t source = 0; source < named.size(); ++source) {
    const char* next = parts[source].data();
    for (const uint32_t row : unpack<uint32_t>(named[source])) {
      latest[row] = std::exchange(next, next + width_ * sizeof(float));
    }
  }
  std::vector<uint32_t> distinct;
  std::string packed;
  for (const auto& [row, bytes] : latest) {
    distinct.push_back(row);
    packed.append(bytes, width_ * sizeof(float));
  }
  copy_own_rows(true, distinct, packed.data());
}

void RowAccess::write_range(int64_t first, std::span<const float> values) {
  const std::optional<ShardPlan> own = plan_.shard_on(context_.rank());
  if (!own || values.empty()) return;
  const int64_t end = plan_.rows_before(own->index, first + std::ssize(values) / width());
  const int64_t chunk = 1 + kChunkFloats / shard_.dim;
  for (int64_t begin = plan_.rows_before(own->index, first); begin < end; begin += chunk) {
    std::vector<uint32_t> rows(std::min(chunk, end - begin));
    std::iota(rows.begin(), rows.end(), begin);
    std::string packed;
    for (const int64_t row : rows)
      append_columns(packed, values.data() + (own->rows[row] - first) * width(), own->index);
    copy_own_rows(true, rows, packed.data());
  }
}

}  // namespace tbe
