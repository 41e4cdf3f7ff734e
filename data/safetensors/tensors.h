// The one-dimensional tensors of a safetensors file, mapped into memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "base/safetensors.h"

namespace tbe {

struct MappedTensor {
  std::string name;
  Dtype type = Dtype::kI64;
  int64_t size = 0;
  /// It need not be aligned.
  const char* data = nullptr;

  bool holds_integers() const { return type != Dtype::kF32 && type != Dtype::kF64; }

  void prefetch(int64_t index) const { __builtin_prefetch(data + index * size_of(type), 0, 2); }

  int64_t integer(int64_t index) const {
    return size_of(type) == 8    ? at<int64_t>(index)
           : type == Dtype::kI32 ? at<int32_t>(index)
           : type == Dtype::kU32 ? int64_t{at<uint32_t>(index)}
           : type == Dtype::kI16 ? at<int16_t>(index)
           : type == Dtype::kU16 ? at<uint16_t>(index)
           : type == Dtype::kI8  ? at<int8_t>(index)
                                 : at<uint8_t>(index);
  }

  double number(int64_t index) const {
    return type == Dtype::kF32   ? at<float>(index)
           : type == Dtype::kF64 ? at<double>(index)
           : type == Dtype::kU64 ? static_cast<double>(at<uint64_t>(index))
                                 : static_cast<double>(integer(index));
  }

 private:
  template <class T>
  T at(int64_t index) const {
    T value;
    std::memcpy(&value, data + index * sizeof(T), sizeof(T));
    return value;
  }
};

/// Tells by the file's first bytes.
bool is_safetensors(const std::string& path);

/// Whatever is wrong with the file throws InputError.
class TensorFile {
 public:
  explicit TensorFile(const std::string& path);

  bool has(const std::string& name) const;
  /// It lasts as long as this does. `user` says what needs it.
  MappedTensor get(const std::string& name, const std::string& user) const;
  /// Empty if there is no such entry.
  std::string metadata(const std::string& key) const;
  /// Frees the memory of the header. None of the three calls above may follow.
  void drop_header() { header_.reset(); }

  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  std::string path_;
  std::shared_ptr<const char> bytes_;
  int64_t size_ = 0;
  int64_t header_bytes_ = 0;
  std::shared_ptr<const nlohmann::json> header_;
};

}  // namespace tbe
