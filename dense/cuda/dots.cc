#include "dense/cuda/dots.h"

namespace tbe::cuda {

Dots::Dots(Device& device, const Cublas& cublas, const Architecture& architecture, int64_t capacity)
    : cublas_(cublas), floats_(device), maps_(device) {
  const int64_t first_dot = architecture.bottom_dim + architecture.pooled_dim;
  // The places of all joined columns: first of the vectors, and then of the dot products.
  std::vector<int64_t> places(architecture.top.front().inputs, -1);
  const int64_t joined_dim = std::ssize(places);
  for (const DotGroup& group : architecture.groups) {
    const int64_t* columns = &architecture.member_columns[group.first_member];
    const bool in_place = architecture.is_contiguous(group);
    groups_.push_back({group.members, group.dim, in_place,
                       in_place ? columns[0] : room_.vector_floats, room_.pair_floats});
    for (int64_t i = 0; i < group.members; ++i) {
      for (int64_t c = 0; c < group.dim && !in_place; ++c)
        places[columns[i] + c] = room_.vector_floats++;
      for (int64_t j = 0; j < group.members; ++j, ++room_.pair_floats) {
        const auto [low, high] = std::minmax(i, j);
        const int64_t column = group.first_dot + high * (high - 1) / 2 + low;
        places.push_back(i == j ? -1 : column);
        if (i > j) places[column] = room_.pair_floats;
      }
    }
  }
  maps_ = Buffer(device, places);
  room_.vector_of_column = maps_.data();
  room_.pair_of_dot = maps_.data() + first_dot;
  room_.column_of_pair = maps_.data() + joined_dim;
  floats_.reset(capacity * (room_.pair_floats + 2 * room_.vector_floats));
  room_.pairs = floats_.data();
  room_.vectors.values = room_.pairs + capacity * room_.pair_floats;
  room_.vectors.gradient = room_.vectors.values + capacity * room_.vector_floats;
}

void Dots::forward(const Queue& queue, const InteractionArgs& args, Rounded joined) const {
  join_vectors(queue, args, room_, joined);
  for (const auto& [count, dim, in_place, first, first_pair] : groups_) {
    const float* vectors = (in_place ? args.joined : room_.vectors).values + first;
    const int64_t step = in_place ? args.joined_dim : room_.vector_floats;
    cublas_.multiply_each(args.samples, {step, step, room_.pair_floats}, count, count, dim,
                          {vectors, dim}, {vectors, dim, CUBLAS_OP_T}, room_.pairs + first_pair,
                          false);
  }
  if (!groups_.empty()) take_dots(queue, args, room_, joined);
}

void Dots::backward(const Queue& queue, const InteractionArgs& args) const {
  if (!groups_.empty()) spread_dots(queue, args, room_);
  for (const auto& [count, dim, in_place, first, first_pair] : groups_) {
    const Tensor vectors = in_place ? args.joined : room_.vectors;
    const int64_t step = in_place ? args.joined_dim : room_.vector_floats;
    cublas_.multiply_each(args.samples, {room_.pair_floats, step, step}, count, dim, count,
                          {room_.pairs + first_pair, count}, {vectors.values + first, dim},
                          vectors.gradient + first, in_place);
  }
  split_gradient(queue, args, room_);
}

}  // namespace tbe::cuda
