// The dense model's forward pass alone, on the caller's thread. It needs no BLAS, whose calls cost
// more than one sample's arithmetic and whose threads are not ours to set in a server.
#pragma once

#include <span>
#include <vector>

#include "dense/architecture.h"
#include "dense/cpu/interactions.h"

namespace tbe::cpu {

/// A layer whose weights are cut into *panels* of some outputs. A panel has a row for each input.
struct PackedLayer {
  static constexpr int64_t kPanel = 64;
  /// The last panel is padded with zeros to a multiple of this.
  static constexpr int64_t kUnit = 16;

  PackedLayer(const Layer& layer, std::span<const float> parameters);
  int64_t width_of_panel(int64_t first) const {
    return std::min(kPanel, (shape.outputs - first + kUnit - 1) / kUnit * kUnit);
  }

  Layer shape;
  /// Each panel's biases come before its rows. All lines are aligned.
  struct alignas(64) Line {
    float values[kUnit];  // NOLINT(*-c-arrays)
  };
  std::vector<Line> panels;
};

/// Any threads may use it at once. A sample's logit does not depend on the others of its block.
class Inference {
 public:
  /// The most samples of one call.
  static constexpr int64_t kBlock = 64;

  /// What a thread keeps from call to call.
  struct Scratch {
    std::vector<float> joined;
    std::vector<float> crossed;
    std::vector<float> first;
    std::vector<float> second;
    std::vector<uint32_t> nonzero;
  };

  Inference(Architecture architecture, std::span<const float> parameters);

  /// Returns the logits, which last until the scratch is used again.
  const float* forward(int64_t samples, const float* dense, const float* pooled,
                       Scratch& scratch) const;

 private:
  const float* run(std::span<const PackedLayer> layers, int64_t samples, const float* input,
                   Scratch& scratch) const;

  Architecture architecture_;
  std::vector<PackedLayer> bottom_;
  /// Down and up, for each cross layer.
  std::vector<PackedLayer> cross_;
  std::vector<PackedLayer> top_;
  InteractionKernels interactions_{};
  void (*multiply_)(const PackedLayer&, int64_t, const float*, float*, uint32_t*) = nullptr;
};

}  // namespace tbe::cpu
