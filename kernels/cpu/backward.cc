#include "kernels/cpu/backward.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/sort.h"

namespace tbe::cpu {
namespace {

// Every part reads all of its shard's ids, so many parts stop paying.
constexpr int64_t kMaxParts = 64;
constexpr int64_t kMinPartIds = 4096;
// A table's gradients lie a whole sample apart, often a power of two, and so compete for a few of a
// cache's sets. If they fit the L2 cache and each is read this often, a packed copy pays.
constexpr int64_t kMostPackedFloats = 1 << 18;
constexpr int64_t kLeastPackedReads = 3;
// The most that a table may have to be summed without a sort.
constexpr int64_t kTinyRows = 4096;
constexpr int64_t kTinyFloats = 1 << 17;
static_assert(kTinyFloats <= kMostPackedFloats);

void list_gradients(const ShardPart& task, const float* gradient, const float* exchange,
                    float* packed, PieceGradient* list) {
  const int64_t dim = task.shard->dim;
  const int64_t packed_stride = task.packed_stride();
  for (const Block& block : task.blocks) {
    const float* values = (block.direct ? gradient : exchange) + block.vectors;
    for (int64_t p = 0; p < block.pieces; ++p) {
      const float* own = values + p * block.stride;
      if (packed != nullptr) {
        prefetch_bytes(values + std::min(p + 2 * kPiecesAhead, block.pieces - 1) * block.stride,
                       4 * dim);
        std::copy_n(own, dim, packed);
        own = std::exchange(packed, packed + packed_stride);
      }
      const float scale = block.scale(p);
      if (!task.weighted) *list++ = {own, scale};
      for (int64_t i = block.offsets[p]; task.weighted && i < block.offsets[p + 1]; ++i)
        *list++ = {own, scale * block.weight(i)};
    }
  }
}

// Where the part's uses go among those of its shard.
struct Slice {
  int64_t begin = 0;
  int64_t count = 0;
};

Slice slice_of(const ShardPart& task) {
  if (task.parts == 1) return {0, task.ids};
  uint32_t before = 0;
  uint32_t own = 0;
  for (const Block& block : task.blocks) {
    for (int64_t i = 0; i < block.ids; ++i) {
      before += part_of(block.rows[i], task.parts) < task.part ? 1 : 0;
      own += part_of(block.rows[i], task.parts) == task.part ? 1 : 0;
    }
  }
  return {before, own};
}

using HotChunks = std::span<const HotChunk>;

// The hot row has one use, whose gradient follows all others.
Use hot_use(const ShardPart& task, HotChunks chunks) {
  return make_use(chunks.front().row, static_cast<uint32_t>(task.gradients()));
}

void for_uses(const ShardPart& task, HotChunks chunks, const auto& visit) {
  for (const HotChunk& chunk : chunks) std::ranges::for_each(chunk.other_uses, visit);
  visit(hot_use(task, chunks));
}

Slice slice_of(const ShardPart& task, HotChunks chunks) {
  Slice slice;
  for_uses(task, chunks, [&slice, parts = task.parts, part = task.part](Use use) {
    slice.begin += part_of(row_of(use), parts) < part ? 1 : 0;
    slice.count += part_of(row_of(use), parts) == part ? 1 : 0;
  });
  return slice;
}

// For a whole shard. With weights, each id has a gradient of its own.
void list_all_uses(const ShardPart& task, Use* uses) {
  uint32_t gradient = 0;
  for (const Block& block : task.blocks) {
    const uint32_t* rows = block.rows;
    if (task.weighted || has_single_ids(block)) {
      for (const uint32_t row : std::span(rows, block.ids)) *uses++ = make_use(row, gradient++);
      continue;
    }
    for (int64_t p = 0; p < block.pieces; ++p, ++gradient) {
      for (const uint32_t row : std::span(rows + block.offsets[p], rows + block.offsets[p + 1]))
        *uses++ = make_use(row, gradient);
    }
  }
}

// Every use is written and only the part's own are kept, which needs no branch. So it needs
// room for one more.
template <bool kWeighted>
void list_own_uses(const ShardPart& task, Use* uses) {
  const uint32_t parts = task.parts;
  const uint32_t part = task.part;
  uint32_t piece = 0;
  for (const Block& block : task.blocks) {
    const uint32_t* rows = block.rows;
    const uint32_t* const offsets_end = block.offsets + block.pieces;
    for (const uint32_t* offset = block.offsets; offset < offsets_end;
         ++offset, piece += kWeighted ? 0 : 1) {
      for (uint32_t i = offset[0], end = offset[1]; i < end; ++i, piece += kWeighted ? 1 : 0) {
        *uses = make_use(rows[i], piece);
        uses += part_of(rows[i], parts) == part ? 1 : 0;
      }
    }
  }
}

void list_uses(const ShardPart& task, HotChunks chunks, Use* uses) {
  if (!chunks.empty()) {
    for_uses(task, chunks, [&uses, parts = task.parts, part = task.part](Use use) {
      *uses = use;
      uses += part_of(row_of(use), parts) == part ? 1 : 0;
    });
  } else if (task.parts == 1) {
    list_all_uses(task, uses);
  } else {
    (task.weighted ? list_own_uses<true> : list_own_uses<false>)(task, uses);
  }
}

// For wide rows whose gradients are each read once, the sort costs less than the sums' traffic.
bool is_tiny(const ShardPart& task) {
  const int64_t rows = task.shard->rows;
  return rows <= std::min({kTinyRows, task.ids, task.pieces}) &&
         rows * task.packed_stride() <= kTinyFloats &&
         (task.shard->dim <= 64 || task.ids > task.pieces);
}

// A tiny table needs no sort: all its rows' sums fit a cache. Each then is its row's only use.
int64_t list_sums(const ShardPart& task, const SimdKernels& kernels, const float* gradient,
                  const float* exchange, float* sums, Use* uses, PieceGradient* gradients) {
  const int64_t rows = task.shard->rows;
  const int64_t stride = task.packed_stride();
  std::array<bool, kTinyRows> used{};
  std::fill_n(sums, rows * stride, 0.0F);
  for (const Block& block : task.blocks) {
    kernels.add_to_rows({task.shard->dim, task.part, task.parts, sums, stride, used.data()}, block,
                        (block.direct ? gradient : exchange) + block.vectors);
  }
  uint32_t count = 0;
  for (uint32_t row = 0; row < rows; ++row) {
    uses[count] = make_use(row, count);
    uses[kTinyRows + count] = make_use(row, count + 1);
    gradients[count] = {sums + row * stride, 1};
    count += used[row] ? 1 : 0;
  }
  return count;
}

}  // namespace

void Backward::plan_tasks(const LookupBatch& work, int threads, bool with_frozen) {
  tasks_.clear();
  hot_rows_.clear();
  tasks_.reserve(work.shard_count + 4 * threads);  // splitting adds at most this many
  int64_t total = 0;
  for (const Block *first = work.blocks, *end = first + work.block_count; first != end;) {
    const Block* next =
        std::find_if(first, end, [&](const Block& block) { return block.shard != first->shard; });
    const Block& last = next[-1];
    const int64_t ids = last.first_id + last.ids - first->first_id;
    const SummedRows* summed = work.summed == nullptr ? nullptr : work.summed + first->shard;
    const ShardPart whole{.blocks = {first, next},
                          .shard = &work.shards[first->shard],
                          .summed = summed != nullptr && summed->slots > 0 ? summed : nullptr,
                          .pieces = last.first_piece + last.pieces - first->first_piece,
                          .ids = ids,
                          .weighted = work.weighted};
    if (whole.ids > 0 && (with_frozen || !whole.shard->clock->scalars.frozen()))
      total += tasks_.emplace_back(whole).cost();
    first = next;
  }
  // No task should be more than half of a thread's share, once any hot row is left out.
  for (size_t i = 0, shards = tasks_.size(); i < shards; ++i) {
    if (!is_tiny(tasks_[i]))
      tasks_[i].hot = hot_rows_.look_at(*tasks_[i].shard, tasks_[i].blocks, work.weighted);
    const int64_t shares = tasks_[i].hot.count > 0 ? threads : 2 * threads;
    const int64_t wanted = threads > 1 ? (tasks_[i].cost() * shares + total - 1) / total : 1;
    const SummedRows* summed = tasks_[i].summed;
    const bool fixed = summed != nullptr && summed->rows != nullptr;
    const int64_t parts =
        std::min({fixed ? summed->parts : wanted, kMaxParts, tasks_[i].ids / kMinPartIds});
    tasks_[i].parts = std::bit_ceil(static_cast<uint32_t>(parts));
    for (ShardPart other = tasks_[i]; ++other.part < other.parts;) tasks_.push_back(other);
  }
  // Large tasks first. Among similar ones, the rows that forward read last are still in the cache.
  std::ranges::sort(tasks_, std::greater(), [threads](const ShardPart& task) {
    return std::pair(threads > 1 ? std::bit_width<uint64_t>(task.cost()) : 0, task.shard);
  });
}

template <class Body>
void Backward::run_tasks(ThreadPool& pool, const SimdKernels& kernels, const LookupBatch& work,
                         Arrays arrays, const Body& use) {
  const float* gradient = arrays.gradient;
  const float* exchange = arrays.exchange;
  int64_t most_pieces = 0;
  int64_t most_floats = 0;
  int64_t most_packed = 0;
  int64_t most_ids = 0;
  for (const ShardPart& task : tasks_) {
    most_pieces = std::max(most_pieces, task.gradients() + 1);
    most_packed = std::max(most_packed, task.pieces * task.packed_stride());
    most_ids = std::max(most_ids, task.ids);
    most_floats = std::max<int64_t>(most_floats, task.shard->dim);
  }
  most_floats = RowLayout::round_up(most_floats, 16);
  most_packed = std::min(RowLayout::round_up(most_packed, 16), kMostPackedFloats);
  float* all_packed = packed_.reserve(most_packed * pool.threads());
  // Uses get room for each thread or for each task, whichever is less.
  const bool by_thread = most_ids * pool.threads() < work.ids;
  Use* all_uses = uses_.reserve(2 * (by_thread ? most_ids * pool.threads() : work.ids));
  PieceGradient* all_gradients = gradients_.reserve(most_pieces * pool.threads());
  float* all_floats = floats_.reserve(2 * kOpenRows * most_floats * pool.threads());

  hot_rows_.sum_chunks(pool, kernels, work.weighted, gradient, exchange);
  pool.run(std::ssize(tasks_), [&](int64_t index, int thread) {
    const ShardPart& task = tasks_[index];
    float* packed = all_packed + thread * most_packed;
    PieceGradient* gradients = all_gradients + thread * most_pieces;
    const auto finish = [&](const SortedUses& sorted, int64_t use_count, bool cached,
                            int64_t first_slot) {
      use(UpdateTask{.shard = task.shard,
                     .uses = sorted.uses,
                     .use_count = use_count,
                     .runs = sorted.runs,
                     .run_count = sorted.run_count,
                     .gradients = gradients,
                     .gradients_cached = cached,
                     .room = all_floats + 2 * kOpenRows * most_floats * thread,
                     .row_room = most_floats,
                     .summed = task.summed,
                     .first_slot = first_slot});
    };
    if (is_tiny(task)) {
      std::array<Use, 2 * kTinyRows> uses;  // NOLINT(*-member-init)
      const int64_t count =
          list_sums(task, kernels, gradient, exchange, packed, uses.data(), gradients);
      if (count > 0) finish({uses.data(), &uses[kTinyRows], count}, count, true, 0);
      return;
    }
    const HotChunks chunks = hot_rows_[task.hot];
    const Slice slice = chunks.empty() ? slice_of(task) : slice_of(task, chunks);
    if (slice.count == 0) return;
    Use* uses =
        all_uses + 2 * (by_thread ? thread * most_ids : task.blocks.front().first_id + slice.begin);
    list_uses(task, chunks, uses);
    const SortedUses sorted = sort_uses(uses, uses + slice.count, slice.count, task.shard->rows);
    const bool packs = slice.count >= kLeastPackedReads * task.pieces &&
                       task.pieces * task.packed_stride() <= most_packed;
    list_gradients(task, gradient, exchange, packs ? packed : nullptr, gradients);
    if (!chunks.empty()) gradients[task.gradients()] = {chunks.front().sum, 1};
    finish(sorted, slice.count, packs, slice.begin);
  });
}

void update_rows(const SimdKernels& kernels, const UpdateTask& task) {
  if (task.shard->counts_rows) std::atomic_ref(task.shard->tally->updated_rows) += task.run_count;
  kernels.update(task);
}

void add_squares(const SimdKernels& kernels, const UpdateTask& task, ExactSum& sum) {
  ExactSum own{};
  kernels.add_squares(task, own);
  for (int bin = 0; bin < ExactSum::kBins; ++bin) {
    if (own.bins[bin] != 0) std::atomic_ref(sum.bins[bin]) += own.bins[bin];
  }
}

void Backward::update(ThreadPool& pool, const SimdKernels& kernels, const LookupBatch& work,
                      Arrays arrays, bool with_frozen) {
  plan_tasks(work, pool.threads(), with_frozen);
  run_tasks(pool, kernels, work, arrays, [&](const UpdateTask& task) {
    task.summed == nullptr ? update_rows(kernels, task) : kernels.fill_slots(task);
  });
}

void Backward::add_squares(ThreadPool& pool, const SimdKernels& kernels, const LookupBatch& work,
                           Arrays arrays, ExactSum* sums) {
  plan_tasks(work, pool.threads(), true);
  run_tasks(pool, kernels, work, arrays, [&](const UpdateTask& task) {
    cpu::add_squares(kernels, task, sums[task.shard - work.shards]);
  });
}

}  // namespace tbe::cpu
