// The tables that are split by columns, if their updates need sums over whole rows. All slices of a
// table get the same ids, and so can exchange their shares of those sums by place.
#pragma once

#include <span>
#include <vector>

#include "runtime/device/upload.h"
#include "runtime/tables/table_store.h"

namespace tbe {

class Slices {
 public:
  /// `config` must outlive it, and may change.
  Slices(Context& context, const TableStore& tables, const Config& config, const Plan& plan);

  /// Before the first stage: makes slots for the rows of these blocks, which lie in host memory.
  /// Returns what the work's `summed` is to be.
  const SummedRows* make_slots(std::span<const Block> blocks);
  /// Collective. The second stage.
  void update();

 private:
  /// Tables share an exchange if their ranks are the same, or have none in common.
  struct Round {
    std::vector<size_t> tables;
    /// By rank: the ranks of the table that it has a slice of, in order.
    std::vector<std::vector<int>> teams;
    /// Where this rank's team has its shares in `floats_`, for each of the two passes.
    std::array<Extent, 2> first_share{};
  };

  void add_to_round(size_t table, std::vector<int> ranks);
  /// The numbers for each slot that a table exchanges in a pass.
  int64_t numbers_of(size_t table, RowPass pass) const;
  void place_slots(float* floats, size_t& used);
  void place_shares(Round& round, RowPass pass, float* floats, size_t& used);
  void exchange(const Round& round, RowPass pass);

  Context& context_;
  const TableStore& tables_;
  const Config& config_;
  std::vector<Round> rounds_;
  /// By table: its ids in the present update, and its slots.
  std::vector<int64_t> ids_;
  std::vector<SummedRows> summed_;
  Upload<SummedRows> on_device_{context_.device()};
  SummedBatch batch_;
  Buffer<float> floats_{context_.device()};
  std::vector<Extent> to_;
  std::vector<Extent> from_;
};

}  // namespace tbe
