#include "tbe/embeddings.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <variant>

#include "base/text.h"
#include "config/hyperparameters.h"
#include "config/validate.h"
#include "optim/rule_shape.h"
#include "runtime/api/c/status.h"

// NOLINTBEGIN(readability-identifier-naming)
struct tbe_communicator {
  std::shared_ptr<tbe::Communicator> shared;
};
struct tbe_embeddings : tbe::Embeddings {};
struct tbe_ticket {
  tbe::Ticket ticket;
};
// NOLINTEND(readability-identifier-naming)

namespace tbe::c {
namespace {

template <class Handle>
Handle* non_null(Handle* embeddings) {
  return needed(embeddings, "the embeddings' handle");
}

// `check` validates the arguments and returns the call to make. If it throws on one rank, the call
// fails on all ranks.
template <class Check>
tbe_status collective(tbe_embeddings* embeddings, const Check& check) {
  return guarded([&] {
    non_null(embeddings);
    std::optional<decltype(check())> call;
    try {
      call.emplace(check());
    } catch (const Error& error) {
      embeddings->refuse(error.what());
    }
    (*call)();
  });
}

tbe_status open(decltype(&Embeddings::from_file) from, const char* text,
                const tbe_communicator* communicator, tbe_embeddings** made) {
  return guarded([&] {
    needed(made, "the place for the handle");
    *made = new tbe_embeddings{from(needed(text, "the settings' text or path"),
                                    communicator == nullptr ? nullptr : communicator->shared, {})};
  });
}

template <class Id>
BatchOf<Id> typed(const tbe_batch& batch, size_t features) {
  return {array(static_cast<const Id*>(batch.indices), batch.index_count, "indices"),
          array(static_cast<const Id*>(batch.offsets), batch.offset_count, "offsets"),
          {batch.weights, batch.weights == nullptr ? 0 : batch.index_count},
          {batch.feature_requires_grad, batch.feature_requires_grad == nullptr ? 0 : features},
          {batch.batch_sizes, batch.batch_sizes == nullptr ? 0 : features}};
}

std::variant<Batch, Batch32> batch_of(const Embeddings& embeddings, const tbe_batch* batch) {
  const size_t features = embeddings.feature_count();
  if (needed(batch, "the batch")->id_type == TBE_INT64) return typed<int64_t>(*batch, features);
  if (batch->id_type == TBE_INT32) return typed<int32_t>(*batch, features);
  throw InputError("id_type must be TBE_INT64 or TBE_INT32");
}

template <class Void>
ValuesOf<Void> values_of(Void* data, size_t count, tbe_value_type type, const char* what) {
  if (static_cast<unsigned>(type) > TBE_BF16)
    throw InputError(fmt::format("{} must be TBE_FLOAT32, TBE_FP16 or TBE_BF16", what));
  ValuesOf<Void> values;
  values.data = count == 0 ? data : needed(data, what);
  values.size = count;
  values.type = static_cast<Precision>(type);
  return values;
}

bool is_state(tbe_row_part part) {
  if (static_cast<unsigned>(part) > TBE_STATE)
    throw InputError("part must be TBE_WEIGHTS or TBE_STATE");
  return part == TBE_STATE;
}

tbe_table_facts facts_of(const Embeddings& embeddings, const char* name) {
  const CacheCounts cache = embeddings.cache_counts(needed(name, "the table's name"));
  const Config& config = embeddings.config();
  const TableConfig& table = *std::ranges::find(config.tables, name, &TableConfig::name);
  return {table.rows, table.dim,    rule_shape(config, table).state_width(table.dim),
          cache.hits, cache.misses, cache.evictions};
}

// Checks that `values` has the size of so many rows.
std::span<float> room_for(const Embeddings& embeddings, const char* table, bool state, int64_t rows,
                          float* values, size_t count) {
  const tbe_table_facts facts = facts_of(embeddings, table);
  check_size("the array for the values", count, rows, state ? facts.state_width : facts.dim);
  return array(values, count, "the array for the values");
}

// Collective. The rows of the whole table, which for a key table are as many as its keys.
tbe_status count_rows(tbe_embeddings* embeddings, const char* table, int64_t& rows) {
  return collective(embeddings, [&] {
    rows = facts_of(*embeddings, table).rows;
    const bool has_keys =
        std::ranges::find(embeddings->config().tables, table, &TableConfig::name)->has_keys();
    return [&, has_keys] { rows = has_keys ? embeddings->key_counts(table).held : rows; };
  });
}

}  // namespace
}  // namespace tbe::c

using namespace tbe;
using namespace tbe::c;

tbe_status tbe_mpi_communicator(int fortran_handle, double timeout_seconds,
                                tbe_communicator** made) {
  return guarded([&] {
    needed(made, "the place for the handle");
    *made = new tbe_communicator{mpi_communicator(fortran_handle, timeout_seconds)};
  });
}

tbe_status tbe_in_process_communicators(int size, tbe_communicator** made) {
  return guarded([&] {
    needed(made, "the place for the handles");
    for (const auto& each : in_process_communicators(size)) *made++ = new tbe_communicator{each};
  });
}

void tbe_communicator_free(tbe_communicator* communicator) { delete communicator; }

tbe_status tbe_embeddings_from_toml(const char* text, tbe_communicator* communicator,
                                    tbe_embeddings** made) {
  return open(Embeddings::from_toml, text, communicator, made);
}

tbe_status tbe_embeddings_from_file(const char* path, tbe_communicator* communicator,
                                    tbe_embeddings** made) {
  return open(Embeddings::from_file, path, communicator, made);
}

void tbe_embeddings_free(tbe_embeddings* embeddings) { delete embeddings; }

int tbe_rank(const tbe_embeddings* embeddings) { return embeddings ? embeddings->rank() : -1; }
int tbe_world_size(const tbe_embeddings* embeddings) {
  return embeddings ? embeddings->world_size() : -1;
}
int tbe_gpu(const tbe_embeddings* embeddings) { return embeddings ? embeddings->gpu() : -1; }
int64_t tbe_feature_count(const tbe_embeddings* embeddings) {
  return embeddings ? embeddings->feature_count() : -1;
}
int64_t tbe_output_dim(const tbe_embeddings* embeddings) {
  return embeddings ? embeddings->output_dim() : -1;
}
const char* tbe_hardware(const tbe_embeddings* embeddings) {
  return embeddings ? embeddings->hardware().c_str() : nullptr;
}

const char* tbe_warning(const tbe_embeddings* embeddings, size_t index) {
  return embeddings && index < embeddings->warnings().size() ? embeddings->warnings()[index].c_str()
                                                             : nullptr;
}

tbe_status tbe_get_counts(const tbe_embeddings* embeddings, tbe_counts* counts) {
  return guarded([&] {
    non_null(embeddings);
    *needed(counts, "counts") = {embeddings->steps(), embeddings->skips().count,
                                 embeddings->bad_ids()};
  });
}

tbe_status tbe_describe_table(const tbe_embeddings* embeddings, const char* table,
                              tbe_table_facts* facts) {
  return guarded([&] { *needed(facts, "facts") = facts_of(*non_null(embeddings), table); });
}

tbe_status tbe_metrics_text(const tbe_embeddings* embeddings, const char** text) {
  return guarded([&] {
    thread_local std::string kept;
    kept = non_null(embeddings)->metrics_text();
    *needed(text, "the place for the text") = kept.c_str();
  });
}

tbe_status tbe_metric(const tbe_embeddings* embeddings, const char* name, const char* label,
                      const char* value, double* sum) {
  return guarded([&] {
    needed(name, "the name");
    if ((label == nullptr) != (value == nullptr))
      throw InputError("a label and its value must both be given, or neither");
    std::optional<double> total;
    for (Metric& metric : non_null(embeddings)->metrics()) {
      if (metric.name == name && (label == nullptr || metric.labels[label] == value))
        total = total.value_or(0) + metric.value;
    }
    if (!total) {
      throw InputError("this rank has no metric " + quote(name) +
                       (label == nullptr ? "" : " with " + printable(label) + "=" + quote(value)));
    }
    *needed(sum, "the place for the sum") = *total;
  });
}

tbe_status tbe_set_stream(tbe_embeddings* embeddings, void* cuda_stream) {
  return guarded([&] { non_null(embeddings)->set_stream(cuda_stream); });
}

int64_t tbe_output_size(const tbe_ticket* ticket) {
  return ticket ? ticket->ticket.output_size() : -1;
}

tbe_status tbe_feature_rows(const tbe_ticket* ticket, int64_t* rows, size_t count) {
  return guarded([&] {
    const std::vector<int64_t> all = needed(ticket, "the ticket")->ticket.feature_rows();
    check_size("the array for the rows", count, std::ssize(all), 1);
    std::ranges::copy(all, array(rows, count, "the array for the rows").begin());
  });
}

tbe_status tbe_prepare(tbe_embeddings* embeddings, const tbe_batch* batch, tbe_ticket** ticket) {
  return collective(embeddings, [&] {
    needed(ticket, "the place for the ticket");
    return [&, any = batch_of(*embeddings, batch)] {
      *ticket = new tbe_ticket{
          std::visit([&](const auto& each) { return embeddings->prepare(each); }, any)};
    };
  });
}

tbe_status tbe_forward(tbe_embeddings* embeddings, const tbe_ticket* ticket, void* output,
                       size_t count, tbe_value_type type) {
  return collective(embeddings, [&] {
    needed(ticket, "the ticket");
    return [&, values = values_of(output, count, type, "the output")] {
      embeddings->forward(ticket->ticket, values);
    };
  });
}

tbe_status tbe_lookup(tbe_embeddings* embeddings, const tbe_batch* batch, void* output,
                      size_t count, tbe_value_type type) {
  return collective(embeddings, [&] {
    return [&, any = batch_of(*embeddings, batch),
            values = values_of(output, count, type, "the output")] {
      std::visit([&](const auto& each) { embeddings->lookup(each, values); }, any);
    };
  });
}

tbe_status tbe_backward(tbe_embeddings* embeddings, tbe_ticket* ticket,
                        const tbe_gradients* gradients) {
  return collective(embeddings, [&] {
    needed(ticket, "the ticket");
    const tbe_gradients given = *needed(gradients, "gradients");
    const std::span of_weights = array(
        given.of_weights, given.wants_weights != 0 ? ticket->ticket.id_count() : 0, "of_weights");
    return [=, values = values_of(given.of_output, given.count, given.type, "the gradient")] {
      given.wants_weights != 0
          ? embeddings->backward(std::move(ticket->ticket), values, of_weights,
                                 given.accumulates == 0)
          : embeddings->backward(std::move(ticket->ticket), values, given.accumulates == 0);
    };
  });
}

void tbe_ticket_free(tbe_ticket* ticket) { delete ticket; }

tbe_status tbe_start_prepare(tbe_embeddings* embeddings, const tbe_batch* batch) {
  return collective(embeddings, [&] {
    return [&, any = batch_of(*embeddings, batch)] {
      std::visit([&](const auto& each) { embeddings->start_prepare(each); }, any);
    };
  });
}

tbe_status tbe_start_forward(tbe_embeddings* embeddings, tbe_ticket* ticket, void* output,
                             size_t count, tbe_value_type type) {
  return collective(embeddings, [&] {
    needed(ticket, "the ticket");
    return [&, values = values_of(output, count, type, "the output")] {
      embeddings->start_forward(std::move(ticket->ticket), values);
    };
  });
}

tbe_status tbe_start_backward(tbe_embeddings* embeddings, tbe_ticket* ticket,
                              const tbe_gradients* gradients) {
  return collective(embeddings, [&] {
    needed(ticket, "the ticket");
    const tbe_gradients given = *needed(gradients, "gradients");
    if (given.wants_weights != 0)
      throw InputError("the gradient of the weights needs tbe_backward");
    return [=, values = values_of(given.of_output, given.count, given.type, "the gradient")] {
      embeddings->start_backward(std::move(ticket->ticket), values, given.accumulates == 0);
    };
  });
}

tbe_status tbe_wait(tbe_embeddings* embeddings, tbe_ticket** ticket) {
  return guarded([&] {
    Ticket result = non_null(embeddings)->wait();
    if (ticket != nullptr) *ticket = result ? new tbe_ticket{std::move(result)} : nullptr;
  });
}

tbe_status tbe_set_hyperparameter(tbe_embeddings* embeddings, const char* table, const char* key,
                                  double value) {
  return collective(embeddings, [&] {
    Hyperparameters change;
    change.*hyperparameter_named(needed(key, "the key")).change = value;
    return [=] {
      table == nullptr ? embeddings->set_hyperparameters(change)
                       : embeddings->set_hyperparameters(table, change);
    };
  });
}

tbe_status tbe_save(tbe_embeddings* embeddings, const char* folder, int64_t keep) {
  return collective(embeddings, [&] {
    needed(folder, "the folder");
    return [=] { embeddings->save(folder, keep); };
  });
}

tbe_status tbe_load(tbe_embeddings* embeddings, const char* folder) {
  return collective(embeddings, [&] {
    needed(folder, "the folder");
    return [=] { embeddings->load(folder); };
  });
}

tbe_status tbe_set_steps(tbe_embeddings* embeddings, int64_t steps) {
  return guarded([&] { non_null(embeddings)->set_steps(steps); });
}

tbe_status tbe_flush(tbe_embeddings* embeddings) {
  return guarded([&] { non_null(embeddings)->flush(); });
}

tbe_status tbe_reset_cache(tbe_embeddings* embeddings) {
  return guarded([&] { non_null(embeddings)->reset_cache(); });
}

void tbe_abort(tbe_embeddings* embeddings, const char* reason) {
  guarded([&] { non_null(embeddings)->abort(reason ? reason : "it gave up"); });
}

tbe_status tbe_read_rows(tbe_embeddings* embeddings, const char* table, tbe_row_part part,
                         const int64_t* ids, size_t id_count, float* values, size_t count) {
  return collective(embeddings, [&] {
    const std::span to = room_for(*embeddings, table, is_state(part), id_count, values, count);
    return [=, named = array(ids, id_count, "ids")] {
      std::ranges::copy(is_state(part) ? embeddings->read_state(table, named)
                                       : embeddings->read_rows(table, named),
                        to.begin());
    };
  });
}

tbe_status tbe_read_table(tbe_embeddings* embeddings, const char* table, tbe_row_part part,
                          float* values, size_t count) {
  int64_t rows = 0;
  if (const tbe_status status = count_rows(embeddings, table, rows); status != TBE_OK)
    return status;
  return collective(embeddings, [&] {
    const std::span to = room_for(*embeddings, table, is_state(part), rows, values, count);
    return [=] {
      std::ranges::copy(
          is_state(part) ? embeddings->read_table_state(table) : embeddings->read_table(table),
          to.begin());
    };
  });
}

tbe_status tbe_write_rows(tbe_embeddings* embeddings, const char* table, tbe_row_part part,
                          const int64_t* ids, size_t id_count, const float* values, size_t count) {
  return collective(embeddings, [&] {
    needed(table, "the table's name");
    return [=, state = is_state(part), named = array(ids, id_count, "ids"),
            from = array(values, count, "values")] {
      state ? embeddings->write_state(table, named, from)
            : embeddings->write_rows(table, named, from);
    };
  });
}

tbe_status tbe_write_table(tbe_embeddings* embeddings, const char* table, tbe_row_part part,
                           const float* values, size_t count) {
  return collective(embeddings, [&] {
    needed(table, "the table's name");
    return [=, state = is_state(part), from = array(values, count, "values")] {
      state ? embeddings->write_table_state(table, from) : embeddings->write_table(table, from);
    };
  });
}

tbe_status tbe_count_keys(tbe_embeddings* embeddings, const char* table, tbe_key_counts* counts) {
  return collective(embeddings, [&] {
    needed(table, "the table's name");
    needed(counts, "the place for the counts");
    return [=] {
      const KeyCounts c = embeddings->key_counts(table);
      *counts = {c.held, c.made, c.evicted, c.expired, c.dropped, c.lookups, c.missed};
    };
  });
}

tbe_status tbe_keys(tbe_embeddings* embeddings, const char* table, int64_t* keys, size_t count) {
  int64_t rows = 0;
  if (const tbe_status status = count_rows(embeddings, table, rows); status != TBE_OK)
    return status;
  return collective(embeddings, [&] {
    check_size("the array for the keys", count, rows, 1);
    return [=, to = array(keys, count, "the array for the keys")] {
      std::ranges::copy(embeddings->keys(table), to.begin());
    };
  });
}

tbe_status tbe_erase_rows(tbe_embeddings* embeddings, const char* table, const int64_t* keys,
                          size_t count) {
  return collective(embeddings, [&] {
    needed(table, "the table's name");
    return [=, named = array(keys, count, "keys")] { embeddings->erase_rows(table, named); };
  });
}
