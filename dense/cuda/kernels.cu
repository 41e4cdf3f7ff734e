#include "dense/cuda/kernels.h"
#include "kernels/cuda/launch.h"
#include "kernels/precision.h"

namespace tbe::cuda {
namespace {

TBE_KERNEL
activate_each(float* values, int64_t count, const float* biases, int64_t outputs, bool relu) {
  const Group thread;
  for (int64_t i = thread.first; i < count; i += thread.stride) {
    const float value = values[i] + biases[i % outputs];
    // The comparison is written so that a NaN survives and reaches the loss.
    values[i] = relu && value < 0 ? 0 : value;
  }
}

TBE_KERNEL mask_each(Tensor output, int64_t count) {
  const Group thread;
  for (int64_t i = thread.first; i < count; i += thread.stride) {
    output.gradient[i] = output.values[i] > 0 ? output.gradient[i] : 0;
  }
}

TBE_KERNEL set_each_to_one(float* values, int64_t count) {
  const Group thread;
  for (int64_t i = thread.first; i < count; i += thread.stride) values[i] = 1;
}

TBE_KERNEL narrow_each(uint16_t* to, const float* from, int64_t count) {
  const Group thread;
  for (int64_t i = thread.first; i < count; i += thread.stride) to[i] = Bf16Format::narrow(from[i]);
}

TBE_KERNEL cross_each(CrossArgs args) {
  const Group thread;
  for (int64_t i = thread.first; i < args.count; i += thread.stride) args.forward(i);
}

TBE_KERNEL uncross_each(CrossArgs args) {
  const Group thread;
  for (int64_t i = thread.first; i < args.count; i += thread.stride) args.backward(i);
}

__device__ void copy_together(float* to, const float* from, int64_t count) {
  for (int64_t i = threadIdx.x; i < count; i += kThreads) to[i] = from[i];
}

// 32 columns of 32 vectors. The padding puts each vector's column in a bank of its own.
using Tile = float[kWarp][kWarp + 1];
constexpr int kWarps = kThreads / kWarp;

// One sample's vectors of one dim, and their products.
struct Dots {
  DotGroup group;
  const int64_t* columns;
  float* joined;

  __device__ static int64_t of_pair(int64_t i, int64_t j) {
    return i > j ? i * (i - 1) / 2 + j : j * (j - 1) / 2 + i;
  }

  __device__ void load(Tile& tile, int64_t first_member, int64_t first_column) const {
    const int64_t column = first_column + threadIdx.x % kWarp;
    for (int m = threadIdx.x / kWarp; m < kWarp; m += kWarps) {
      const bool present = first_member + m < group.members && column < group.dim;
      tile[m][threadIdx.x % kWarp] = present ? joined[columns[first_member + m] + column] : 0;
    }
  }

  // Computes the products of the 32 vectors from `first_i` on with the 32 from `first_j` on. A
  // thread takes one j and every fourth i.
  __device__ void multiply(int64_t first_i, int64_t first_j) const {
    __shared__ Tile left;
    __shared__ Tile right;
    const int warp = threadIdx.x / kWarp;
    float sums[kWarp / kWarps] = {};
    for (int64_t first_column = 0; first_column < group.dim; first_column += kWarp) {
      load(left, first_i, first_column);
      load(right, first_j, first_column);
      __syncthreads();
      for (int c = 0; c < kWarp && first_column + c < group.dim; ++c) {
        for (int k = 0; k < kWarp / kWarps; ++k)
          sums[k] += left[warp + k * kWarps][c] * right[threadIdx.x % kWarp][c];
      }
      __syncthreads();
    }
    const int64_t j = first_j + threadIdx.x % kWarp;
    for (int k = 0; k < kWarp / kWarps; ++k) {
      const int64_t i = first_i + warp + k * kWarps;
      if (j < i && i < group.members) joined[group.first_dot + of_pair(i, j)] = sums[k];
    }
  }

  // Adds to each vector's gradient what its products give it.
  __device__ void add_gradients(float* gradient) const {
    const auto dim = static_cast<int>(group.dim);
    for (int element = threadIdx.x; element < group.members * dim; element += kThreads) {
      const int i = element / dim;
      const int c = element % dim;
      float sum = 0;
      for (int j = 0; j < group.members; ++j) {
        if (j != i) sum += gradient[group.first_dot + of_pair(i, j)] * joined[columns[j] + c];
      }
      gradient[columns[i] + c] += sum;
    }
  }
};

__device__ Dots dots_of(const InteractionArgs& args, int64_t group, int64_t sample) {
  return {args.groups[group], args.member_columns + args.groups[group].first_member,
          args.joined.values + sample * args.joined_dim};
}

// In the next two kernels, all threads of a block work on one sample.
TBE_KERNEL join_vectors(InteractionArgs args) {
  for (int64_t b = blockIdx.x; b < args.samples; b += gridDim.x) {
    float* joined = args.joined.values + b * args.joined_dim;
    copy_together(joined, args.bottom.values + b * args.bottom_dim, args.bottom_dim);
    copy_together(joined + args.bottom_dim, args.pooled.values + b * args.pooled_dim,
                  args.pooled_dim);
    __syncthreads();
    for (int64_t g = 0; g < args.group_count; ++g) {
      const Dots dots = dots_of(args, g, b);
      for (int64_t i = 0; i < dots.group.members; i += kWarp) {
        for (int64_t j = 0; j <= i; j += kWarp) dots.multiply(i, j);
      }
    }
  }
}

TBE_KERNEL split_gradient(InteractionArgs args) {
  for (int64_t b = blockIdx.x; b < args.samples; b += gridDim.x) {
    float* gradient = args.joined.gradient + b * args.joined_dim;
    for (int64_t g = 0; g < args.group_count; ++g) dots_of(args, g, b).add_gradients(gradient);
    __syncthreads();
    copy_together(args.bottom.gradient + b * args.bottom_dim, gradient, args.bottom_dim);
    copy_together(args.pooled.gradient + b * args.pooled_dim, gradient + args.bottom_dim,
                  args.pooled_dim);
  }
}

TBE_KERNEL add_losses(LossArgs args) {
  __shared__ double sums[kThreads];
  double sum = 0;
  const Group thread;
  for (int64_t b = thread.first; b < args.samples; b += thread.stride) sum += args.learn(b);
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int other = 1; other < kThreads; ++other) sum += sums[other];
  args.sums[blockIdx.x] += sum;
}

}  // namespace

void activate(const Queue& queue, const LayerArgs& args) {
  const int64_t count = args.samples * args.layer.outputs;
  launch(queue, {count}, activate_each, args.output.values, count,
         args.parameters.values + args.layer.biases(), args.layer.outputs, args.layer.relu);
}

void mask_gradient(const Queue& queue, const LayerArgs& args) {
  const int64_t count = args.samples * args.layer.outputs;
  launch(queue, {count}, mask_each, args.output, count);
}

void fill_with_ones(const Queue& queue, float* values, int64_t count) {
  launch(queue, {count}, set_each_to_one, values, count);
}

void narrow_to_bf16(const Queue& queue, uint16_t* to, const float* from, int64_t count) {
  launch(queue, {count}, narrow_each, to, from, count);
}

void cross_forward(const Queue& queue, const CrossArgs& args) {
  launch(queue, {args.count}, cross_each, args);
}

void cross_backward(const Queue& queue, const CrossArgs& args) {
  launch(queue, {args.count}, uncross_each, args);
}

void interact_forward(const Queue& queue, const InteractionArgs& args) {
  launch(queue, {args.samples * kThreads}, join_vectors, args);
}

void interact_backward(const Queue& queue, const InteractionArgs& args) {
  launch(queue, {args.samples * kThreads}, split_gradient, args);
}

void logistic_loss(const Queue& queue, const LossArgs& args) {
  launch(queue, {std::min<int64_t>(args.samples, kLossSums * kThreads)}, add_losses, args);
}

}  // namespace tbe::cuda
