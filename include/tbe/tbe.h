/* The C API. Each call does what its namesake in <tbe/embeddings.h>, <tbe/communicator.h>,
 * <tbe/functional.h> or <tbe/predictor.h> does, and is collective where that is. Settings are TOML,
 * as in a job file. No exception gets out: a call that can fail returns a status, and leaves its
 * results alone then.
 */
#pragma once

/* NOLINTBEGIN(readability-identifier-naming) */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tbe_status {
  TBE_OK = 0,
  TBE_CONFIG_ERROR,
  TBE_INPUT_ERROR,
  TBE_PLAN_ERROR,
  TBE_COMMUNICATION_ERROR,
  TBE_NUMERIC_ERROR,
  TBE_SYSTEM_ERROR
} tbe_status;

const char* tbe_version(void);
/* Of this thread's latest failure, or "". It lasts until the next one. */
const char* tbe_last_error(void);
/* Whether all ranks had that failure, and so are still in step. */
int tbe_last_error_on_every_rank(void);

/* Each `free` takes NULL too. A communicator may be freed once it has been passed on, and a ticket
 * even after its embeddings. */
typedef struct tbe_communicator tbe_communicator;
typedef struct tbe_embeddings tbe_embeddings;
typedef struct tbe_ticket tbe_ticket;
typedef struct tbe_workspace tbe_workspace;

/* From MPI_Comm_c2f(comm). */
tbe_status tbe_mpi_communicator(int fortran_handle, double timeout_seconds,
                                tbe_communicator** made);
/* Fills `made[0]` to `made[size - 1]`, each for a thread of its own. */
tbe_status tbe_in_process_communicators(int size, tbe_communicator** made);
void tbe_communicator_free(tbe_communicator* communicator);

/* Without a communicator they span the ranks of mpirun. */
tbe_status tbe_embeddings_from_toml(const char* text, tbe_communicator* communicator,
                                    tbe_embeddings** made);
tbe_status tbe_embeddings_from_file(const char* path, tbe_communicator* communicator,
                                    tbe_embeddings** made);
void tbe_embeddings_free(tbe_embeddings* embeddings);

/* These give -1 or NULL for NULL. Text lasts until the next call that changes the embeddings. */
int tbe_rank(const tbe_embeddings* embeddings);
int tbe_world_size(const tbe_embeddings* embeddings);
int tbe_gpu(const tbe_embeddings* embeddings);
int64_t tbe_feature_count(const tbe_embeddings* embeddings);
int64_t tbe_output_dim(const tbe_embeddings* embeddings);
const char* tbe_hardware(const tbe_embeddings* embeddings);
/* NULL past the last. */
const char* tbe_warning(const tbe_embeddings* embeddings, size_t index);

typedef struct tbe_counts {
  int64_t steps;
  int64_t skipped_updates;
  int64_t bad_ids;
} tbe_counts;

typedef struct tbe_table_facts {
  int64_t rows;
  int64_t dim;
  int64_t state_width;
  int64_t cache_hits;
  int64_t cache_misses;
  int64_t cache_evictions;
} tbe_table_facts;

/* These three are not collective. */
tbe_status tbe_get_counts(const tbe_embeddings* embeddings, tbe_counts* counts);
tbe_status tbe_describe_table(const tbe_embeddings* embeddings, const char* table,
                              tbe_table_facts* facts);
tbe_status tbe_set_stream(tbe_embeddings* embeddings, void* cuda_stream);

/* Nor are these two. The text is in Prometheus's format, and lasts until this thread asks again. */
tbe_status tbe_metrics_text(const tbe_embeddings* embeddings, const char** text);
/* The sum of the series of this name whose `label` is `value`, or of all if both are NULL. It is an
 * error if there is none. */
tbe_status tbe_metric(const tbe_embeddings* embeddings, const char* name, const char* label,
                      const char* value, double* sum);

/* What is left zero is the usual choice. */
typedef enum tbe_id_type { TBE_INT64 = 0, TBE_INT32 } tbe_id_type;
typedef enum tbe_value_type { TBE_FLOAT32 = 0, TBE_FP16, TBE_BF16 } tbe_value_type;

typedef struct tbe_batch {
  const void* indices;
  size_t index_count;
  /* One for each bag, and one more. */
  const void* offsets;
  size_t offset_count;
  tbe_id_type id_type;
  /* NULL, or one for each index. */
  const float* weights;
  /* NULL, or one for each feature. */
  const int32_t* feature_requires_grad;
  /* NULL, or each feature's number of bags. */
  const int64_t* batch_sizes;
} tbe_batch;

/* These two are not collective. The first gives the values of the ticket's output, or -1 for NULL.
 * The second fills `rows`, which has room for `count` features, with those of each one's output. */
int64_t tbe_output_size(const tbe_ticket* ticket);
tbe_status tbe_feature_rows(const tbe_ticket* ticket, int64_t* rows, size_t count);

tbe_status tbe_prepare(tbe_embeddings* embeddings, const tbe_batch* batch, tbe_ticket** ticket);
tbe_status tbe_forward(tbe_embeddings* embeddings, const tbe_ticket* ticket, void* output,
                       size_t count, tbe_value_type type);
tbe_status tbe_lookup(tbe_embeddings* embeddings, const tbe_batch* batch, void* output,
                      size_t count, tbe_value_type type);

typedef struct tbe_gradients {
  const void* of_output;
  size_t count;
  tbe_value_type type;
  /* If not 0, `of_weights` gets a value for each index of the batch. */
  int wants_weights;
  float* of_weights;
  /* If not 0, the update is left to a later call. */
  int accumulates;
} tbe_gradients;

/* Spends the ticket, which must still be freed. */
tbe_status tbe_backward(tbe_embeddings* embeddings, tbe_ticket* ticket,
                        const tbe_gradients* gradients);
void tbe_ticket_free(tbe_ticket* ticket);

/* The first halves of three calls above, whose exchange goes on until `tbe_wait`. The last two
 * spend the ticket, and the last gives no gradient of the weights. */
tbe_status tbe_start_prepare(tbe_embeddings* embeddings, const tbe_batch* batch);
tbe_status tbe_start_forward(tbe_embeddings* embeddings, tbe_ticket* ticket, void* output,
                             size_t count, tbe_value_type type);
tbe_status tbe_start_backward(tbe_embeddings* embeddings, tbe_ticket* ticket,
                              const tbe_gradients* gradients);
/* Unless `ticket` is NULL it gets a new one, or after a backward NULL. */
tbe_status tbe_wait(tbe_embeddings* embeddings, tbe_ticket** ticket);

/* For one table, or with NULL for all. `key` is such as "learning_rate". */
tbe_status tbe_set_hyperparameter(tbe_embeddings* embeddings, const char* table, const char* key,
                                  double value);
tbe_status tbe_set_steps(tbe_embeddings* embeddings, int64_t steps);
/* `keep` is how many checkpoints stay in the folder, the new one included. */
tbe_status tbe_save(tbe_embeddings* embeddings, const char* folder, int64_t keep);
tbe_status tbe_load(tbe_embeddings* embeddings, const char* folder);
tbe_status tbe_flush(tbe_embeddings* embeddings);
tbe_status tbe_reset_cache(tbe_embeddings* embeddings);
void tbe_abort(tbe_embeddings* embeddings, const char* reason);

typedef enum tbe_row_part { TBE_WEIGHTS = 0, TBE_STATE } tbe_row_part;

/* `values` has `count` floats, in host memory. */
tbe_status tbe_read_rows(tbe_embeddings* embeddings, const char* table, tbe_row_part part,
                         const int64_t* ids, size_t id_count, float* values, size_t count);
tbe_status tbe_write_rows(tbe_embeddings* embeddings, const char* table, tbe_row_part part,
                          const int64_t* ids, size_t id_count, const float* values, size_t count);
tbe_status tbe_read_table(tbe_embeddings* embeddings, const char* table, tbe_row_part part,
                          float* values, size_t count);
tbe_status tbe_write_table(tbe_embeddings* embeddings, const char* table, tbe_row_part part,
                           const float* values, size_t count);

/* For key tables, whose whole table above is the rows of `tbe_keys`. */
typedef struct tbe_key_counts {
  int64_t held;
  int64_t made;
  int64_t evicted;
  int64_t expired;
  int64_t dropped;
  int64_t lookups;
  int64_t missed;
} tbe_key_counts;

tbe_status tbe_count_keys(tbe_embeddings* embeddings, const char* table, tbe_key_counts* counts);
/* `keys` has room for just the `count` that are held, and gets them in ascending order. */
tbe_status tbe_keys(tbe_embeddings* embeddings, const char* table, int64_t* keys, size_t count);
tbe_status tbe_erase_rows(tbe_embeddings* embeddings, const char* table, const int64_t* keys,
                          size_t count);

/* The optimizers as functions. `optimizer` and `runtime` hold the keys of those sections, and a
 * workspace may be NULL. */
typedef struct tbe_parameters {
  float* weights;
  int64_t rows;
  int64_t dim;
  /* rows * state_width floats. */
  float* state;
  /* NULL, or for decouple_global one for each row, and one. */
  double* stamps;
  double* decay_clock;
} tbe_parameters;

tbe_status tbe_workspace_create(const char* runtime, tbe_workspace** made);
tbe_status tbe_workspace_set_stream(tbe_workspace* workspace, void* cuda_stream);
void tbe_workspace_free(tbe_workspace* workspace);

tbe_status tbe_state_width(const char* optimizer, int64_t dim, int64_t* width);
tbe_status tbe_update_dense(const char* optimizer, int64_t step, const tbe_parameters* parameters,
                            const float* gradient, tbe_workspace* workspace);
tbe_status tbe_update_sparse(const char* optimizer, int64_t step, const tbe_parameters* parameters,
                             const int64_t* rows, size_t row_count, const float* gradient,
                             tbe_workspace* workspace);
tbe_status tbe_read_parameters(const char* optimizer, const tbe_parameters* parameters,
                               const int64_t* rows, size_t row_count, float* values,
                               tbe_workspace* workspace);

/* Scores raw columns with the model of a worker's run. Any threads may use one at once. */
typedef struct tbe_predictor tbe_predictor;

/* The values of TBE_TEXTS are `const char*`, in UTF-8. NULL is a missing one. */
typedef enum tbe_column_type {
  TBE_TEXTS = 0,
  TBE_INT64S,
  TBE_UINT64S,
  TBE_FLOATS,
  TBE_DOUBLES
} tbe_column_type;

typedef struct tbe_column {
  const char* name;
  tbe_column_type type;
  const void* values;
  size_t value_count;
  /* NULL, or for lists one for each row, and one more. */
  const int64_t* offsets;
  size_t offset_count;
  /* NULL, or one for each value. */
  const uint8_t* is_null;
  /* If not 0, it has one row, which holds for all samples. */
  int is_constant;
} tbe_column;

tbe_status tbe_predictor_open(const char* run, tbe_predictor** made);
void tbe_predictor_free(tbe_predictor* predictor);
/* `scores` has room for just the `count` rows of the columns. */
tbe_status tbe_predictor_score(const tbe_predictor* predictor, const tbe_column* columns,
                               size_t column_count, float* scores, size_t count);
/* Unless it is NULL, `changed` gets whether there was a later checkpoint. */
tbe_status tbe_predictor_refresh(tbe_predictor* predictor, int* changed);
/* It gives -1 for NULL. */
int64_t tbe_predictor_step(const tbe_predictor* predictor);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(readability-identifier-naming) */
