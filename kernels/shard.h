// The rows of one table that a rank holds, and how a kernel finds them.
#pragma once

#include <cstdint>

#include "base/random.h"
#include "kernels/marks.h"
#include "kernels/precision.h"
#include "kernels/row_map.h"
#include "kernels/tally.h"
#include "optim/clock.h"
#include "tbe/values.h"

namespace tbe {

/// Where the parts of row i lie, in bytes from the start of an array of rows.
struct RowLayout {
  int64_t state_offset = 0;
  int64_t stamp_offset = 0;
  int32_t weights_stride = 0;
  int32_t state_stride = 0;
  int32_t stamp_stride = 0;
  int64_t bytes = 0;

  /// For resident rows: all weights, then all state, then all stamps. Lookups then read no state.
  static RowLayout apart(int32_t weight_bytes, int32_t state_width, bool stamped, int64_t rows) {
    const int64_t state = round_up(rows * weight_bytes, 256);
    // An update finds a single state in its stamp's cache line, for a gap of 4 bytes that only wide
    // rows can afford.
    if (stamped && state_width == 1 && weight_bytes >= 128)
      return {state, state + 8, weight_bytes, 16, 16, state + rows * 16};
    const int64_t stamps = state + round_up(rows * state_width * 4, 256);
    return {state,           stamps,          weight_bytes,
            state_width * 4, stamped ? 8 : 0, stamps + (stamped ? rows * 8 : 0)};
  }

  /// For the slower tier and its cache: a *record* for each row, which so is one access away.
  static RowLayout records(int32_t weight_bytes, int32_t state_width, bool stamped, int64_t rows) {
    const int64_t state = round_up(weight_bytes, 4);
    const int64_t stamp = round_up(state + state_width * 4, stamped ? 8 : 4);
    const auto size = static_cast<int32_t>(round_up(stamp + (stamped ? 8 : 0), sizeof(Chunk)));
    return {state, stamp, size, size, stamped ? size : 0, rows * size};
  }

  /// Records are copied in units of this size.
  struct alignas(16) Chunk {
    uint32_t words[4];
  };

  static int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }
};

/// A word for each row of a cached shard. If `kCached`, the number is its line and `kMarked` says
/// that it was written there. If not, the number counts the batches that have used it, and
/// `kMarked` says that the running prefetch has missed it.
struct Slot {
  static constexpr uint32_t kCached = 1U << 31;
  static constexpr uint32_t kMarked = 1U << 30;
  static constexpr uint32_t kNumber = kMarked - 1;
};

struct CacheLine;

/// Empty unless the table is cached. kernels/cache.h fills and empties it.
struct Cache {
  uint32_t* slots = nullptr;
  /// These two are by line.
  char* records = nullptr;
  CacheLine* lines = nullptr;
  CacheTally* tally = nullptr;
  uint32_t line_count = 0;
};

/// The one live copy of a row.
struct Row {
  char* weights;
  /// `state_width` floats.
  float* state;
  /// The decay clock at the row's last write, if the shard has stamps.
  double* stamp;
};

struct Shard {
  /// A vector's worth of bytes past any row may be read.
  char* memory = nullptr;
  RowLayout layout;
  Cache cache{};
  const Clock* clock = nullptr;
  int64_t rows = 0;
  /// The rows of this rank's earlier shards. Replicas are counted apart from all others.
  int64_t rows_before = 0;
  /// Row i is row `first_row + i * row_step` of its table.
  int64_t first_row = 0;
  int32_t row_step = 1;
  /// It has `dim` of its table's columns, from `first_column` on.
  int32_t dim = 0;
  int32_t first_column = 0;
  int32_t table_dim = dim;
  OptimizerType optimizer = OptimizerType::kSgd;
  int32_t state_width = 0;
  Precision precision = Precision::kFp32;
  bool stochastic = false;
  /// Of the replicas or slices that hold the same rows, only the first counts them in metrics.
  bool counts_rows = false;
  /// The random key of the table's initial weights and of its rounding noise.
  uint64_t key = 0;
  /// For a key table that rounds stochastically: by row, what stands for its key in that noise.
  uint32_t* seeds = nullptr;
  /// Null unless it is a table's.
  TableTally* tally = nullptr;
  Marks changed{};

  /// Lays a shard over [rows, dim] floats, with no state and no stamps.
  static Shard of_floats(float* values, int64_t rows, int64_t dim) {
    return {.memory = reinterpret_cast<char*>(values),
            .layout = {.weights_stride = weight_bytes(Precision::kFp32, dim)},
            .rows = rows,
            .dim = static_cast<int32_t>(dim)};
  }

  TBE_INLINE bool stamped() const { return layout.stamp_stride != 0; }
  TBE_INLINE bool cached() const { return cache.slots != nullptr; }
  /// Kernels have a shorter path for such shards.
  TBE_INLINE bool plain() const { return precision == Precision::kFp32 && !cached(); }

  /// Where the row lies while it is in no cache.
  TBE_INLINE Row home(int64_t row) const { return at(memory, row); }

  TBE_INLINE uint32_t slot_of(int64_t row) const { return cached() ? cache.slots[row] : 0; }
  TBE_INLINE Row find(int64_t row) const { return find(row, slot_of(row)); }
  TBE_INLINE Row find(int64_t row, uint32_t slot) const {
    const bool hit = (slot & Slot::kCached) != 0;
    return at(hit ? cache.records : memory, hit ? slot & Slot::kNumber : row);
  }

  /// One of those who write to a row must call this, or do both its parts.
  TBE_INLINE void mark_written(int64_t row) const {
    changed.set(row);
    mark_in_cache(row);
  }
  TBE_INLINE void mark_in_cache(int64_t row) const {
    if (cached() && (cache.slots[row] & Slot::kCached) != 0) cache.slots[row] |= Slot::kMarked;
  }

  TBE_INLINE float pending_decay(const Row& row) const {
    return stamped() ? static_cast<float>(clock->decay.pending(*row.stamp)) : 1;
  }

  /// Writes a row's pending decay into it, at home. One that has not begun to decay stays so.
  TBE_INLINE void settle(int64_t index) const {
    const Row row = home(index);
    const float factor = pending_decay(row);
    if (factor == 1) return;
    changed.set(index);
    *row.stamp = clock->decay.now;
    if (precision == Precision::kInt8) {
      QuantParams& levels = *reinterpret_cast<QuantParams*>(row.weights);
      levels = {levels.scale * factor, levels.bias * factor};
      return;
    }
    // Noise of its own, beyond the initial weights and apart from the step's.
    const Noise noise = this->noise(index, -1 - clock->step - table_dim);
    for (int32_t c = 0; c < dim; ++c) {
      const float weight = factor * load_weight(precision, row.weights, c);
      if (precision == Precision::kFp32) reinterpret_cast<float*>(row.weights)[c] = weight;
      if (precision == Precision::kFp16)
        reinterpret_cast<uint16_t*>(row.weights)[c] = round_to_half<Fp16Format>(weight, noise, c);
      if (precision == Precision::kBf16)
        reinterpret_cast<uint16_t*>(row.weights)[c] = round_to_half<Bf16Format>(weight, noise, c);
    }
  }

  TBE_INLINE uint64_t row_key(int64_t row) const {
    return random_bits(key, seeds == nullptr ? first_row + row * row_step : seeds[row]);
  }

  /// Initial weights count up from 0 under a row's key, and so steps count down.
  TBE_INLINE Noise noise(int64_t row, int64_t step) const {
    if (!stochastic) return {};
    const uint64_t bits = random_bits(row_key(row), -1 - step);
    const Noise of_row{true, static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)};
    return {true, of_row.at(first_column), of_row.step};
  }

 private:
  TBE_INLINE Row at(char* array, int64_t index) const {
    return {array + index * layout.weights_stride,
            reinterpret_cast<float*>(array + layout.state_offset + index * layout.state_stride),
            reinterpret_cast<double*>(array + layout.stamp_offset + index * layout.stamp_stride)};
  }
};

/// Gives a shard its first weights, before it has cached any.
struct Initializer {
  Shard shard;
  float range = 0;
  /// This row of the table starts as zeros.
  int64_t padding_row = -1;

  TBE_INLINE void fill(int64_t row, Strided own) const {
    const uint64_t key = shard.row_key(row);
    const float most = shard.first_row + row * shard.row_step == padding_row ? 0 : range;
    const int32_t first = shard.first_column;
    store_weights(shard.precision, shard.home(row).weights, shard.dim, own,
                  [=](int32_t column) { return random_weight(key, first + column, most); });
  }
};

TBE_INLINE int32_t width_of(const Shard& shard, RowPart part) {
  if (part == RowPart::kDecaying) return shard.stamped() ? 1 : 0;
  return part == RowPart::kState ? shard.state_width : shard.dim;
}

/// Copies between a shard and `values`. Rows to be written are distinct.
struct RowCopy {
  RowPart part = RowPart::kWeights;
  bool writes = false;
  Shard shard;
  const uint32_t* rows = nullptr;
  int64_t count = 0;
  float* values = nullptr;
  /// The table's `decay_untouched`.
  bool all_rows_decay = true;

  TBE_INLINE void copy(int64_t i, Strided own) const {
    const Row row = shard.find(rows[i]);
    if (part == RowPart::kDecaying) {
      if (own.first == 0 && shard.stamped() && (!writes || !all_rows_decay)) copy_decaying(i, row);
      return;
    }
    const bool state = part == RowPart::kState;
    const Precision precision = state ? Precision::kFp32 : shard.precision;
    char* stored = state ? reinterpret_cast<char*>(row.state) : row.weights;
    const int32_t width = width_of(shard, part);
    float* given = values + i * width;
    if (!writes) {
      const float decay = state ? 1 : shard.pending_decay(row);
      for (int32_t c = own.first; c < width; c += own.step)
        given[c] = decay * load_weight(precision, stored, c);
      return;
    }
    store_weights(precision, stored, width, own, [=](int32_t column) { return given[column]; });
    if (own.first > 0) return;
    if (part == RowPart::kSavedWeights && !all_rows_decay) {
      if (shard.stamped() && *row.stamp != 0) *row.stamp = stamp_of_decaying_row();
    } else if (!state && shard.stamped()) {
      *row.stamp = shard.clock->decay.now;
    }
    shard.mark_written(rows[i]);
  }

 private:
  // A stamp of 0 says that a row has not begun to decay, and a new clock stands at 0 too.
  TBE_INLINE double stamp_of_decaying_row() const {
    return shard.clock->decay.now != 0 ? shard.clock->decay.now : -1e-300;
  }

  TBE_INLINE void copy_decaying(int64_t i, const Row& row) const {
    const bool decays = all_rows_decay || *row.stamp != 0;
    if (!writes) values[i] = decays ? 1 : 0;
    if (!writes || decays == (values[i] != 0)) return;
    *row.stamp = decays ? 0 : stamp_of_decaying_row();
    shard.mark_written(rows[i]);
  }
};

}  // namespace tbe
