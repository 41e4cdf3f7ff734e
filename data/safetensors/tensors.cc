#include "data/safetensors/tensors.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "config/names.h"
#include "tbe/error.h"

namespace tbe {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kLongestHeader = 16 << 20;

bool is_count(const Json& json) { return json.is_number_unsigned() && json <= uint64_t{1} << 56; }

bool is_counts(const Json& json, size_t size) {
  return json.is_array() && json.size() == size && std::ranges::all_of(json, is_count);
}

}  // namespace

bool is_safetensors(const std::string& path) {
  std::array<char, kLengthBytes + 1> start{};
  std::ifstream(path).read(start.data(), start.size());
  return std::string_view(start.data() + 4, 5) == std::string_view("\0\0\0\0{", 5) &&
         !std::string_view(start.data(), 3).starts_with("\x1f\x8b\x08");
}

TensorFile::TensorFile(const std::string& path) : path_(path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse(std::generic_category().message(errno));
  size_ = lseek(descriptor, 0, SEEK_END);
  void* mapped = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor, 0);
  const int error = errno;
  close(descriptor);
  if (mapped == MAP_FAILED)
    refuse("it cannot be mapped: " + std::generic_category().message(error));
  bytes_ = {static_cast<const char*>(mapped),
            [mapped, size = size_](auto) { munmap(mapped, size); }};

  uint64_t length = 0;
  if (size_ >= kLengthBytes) std::memcpy(&length, mapped, kLengthBytes);
  if (length > kLongestHeader) refuse("its header is over " + format_bytes(kLongestHeader));
  header_bytes_ = kLengthBytes + static_cast<int64_t>(length);
  if (header_bytes_ > size_) refuse("it is cut short");
  const auto shallow = [](int depth, Json::parse_event_t, const Json&) { return depth < 8; };
  header_ = std::make_shared<Json>(
      Json::parse(bytes_.get() + kLengthBytes, bytes_.get() + header_bytes_, shallow, false));
  if (!header_->is_object()) refuse("its header is damaged");
}

bool TensorFile::has(const std::string& name) const { return header_->contains(name); }

MappedTensor TensorFile::get(const std::string& name, const std::string& user) const {
  if (!has(name)) {
    std::vector<std::string> names;
    for (const auto& [other, entry] : header_->items()) {
      if (other != "__metadata__") names.push_back(other);
    }
    refuse(fmt::format("there is no tensor {}, which {} needs{}", quote(name), printable(user),
                       suggestion(name, names)));
  }
  Json entry = header_->at(name);
  if (!entry.is_object() || !entry["dtype"].is_string() || !is_counts(entry["data_offsets"], 2))
    refuse("its header is damaged");
  const std::optional<Dtype> type = parse_name<Dtype>(entry["dtype"].get<std::string>());
  if (!type || type == Dtype::kF16 || type == Dtype::kBf16)
    refuse(quote(name) + " must hold integers, or floats of 32 or 64 bits");
  if (!is_counts(entry["shape"], 1)) refuse(quote(name) + " must have one dimension");
  const int64_t size = entry["shape"][0];
  const int64_t begin = entry["data_offsets"][0];
  const int64_t end = entry["data_offsets"][1];
  if (end - begin != size * size_of(*type)) refuse("its header is damaged");
  if (header_bytes_ + end > size_) refuse("it is cut short");
  return {name, *type, size, bytes_.get() + header_bytes_ + begin};
}

std::string TensorFile::metadata(const std::string& key) const {
  const Json all = header_->value("__metadata__", Json());
  if (!all.contains(key)) return "";
  return all[key].is_string() ? all[key].get<std::string>() : all[key].dump();
}

void TensorFile::refuse(const std::string& problem) const {
  throw InputError(printable(path_) + ": " + problem);
}

}  // namespace tbe
