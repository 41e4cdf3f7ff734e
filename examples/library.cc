// The tables inside a trainer of your own. Run it alone or under mpirun.
//
// Each rank has two samples, and teaches the table to pool both to ones.

#include <tbe/embeddings.h>

#include <cstdio>
#include <vector>

int main() try {
  tbe::Embeddings embeddings({
      .tables = {{.name = "item", .rows = 1000, .dim = 4, .sharding = tbe::Sharding::kRow}},
      .optimizer = {.type = tbe::OptimizerType::kRowwiseAdagrad, .learning_rate = 0.3},
  });
  const std::vector<int64_t> indices = {3, 14, 100 + embeddings.rank()};
  const std::vector<int64_t> offsets = {0, 2, 3};
  std::vector<float> pooled(2 * embeddings.output_dim());
  std::vector<float> gradient(pooled.size());

  for (int step = 0; step < 100; ++step) {
    tbe::Ticket ticket = embeddings.forward({indices, offsets}, pooled);
    for (size_t i = 0; i < pooled.size(); ++i) gradient[i] = pooled[i] - 1;
    embeddings.backward(std::move(ticket), gradient);
  }
  std::printf("rank %d pools %.3f and %.3f\n", embeddings.rank(), pooled.front(), pooled.back());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
