// The shape of a job's dense model (docs/model.md).
//
// The bottom MLP turns the dense columns into one more vector, which is joined with the pooled
// ones. A DLRM adds the dot product of each pair of equal dim, and a DCNv2 passes them through its
// cross layers. The top MLP takes the result, and ends in one logit.
#pragma once

#include <cstdint>
#include <vector>

#include "config/job.h"
#include "tbe/shampoo.h"

namespace tbe {

struct Layer {
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool relu = true;
  bool has_biases = true;
  /// Where its [outputs, inputs] weights start among the parameters. Its biases follow them.
  int64_t weights = 0;

  int64_t biases() const { return weights + outputs * inputs; }
};

/// It computes x0 * up(down(x)) + x, element by element, where x0 is the joined vector.
struct CrossLayer {
  Layer down;
  Layer up;
};

/// Two or more vectors of one dim. The product of members i > j is in column
/// `first_dot + i (i - 1) / 2 + j` of the top MLP's input.
struct DotGroup {
  int64_t dim = 0;
  int64_t members = 0;
  /// The index of its first member in `Architecture::member_columns`.
  int64_t first_member = 0;
  int64_t first_dot = 0;
};

struct Architecture {
  explicit Architecture(const Job& job);

  std::vector<Layer> bottom;
  std::vector<CrossLayer> cross;
  std::vector<Layer> top;
  int64_t parameters = 0;

  /// The width of the bottom MLP's output (0 without dense columns), and of all pooled vectors.
  int64_t bottom_dim = 0;
  int64_t pooled_dim = 0;
  std::vector<DotGroup> groups;
  /// Where each group's vectors start in the top MLP's input.
  std::vector<int64_t> member_columns;

  bool is_contiguous(const DotGroup& group) const {
    const int64_t* columns = &member_columns[group.first_member];
    return columns[group.members - 1] - columns[0] == (group.members - 1) * group.dim;
  }
  /// All layers in the order of their parameters, each with its name in a checkpoint.
  std::vector<std::pair<std::string, Layer>> layers() const;
  /// The shapes of each layer's weights and biases, in the order of the parameters.
  std::vector<MatrixShape> shapes() const;
};

}  // namespace tbe
