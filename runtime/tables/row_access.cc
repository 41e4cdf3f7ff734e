#include "runtime/tables/row_access.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <string>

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

int owner_of(const Step& step, size_t table, int64_t id) {
  const TablePlan& placed = step.plan().tables[table];
  return placed.rank_of(placed.row_map().locate(id).shard, step.context().ranks());
}

// By rank: the rows of this rank's shard that it names.
std::vector<std::string> send_ids(Step& step, size_t table, std::span<const int64_t> ids) {
  std::vector<std::string> parts(step.context().ranks());
  for (const int64_t id : ids) {
    const auto row = static_cast<uint32_t>(step.plan().tables[table].row_map().locate(id).row);
    append(parts[owner_of(step, table, id)], &row, 1);
  }
  return step.context().peers().exchange(std::move(parts));
}

// Between rows of this rank's shard and `values`, in either direction.
void copy_own_rows(Step& step, size_t table, RowPart part, bool writes,
                   const std::vector<uint32_t>& rows, void* values) {
  Context& context = step.context();
  const Shard& shard = step.tables().shard(table);
  const Buffer<uint32_t> backend_rows = context.upload(rows);
  const Buffer<float> backend_values(context.backend(), rows.size() * width_of(shard, part));
  const size_t bytes = backend_values.size() * sizeof(float);
  if (writes) context.upload(backend_values.data(), values, bytes);
  step.tables().use_rows([&] {
    context.backend().copy_rows({part, writes, shard, backend_rows.data(), std::ssize(rows),
                                 backend_values.data(), step.config().optimizer.decay_untouched});
  });
  if (!writes) context.download(values, backend_values.data(), bytes);
}

}  // namespace

std::vector<float> read_rows(Step& step, size_t table, RowPart what, std::span<const int64_t> ids) {
  const size_t row_bytes = width_of(step.tables().shard(table), what) * sizeof(float);
  std::vector<std::string> parts = send_ids(step, table, ids);
  for (std::string& part : parts) {
    const std::vector rows = unpack<uint32_t>(part);
    part.resize(rows.size() * row_bytes);
    copy_own_rows(step, table, what, false, rows, part.data());
  }
  parts = step.context().peers().exchange(std::move(parts));

  std::vector<float> result(ids.size() * row_bytes / sizeof(float));
  std::vector<size_t> taken(parts.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const int owner = owner_of(step, table, ids[i]);
    parts[owner].copy(reinterpret_cast<char*>(result.data()) + i * row_bytes, row_bytes,
                      taken[owner]++ * row_bytes);
  }
  return result;
}

std::vector<float> read_range(Step& step, size_t table, RowPart what, int64_t first,
                              int64_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return read_rows(step, table, what, ids);
}

std::vector<float> read_table(Step& step, size_t table, RowPart what) {
  const TableConfig& config = step.config().tables[table];
  const int64_t chunk = 1 + kChunkFloats / config.dim / step.context().ranks();
  std::vector<float> result;
  result.reserve(config.rows * width_of(step.tables().shard(table), what));
  for (int64_t first = 0; first < config.rows; first += chunk) {
    const std::vector rows =
        read_range(step, table, what, first, std::min(chunk, config.rows - first));
    result.insert(result.end(), rows.begin(), rows.end());
  }
  return result;
}

void write_rows(Step& step, size_t table, RowPart what, std::span<const int64_t> ids,
                std::span<const float> rows) {
  const int64_t width = width_of(step.tables().shard(table), what);
  const std::vector<std::string> named = send_ids(step, table, ids);
  std::vector<std::string> values(named.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    append(values[owner_of(step, table, ids[i])], rows.data() + i * width, width);
  }
  values = step.context().peers().exchange(std::move(values));

  std::map<uint32_t, const char*> latest;
  for (size_t source = 0; source < named.size(); ++source) {
    const char* next = values[source].data();
    for (const uint32_t row : unpack<uint32_t>(named[source])) {
      latest[row] = std::exchange(next, next + width * sizeof(float));
    }
  }
  std::vector<uint32_t> distinct;
  std::string packed;
  for (const auto& [row, bytes] : latest) {
    distinct.push_back(row);
    packed.append(bytes, width * sizeof(float));
  }
  copy_own_rows(step, table, what, true, distinct, packed.data());
}

void write_range(Step& step, size_t table, RowPart what, int64_t first,
                 std::span<const float> rows) {
  const Shard& shard = step.tables().shard(table);
  const int64_t width = width_of(shard, what);
  if (shard.rows == 0 || rows.empty()) return;
  const TablePlan& placed = step.plan().tables[table];
  const int own_shard = placed.shard_on(step.context().rank(), step.context().ranks());
  const int64_t end = placed.shard_rows(own_shard, first + std::ssize(rows) / width);
  const int64_t chunk = 1 + kChunkFloats / shard.dim;
  for (int64_t begin = placed.shard_rows(own_shard, first); begin < end; begin += chunk) {
    std::vector<uint32_t> own(std::min(chunk, end - begin));
    std::iota(own.begin(), own.end(), begin);
    std::string packed;
    for (const int64_t row : own)
      append(packed, rows.data() + (placed.row_map().table_row({own_shard, row}) - first) * width,
             width);
    copy_own_rows(step, table, what, true, own, packed.data());
  }
}

}  // namespace tbe
