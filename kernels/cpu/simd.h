// The inner loops, compiled once for each instruction set. A call does one thread's task.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/exact_sum.h"
#include "kernels/key_kernels.h"
#include "kernels/summed_rows.h"

namespace tbe::cpu {

/// Pieces [begin, end) of a block.
struct PieceRange {
  const Shard* shard = nullptr;
  const Block* block = nullptr;
  int64_t begin = 0;
  int64_t end = 0;
};

struct PoolTerm {
  const char* row;
  float factor;
};

struct PoolTask : PieceRange {
  /// The vector of the block's first piece.
  float* vectors = nullptr;
  /// Room for one for each id of the block, unless the work is plain and has no weights.
  PoolTerm* terms = nullptr;
  /// The same for their pending decay, if any shard has stamps.
  float* factors = nullptr;
};

/// A use of a row by a piece, as one word that sorts by row. Where there are weights, every id
/// counts as a piece.
using Use = uint64_t;
inline Use make_use(uint32_t row, uint32_t piece) { return Use{row} << 32 | piece; }
inline uint32_t row_of(Use use) { return static_cast<uint32_t>(use >> 32); }
inline uint32_t piece_of(Use use) { return static_cast<uint32_t>(use); }

struct PieceGradient {
  const float* values;
  float scale;
};

constexpr int64_t kOpenRows = 4;

/// Updates the rows that `uses` names.
struct UpdateTask {
  const Shard* shard = nullptr;
  /// Sorted by row.
  const Use* uses = nullptr;
  int64_t use_count = 0;
  /// For each distinct row: the row, and in place of a piece, where its uses end.
  const Use* runs = nullptr;
  int64_t run_count = 0;
  const PieceGradient* gradients = nullptr;
  bool gradients_cached = false;
  /// Each open row has room for two vectors here. The rows lie this many floats apart.
  float* room = nullptr;
  int64_t row_room = 0;
  /// For an update in two stages. In the second, each row has one use, whose piece is its slot less
  /// `first_slot`. In the first, the rows take the slots from there on, unless each has its own.
  const SummedRows* summed = nullptr;
  int64_t first_slot = 0;

  int64_t slot_of(int64_t run) const { return first_slot + piece_of(uses[run]); }
};

/// Which of `parts`, a power of two, takes a row. Neighbouring rows stay together, since their
/// states share a cache line and their marks a word.
inline uint32_t part_of(uint32_t row, uint32_t parts) {
  return (row / Marks::kInWord) & (parts - 1);
}

inline bool has_single_ids(const Block& block) {
  if (block.ids != block.pieces) return false;
  uint32_t differences = 0;
  for (uint32_t p = 0, count = block.pieces; p < count; ++p) differences |= block.offsets[p] ^ p;
  return differences == 0;
}

/// Adds a block's gradients to those of the rows that it uses, for one part of a shard.
struct RowSums {
  int64_t dim = 0;
  uint32_t part = 0;
  uint32_t parts = 1;
  /// The rows' sums lie `stride` apart.
  float* sums = nullptr;
  int64_t stride = 0;
  bool* used = nullptr;
};

struct HotChunk : PieceRange {
  uint32_t row = 0;
  /// The number of the block's first gradient among those of its shard.
  int64_t first_gradient = 0;
  /// `sum_hot_row` fills these. The first comes with a place for each id, and is cut to those used.
  std::span<Use> other_uses{};
  float* sum = nullptr;
};

struct SimdKernels {
  Simd simd;
  void (*pool)(const PoolTask& task);
  /// Both arrays start at the block's own.
  void (*weight_gradients)(const PieceRange& task, const float* gradients, float* results);
  void (*update)(const UpdateTask& task);
  /// The first stage, and the passes of the second that change no row.
  void (*fill_slots)(const UpdateTask& task);
  void (*measure)(const UpdateTask& task, RowPass pass);
  /// Adds the squares of each row's summed gradient.
  void (*add_squares)(const UpdateTask& task, ExactSum& sum);
  void (*add_to_rows)(const RowSums& task, const Block& block, const float* gradients);
  void (*sum_hot_row)(HotChunk& chunk, bool weighted, const float* gradients);
  /// It takes a range of a key table's misses.
  void (*start_rows)(const KeyUpdate& args, int32_t table, int64_t begin, int64_t end);
  /// Whether the scaled values stay finite times `stretch`. They go to `results`, unless it is
  /// null.
  bool (*scale_finite)(const float* values, int64_t count, float scale, float stretch,
                       float* results);
  /// These three take a range of the rows of the output. The first returns its flag.
  int32_t (*check_gradient)(const GradientCheckArgs& args, int64_t begin, int64_t end);
  void (*combine)(const Assembly& assembly, int64_t begin, int64_t end, const float* exchange,
                  float* output);
  void (*spread)(const Assembly& assembly, int64_t begin, int64_t end, const float* gradient,
                 float* exchange);
  void (*update_dense)(const DenseUpdate& args, int64_t begin, int64_t end);
  void (*convert)(const Conversion& args, int64_t begin, int64_t end);
};

/// The instruction sets that this build has and this processor runs, best first.
std::vector<Simd> supported_simd();

/// Throws ConfigError for a set that is not supported.
SimdKernels simd_kernels(Simd simd);

}  // namespace tbe::cpu
