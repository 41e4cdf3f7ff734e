// The header of a safetensors file: its length in 8 bytes, then JSON. The tensors follow without
// gaps, little-endian and row by row.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace tbe {

enum class Dtype { kF64, kI64, kF32, kF16, kBf16, kU8 };

constexpr auto spellings(Dtype) { return std::array{"F64", "I64", "F32", "F16", "BF16", "U8"}; }
constexpr int64_t size_of(Dtype type) {
  return std::array{8, 8, 4, 2, 2, 1}.at(static_cast<size_t>(type));
}

struct TensorEntry {
  std::string name;
  Dtype type;
  std::vector<int64_t> shape;
};

/// For tensors in this order. Its size is a multiple of 64.
std::string safetensors_header(const std::vector<TensorEntry>& tensors);

}  // namespace tbe
