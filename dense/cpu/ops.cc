#include "dense/ops.h"

#include <algorithm>

#include "dense/cpu/blas.h"
#include "dense/cpu/interactions.h"
#include "dense/logistic.h"
#include "kernels/buffer.h"
#include "kernels/cpu/device.h"

namespace tbe {
namespace {

using cpu::multiply;

class CpuDenseOps final : public DenseOps {
 public:
  explicit CpuDenseOps(cpu::CpuDevice& device)
      : pool_(device.thread_pool()),
        kernels_(cpu::interaction_kernels(device.target())),
        scratch_(device) {
    cpu::reserve_blas_buffers(pool_.threads());
  }

  void layer_forward(const LayerArgs& args) override {
    const Layer& layer = args.layer;
    const int64_t in = layer.inputs;
    const int64_t out = layer.outputs;
    parallel_for(args.samples, in * out, [&](int64_t begin, int64_t end, int /*thread*/) {
      float* y = args.output.values + begin * out;
      for (int64_t b = 0; b < end - begin; ++b) {
        std::copy_n(args.parameters.values + layer.biases(), out, y + b * out);
      }
      multiply(end - begin, out, in, {args.input.values + begin * in, in},
               {args.parameters.values + layer.weights, in, CblasTrans}, 1, y, out);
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
    parallel_for(args.samples, in * out, [&](int64_t begin, int64_t end, int /*thread*/) {
      if (layer.relu) {
        for (int64_t i = begin * out; i < end * out; ++i) dy[i] = y[i] > 0 ? dy[i] : 0;
      }
      if (args.input.gradient == nullptr) return;
      multiply(end - begin, in, out, {dy + begin * out, out},
               {args.parameters.values + layer.weights, in}, 0, args.input.gradient + begin * in,
               in);
    });
    parallel_for(out, in * args.samples, [&](int64_t begin, int64_t end, int /*thread*/) {
      multiply(end - begin, in, args.samples, {dy + begin, out, CblasTrans},
               {args.input.values, in}, args.accumulates ? 1 : 0,
               args.parameters.gradient + layer.weights + begin * in, in);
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

  void logistic_loss(const LossArgs& args) override {
    for (int64_t b = 0; b < args.samples; ++b) {
      const double logit = args.logits.values[b];
      args.sums[0] += log_loss(logit, args.labels[b]);
      args.logits.gradient[b] = static_cast<float>(args.scale * (sigmoid(logit) - args.labels[b]));
    }
  }

 private:
  // Gives each thread one range of [0, count), unless there are too few multiplications to share.
  template <class Body>
  void parallel_for(int64_t count, int64_t multiplications_each, const Body& body) {
    const int64_t worthwhile = 1 + count / (1 + (1 << 18) / multiplications_each);
    const int64_t parts = std::min({count, worthwhile, int64_t{pool_.threads()}});
    pool_.run(parts, [&](int64_t part, int thread) {
      body(count * part / parts, count * (part + 1) / parts, thread);
    });
  }

  cpu::SerialBlas serial_;
  cpu::ThreadPool& pool_;
  cpu::InteractionKernels kernels_;
  Buffer<float> scratch_;
};

}  // namespace

std::unique_ptr<DenseOps> make_cpu_dense_ops(Device& device) {
  return std::make_unique<CpuDenseOps>(dynamic_cast<cpu::CpuDevice&>(device));
}

}  // namespace tbe
