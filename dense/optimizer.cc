#include "dense/optimizer.h"

#include <fmt/format.h>

#include "monitoring/families.h"
#include "tbe/functional.h"

namespace tbe {
namespace {

int64_t count_of(const std::vector<MatrixShape>& shapes) {
  int64_t count = 0;
  for (const MatrixShape& shape : shapes) count += shape.rows * shape.columns;
  return count;
}

}  // namespace

DenseOptimizer::DenseOptimizer(Context& context, const OptimizerConfig& config,
                               const std::vector<MatrixShape>& shapes, Tensor parameters)
    : context_(context),
      config_(config),
      parameters_(parameters),
      count_(count_of(shapes)),
      clocks_(context.device(), {config}),
      failures_(context.metrics().series(families::kFailedRoots)) {
  if (config.type != OptimizerType::kShampoo) {
    state_.reset(state_width(config.type, count_));
    return;
  }
  shampoo_ = std::make_unique<shampoo::Stepper>(context, config, shapes);
  state_.reset(shampoo_->state_size());
  std::vector<DenseParameter> each;
  size_t first = 0;
  for (const MatrixShape& shape : shapes) {
    const size_t size = shape.rows * shape.columns;
    each.push_back({{parameters.values + first, size}, {parameters.gradient + first, size}});
    first += size;
  }
  shampoo_->bind(each, state_.data());
}

void DenseOptimizer::step(const SkipFlag* skip_flag) {
  if (shampoo_) {
    const int64_t failed = shampoo_->update(clocks_.optimizers(skip_flag), config_, steps_at_most_);
    failed_roots_ += failed;
    failures_.Increment(static_cast<double>(failed));
    return;
  }
  context_.device().kernels().update_dense({.type = config_.type,
                                            .optimizer = clocks_.optimizers(skip_flag),
                                            .weights = parameters_.values,
                                            .gradient = parameters_.gradient,
                                            .state = state_.data(),
                                            .count = count_});
}

std::vector<LiveArray> DenseOptimizer::arrays() const {
  std::vector<LiveArray> all;
  if (shampoo_) {
    for (const shampoo::Block& block : shampoo_->blocks()) {
      float* own = block.rank == context_.rank() ? state_.data() + block.state_offset : nullptr;
      all.push_back({{fmt::format("dense.shampoo.{}", all.size()),
                      Dtype::kF32,
                      {block.shape.state_size(), 1, {block.rank}}},
                     reinterpret_cast<char*>(own),
                     sizeof(float)});
    }
  } else if (state_.size() > 0) {
    all.push_back(LiveArray::replicated("dense.state", state_.data(), std::ssize(state_), 1,
                                        context_.ranks()));
  }
  return all;
}

void DenseOptimizer::set_clock(const Clock& clock) {
  clocks_.write({clock});
  steps_at_most_ = clock.step;
}

}  // namespace tbe
