#include "diagnostics/bench/workload.h"

#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "diagnostics/bench/zipf.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe {

int64_t Shape::ids_per_step() const { return batch * std::reduce(bags.begin(), bags.end()); }

std::vector<Shape> named_shapes() {
  using List = std::vector<int64_t>;
  // The tables of the Criteo Kaggle data, and those of MLPerf's DLRM-DCNv2 with its bag sizes.
  const List kaggle = {1460,  583,  10131227, 2202608, 305, 24,     12517,   633,   3,
                       93145, 5683, 8351593,  3194,    27,  14992,  5461306, 10,    5652,
                       2173,  4,    7046547,  18,      15,  286181, 105,     142572};
  constexpr int64_t kCap = 1'000'000;
  const List mlperf = {kCap, 39060, 17295,  7424, 20265,  3,     7122, 1543, 63,
                       kCap, kCap,  405282, 10,   2209,   11938, 155,  4,    976,
                       14,   kCap,  kCap,   kCap, 590152, 12973, 108,  36};
  const List mlperf_bags = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                            6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};
  return {{"uniform", List(32, 100'000), List(32, 20), {128}, 512, 0},
          {"skewed", List(32, 100'000), List(32, 20), {128}, 512, 1.15},
          {"kaggle", kaggle, List(26, 1), {16}, 4096, 1.05},
          {"mlperf", mlperf, mlperf_bags, {128}, 2048, 1.05}};
}

Shape sequence_shape() {
  using List = std::vector<int64_t>;
  return {"sequence", List(10, 1'677'721), List(10, 1), {128}, 104'857, 1.05, 0, false};
}

IdBatch make_batch(const Shape& shape, int64_t step, int64_t begin, int64_t end) {
  IdBatch batch{{}, {0}};
  for (const int64_t bag : shape.bags) {
    for (int64_t b = begin; b < end; ++b) batch.offsets.push_back(batch.offsets.back() + bag);
  }
  batch.indices.resize(batch.offsets.back());
  // A GPU takes a batch thousands of times faster than a core draws it.
  const bool large = batch.indices.size() > 500'000;
  cpu::ThreadPool threads(
      large ? static_cast<int>(std::max(1U, std::thread::hardware_concurrency())) : 1);
  threads.run(std::ssize(shape.rows), [&](int64_t t, int /*thread*/) {
    int64_t* id = batch.indices.data() + batch.offsets[t * (end - begin)];
    const Zipf zipf(shape.rows[t], shape.zipf);
    const auto bits = [t](uint64_t purpose, int64_t in_step, int64_t place) {
      return random_bits(random_bits(random_bits(purpose, t), in_step), place);
    };
    for (int64_t i = begin * shape.bags[t]; i < end * shape.bags[t]; ++i) {
      int64_t drawn_in = step;
      while (drawn_in > 0 &&
             static_cast<double>(bits(1, drawn_in, i) >> 11) * 0x1p-53 < shape.reuse)
        --drawn_in;
      *id++ = zipf.scatter(zipf.draw(bits(0, drawn_in, i)));
    }
  });
  return batch;
}

std::vector<int64_t> distinct_rows(const Shape& shape, int64_t step) {
  std::vector<int64_t> ids = make_batch(shape, step, 0, shape.batch).indices;
  std::vector<int64_t> distinct;
  auto first = ids.begin();
  for (const int64_t bag : shape.bags) {
    const auto last = first + bag * shape.batch;
    std::sort(first, last);
    distinct.push_back(std::unique(first, last) - first);
    first = last;
  }
  return distinct;
}

}  // namespace tbe
