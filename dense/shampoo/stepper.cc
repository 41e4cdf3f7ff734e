#include "dense/shampoo/stepper.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "dense/cpu/blas.h"
#include "dense/shampoo/roots.h"

namespace tbe::shampoo {
namespace {

std::unique_ptr<Ops> make_ops(Device& device) {
#ifdef TBE_HAS_CUDA
  if (device.name() == "cuda") return make_cuda_ops(device);
#endif
  return make_cpu_ops(device);
}

}  // namespace

Stepper::Stepper(Context& context, const OptimizerConfig& config,
                 const std::vector<MatrixShape>& shapes)
    : context_(context),
      blocks_(plan_blocks(config, shapes, context.ranks())),
      ops_(make_ops(context.device())),
      order_(blocks_.size()),
      placed_(context.device(), blocks_.size()),
      rule_(context.device(), 1),
      their_directions_(context.ranks()),
      squares_(context.device()) {
  cpu::reserve_blas_buffers(context.hardware().host_threads);
  const int rank = context.rank();
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, {}, [&](size_t i) {
    return std::pair(blocks_[i].rank != rank, -blocks_[i].shape.elements());
  });
  for (const Block& block : blocks_)
    their_directions_[block.rank].size += block.shape.elements() * sizeof(float);
  std::vector<size_t> next;
  size_t floats = 0;
  for (Extent& extent : their_directions_) {
    next.push_back(floats);
    extent.offset = floats * sizeof(float);
    floats += extent.size / sizeof(float);
  }
  own_directions_.assign(context.ranks(), their_directions_[rank]);
  const size_t own = std::ranges::count(blocks_, rank, &Block::rank);
  directions_.reset(floats);
  scratch_.reset(BlockView::kScratchArrays * their_directions_[rank].size / sizeof(float));
  squares_.reset(own * kParts);

  float* scratch = scratch_.data();
  for (const size_t i : order_) {
    const Block& block = blocks_[i];
    BlockView view{.shape = block.shape, .stride = block.stride};
    view.direction = directions_.data() + next[block.rank];
    next[block.rank] += block.shape.elements();
    if (block.rank == rank) {
      state_size_ += block.shape.state_size();
      view.scratch = scratch;
      view.squares = squares_.data() + views_.size() * kParts;
      scratch += BlockView::kScratchArrays * block.shape.elements();
    }
    views_.push_back(view);
  }
}

BlockList Stepper::list_of(size_t count) const {
  BlockList list{rule_.data(), placed_.data(), std::span(bound_).first(count)};
  for (const BlockView& view : list.views) {
    list.most_dim = std::max({list.most_dim, view.shape.rows, view.shape.columns});
    list.most_elements = std::max(list.most_elements, view.shape.elements());
  }
  return list;
}

void Stepper::bind(std::span<const DenseParameter> parameters, float* state) {
  bound_.clear();
  size_t own = 0;
  for (size_t i = 0; i < views_.size(); ++i) {
    const Block& block = blocks_[order_[i]];
    const DenseParameter& parameter = parameters[block.parameter];
    if (parameter.gradient.empty()) continue;
    BlockView& view = bound_.emplace_back(views_[i]);
    view.weights = parameter.weights.data() + block.offset;
    view.gradient = parameter.gradient.data() + block.offset;
    if (block.rank != context_.rank()) continue;
    view.state = state + block.state_offset;
    ++own;
  }
  own_ = list_of(own);
  all_ = list_of(bound_.size());
  context_.device().upload(placed_.data(), bound_.data(), bound_.size() * sizeof(BlockView));
}

int64_t Stepper::update(const Optimizers& optimizer, const OptimizerConfig& config, int64_t& steps,
                        bool awaits_peers) {
  const cpu::SerialBlas serial;
  const bool has_blocks = !own_.views.empty();
  ops_->begin(optimizer, rule_.data());
  if (has_blocks) ops_->observe(own_);

  std::array<double, 1> failed{};
  if (is_root_step(config, ++steps)) {
    const Clock clock = context_.device().download(optimizer.clocks, 1).front();
    steps = clock.step;
    if (!clock.scalars.frozen() && is_root_step(config, steps)) {
      context_.peers().work_at_length("Shampoo's roots", [&](const Peers::Progress& progress) {
        failed[0] = static_cast<double>(recompute_roots(
            context_, own_.views, clock.scalars.correction2, config.preconditioner_eps, progress));
      });
      context_.peers().sum(failed);
    }
  }

  const bool preconditions = steps >= first_root_step(config);
  if (has_blocks && preconditions) ops_->precondition(own_);
  if (has_blocks) ops_->finish(own_, preconditions);
  context_.exchange().communicator().all_to_all(
      directions_.data(), own_directions_, directions_.data(), their_directions_, Stream::kCompute);
  if (awaits_peers && context_.ranks() > 1) context_.device().wait(Stream::kCompute);
  if (!all_.views.empty()) ops_->descend(all_);
  return std::llround(failed[0]);
}

}  // namespace tbe::shampoo
