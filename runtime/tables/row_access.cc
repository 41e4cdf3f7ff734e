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

}  // namespace

// Returns, by rank, the rows of this rank's shard that it has named.
std::vector<std::string> RowAccess::send_ids(std::span<const int64_t> ids) {
  std::vector<std::string> parts(context_.ranks());
  for (const int64_t id : ids) {
    const auto row = static_cast<uint32_t>(plan_.row_map().locate(id).row);
    append(parts[owner_of(id)], &row, 1);
  }
  return context_.peers().exchange(std::move(parts));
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
  std::vector<std::string> parts = send_ids(ids);
  for (std::string& part : parts) {
    const std::vector rows = unpack<uint32_t>(part);
    part.resize(rows.size() * row_bytes);
    copy_own_rows(false, rows, part.data());
  }
  parts = context_.peers().exchange(std::move(parts));

  std::vector<float> result(ids.size() * width_);
  std::vector<size_t> taken(parts.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const int owner = owner_of(ids[i]);
    parts[owner].copy(reinterpret_cast<char*>(result.data()) + i * row_bytes, row_bytes,
                      taken[owner]++ * row_bytes);
  }
  return result;
}

std::vector<float> RowAccess::read_range(int64_t first, int64_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return read(ids);
}

std::vector<float> RowAccess::read_all() {
  const int64_t chunk = 1 + kChunkFloats / plan_.columns / context_.ranks();
  std::vector<float> result;
  result.reserve(plan_.rows * width_);
  for (int64_t first = 0; first < plan_.rows; first += chunk) {
    const std::vector rows = read_range(first, std::min(chunk, plan_.rows - first));
    result.insert(result.end(), rows.begin(), rows.end());
  }
  return result;
}

void RowAccess::write(std::span<const int64_t> ids, std::span<const float> values) {
  const std::vector<std::string> named = send_ids(ids);
  std::vector<std::string> parts(named.size());
  for (size_t i = 0; i < ids.size(); ++i)
    append(parts[owner_of(ids[i])], values.data() + i * width_, width_);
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
  const auto own_rows_before = [&](int64_t row) {
    return plan_.row_map().rows_of(own->index, row).count;
  };
  const int64_t end = own_rows_before(first + std::ssize(values) / width_);
  const int64_t chunk = 1 + kChunkFloats / shard_.dim;
  for (int64_t begin = own_rows_before(first); begin < end; begin += chunk) {
    std::vector<uint32_t> rows(std::min(chunk, end - begin));
    std::iota(rows.begin(), rows.end(), begin);
    std::string packed;
    for (const int64_t row : rows)
      append(packed, values.data() + (own->rows[row] - first) * width_, width_);
    copy_own_rows(true, rows, packed.data());
  }
}

}  // namespace tbe
