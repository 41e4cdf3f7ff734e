// Outputs and gradients, in float32 or in either 16-bit format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <type_traits>

#include "tbe/config.h"

namespace tbe {

/// The bits of IEEE 754's binary16 and of bfloat16, as CUDA's and PyTorch's own types hold them.
enum class Fp16 : uint16_t {};
enum class Bf16 : uint16_t {};

template <class T>
concept Value = std::is_same_v<T, float> || std::is_same_v<T, Fp16> || std::is_same_v<T, Bf16>;

/// A view of a std::span, a std::vector or any other array of one of the three.
template <class Void>
struct ValuesOf {
  Void* data = nullptr;
  size_t size = 0;
  Precision type = Precision::kFp32;

  ValuesOf() = default;

  template <class T>
    requires Value<std::remove_const_t<T>> && std::is_convertible_v<T*, Void*>
  ValuesOf(T* first, size_t count)
      : data(first),
        size(count),
        type(std::is_same_v<const T, const float>  ? Precision::kFp32
             : std::is_same_v<const T, const Fp16> ? Precision::kFp16
                                                   : Precision::kBf16) {}

  template <std::ranges::contiguous_range Array>
    requires Value<std::ranges::range_value_t<Array>>
  ValuesOf(Array&& array)  // NOLINT(*-explicit-constructor, *-forwarding-reference-overload)
      : ValuesOf(std::ranges::data(array), std::ranges::size(array)) {}

  template <class Other>
    requires std::is_convertible_v<Other*, Void*>
  ValuesOf(const ValuesOf<Other>& values)  // NOLINT(*-explicit-constructor)
      : data(values.data), size(values.size), type(values.type) {}

  size_t bytes() const { return size * (type == Precision::kFp32 ? 4 : 2); }
};

using Values = ValuesOf<void>;
using ConstValues = ValuesOf<const void>;

/// What there is to read and write of a row.
enum class RowPart {
  kWeights,
  kState,
  /// The weights as a saved model has them: under `decay_untouched = false`, writing them does not
  /// start a row's decay.
  kSavedWeights,
  /// Under global decay, one value: 1 if the row has begun to decay, and otherwise 0.
  kDecaying,
};

}  // namespace tbe
