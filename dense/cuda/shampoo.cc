#include "dense/cuda/cublas.h"
#include "dense/cuda/shampoo_kernels.h"
#include "kernels/cuda/device.h"

namespace tbe::shampoo {
namespace {

class CudaOps final : public Ops {
 public:
  explicit CudaOps(cuda::CudaDevice& device) : device_(device), cublas_(device.queue()) {}

  void begin(const Optimizers& optimizer, Rule* rule) override {
    cuda::begin_shampoo(device_.queue(), optimizer, rule);
  }

  void observe(const BlockList& own) override {
    const cuda::Queue queue = device_.queue();
    cuda::observe_gradients(queue, own);
    for (const BlockView& block : own.views) {
      const auto [rows, columns, of_vector] = block.shape;
      const cuda::Operand plain{block.weighted(), columns};
      const cuda::Operand transposed{block.weighted(), columns, CUBLAS_OP_T};
      cublas_.multiply(columns, columns, rows, transposed, plain, block.right().factor, true);
      if (!of_vector)
        cublas_.multiply(rows, rows, columns, plain, transposed, block.left().factor, true);
    }
  }

  void precondition(const BlockList& own) override {
    const cuda::Queue queue = device_.queue();
    for (const BlockView& block : own.views) {
      const auto [rows, columns, of_vector] = block.shape;
      if (!of_vector) {
        cublas_.multiply(rows, columns, rows, {block.left().root, rows},
                         {block.filtered(), columns}, block.half_done());
      }
      cublas_.multiply(rows, columns, columns, {block.half_done(), columns},
                       {block.right().root, columns}, block.preconditioned());
    }
    cuda::measure_preconditioned(queue, own);
  }

  void finish(const BlockList& own, bool preconditioned) override {
    cuda::finish_directions(device_.queue(), own, preconditioned);
  }
  void descend(const BlockList& all) override { cuda::descend(device_.queue(), all); }

 private:
  cuda::CudaDevice& device_;
  cuda::Cublas cublas_;
};

}  // namespace

std::unique_ptr<Ops> make_cuda_ops(Device& device) {
  return std::make_unique<CudaOps>(dynamic_cast<cuda::CudaDevice&>(device));
}

}  // namespace tbe::shampoo
