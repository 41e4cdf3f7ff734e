// The header of a safetensors file: its length in 8 bytes, then JSON. The tensors follow without
// gaps, little-endian and row by row.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tbe {

enum class Dtype { kF64, kI64, kU64, kF32, kI32, kU32, kF16, kBf16, kI16, kU16, kI8, kU8, kBool };

constexpr auto spellings(Dtype) {
  return std::array{"F64",  "I64", "U64", "F32", "I32", "U32", "F16",
                    "BF16", "I16", "U16", "I8",  "U8",  "BOOL"};
}
constexpr int64_t size_of(Dtype type) {
  return type < Dtype::kF32 ? 8 : type < Dtype::kF16 ? 4 : type < Dtype::kI8 ? 2 : 1;
}

struct TensorEntry {
  std::string name;
  Dtype type;
  std::vector<int64_t> shape;
};

/// Returns the header for tensors that follow in this order. Its size is a multiple of 64 bytes.
/// Some loaders of PyTorch models need the default metadata.
std::string safetensors_header(const std::vector<TensorEntry>& tensors,
                               const std::map<std::string, std::string>& metadata = {
                                   {"format", "pt"}});

}  // namespace tbe
