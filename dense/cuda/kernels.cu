#include "dense/cuda/kernels.h"
#include "kernels/cuda/launch.h"

namespace tbe::cuda {
namespace {

// A thread takes a few rows of one column.
Grid grid_of_cells(int64_t rows, int64_t columns) {
  return {columns, std::min<int64_t>((rows + 7) / 8, 2048)};
}

template <class Body>
__device__ void for_cells(int64_t rows, int64_t columns, const Body& body) {
  const Group thread;
  for (int64_t column = thread.first; column < columns; column += thread.stride) {
#pragma unroll 4
    for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) body(row, column);
  }
}

TBE_KERNEL round_each(const float* from, int64_t rows, int64_t columns, Rounded to) {
  for_cells(rows, columns, [&](int64_t row, int64_t column) {
    to.set(row, column, __ldg(from + row * columns + column));
  });
}

TBE_KERNEL activate_each(LayerArgs args, const float* biases, Rounded output) {
  for_cells(args.samples, args.layer.outputs, [&](int64_t row, int64_t column) {
    float& cell = args.output.values[row * args.layer.outputs + column];
    const float value = cell + __ldg(biases + column);
    // The comparison is written so that a NaN survives and reaches the loss.
    output.set(row, column, cell = args.layer.relu && value < 0 ? 0 : value);
  });
}

TBE_KERNEL mask_each(LayerArgs args, Rounded rounded, float* bias_parts) {
  const int64_t outputs = args.layer.outputs;
  const Group thread;
  for (int64_t column = thread.first; column < outputs; column += thread.stride) {
    float sum = 0;
#pragma unroll 4
    for (int64_t row = blockIdx.y; row < args.samples; row += gridDim.y) {
      const int64_t at = row * outputs + column;
      const float given = args.output.gradient[at];
      const bool passes = !args.layer.relu || __ldg(args.output.values + at) > 0;
      if (!passes && rounded.values == nullptr) args.output.gradient[at] = 0;
      rounded.set(row, column, passes ? given : 0);
      sum += passes ? given : 0;
    }
    bias_parts[blockIdx.y * outputs + column] = sum;
  }
}

constexpr int kThreadsOfBias = 8;

TBE_KERNEL add_bias_parts(const float* parts, int64_t count, int64_t outputs, float* gradient,
                          bool accumulates) {
  const Group group(kThreadsOfBias);
  for (int64_t column = group.first; column < outputs; column += group.stride) {
    float sum = 0;
    for (int64_t part = group.member; part < count; part += group.size)
      sum += parts[part * outputs + column];
    sum = group.sum(sum);
    if (group.member == 0) gradient[column] = accumulates ? gradient[column] + sum : sum;
  }
}

TBE_KERNEL cross_each(CrossArgs args, Rounded output) {
  for_cells(args.samples, args.width, [&](int64_t row, int64_t column) {
    output.set(row, column, args.forward(row * args.width + column));
  });
}

TBE_KERNEL uncross_each(CrossArgs args) {
  const Group thread;
  for (int64_t i = thread.first; i < args.samples * args.width; i += thread.stride)
    args.backward(i);
}

// The place of a joined column among the bottom MLP's outputs or the pooled vectors.
__device__ float* source_of(const InteractionArgs& args, float* bottom, float* pooled, int64_t row,
                            int64_t column) {
  return column < args.bottom_dim ? bottom + row * args.bottom_dim + column
                                  : pooled + row * args.pooled_dim + (column - args.bottom_dim);
}

TBE_KERNEL join_each(InteractionArgs args, DotRoom room, Rounded joined) {
  for_cells(args.samples, args.bottom_dim + args.pooled_dim, [&](int64_t row, int64_t column) {
    const float value = __ldg(source_of(args, args.bottom.values, args.pooled.values, row, column));
    args.joined.values[row * args.joined_dim + column] = value;
    joined.set(row, column, value);
    if (const int64_t place = __ldg(room.vector_of_column + column); place >= 0)
      room.vectors.values[row * room.vector_floats + place] = value;
  });
}

TBE_KERNEL take_each_dot(InteractionArgs args, DotRoom room, Rounded joined) {
  const int64_t first = args.bottom_dim + args.pooled_dim;
  for_cells(args.samples, args.joined_dim - first, [&](int64_t row, int64_t dot) {
    const float value = __ldg(room.pairs + row * room.pair_floats + __ldg(room.pair_of_dot + dot));
    args.joined.values[row * args.joined_dim + first + dot] = value;
    joined.set(row, first + dot, value);
  });
}

TBE_KERNEL spread_each_dot(InteractionArgs args, DotRoom room) {
  for_cells(args.samples, room.pair_floats, [&](int64_t row, int64_t pair) {
    const int64_t column = __ldg(room.column_of_pair + pair);
    room.pairs[row * room.pair_floats + pair] =
        column < 0 ? 0 : __ldg(args.joined.gradient + row * args.joined_dim + column);
  });
}

TBE_KERNEL split_each(InteractionArgs args, DotRoom room) {
  for_cells(args.samples, args.bottom_dim + args.pooled_dim, [&](int64_t row, int64_t column) {
    const int64_t place = __ldg(room.vector_of_column + column);
    *source_of(args, args.bottom.gradient, args.pooled.gradient, row, column) =
        __ldg(args.joined.gradient + row * args.joined_dim + column) +
        (place < 0 ? 0 : __ldg(room.vectors.gradient + row * room.vector_floats + place));
  });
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

void round_matrix(const Queue& queue, const float* from, int64_t rows, int64_t columns,
                  Rounded to) {
  launch(queue, grid_of_cells(rows, columns), round_each, from, rows, columns, to);
}

void activate(const Queue& queue, const LayerArgs& args, Rounded output) {
  launch(queue, grid_of_cells(args.samples, args.layer.outputs), activate_each, args,
         args.parameters.values + args.layer.biases(), output);
}

void go_back_through_activation(const Queue& queue, const LayerArgs& args, Rounded rounded,
                                float* bias_parts) {
  const Layer& layer = args.layer;
  const int64_t parts = std::min((args.samples + 15) / 16, kBiasParts);
  launch(queue, {layer.outputs, parts}, mask_each, args, rounded, bias_parts);
  launch(queue, {layer.outputs * kThreadsOfBias}, add_bias_parts, bias_parts, parts, layer.outputs,
         args.parameters.gradient + layer.biases(), args.accumulates);
}

void join_vectors(const Queue& queue, const InteractionArgs& args, const DotRoom& room,
                  Rounded joined) {
  launch(queue, grid_of_cells(args.samples, args.bottom_dim + args.pooled_dim), join_each, args,
         room, joined);
}

void take_dots(const Queue& queue, const InteractionArgs& args, const DotRoom& room,
               Rounded joined) {
  launch(queue, grid_of_cells(args.samples, room.pair_floats / 2), take_each_dot, args, room,
         joined);
}

void spread_dots(const Queue& queue, const InteractionArgs& args, const DotRoom& room) {
  launch(queue, grid_of_cells(args.samples, room.pair_floats), spread_each_dot, args, room);
}

void split_gradient(const Queue& queue, const InteractionArgs& args, const DotRoom& room) {
  launch(queue, grid_of_cells(args.samples, args.bottom_dim + args.pooled_dim), split_each, args,
         room);
}

void cross_forward(const Queue& queue, const CrossArgs& args, Rounded output) {
  launch(queue, grid_of_cells(args.samples, args.width), cross_each, args, output);
}

void cross_backward(const Queue& queue, const CrossArgs& args) {
  launch(queue, {args.samples * args.width}, uncross_each, args);
}

void logistic_loss(const Queue& queue, const LossArgs& args) {
  launch(queue, {std::min<int64_t>(args.samples, kLossSums * kThreads)}, add_losses, args);
}

}  // namespace tbe::cuda
