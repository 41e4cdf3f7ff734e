#include "dense/footprint.h"

#include <algorithm>

#include "dense/shampoo/blocks.h"
#include "dense/shampoo/rule.h"
#include "kernels/buffer.h"
#include "tbe/functional.h"

namespace tbe {
namespace {

double optimizer_bytes(const OptimizerConfig& config, const Architecture& architecture,
                       const Cluster& cluster) {
  if (config.type != OptimizerType::kShampoo)
    return sizeof(float) * static_cast<double>(state_width(config.type, architecture.parameters));
  std::vector<int64_t> floats(cluster.ranks);
  int64_t most_dim = 0;
  for (const auto& block : shampoo::plan_blocks(config, architecture.shapes(), cluster.ranks)) {
    const shampoo::BlockShape& shape = block.shape;
    floats[block.rank] +=
        shape.state_size() + shampoo::BlockView::kScratchArrays * shape.elements();
    most_dim = std::max({most_dim, shape.rows, shape.columns});
  }
  // Every rank holds all directions. A thread that computes a root holds its factor in float32, and
  // three matrices of that size in float64.
  const auto root_bytes =
      static_cast<double>((sizeof(float) + 3 * sizeof(double)) * most_dim * most_dim);
  return sizeof(float) * static_cast<double>(std::ranges::max(floats) + architecture.parameters) +
         (cluster.on_gpus ? 0 : cluster.threads * root_bytes);
}

// The matrices of the dot products, and in bf16 a twin of each operand.
double gpu_scratch_bytes(ProductPrecision precision, const Architecture& architecture,
                         int64_t capacity) {
  int64_t floats = 0;
  for (const DotGroup& group : architecture.groups)
    floats += capacity * group.members *
              (group.members + (architecture.is_contiguous(group) ? 0 : 2 * group.dim));
  int64_t halves = capacity * (rounded_stride(widest_output(architecture)) +
                               rounded_stride(architecture.bottom_dim));
  for (const auto& [name, layer] : architecture.layers())
    halves += (capacity + layer.outputs) * rounded_stride(layer.inputs);
  return static_cast<double>(4 * floats + (precision == ProductPrecision::kBf16 ? 2 * halves : 0));
}

// On a CPU, the rounded copies of a layer's input, of its weights and of its output's gradient.
double operand_bytes(ProductPrecision precision, const Architecture& architecture,
                     int64_t capacity) {
  int64_t widest = 0;
  int64_t weights = 0;
  for (const auto& [name, layer] : architecture.layers()) {
    widest = std::max({widest, layer.inputs, layer.outputs});
    weights = std::max(weights, layer.inputs * layer.outputs);
  }
  return precision == ProductPrecision::kFp32
             ? 0
             : kBufferHeadroom * sizeof(float) *
                   static_cast<double>(2 * capacity * widest + weights);
}

}  // namespace

int64_t widest_output(const Architecture& architecture) {
  int64_t widest = 0;
  for (const auto& [name, layer] : architecture.layers()) widest = std::max(widest, layer.outputs);
  return widest;
}

int64_t activation_floats(const Architecture& architecture, int64_t capacity) {
  int64_t per_sample = architecture.pooled_dim + architecture.top.front().inputs;
  for (const auto& [name, layer] : architecture.layers()) per_sample += layer.outputs;
  for (const CrossLayer& layer : architecture.cross) per_sample += layer.up.outputs;
  return 2 * padded(capacity) * per_sample;
}

double dense_bytes(const Job& job, int64_t capacity, const Cluster& cluster) {
  const Architecture architecture(job);
  return sizeof(float) * (3 * static_cast<double>(architecture.parameters) +
                          static_cast<double>(activation_floats(architecture, capacity))) +
         optimizer_bytes(job.dense_optimizer, architecture, cluster) +
         (cluster.on_gpus ? gpu_scratch_bytes : operand_bytes)(job.model.precision, architecture,
                                                               capacity);
}

DenseCost dense_cost(const Job& job, int64_t samples, int ranks) {
  const Architecture architecture(job);
  const auto parameters = static_cast<double>(architecture.parameters);
  double products = parameters;
  // Dot products are too short to reach a quarter of a matrix product's speed.
  for (const DotGroup& group : architecture.groups)
    products += 2 * static_cast<double>(group.members * (group.members - 1) * group.dim);
  // Backward has two products for each one of forward.
  DenseCost cost{.flops = 6 * products * static_cast<double>(samples),
                 .traffic = 3.0 * sizeof(float) *
                            static_cast<double>(activation_floats(architecture, samples)),
                 .sent = 2 * sizeof(float) * parameters * (ranks - 1) / ranks,
                 .exchanges = 3};
  const OptimizerConfig& optimizer = job.dense_optimizer;
  if (optimizer.type != OptimizerType::kShampoo) {
    cost.traffic += sizeof(float) *
                    (3 * parameters +
                     2 * static_cast<double>(state_width(optimizer.type, architecture.parameters)));
  } else {
    std::vector<double> flops(ranks);
    for (const shampoo::Block& block :
         shampoo::plan_blocks(optimizer, architecture.shapes(), ranks))
      flops[block.rank] += shampoo::cost_of(block.shape, optimizer);
    cost.flops += std::ranges::max(flops);
    // The directions are gathered, which is half of an all-reduce.
    cost.sent *= 1.5;
    ++cost.exchanges;
  }
  // An H100's peaks are 67, 495 and 989 TFLOP/s. Only the layers' products gain.
  const double speed_up = job.model.precision == ProductPrecision::kBf16   ? 989.0 / 67
                          : job.model.precision == ProductPrecision::kTf32 ? 495.0 / 67
                                                                           : 1;
  cost.on_tensor_cores -=
      6 * parameters * static_cast<double>(samples) * (1 - 1 / speed_up) / cost.flops;
  return cost;
}

}  // namespace tbe
