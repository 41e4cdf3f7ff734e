// The tables inside an MPI program of your own. The even and the odd ranks each train a model.
//
// Each rank has two samples, and teaches its model's table to pool both to the model's number.

#include <mpi.h>
#include <tbe/embeddings.h>

#include <cstdio>
#include <vector>

namespace {

void train(MPI_Comm ranks, float target) {
  tbe::Embeddings embeddings(
      {.tables = {{.name = "item", .rows = 1000, .dim = 4, .sharding = tbe::Sharding::kRow}},
       .optimizer = {.type = tbe::OptimizerType::kRowwiseAdagrad, .learning_rate = 0.5}},
      tbe::mpi_communicator(MPI_Comm_c2f(ranks)));
  const std::vector<int64_t> indices = {3, 14, 100 + embeddings.rank()};
  const std::vector<int64_t> offsets = {0, 2, 3};
  std::vector<float> pooled(2 * embeddings.output_dim());
  std::vector<float> gradient(pooled.size());

  for (int step = 0; step < 100; ++step) {
    tbe::Ticket ticket = embeddings.forward({indices, offsets}, pooled);
    for (size_t i = 0; i < pooled.size(); ++i) gradient[i] = pooled[i] - target;
    embeddings.backward(std::move(ticket), gradient);
  }
  std::printf("rank %d of %d pools %.3f and %.3f\n", embeddings.rank(), embeddings.world_size(),
              pooled.front(), pooled.back());
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  try {
    train(half, rank % 2 == 0 ? 1 : 2);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Comm_free(&half);
  MPI_Finalize();
}
