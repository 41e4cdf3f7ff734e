// The tables of which every rank has a copy. Their gradients are summed by row into one array,
// which a single all-reduce adds up over the ranks. So every copy gets the same update.
#pragma once

#include "runtime/step/routing.h"
#include "runtime/tables/table_store.h"

namespace tbe {

/// Its calls work on Stream::kCompute, and do nothing if no table is replicated.
class Replicas {
 public:
  Replicas(Context& context, TableStore& tables, const Config& config, const Plan& plan);

  /// Adds a batch's gradients to those that wait.
  void add(const Routing& routing, const float* gradient, const float* exchange);
  /// Collective. Adds them up over the ranks, except for those of frozen tables.
  void reduce(ExchangeMode mode);
  /// Once that has finished and the clocks have advanced, this uses them up.
  void update();
  /// Collective, in place of both. It adds to the sums of one rank only.
  void add_squares(ExactSum* sums);

  /// For how long the caller may be writing to this rank's copy of a table.
  enum class Writing { kNo, kOnce, kUntilBatch, kAlways };
  /// Any table will do, replicated or not.
  void note(size_t table, Writing writing);
  bool any_written() const;
  /// If any rank has written, all ranks must say so.
  void mistrust() { may_differ_ = true; }
  /// Collective. Gives all ranks the first one's copies of the tables that any has written. It
  /// forgets the writing that has `ended`.
  void align(Writing ended = Writing::kOnce);

 private:
  void clear();
  void broadcast(const Shard& shard);

  Context& context_;
  TableStore& tables_;
  /// The frozen tables come last, here and in `slots_`.
  std::vector<size_t> replicated_;
  std::vector<Writing> writing_;
  /// Each table's gradients, and then its marks.
  Buffer<float> slots_{context_.device()};
  size_t trained_floats_ = 0;
  Buffer<SummedRows> summed_{context_.device()};
  SummedBatch batch_;
  bool may_differ_ = false;
  /// A table passes through here in chunks, since its rows may lie in the slower tier.
  Buffer<char> chunk_{context_.device()};
};

}  // namespace tbe
