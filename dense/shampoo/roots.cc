#include "dense/shampoo/roots.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <future>
#include <vector>

#include "dense/cpu/blas.h"
#include "kernels/cpu/thread_pool.h"

// LAPACK's, for which OpenBLAS has no header. Fortran passes the length of each string last.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void dsyevd_(const char* job, const char* triangle, const blasint* n, double* matrix,
                        const blasint* stride, double* values, double* work, const blasint* room,
                        blasint* indices, const blasint* index_room, blasint* status, size_t,
                        size_t);

namespace tbe::shampoo {
namespace {

// Below this share of the largest, an eigenvalue of a float32 factor is rounding noise. Its inverse
// root would otherwise steer the step.
constexpr double kEigenvalueFloor = 1e-6;

// A root of this size takes a few milliseconds.
constexpr int64_t kQuickRootDim = 128;

struct Task {
  Side side;
  /// The root is the factor to this power.
  double exponent;
};

bool all_finite(const auto& values) {
  return std::ranges::all_of(values, [](auto value) { return std::isfinite(value); });
}

// Replaces a factor by its inverse root. Returns false if that fails.
bool invert(const Task& task, double correction, double eps, std::vector<float>& matrix) {
  const int64_t dim = task.side.dim;
  const blasint n = cpu::blas_int(dim);
  std::vector<double> vectors(dim * dim);
  for (int64_t i = 0; i < dim; ++i) {
    for (int64_t j = 0; j <= i; ++j) vectors[i * dim + j] = correction * matrix[i * dim + j];
  }
  if (!all_finite(vectors)) return false;

  // LAPACK reads by columns. So it sees the upper triangle, and leaves an eigenvector in each row.
  std::vector<double> values(dim);
  std::vector<double> work(2 * dim * dim + 70 * dim + 1);
  std::vector<blasint> indices(5 * dim + 3);
  const blasint room = cpu::blas_int(std::ssize(work));
  const blasint index_room = cpu::blas_int(std::ssize(indices));
  blasint status = 0;
  dsyevd_("V", "U", &n, vectors.data(), &n, values.data(), work.data(), &room, indices.data(),
          &index_room, &status, 1, 1);
  if (status != 0) return false;

  const double floor = kEigenvalueFloor * std::max(values.back(), 0.0);
  for (int64_t i = 0; i < dim; ++i) {
    const double scale = std::pow(std::max(values[i], floor) + eps, task.exponent / 2);
    for (int64_t j = 0; j < dim; ++j) vectors[i * dim + j] *= scale;
  }
  cblas_dsyrk(CblasRowMajor, CblasLower, CblasTrans, n, n, 1, vectors.data(), n, 0, work.data(), n);
  for (int64_t i = 0; i < dim; ++i) {
    for (int64_t j = 0; j <= i; ++j)
      matrix[i * dim + j] = matrix[j * dim + i] = static_cast<float>(work[i * dim + j]);
  }
  return all_finite(matrix);
}

}  // namespace

int64_t recompute_roots(Context& context, std::span<const BlockView> blocks, double correction,
                        double eps, const Peers::Progress& progress) {
  std::vector<Task> tasks;
  for (const BlockView& block : blocks) {
    tasks.push_back({block.right(), block.shape.of_vector ? -0.5 : -0.25});
    if (!block.shape.of_vector) tasks.push_back({block.left(), -0.25});
  }
  std::ranges::stable_sort(tasks, std::greater(), [](const Task& task) { return task.side.dim; });

  // Only the calling thread may use the context, so the tasks go in rounds.
  const int threads =
      static_cast<int>(std::min<int64_t>(context.hardware().host_threads, std::ssize(tasks)));
  cpu::ThreadPool pool(std::max(threads, 1));
  int64_t failed = 0;
  for (size_t first = 0; first < tasks.size(); first += threads) {
    const auto round =
        std::span(tasks).subspan(first, std::min<size_t>(threads, tasks.size() - first));
    std::vector<std::vector<float>> matrices;
    for (const Task& task : round)
      matrices.push_back(
          context.device().download(task.side.factor, task.side.dim * task.side.dim));
    std::vector<char> inverted(round.size());
    std::atomic<bool> out_of_memory = false;
    const auto invert_one = [&](int64_t i, int /*thread*/) {
      try {
        inverted[i] = invert(round[i], correction, eps, matrices[i]) ? 1 : 0;
      } catch (const std::bad_alloc&) {
        out_of_memory = true;
      }
    };
    // One large root can take minutes, in which this thread shows that the rank is alive.
    const auto invert_all = [&] { pool.run(std::ssize(round), invert_one); };
    if (round.front().side.dim <= kQuickRootDim) {
      invert_all();
    } else {
      const std::future<void> done = std::async(std::launch::async, invert_all);
      while (done.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) progress();
    }
    progress();
    if (out_of_memory)
      throw SystemError("out of memory for Shampoo's roots: lower max_preconditioner_dim");
    for (size_t i = 0; i < round.size(); ++i) {
      if (inverted[i] == 0) {
        ++failed;
        continue;
      }
      context.device().upload(round[i].side.root, matrices[i].data(),
                              matrices[i].size() * sizeof(float));
    }
  }
  return failed;
}

}  // namespace tbe::shampoo
