// A task is a *panel*: some rows of a block or a factor. Panels do not depend on the number of
// threads, and so neither does any result.

#include <algorithm>
#include <array>

#if defined(__SSE2__)
#include <pmmintrin.h>
#endif

#include "config/schema.h"
#include "dense/cpu/blas.h"
#include "dense/shampoo/ops.h"
#include "kernels/cpu/device.h"

namespace tbe::shampoo {
namespace {

constexpr int64_t kPanelRows = 256;
static_assert(kPanelRows * kParts >= kMaxPreconditionerDim);

// The averages of a dead ReLU unit decay into subnormal numbers, which are very slow on x86.
struct FlushingSubnormals {
#if defined(__SSE2__)
  FlushingSubnormals() { _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  FlushingSubnormals(const FlushingSubnormals&) = delete;
  FlushingSubnormals& operator=(const FlushingSubnormals&) = delete;
  ~FlushingSubnormals() { _mm_setcsr(before); }

  unsigned before = _mm_getcsr();
#endif
};

struct Panel {
  int64_t first;
  int64_t rows;

  Panel(int64_t index, int64_t of_rows)
      : first(index * kPanelRows), rows(std::min(kPanelRows, of_rows - first)) {}
};

double sum_of_squares(const float* values, int64_t count) {
  constexpr int64_t kLanes = 8;
  std::array<double, kLanes> sums{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int64_t j = 0; j < kLanes; ++j) sums[j] += double{values[i + j]} * values[i + j];
  }
  double sum = 0;
  for (; i < count; ++i) sum += double{values[i]} * values[i];
  for (const double each : sums) sum += each;
  return sum;
}

// The arrays are restrict arguments, so that the compiler can vectorize the loop.
void observe_row(const Rule rule, int64_t count, const float* __restrict gradient,
                 float* __restrict average, float* __restrict moment, float* __restrict weighted,
                 float* __restrict filtered, float* __restrict direction) {
  for (int64_t i = 0; i < count; ++i)
    rule.observe(gradient[i], average[i], moment[i], weighted[i], filtered[i], direction[i]);
}

void observe_panel(const Rule& rule, const BlockView& block, int64_t index) {
  const Panel panel(index, block.shape.rows);
  const int64_t columns = block.shape.columns;
  double squares = 0;
  for (int64_t row = panel.first; row < panel.first + panel.rows; ++row) {
    const int64_t at = row * columns;
    observe_row(rule, columns, block.gradient + row * block.stride, block.average() + at,
                block.second_moment() + at, block.weighted() + at, block.filtered() + at,
                block.direction + at);
    squares += sum_of_squares(block.direction + at, columns);
  }
  block.squares[index].grafted = squares;
}

// A panel of the lower triangle is a rectangle and then a triangle.
void update_factor(const Rule& rule, const BlockView& block, bool left, int64_t index) {
  const Side side = left ? block.left() : block.right();
  const Panel panel(index, side.dim);
  if (panel.rows <= 0) return;
  const int64_t stride = block.shape.columns;
  const int64_t depth = left ? block.shape.columns : block.shape.rows;
  const cpu::Operand own{block.weighted() + panel.first * (left ? stride : 1), stride,
                         left ? CblasNoTrans : CblasTrans};
  const float keep = 1 - rule.scalars.gain2;
  float* rows = side.factor + panel.first * side.dim;
  if (panel.first > 0) {
    cpu::multiply(panel.rows, panel.first, depth, own,
                  {block.weighted(), stride, left ? CblasTrans : CblasNoTrans}, keep, rows,
                  side.dim);
  }
  cpu::multiply_by_itself(panel.rows, depth, own, keep, rows + panel.first, side.dim);
}

void precondition_panel(const BlockView& block, int64_t index) {
  const auto [rows, columns, of_vector] = block.shape;
  const Panel panel(index, rows);
  if (panel.rows <= 0) return;
  float* half_done = block.half_done() + panel.first * columns;
  float* done = block.preconditioned() + panel.first * columns;
  if (!of_vector) {
    cpu::multiply(panel.rows, columns, rows, {block.left().root + panel.first * rows, rows},
                  {block.filtered(), columns}, 0, half_done, columns);
  }
  cpu::multiply(panel.rows, columns, columns, {half_done, columns}, {block.right().root, columns},
                0, done, columns);
  block.squares[index].preconditioned = sum_of_squares(done, panel.rows * columns);
}

void finish_panel(const Rule rule, const BlockView& block, int64_t index, bool preconditioned) {
  const Panel panel(index, block.shape.rows);
  const int64_t columns = block.shape.columns;
  const float ratio = preconditioned ? graft_scale(block.squares) : 0;
  const float scale = ratio > 0 ? ratio : 1;
  for (int64_t row = panel.first; row < panel.first + panel.rows; ++row) {
    float* direction = block.direction + row * columns;
    const float* chosen = ratio > 0 ? block.preconditioned() + row * columns : direction;
    const float* weights = block.weights + row * block.stride;
    float* momentum = block.momentum() + row * columns;
    for (int64_t i = 0; i < columns; ++i)
      direction[i] = rule.finish(scale * chosen[i], weights[i], momentum[i]);
  }
}

void descend_panel(float rate, const BlockView& block, int64_t index) {
  const Panel panel(index, block.shape.rows);
  const int64_t columns = block.shape.columns;
  for (int64_t row = panel.first; row < panel.first + panel.rows; ++row) {
    float* weights = block.weights + row * block.stride;
    const float* direction = block.direction + row * columns;
    for (int64_t i = 0; i < columns; ++i) weights[i] -= rate * direction[i];
  }
}

class CpuOps final : public Ops {
 public:
  explicit CpuOps(cpu::CpuDevice& device) : pool_(device.thread_pool()) {}

  void begin(const Optimizers& optimizer, Rule* rule) override { *rule = begin_update(optimizer); }

  void observe(const BlockList& own) override {
    for_panels(own, [&](const BlockView& block, int64_t i) { observe_panel(*own.rule, block, i); });
    for_panels(own, [&](const BlockView& block, int64_t i) {
      for (const bool left : {false, true}) update_factor(*own.rule, block, left, i);
    });
  }

  void precondition(const BlockList& own) override { for_panels(own, precondition_panel); }

  void finish(const BlockList& own, bool preconditioned) override {
    for_panels(own, [&](const BlockView& block, int64_t i) {
      finish_panel(*own.rule, block, i, preconditioned);
    });
  }

  void descend(const BlockList& all) override {
    for_panels(all, [&](const BlockView& block, int64_t i) {
      descend_panel(all.rule->scalars.learning_rate, block, i);
    });
  }

 private:
  // A panel may lie past the end of its block.
  template <class Body>
  void for_panels(const BlockList& list, const Body& body) {
    if (list.rule->scalars.frozen()) return;
    const int64_t each = (list.most_dim + kPanelRows - 1) / kPanelRows;
    pool_.run(std::ssize(list.views) * each, [&](int64_t task, int /*thread*/) {
      [[maybe_unused]] const FlushingSubnormals flushing;
      body(list.views[task / each], each - 1 - task % each);
    });
  }

  cpu::ThreadPool& pool_;
};

}  // namespace

std::unique_ptr<Ops> make_cpu_ops(Device& device) {
  return std::make_unique<CpuOps>(dynamic_cast<cpu::CpuDevice&>(device));
}

}  // namespace tbe::shampoo
