#include "dense/cpu/inference.h"

#include <algorithm>

#include "kernels/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dense/cpu/inference.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// Some columns of a panel, from the layer's output `first` on.
struct Strip {
  const PackedLayer& layer;
  const float* biases;
  int64_t stride;
  int64_t first;
};

// The sums of a few samples and vectors stay in registers while the inputs `used` go by.
template <int64_t kSamples, int64_t kVectors, class Used>
HWY_INLINE void multiply_tile(const Strip& strip, const float* input, float* output, int64_t count,
                              const Used& used) {
  const Layer& shape = strip.layer.shape;
  Vector sums[kSamples][kVectors];
  for (auto& of_sample : sums) {
    for (int64_t v = 0; v < kVectors; ++v) of_sample[v] = Whole::load(strip.biases + v * kLanes);
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t k = used(i);
    const float* weights = strip.biases + (k + 1) * strip.stride;
    for (int64_t s = 0; s < kSamples; ++s) {
      const Vector value = splat(input[s * shape.inputs + k]);
      for (int64_t v = 0; v < kVectors; ++v)
        sums[s][v] = hn::MulAdd(value, Whole::load(weights + v * kLanes), sums[s][v]);
    }
  }
  for (int64_t s = 0; s < kSamples; ++s) {
    for (int64_t v = 0; v < kVectors; ++v) {
      const int64_t column = strip.first + v * kLanes;
      const Vector sum =
          shape.relu ? hn::IfThenZeroElse(hn::Lt(sums[s][v], splat(0)), sums[s][v]) : sums[s][v];
      if (column < shape.outputs)
        Part{std::min(kLanes, shape.outputs - column)}.store(sum,
                                                             output + s * shape.outputs + column);
    }
  }
}

template <int64_t kSamples, class Used>
HWY_INLINE void multiply_panel(Strip strip, const float* input, float* output, int64_t count,
                               const Used& used) {
  constexpr int64_t kWide = std::min<int64_t>(PackedLayer::kPanel / kLanes, kSamples == 1  ? 8
                                                                            : kLanes == 16 ? 4
                                                                                           : 2);
  const int64_t end = std::min(strip.first + strip.stride, strip.layer.shape.outputs);
  for (int64_t taken = 0; strip.first < end; strip.first += taken, strip.biases += taken) {
    taken = strip.first + kWide * kLanes <= end ? kWide * kLanes : kLanes;
    taken > kLanes ? multiply_tile<kSamples, kWide>(strip, input, output, count, used)
                   : multiply_tile<kSamples, 1>(strip, input, output, count, used);
  }
}

// One sample is bound by the reading of the weights, so it passes over the inputs that are 0.
void multiply(const PackedLayer& layer, int64_t samples, const float* input, float* output,
              uint32_t* nonzero) {
  constexpr int64_t kTogether = 4;
  const int64_t inputs = layer.shape.inputs;
  const int64_t outputs = layer.shape.outputs;
  const auto strip_at = [&](int64_t first) {
    return Strip{layer, layer.panels[first / PackedLayer::kUnit * (inputs + 1)].values,
                 layer.width_of_panel(first), first};
  };
  const int64_t grouped = samples / kTogether * kTogether;
  for (int64_t first = 0; first < outputs; first += PackedLayer::kPanel) {
    for (int64_t s = 0; s < grouped; s += kTogether)
      multiply_panel<kTogether>(strip_at(first), input + s * inputs, output + s * outputs, inputs,
                                std::identity());
  }
  for (int64_t s = grouped; s < samples; ++s) {
    int64_t count = 0;
    for (int64_t k = 0; k < inputs; ++k) {
      nonzero[count] = static_cast<uint32_t>(k);
      count += input[s * inputs + k] != 0 ? 1 : 0;
    }
    for (int64_t first = 0; first < outputs; first += PackedLayer::kPanel)
      multiply_panel<1>(strip_at(first), input + s * inputs, output + s * outputs, count,
                        [=](int64_t i) { return nonzero[i]; });
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tbe::cpu {
namespace {

template <class T>
T* room_in(std::vector<T>& values, int64_t count) {
  if (std::ssize(values) < count) values.resize(count);
  return values.data();
}

}  // namespace

PackedLayer::PackedLayer(const Layer& layer, std::span<const float> parameters)
    : shape(layer), panels((layer.outputs + kUnit - 1) / kUnit * (layer.inputs + 1)) {
  for (int64_t o = 0; o < layer.outputs; ++o) {
    const int64_t first = o / kPanel * kPanel;
    const int64_t lines = width_of_panel(first) / kUnit;
    Line* column = &panels[first / kUnit * (layer.inputs + 1) + (o - first) / kUnit];
    column->values[o % kUnit] = layer.has_biases ? parameters[layer.biases() + o] : 0;
    for (int64_t k = 0; k < layer.inputs; ++k)
      column[(k + 1) * lines].values[o % kUnit] = parameters[layer.weights + o * layer.inputs + k];
  }
}

Inference::Inference(Architecture architecture, std::span<const float> parameters)
    : architecture_(std::move(architecture)) {
  for (const Layer& layer : architecture_.bottom) bottom_.emplace_back(layer, parameters);
  for (const auto& [down, up] : architecture_.cross) {
    cross_.emplace_back(down, parameters);
    cross_.emplace_back(up, parameters);
  }
  for (const Layer& layer : architecture_.top) top_.emplace_back(layer, parameters);
  const Simd simd = supported_simd().front();
  interactions_ = interaction_kernels(simd);
  multiply_ = TBE_CHOOSE_TARGET(simd, multiply);
}

// The result lies in `scratch.first`.
const float* Inference::run(std::span<const PackedLayer> layers, int64_t samples,
                            const float* input, Scratch& scratch) const {
  for (const PackedLayer& layer : layers) {
    multiply_(layer, samples, input, room_in(scratch.second, samples * layer.shape.outputs),
              room_in(scratch.nonzero, layer.shape.inputs));
    std::swap(scratch.first, scratch.second);
    input = scratch.first.data();
  }
  return input;
}

const float* Inference::forward(int64_t samples, const float* dense, const float* pooled,
                                Scratch& scratch) const {
  const int64_t width = architecture_.top.front().inputs;
  float* joined = room_in(scratch.joined, samples * width);
  const InteractionArgs args{.groups = architecture_.groups.data(),
                             .group_count = std::ssize(architecture_.groups),
                             .member_columns = architecture_.member_columns.data(),
                             .bottom_dim = architecture_.bottom_dim,
                             .pooled_dim = architecture_.pooled_dim,
                             .joined_dim = width,
                             .bottom = {const_cast<float*>(run(bottom_, samples, dense, scratch))},
                             .pooled = {const_cast<float*>(pooled)},
                             .joined = {joined}};
  interactions_.forward(args, 0, samples, room_in(scratch.second, width + PackedLayer::kUnit));
  const float* input = joined;
  for (size_t layer = 0; layer < cross_.size(); layer += 2) {
    const float* mixed = run(std::span(cross_).subspan(layer, 2), samples, input, scratch);
    float* crossed = room_in(scratch.crossed, samples * width);
    for (int64_t i = 0; i < samples * width; ++i) crossed[i] = joined[i] * mixed[i] + input[i];
    input = crossed;
  }
  return run(top_, samples, input, scratch);
}

}  // namespace tbe::cpu
#endif
