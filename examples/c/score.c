/* Scores two items for one user with the model of the demo's run.
 *
 *   cc score.c $(pkg-config --cflags --libs tbe) && ./a.out runs/demo/run */

#include <stdio.h>
#include <stdlib.h>
#include <tbe/tbe.h>

static void check(tbe_status status) {
  if (status == TBE_OK) return;
  fprintf(stderr, "%s\n", tbe_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  tbe_predictor* predictor = NULL;
  check(tbe_predictor_open(argc > 1 ? argv[1] : ".", &predictor));

  const char* user[] = {"u1"};
  const char* items[] = {"i1", "i2"};
  const double prices[] = {9.5, 120};
  /* The first item has two tags, and the second has one. */
  const char* tags[] = {"tag3", "tag17", "tag4"};
  const int64_t offsets[] = {0, 2, 3};
  const tbe_column columns[] = {
      {.name = "user",
       .type = TBE_TEXTS,
       .values = (const void*)user,
       .value_count = 1,
       .is_constant = 1},
      {.name = "item", .type = TBE_TEXTS, .values = (const void*)items, .value_count = 2},
      {.name = "price", .type = TBE_DOUBLES, .values = prices, .value_count = 2},
      {.name = "tags",
       .type = TBE_TEXTS,
       .values = (const void*)tags,
       .value_count = 3,
       .offsets = offsets,
       .offset_count = 3}};

  /* A server would call this now and then, from any thread. */
  check(tbe_predictor_refresh(predictor, NULL));

  float scores[2];
  check(tbe_predictor_score(predictor, columns, 4, scores, 2));
  printf("%.7f\n%.7f\n", scores[0], scores[1]);
  tbe_predictor_free(predictor);
  return 0;
}
