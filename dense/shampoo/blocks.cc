#include "dense/shampoo/blocks.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

namespace tbe::shampoo {
namespace {

constexpr int64_t kMaxBlocks = 1 << 16;

// Assigns the costliest block first, each to the rank with the least cost so far.
void assign_ranks(std::vector<Block>& blocks, const OptimizerConfig& config, int ranks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return cost_of(blocks[i].shape, config); });
  std::vector<double> costs(ranks);
  for (const size_t i : order) {
    blocks[i].rank = static_cast<int>(std::ranges::min_element(costs) - costs.begin());
    costs[blocks[i].rank] += cost_of(blocks[i].shape, config);
  }
  std::vector<int64_t> sizes(ranks);
  for (Block& block : blocks) {
    block.state_offset = sizes[block.rank];
    sizes[block.rank] += block.shape.state_size();
  }
}

}  // namespace

// Roots take about as long as 60 n^3 operations.
double cost_of(const BlockShape& shape, const OptimizerConfig& config) {
  double cost = 0;
  for (const int64_t side : {shape.columns, shape.left_dim()}) {
    const auto n = static_cast<double>(side);
    cost += 3 * n * static_cast<double>(shape.elements()) +
            60 * n * n * n / static_cast<double>(config.precondition_frequency);
  }
  // Each float of state passes through memory, too.
  return cost + 20 * static_cast<double>(shape.state_size());
}

std::vector<Block> plan_blocks(const OptimizerConfig& config,
                               const std::vector<MatrixShape>& shapes, int ranks) {
  const int64_t most = config.max_preconditioner_dim;
  std::vector<Block> blocks;
  for (int64_t p = 0; p < std::ssize(shapes); ++p) {
    auto [rows, columns] = shapes[p];
    if (std::min(rows, columns) < 0 || std::max(rows, columns) > INT32_MAX)
      throw ConfigError(fmt::format("parameter {} cannot be {} x {}", p, rows, columns));
    if (columns == 1) std::swap(rows, columns);
    for (int64_t row = 0; row < rows; row += most) {
      for (int64_t column = 0; column < columns; column += most) {
        if (std::ssize(blocks) == kMaxBlocks) {
          throw ConfigError(
              fmt::format("Shampoo takes at most {} blocks: raise max_preconditioner_dim from {}",
                          kMaxBlocks, most));
        }
        blocks.push_back(
            {.shape = {std::min(most, rows - row), std::min(most, columns - column), rows == 1},
             .parameter = p,
             .offset = row * columns + column,
             .stride = columns});
      }
    }
  }
  assign_ranks(blocks, config, ranks);
  return blocks;
}

int64_t first_root_step(const OptimizerConfig& config) {
  return config.start_preconditioning_step > 0 ? config.start_preconditioning_step
                                               : config.precondition_frequency;
}

bool is_root_step(const OptimizerConfig& config, int64_t step) {
  const int64_t first = first_root_step(config);
  return step == first || (step > first && step % config.precondition_frequency == 0);
}

}  // namespace tbe::shampoo
