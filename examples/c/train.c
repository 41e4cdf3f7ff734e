/* The tables in a C program. It runs alone or under mpirun.
 *
 *   cc train.c $(pkg-config --cflags --libs tbe) */

#include <stdio.h>
#include <stdlib.h>
#include <tbe/tbe.h>

static void check(tbe_status status) {
  if (status == TBE_OK) return;
  fprintf(stderr, "%s\n", tbe_last_error());
  exit(1);
}

int main(void) {
  tbe_embeddings* embeddings = NULL;
  check(
      tbe_embeddings_from_toml("tables = [{name = 'item', rows = 1000, dim = 4}]\n"
                               "optimizer = {type = 'rowwise_adagrad', learning_rate = 0.3}",
                               NULL, &embeddings));

  /* Two samples, which the table learns to pool to ones. */
  const int64_t indices[] = {3, 14, 100 + tbe_rank(embeddings)};
  const int64_t offsets[] = {0, 2, 3};
  const tbe_batch batch = {
      .indices = indices, .index_count = 3, .offsets = offsets, .offset_count = 3};
  float pooled[8];
  float gradient[8];

  for (int step = 0; step < 100; ++step) {
    tbe_ticket* ticket = NULL;
    check(tbe_prepare(embeddings, &batch, &ticket));
    check(tbe_forward(embeddings, ticket, pooled, 8, TBE_FLOAT32));
    for (int i = 0; i < 8; ++i) gradient[i] = pooled[i] - 1;
    check(tbe_backward(embeddings, ticket, &(tbe_gradients){.of_output = gradient, .count = 8}));
    tbe_ticket_free(ticket);
  }
  printf("rank %d pools %.3f and %.3f\n", tbe_rank(embeddings), pooled[0], pooled[7]);
  tbe_embeddings_free(embeddings);
  return 0;
}
