// The tables of which every rank has a copy. Their gradients are summed by row into one array,
// which a single all-reduce adds up over the ranks. So every copy gets the same update.
#pragma once

#include "runtime/step/routing.h"
#include "runtime/tables/table_store.h"

namespace tbe {

/// Its calls work on Stream::kCompute, and do nothing if no table is replicated.
class Replicas {
 public:
  Replicas(Context& context, TableStore& tables, const Plan& plan);

  /// Adds a batch's gradients to those that wait.
  void add(const Routing& routing, const float* gradient, const float* exchange);
  /// Collective. Adds them up over the ranks.
  void reduce(ExchangeMode mode);
  /// Once that has finished, each of these uses them up. The first needs the clocks advanced. The
  /// second adds to one rank's sums only.
  void update();
  void add_squares(ExactSum* sums);

  /// For copies that the caller may have changed. All ranks say so, or none does.
  void mistrust() { may_differ_ = true; }
  /// Collective. If they may differ, it gives all ranks the copies of the first.
  void align();

 private:
  void clear();

  Context& context_;
  TableStore& tables_;
  std::vector<size_t> replicated_;
  /// Each table's gradients, and then its marks.
  Buffer<float> slots_{context_.device()};
  Buffer<SummedRows> summed_{context_.device()};
  SummedBatch batch_;
  bool may_differ_ = false;
  /// A table passes through here, since its rows may lie in the slower tier.
  Buffer<char> copy_{context_.device()};
};

}  // namespace tbe
