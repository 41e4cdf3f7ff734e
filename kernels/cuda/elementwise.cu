// The kernels in which no thread depends on another.

#include "kernels/cuda/launch.h"
#include "kernels/cuda/table_kernels.h"
#include "optim/scalar_rules.h"

namespace tbe::cuda {
namespace {

TBE_KERNEL advance_each(Optimizers optimizers) {
  const Group thread;
  for (int i = thread.first; i < optimizers.count; i += thread.stride) optimizers.begin(i);
}

template <class Rule>
TBE_KERNEL update_each(DenseUpdate args) {
  const StepScalars scalars = args.optimizer.clocks->scalars;
  if (scalars.frozen()) return;
  const Group thread;
  for (int64_t i = thread.first; i < args.count; i += thread.stride) {
    float* state = Rule::kElementStates > 0 ? args.state + i : nullptr;
    args.weights[i] = scalar::update_at<Rule>(scalars, {scalars.learning_rate}, scalars.keep,
                                              args.gradient[i], args.weights[i], state, args.count);
  }
}

TBE_KERNEL initialize_rows(Initializer args) {
  const Group group(group_size(args.shard.dim));
  for (int64_t row = group.first; row < args.shard.rows; row += group.stride)
    args.fill(row, {group.member, group.size});
}

TBE_KERNEL settle_each_row(Shard shard) {
  const Group thread;
  for (int64_t row = thread.first; row < shard.rows; row += thread.stride) shard.settle(row);
}

TBE_KERNEL convert_each(Conversion args) {
  const Group thread;
  for (int64_t i = thread.first; i < args.count; i += thread.stride) args.convert(i);
}

TBE_KERNEL fill_each_with_nan(const volatile int* flag, float* values, int64_t count) {
  if (*flag == 0) return;
  const Group thread;
  for (int64_t i = thread.first; i < count; i += thread.stride) values[i] = NAN;
}

TBE_KERNEL copy_each_row(RowCopy args) {
  const Group group(group_size(args.shard.dim));
  for (int64_t i = group.first; i < args.count; i += group.stride)
    args.copy(i, {group.member, group.size});
}

template <class Unit>
TBE_KERNEL copy_each_unit(StridedCopy args) {
  const auto units = static_cast<int64_t>(args.width / sizeof(Unit));
  const Group group(group_size(units));
  for (int64_t row = group.first; row < args.rows; row += group.stride) {
    const auto* from = reinterpret_cast<const Unit*>(args.source(row));
    auto* to = reinterpret_cast<Unit*>(args.target(row));
    for (int64_t i = group.member; i < units; i += group.size) to[i] = from[i];
  }
}

TBE_KERNEL
shift_each_block(LookupBatch work, int64_t shift, Block* shifted) {
  const Group thread;
  for (int b = thread.first; b < work.block_count; b += thread.stride) {
    shifted[b] = work.blocks[b];
    shifted[b].vectors += shift;
  }
}

}  // namespace

void advance_clocks(const Queue& queue, const Optimizers& optimizers) {
  launch(queue, {optimizers.count}, advance_each, optimizers);
}

void CudaKernels::update_dense(const DenseUpdate& args) {
  const Queue queue = device_.queue();
  advance_clocks(queue, args.optimizer);
  scalar::with_rule(
      args.type, [&]<class Rule>(Rule) { launch(queue, {args.count}, update_each<Rule>, args); });
}

void CudaKernels::initialize(const Initializer& args) {
  const Shard& shard = args.shard;
  if (shard.rows > 0)
    launch(device_.queue(), {shard.rows * group_size(shard.dim)}, initialize_rows, args);
}

void CudaKernels::copy_rows(const RowCopy& args) {
  if (args.count > 0)
    launch(device_.queue(), {args.count * group_size(args.shard.dim)}, copy_each_row, args);
}

void CudaDevice::copy_strided(const StridedCopy& args) {
  const bool words = (reinterpret_cast<intptr_t>(args.from) | reinterpret_cast<intptr_t>(args.to) |
                      args.from_stride | args.to_stride | args.width) %
                         4 ==
                     0;
  if (args.rows == 0) return;
  launch(queue(), {args.rows * group_size(args.width / (words ? 4 : 1))},
         words ? copy_each_unit<uint32_t> : copy_each_unit<char>, args);
}

void CudaKernels::settle(const Shard& shard) {
  launch(device_.queue(), {shard.rows}, settle_each_row, shard);
}

void CudaKernels::convert(const Conversion& args) {
  if (args.count > 0) launch(device_.queue(), {args.count}, convert_each, args);
}

void shift_blocks(const Queue& queue, const LookupBatch& work, int64_t shift, Block* shifted) {
  launch(queue, {work.block_count}, shift_each_block, work, shift, shifted);
}

// One block is enough, since nearly always it only reads the flag, across the bus.
void fill_with_nan_if(const Queue& queue, const int* flag, float* values, int64_t count) {
  launch(queue, {kThreads}, fill_each_with_nan, flag, values, count);
}

cudaError_t load_a_kernel() {
  cudaFuncAttributes attributes{};
  const cudaError_t status =
      cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(advance_each));
  cudaGetLastError();
  return status;
}

}  // namespace tbe::cuda
