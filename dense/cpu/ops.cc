#include "dense/ops.h"

#include <algorithm>

#include "dense/cpu/blas.h"
#include "dense/cpu/interactions.h"
#include "dense/rounding.h"
#include "kernels/buffer.h"
#include "kernels/cpu/device.h"

namespace tbe {
namespace {

using cpu::multiply;

class CpuDenseOps final : public DenseOps {
 public:
  CpuDenseOps(cpu::CpuDevice& device, ProductPrecision precision)
      : precision_(precision),
        pool_(device.thread_pool()),
        kernels_(cpu::interaction_kernels(device.target())),
        scratch_(device),
        rounded_inputs_(device),
        rounded_weights_(device),
        rounded_gradient_(device) {
    cpu::reserve_blas_buffers(pool_.threads());
  }

  void layer_forward(const LayerArgs& args) override {
    const Layer& layer = args.layer;
    const int64_t in = layer.inputs;
    const int64_t out = layer.outputs;
    const float* x = rounded(args.input.values, args.samples * in, rounded_inputs_);
    const float* w = rounded(args.parameters.values + layer.weights, in * out, rounded_weights_);
    parallel_for(args.samples, in * out, [&](int64_t begin, int64_t end, int /*thread*/) {
      float* y = args.output.values + begin * out;
      for (int64_t b = 0; b < end - begin && layer.has_biases; ++b) {
        std::copy_n(args.parameters.values + layer.biases(), out, y + b * out);
      }
      multiply(end - begin, out, in, {x + begin * in, in}, {w, in, CblasTrans},
               layer.has_biases ? 1 : 0, y, out);
      if (!layer.relu) return;
      // The comparison is written so that a NaN survives and reaches the loss.
      for (int64_t i = 0; i < (end - begin) * out; ++i) y[i] = y[i] < 0 ? 0 : y[i];
    });
  }

  void layer_backward(const LayerArgs& args) override {
    const Layer& layer = args.layer;
    const int64_t in = layer.inputs;
    const int64_t out = layer.outputs;
    const float* y = args.output.values;
    float* dy = args.output.gradient;
    const float* x = rounded(args.input.values, args.samples * in, rounded_inputs_);
    const float* w = rounded(args.parameters.values + layer.weights, in * out, rounded_weights_);
    float* operand =
        precision_ == ProductPrecision::kFp32 ? dy : rounded_gradient_.reserve(args.samples * out);
    parallel_for(args.samples, in * out, [&](int64_t begin, int64_t end, int /*thread*/) {
      if (layer.relu) {
        for (int64_t i = begin * out; i < end * out; ++i) dy[i] = y[i] > 0 ? dy[i] : 0;
      }
      if (operand != dy) round_into(operand, dy, begin * out, end * out);
      if (args.input.gradient == nullptr) return;
      multiply(end - begin, in, out, {operand + begin * out, out}, {w, in},
               args.adds_to_input ? 1 : 0, args.input.gradient + begin * in, in);
    });
    parallel_for(out, in * args.samples, [&](int64_t begin, int64_t end, int /*thread*/) {
      multiply(end - begin, in, args.samples, {operand + begin, out, CblasTrans}, {x, in},
               args.accumulates ? 1 : 0, args.parameters.gradient + layer.weights + begin * in, in);
      if (!layer.has_biases) return;
      float* biases = args.parameters.gradient + layer.biases();
      if (!args.accumulates) std::fill(biases + begin, biases + end, 0);
      for (int64_t b = 0; b < args.samples; ++b) {
        for (int64_t o = begin; o < end; ++o) biases[o] += dy[b * out + o];
      }
    });
  }

  void interact_forward(const InteractionArgs& args) override {
    const int64_t room = args.bottom_dim + args.pooled_dim + 16;
    float* scratch = scratch_.reserve(room * pool_.threads());
    parallel_for(args.samples, 64 * args.joined_dim, [&](int64_t begin, int64_t end, int thread) {
      kernels_.forward(args, begin, end, scratch + thread * room);
    });
  }

  void interact_backward(const InteractionArgs& args) override {
    parallel_for(
        args.samples, 64 * args.joined_dim,
        [&](int64_t begin, int64_t end, int /*thread*/) { kernels_.backward(args, begin, end); });
  }

  void cross_forward(const CrossArgs& args) override {
    parallel_for(args.samples * args.width, 8, [args](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t i = begin; i < end; ++i) args.forward(i);
    });
  }

  void cross_backward(const CrossArgs& args) override {
    parallel_for(args.samples * args.width, 8, [args](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t i = begin; i < end; ++i) args.backward(i);
    });
  }

  void logistic_loss(const LossArgs& args) override {
    for (int64_t b = 0; b < args.samples; ++b) args.sums[0] += args.learn(b);
  }

 private:
  // BLAS multiplies in float32, so a narrow precision gives a GPU's results here, and no speed.
  void round_into(float* to, const float* from, int64_t begin, int64_t end) const {
    precision_ == ProductPrecision::kBf16
        ? std::transform(from + begin, from + end, to + begin,
                         [](float x) { return rounded_to_bf16(x); })
        : std::transform(from + begin, from + end, to + begin,
                         [](float x) { return rounded_to_tf32(x); });
  }

  const float* rounded(const float* values, int64_t count, Buffer<float>& buffer) {
    if (precision_ == ProductPrecision::kFp32) return values;
    float* to = buffer.reserve(count);
    parallel_for(count, 8, [&](int64_t begin, int64_t end, int /*thread*/) {
      round_into(to, values, begin, end);
    });
    return to;
  }

  // Gives each thread one range of [0, count), unless there are too few multiplications to share.
  template <class Body>
  void parallel_for(int64_t count, int64_t multiplications_each, const Body& body) {
    const int64_t worthwhile = 1 + count / (1 + (1 << 18) / multiplications_each);
    const int64_t parts = std::min({count, worthwhile, int64_t{pool_.threads()}});
    pool_.run(parts, [&](int64_t part, int thread) {
      body(count * part / parts, count * (part + 1) / parts, thread);
    });
  }

  ProductPrecision precision_;
  cpu::SerialBlas serial_;
  cpu::ThreadPool& pool_;
  cpu::InteractionKernels kernels_;
  Buffer<float> scratch_;
  Buffer<float> rounded_inputs_;
  Buffer<float> rounded_weights_;
  Buffer<float> rounded_gradient_;
};

}  // namespace

std::unique_ptr<DenseOps> make_cpu_dense_ops(Device& device, ProductPrecision precision) {
  return std::make_unique<CpuDenseOps>(dynamic_cast<cpu::CpuDevice&>(device), precision);
}

}  // namespace tbe
