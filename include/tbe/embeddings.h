// Embedding tables, sharded over the ranks and trained in place.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tbe/communicator.h"
#include "tbe/config.h"
#include "tbe/error.h"
#include "tbe/metrics.h"
#include "tbe/values.h"

namespace tbe {

/// This rank's B samples of F features. The bag of feature f and sample b is
/// `indices[offsets[f * B + b] : offsets[f * B + b + 1]]`, so `offsets` has F * B + 1 entries.
/// B may be 0, and may differ between ranks and between calls.
template <class Id>
struct BatchOf {
  std::span<const Id> indices;
  std::span<const Id> offsets;
  /// If not empty, it has a factor for each id's row. A mean still divides by the bag's length.
  std::span<const float> weights{};
  /// If not empty, it has a flag for each feature, in host memory. At 0, the gradients of that
  /// feature's weights are given as 0.
  std::span<const int32_t> feature_requires_grad{};
  /// If not empty, it gives each feature a number of bags of its own, in host memory. `offsets`
  /// then has an entry for each of those and one more, and the output is by feature.
  std::span<const int64_t> batch_sizes{};
};

using Batch = BatchOf<int64_t>;
using Batch32 = BatchOf<int32_t>;

struct Routing;

/// A prepared batch: where its ids went. It keeps no reference to the batch's arrays. Several may
/// be alive at once, and dropping one unpins its rows. Its buffers serve a later `prepare`, or are
/// freed.
class Ticket {
 public:
  Ticket() = default;
  explicit Ticket(Routing* routing) : routing_(routing) {}

  /// False once moved from or consumed by `backward`.
  explicit operator bool() const { return routing_ != nullptr; }
  /// An output *by feature* is a matrix for each feature, one after another. It has a row of the
  /// feature's dim for each of its bags or, without pooling, for each of its ids.
  bool is_by_feature() const;
  /// Each feature's bags, and the rows of its output. From here on, a spent ticket gives nothing.
  std::vector<int64_t> feature_bags() const;
  std::vector<int64_t> feature_rows() const;
  /// The rows of an output that is one matrix: this rank's samples or, without pooling, its ids.
  int64_t output_rows() const;
  /// The values of its output, and the ids of this rank's batch.
  int64_t output_size() const;
  int64_t id_count() const;
  Routing* routing() const { return routing_.get(); }

 private:
  struct Recycle {
    void operator()(Routing* routing) const noexcept;
  };
  std::unique_ptr<Routing, Recycle> routing_;
};

/// The gradient of a batch's output, which the caller has kept for a later update.
struct BatchGradient {
  const Ticket* ticket = nullptr;
  ConstValues values{};
  /// None, or for each table a factor on top of its `gradient_scale`. At 0 the table gets zeros,
  /// even for values that are not finite.
  std::span<const double> factors{};
  /// None, or for each bag whether it was empty. Such a bag's values need not be finite.
  std::span<const uint8_t> empty_bags{};
};

/// What a host program, such as PyTorch, would take for keys that the settings leave out.
struct Defaults {
  /// Rank 0's seed counts. All ranks give one, or none does.
  std::optional<int64_t> seed{};
  /// It counts only if the tables can use that GPU.
  std::optional<int64_t> gpu{};
};

/// Updates that did not take place, because a gradient was not finite.
struct Skips {
  int64_t count = 0;
  /// Names the table, the rank and the step.
  std::string latest{};
};

/// A row counts once for each batch that names it. A miss that found no line evicts nothing.
struct CacheCounts {
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t evictions = 0;
};

/// Of a whole key table. All but `held` count since these Embeddings were made.
struct KeyCounts {
  int64_t held = 0;
  int64_t made = 0;
  int64_t evicted = 0;
  int64_t expired = 0;
  /// A new key that found no room counts once in each update.
  int64_t dropped = 0;
  /// The ids that were looked up, and those of them that had no row.
  int64_t lookups = 0;
  int64_t missed = 0;
};

/// All that decides which keys a key table will admit, evict and expire.
struct KeyHistory {
  /// They are in ascending order.
  std::vector<int64_t> keys{};
  /// By key: the updates since one touched it, and how many have. Only LFU counts those.
  std::vector<int32_t> ages{};
  std::vector<int32_t> uses{};
  /// The `count_memory` bytes of a table whose `min_count` is above 1.
  std::vector<uint8_t> counters{};

  bool operator==(const KeyHistory&) const = default;
};

/// What the planner has chosen for a table.
struct TableShards {
  Sharding sharding = Sharding::kTable;
  /// The ranks that hold some of it, in the order of their shards.
  std::vector<int> ranks{};
  /// The columns of this rank's shard. They are all of the table's, unless it is a slice.
  int64_t first_column = 0;
  int64_t columns = 0;
};

/// This rank's rows of a table, where they lie. Row i is row `first_row + i * row_step` of the
/// table, in the columns that `Embeddings::shards` gives.
struct ShardView {
  int64_t rows = 0;
  int64_t first_row = 0;
  int64_t row_step = 1;
  /// The weights have the table's precision. An int8 row is a float scale, a float bias and its
  /// bytes.
  void* weights = nullptr;
  float* state = nullptr;
  /// Bytes from one row to the next.
  int64_t weights_stride = 0;
  int64_t state_stride = 0;
  /// Whether they lie in the GPU's memory, or in the host's.
  bool on_gpu = false;
};

/// The constructor and every non-const method are collective: all ranks call them in the same
/// order. If one rank's arguments are bad, all ranks throw the same error and nothing changes. One
/// thread at a time may use an instance and its tickets.
///
/// On a GPU, a batch, an output or either gradient may lie in its memory. It is then used in place,
/// as if by work on the caller's stream, and no call waits for its kernels but `prepare`. With key
/// tables, an update also waits until its batch has been looked up.
/// Arrays in host memory are copied before the call returns. All other arrays must lie in host
/// memory.
class Embeddings {
 public:
  /// Compares the ranks' settings, plans, then allocates and initializes this rank's shards.
  /// Without a communicator it spans the ranks of `mpirun`.
  explicit Embeddings(const Config& config, std::shared_ptr<Communicator> communicator = nullptr);
  /// These read a job file, or the text of one. The trainer's sections get a warning.
  static Embeddings from_file(const std::string& path,
                              std::shared_ptr<Communicator> communicator = nullptr,
                              const Defaults& defaults = {});
  static Embeddings from_toml(const std::string& text,
                              std::shared_ptr<Communicator> communicator = nullptr,
                              const Defaults& defaults = {});
  Embeddings(Embeddings&&) noexcept;
  Embeddings& operator=(Embeddings&&) noexcept;
  ~Embeddings();

  int rank() const;
  int world_size() const;
  /// With the hyperparameters as they are now.
  const Config& config() const;
  int64_t feature_count() const;
  /// The width of a sample's output: the features' dims, added up. Without pooling, the one dim.
  int64_t output_dim() const;
  /// True if the tables mix pooling or unpooled dims, so that every output is by feature.
  bool is_by_feature() const;
  /// Updates made so far, and those skipped. These two wait for a GPU.
  int64_t steps() const;
  Skips skips() const;
  /// By table: the updates that it has taken part in. It waits for a GPU.
  std::vector<int64_t> table_steps() const;
  TableShards shards(const std::string& table) const;
  /// Of this rank's shard of a table, which are zero unless it is cached. It waits for a GPU.
  CacheCounts cache_counts(const std::string& table) const;
  /// Ids outside their table that this rank's batches held, under `skip` and `row0`.
  int64_t bad_ids() const;
  /// This rank's metrics, whether or not `monitoring.port` serves them, and the same in
  /// Prometheus's text format. These two wait for a GPU.
  std::vector<Metric> metrics() const;
  std::string metrics_text() const;
  /// What was chosen at start-up, such as "cpu", "avx512" and 8, or "cuda", "sm_90" and 1.
  std::string backend() const;
  std::string simd() const;
  int threads() const;
  /// The number of its GPU, or -1.
  int gpu() const;
  /// Describes those choices for people, with the reason if no GPU was taken.
  const std::string& hardware() const;
  /// Forwards and backwards that replayed a graph, under `runtime.graph_ids`.
  int64_t graph_replays() const;
  /// Settings without effect, and what start-up found amiss, for the caller to show.
  const std::vector<std::string>& warnings() const;

  /// Not collective. Makes a `cudaStream_t` of this rank's GPU the caller's stream, until the next
  /// call of this. Null, as at the start, is CUDA's legacy default stream.
  void set_stream(void* stream);

  /// Checks the ids and sends them to their owners. It computes nothing from weights, so it may run
  /// ahead of an earlier batch's `backward`. Rows of cached tables are fetched, and stay in the
  /// cache until the ticket ends.
  Ticket prepare(const Batch& batch);
  Ticket prepare(const Batch32& batch);

  /// Writes the pooled rows to `output`, which is [B, output_dim()], features in order. Without
  /// pooling it is [ids, output_dim()], in the order of `indices`. It is by feature instead if the
  /// batch has `batch_sizes`, or if the tables mix pooling or unpooled dims. Sums are float32, and
  /// are rounded to the nearest for an output of halves.
  void forward(const Ticket& ticket, Values output);

  /// `prepare` and `forward` in one call.
  Ticket forward(const Batch& batch, Values output);
  Ticket forward(const Batch32& batch, Values output);

  /// Sums `gradient`, shaped like the output, over every use of a row on every rank, and updates
  /// each such row once. Consumes the ticket, unless it throws InputError.
  ///
  /// Without `update` it only keeps the gradient, and the next call that updates sums over all.
  void backward(Ticket&& ticket, ConstValues gradient, bool update = true);

  /// The same, and writes the gradient of each of the batch's `weights`. That needs the rows as
  /// `forward` saw them, so it is refused if an update or a write has come between.
  void backward(Ticket&& ticket, ConstValues gradient, std::span<float> weight_gradient,
                bool update = true);

  /// Backward in parts, for a caller that keeps gradients until its optimizer steps. These three
  /// leave the tickets as they are, and all ranks name the same ones in the same order.
  ///
  /// `update` makes one update with the sum of the gradients. `resting` is empty, or has a flag for
  /// each table. A table that rests changes in no way, and does not count the step. The state of
  /// any other moves on, even at a rate of 0.
  void update(std::span<const BatchGradient> gradients, std::span<const int32_t> resting = {});
  /// By table: the Euclidean norm of that sum over all ranks, scaled but not clipped.
  std::vector<double> gradient_norms(std::span<const BatchGradient> gradients);
  /// The derivative by each of the batch's `weights`, with no scale and no clipping in it. It is
  /// refused if an update or a write has come after the forward.
  void weight_gradient(const Ticket& ticket, ConstValues gradient, std::span<float> result);

  /// `prepare`, `forward` and `backward` in two halves, with the exchange between ranks going on
  /// while the caller works. The results are the same to the bit. Until `wait`, the output or the
  /// gradient must be left alone, MPI must not be finalized, and collective calls are refused.
  void start_prepare(const Batch& batch);
  void start_prepare(const Batch32& batch);
  void start_forward(Ticket&& ticket, Values output);
  void start_backward(Ticket&& ticket, ConstValues gradient, bool update = true);
  /// Ends the call that was started, and returns its ticket, which after a backward is spent. A
  /// backward's update is made here, which is collective if a table is split by columns or by host.
  Ticket wait();

  /// `forward` with no `backward` to follow. It changes nothing but what the caches hold.
  void lookup(const Batch& batch, Values output);
  void lookup(const Batch32& batch, Values output);

  /// From the next backward on: for all tables that do not override them, or as one table's
  /// overrides.
  void set_hyperparameters(const Hyperparameters& change);
  void set_hyperparameters(const std::string& table, const Hyperparameters& change);

  /// The calls on rows take a key table's keys for ids. A key without a row reads as zeros, and a
  /// write gives it one. Its whole table is the rows of `keys`, in that order.
  ///
  /// Weights with pending decay applied, [ids, dim]. Each rank may ask for other rows.
  std::vector<float> read_rows(const std::string& table, std::span<const int64_t> ids);
  std::vector<float> read_table(const std::string& table);

  /// Optimizer state, [ids, n]: each per-element state as `dim` values, then each per-row one.
  std::vector<float> read_state(const std::string& table, std::span<const int64_t> ids);
  std::vector<float> read_table_state(const std::string& table);

  /// Sets weights and leaves optimizer state alone. Where a row is named more than once, the last
  /// mention on the highest rank wins. They are rounded to the nearest in the table's precision,
  /// and refused if beyond its range.
  void write_rows(const std::string& table, std::span<const int64_t> ids,
                  std::span<const float> rows);

  /// Every rank passes the whole table and keeps its own part of it. Of a replicated table, here
  /// and in `write_range` and `view`, all ranks go on with what rank 0 has written.
  void write_table(const std::string& table, std::span<const float> rows);

  /// These two write the optimizer state likewise, and leave the weights alone.
  void write_state(const std::string& table, std::span<const int64_t> ids,
                   std::span<const float> state);
  void write_table_state(const std::string& table, std::span<const float> state);

  /// These five are for key tables. Every rank gets all keys, in ascending order.
  std::vector<int64_t> keys(const std::string& table);
  KeyHistory key_history(const std::string& table);
  KeyCounts key_counts(const std::string& table);
  /// Every rank passes the same, and the table then holds just these keys. One that it held keeps
  /// its row, and a new one gets its initial weights. An empty list of the other three changes
  /// nothing.
  void set_keys(const std::string& table, const KeyHistory& history);
  /// Each rank may name other keys, and keys without a row.
  void erase_rows(const std::string& table, std::span<const int64_t> keys);

  /// Reads part of a table that no rank could hold whole. Each rank may ask for other rows. These
  /// two, and `view`, are not for key tables.
  std::vector<float> read_range(const std::string& table, RowPart part, int64_t first_row,
                                int64_t rows);
  /// Not collective. Of the rows from `first_row` on, it writes those that this rank holds.
  void write_range(const std::string& table, RowPart part, int64_t first_row,
                   std::span<const float> values);
  /// The same for some columns of the optimizer's state, such as one of Adam's two moments.
  void write_state_columns(const std::string& table, int64_t first_row, int64_t first_column,
                           int64_t columns, std::span<const float> values);

  /// Writes the caches' changed rows back to the slower tier. No read needs that. `reset_cache`
  /// then empties them, pinned lines too, and forgets which rows were used. The counts go on.
  void flush();
  void reset_cache();

  /// Adds a checkpoint to `folder`, which all ranks must see: weights, optimizer state, decay, the
  /// count of updates, and what `set_hyperparameters` has changed. Once it is on the disk, earlier
  /// ones there are deleted until `keep` sound ones are left, and the latest healthy one. It is
  /// refused while gradients wait for an update, or if the folder is another model's. `notes` are
  /// UTF-8 text of the caller's own, and those of rank 0 are kept.
  void save(const std::string& folder, int64_t keep = 1, const std::string& notes = "");

  /// Takes the latest sound checkpoint of a folder that `save` or a worker wrote, with any ranks,
  /// plan, placement and backend. Each damaged one that it passes over adds to `warnings`. The
  /// tables and the optimizer's type must be the same. Hyperparameters become the constructor's,
  /// with the saved changes. If it throws ConfigError or InputError, nothing has changed. Returns
  /// the saved notes.
  std::string load(const std::string& folder);

  /// Sets the count of updates, which schedules and Adam go by, such as to that of a saved model.
  void set_steps(int64_t steps);
  /// Not collective, but all ranks must come to the same. Sets each table's own count, and `steps`
  /// to the largest.
  void set_table_steps(std::span<const int64_t> steps);

  /// Empties the table's cache, writes pending decay into its rows, waits for a GPU, and shows
  /// where they lie. They may be read and written there until the next batch; and later too, if the
  /// table has neither a cache nor global decay. From now on, every call is ordered with the
  /// caller's stream.
  ShardView view(const std::string& table);

  /// Each rank's text, by rank. It is for a wrapper whose ranks must agree on what its `call` does.
  std::vector<std::string> gather(const std::string& call, const std::string& text);
  /// Stands in for whichever call the other ranks make, which all then throw InputError(reason). It
  /// is for a wrapper that has found its own arguments bad.
  [[noreturn]] void refuse(const std::string& reason);
  /// Not collective. Makes the peers' calls fail now instead of at their deadline, and all later
  /// ones.
  void abort(const std::string& reason) noexcept;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tbe
