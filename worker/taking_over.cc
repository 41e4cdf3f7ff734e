// How a new job's model starts from that of another run.

#include <fmt/format.h>

#include "dense/shampoo/blocks.h"
#include "worker/model.h"

namespace tbe {

// Every rank reads the dense model for itself, since it is small.
void Model::take_dense_model(const Checkpoint& checkpoint, const Takeover& takeover,
                             const OptimizerConfig& optimizer) {
  Device& device = engine_.context().device();
  const auto take = [&](std::span<const float> from, float* to) {
    std::vector<float> values = device.download(to, takeover.places.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const int64_t place = takeover.places[i];
      if (place != Takeover::kFresh) values[i] = place == Takeover::kZero ? 0 : from[place];
    }
    device.upload(to, values.data(), values.size() * sizeof(float));
  };
  const Architecture& source = takeover.source;
  take(read_dense_parameters(checkpoint, source), dlrm_.parameters().values);

  const std::vector<LiveArray> arrays = dlrm_.optimizer().arrays();
  if (optimizer.type != OptimizerType::kShampoo) {
    if (arrays.empty()) return;
    const int64_t count = std::ssize(takeover.places);
    const int64_t states = arrays[0].shape.plan.rows / count;
    const std::vector<float> all =
        read_floats(checkpoint, arrays[0].shape.name, states * source.parameters);
    for (int64_t s = 0; s < states; ++s)
      take(std::span(all).subspan(s * source.parameters),
           reinterpret_cast<float*>(arrays[0].data) + s * count);
    return;
  }
  // The state of a matrix whose inputs have changed starts afresh.
  const std::vector own = shampoo::plan_blocks(optimizer, dlrm_.architecture().shapes(), 1);
  const std::vector theirs = shampoo::plan_blocks(optimizer, source.shapes(), 1);
  for (size_t b = 0; b < own.size(); ++b) {
    const auto same = std::ranges::find_if(theirs, [&](const shampoo::Block& block) {
      return block.parameter == takeover.same_shapes[own[b].parameter] &&
             block.offset == own[b].offset;
    });
    if (same == theirs.end() || arrays[b].data == nullptr) continue;
    const std::vector<float> state =
        read_floats(checkpoint, fmt::format("dense.shampoo.{}", same - theirs.begin()),
                    same->shape.state_size());
    device.upload(arrays[b].data, state.data(), state.size() * sizeof(float));
  }
}

std::pair<Loaded, Takeover> Model::take_over(const std::filesystem::path& path, const Job& job) {
  std::optional<Takeover> takeover;
  const auto read_dense = [&](const Checkpoint& checkpoint, bool /*stores*/) {
    engine_.context().peers().agree(
        "load", [&] { take_dense_model(checkpoint, takeover.value(), job.dense_optimizer); });
  };
  KnownCheckpoints unused;
  Loaded loaded =
      restore(engine_, path, unused,
              {.check = [&](const Manifest& manifest) { takeover.emplace(manifest, job); },
               .read_more = read_dense,
               .find = [](const auto& given) { return checkpoints_to_use(given); }},
              true);
  set_dense_clock();
  return {std::move(loaded), std::move(takeover).value()};
}

}  // namespace tbe
