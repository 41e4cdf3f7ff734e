// A program of its own, because it stands in for the C library's allocators to count their calls.

#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <fstream>

#include "diagnostics/bench/workload.h"
#include "sharding/planner.h"
#include "tests/support/ranks.h"
#include "worker/model.h"

namespace {
std::atomic<int64_t> allocations = 0;
// Some releases of OpenBLAS allocate inside their kernels for small matrices.
thread_local bool in_blas = false;

void count() { allocations += in_blas ? 0 : 1; }
}  // namespace

// NOLINTBEGIN: the names and signatures are those of the libraries and the linker.
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t items, size_t bytes);
void* __libc_realloc(void* old, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return count(), __libc_malloc(bytes); }
void* calloc(size_t items, size_t bytes) noexcept { return count(), __libc_calloc(items, bytes); }
void* realloc(void* old, size_t bytes) noexcept { return count(), __libc_realloc(old, bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return count(), __libc_memalign(alignment, bytes);
}
void* mmap(void* at, size_t bytes, int access, int flags, int file, off_t offset) noexcept {
  count();
  return reinterpret_cast<void*>(syscall(SYS_mmap, at, bytes, access, flags, file, offset));
}

void __real_cblas_sgemm(int, int, int, int, int, int, float, const float*, int, const float*, int,
                        float, float*, int);
void __wrap_cblas_sgemm(int order, int a_op, int b_op, int m, int n, int k, float alpha,
                        const float* a, int lda, const float* b, int ldb, float beta, float* c,
                        int ldc) {
  in_blas = true;
  __real_cblas_sgemm(order, a_op, b_op, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
  in_blas = false;
}
}
// NOLINTEND

namespace tbe::test {
namespace {

Job job_for(const Shape& shape) {
  Job job{.embeddings = {.optimizer = {.type = OptimizerType::kRowwiseAdagrad,
                                       .weight_decay = 0.1,
                                       .weight_decay_mode = DecayMode::kDecoupleGlobal},
                         .runtime = {.backend = BackendType::kCpu,
                                     .threads = 2,
                                     .plan_batch_size = shape.batch}},
          .train = {.batch_size = shape.batch}};
  for (size_t t = 0; t < shape.rows.size(); ++t) {
    job.embeddings.tables.push_back({.name = std::to_string(t),
                                     .rows = shape.rows[t],
                                     .dim = shape.dim(t),
                                     .pooling = t == 0 ? Pooling::kMean : Pooling::kSum,
                                     .sharding = t < 2   ? Sharding::kRow
                                                 : t < 4 ? Sharding::kTable
                                                         : static_cast<Sharding>(t - 1),
                                     .bag_size = static_cast<double>(shape.bags[t])});
  }
  job.embeddings.hardware.ranks_per_host = 2;
  return job;
}

std::vector<Samples> batches_for(const Shape& shape, const Comm& comm, int count) {
  const int64_t own = shape.batch / comm->size();
  std::vector<Samples> all;
  for (int step = 0; step < count; ++step) {
    IdBatch ids = make_batch(shape, step, own * comm->rank(), own * (comm->rank() + 1));
    all.push_back({shape.batch,
                   std::move(ids.indices),
                   std::move(ids.offsets),
                   {},
                   std::vector<float>(own, 1)});
  }
  return all;
}

// `start(comm)` returns a function that takes step i. Fresh batches follow three to warm up on.
template <class Start>
void expect_no_allocation(int ranks, const Start& start) {
  std::barrier together(ranks);
  on_threads(ranks, [&](const Comm& comm) {
    const int64_t at_start = allocations;
    auto step = start(comm);
    for (int i = 0; i < 3; ++i) step(i);
    together.arrive_and_wait();
    const int64_t warm = allocations;
    for (int i = 3; i < 30; ++i) step(i);
    const int64_t at_end = allocations;
    together.arrive_and_wait();
    EXPECT_GT(warm, at_start);
    EXPECT_EQ(at_end, warm);
  });
}

const Shape small{
    "small", {5000, 300, 5000, 10, 200, 5000, 5000}, {20, 1, 3, 1, 2, 2, 4}, {16}, 1200, 1.05};

TEST(Memory, TheLibrarysSteadyStepAllocatesNothing) {
  for (const int ranks : {1, 3}) {
    expect_no_allocation(ranks, [](const Comm& comm) {
      Config config = job_for(small).embeddings;
      config.tables[0].placement = Placement::kCached;
      config.tables[2].precision = Precision::kInt8;
      return [embeddings = Embeddings(config, comm), batches = batches_for(small, comm, 30),
              output = std::vector<float>(small.batch / comm->size() * 7 * 16)](int i) mutable {
        embeddings.backward(embeddings.forward({batches[i].indices, batches[i].offsets}, output),
                            output, i % 3 == 2);
      };
    });
  }
}

TEST(Memory, TheWorkersSteadyStepAllocatesNothing) {
  for (const int ranks : {1, 3}) {
    expect_no_allocation(ranks, [](const Comm& comm) {
      Job job = job_for(small);
      job.train.micro_batches = comm->size() == 1 ? 20 : 1;
      auto context = std::make_unique<Context>(job.embeddings, comm);
      auto model = std::make_unique<Model>(*context, job, plan_job(job, context->cluster()));
      return [both = std::pair(std::move(context), std::move(model)),
              batches = batches_for(small, comm, 31)](int i) {
        if (i == 0) both.second->stage(batches[0]);
        both.second->learn(batches[i + 1]);
      };
    });
  }
}

double status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return 1024 * kibibytes;
}

TEST(Memory, DroppedTicketsGiveTheirBuffersBack) {
  Embeddings embeddings(
      {.tables = {{.name = "t", .rows = 10, .dim = 1}}, .runtime = {.backend = BackendType::kCpu}},
      alone());
  const std::vector<int64_t> ids(1 << 20);
  const std::vector<int64_t> offsets = {0, std::ssize(ids)};
  embeddings.prepare({ids, offsets});
  const double before = status_bytes("RssAnon:");
  std::vector<Ticket> tickets(48);
  for (Ticket& ticket : tickets) ticket = embeddings.prepare({ids, offsets});
  const double held = status_bytes("RssAnon:") - before;
  tickets.clear();
  EXPECT_LT(status_bytes("RssAnon:") - before, held / 2);
  for (int i = 0; i < 512; ++i)
    embeddings.prepare({std::span(ids).first(0), std::span(ids).first(1)});
  EXPECT_LT(status_bytes("RssAnon:") - before, held / 20);
}

TEST(Memory, ThePeakStaysWithinThePlanAndNearTheSizeOfTheTables) {
  const Shape shape{"large", {2'000'000, 1'000'000, 500'000, 10}, {20, 1, 3, 1}, {29}, 2048, 0};
  const Job job = job_for(shape);
  const double stored = 3'500'010.0 * (29 * 4 + 4 + 8);
  // Code that is paged in is no part of a plan.
  const double before = status_bytes("RssAnon:");
  std::atomic<double> planned = 0;
  on_threads(2, [&](const Comm& comm) {
    Context context(job.embeddings, comm);
    const Plan plan = plan_job(job, context.cluster());
    planned += plan.loads[comm->rank()].memory();
    Model model(context, job, plan);
    for (const Samples& samples : batches_for(shape, comm, 4)) model.learn(samples);
  });
  const double peak = status_bytes("VmHWM:") - status_bytes("RssFile:") - before;
  RecordProperty("peak_over_stored", std::to_string(peak / stored));
  EXPECT_GT(peak, 0.98 * stored);
  EXPECT_LT(peak, 1.05 * stored);
  EXPECT_LT(peak, planned);
}

}  // namespace
}  // namespace tbe::test
