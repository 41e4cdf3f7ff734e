// The public API: it checks each call's arguments on all ranks together, then hands over.

#include "tbe/embeddings.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <optional>

#include "config/hyperparameters.h"
#include "config/names.h"
#include "config/text.h"
#include "config/validate.h"
#include "config/write.h"
#include "runtime/caller_arrays.h"
#include "runtime/diagnose.h"
#include "runtime/row_access.h"
#include "runtime/step.h"
#include "sharding/planner.h"
#include "tbe/functional.h"

namespace tbe {
namespace {

// Some rows of a table or, without a value, all.
using Selection = std::optional<std::span<const int64_t>>;
constexpr std::span<const int64_t> kNoIds;

int64_t serial_of(const Ticket& ticket) { return ticket ? ticket.routing()->serial : 0; }

void check_range(const TableConfig& table, std::span<const float> weights) {
  if (table.precision == Precision::kFp32) return;
  const float largest = largest_weight(table.precision);
  const auto bad =
      std::ranges::find_if_not(weights, [=](float weight) { return std::abs(weight) <= largest; });
  if (bad == weights.end()) return;
  throw InputError(fmt::format("table {} cannot store {}: in {}, weights lie within ±{}",
                               quote(table.name), *bad, name_of(table.precision), largest));
}

std::shared_ptr<Communicator> or_world(std::shared_ptr<Communicator> given, const Config& config) {
  if (given) return given;
  // A bad timeout is reported with the other settings, which takes a communicator.
  const double timeout = config.runtime.timeout_seconds;
  return world_communicator(timeout > 0 && timeout <= 1e8 ? timeout
                                                          : RuntimeConfig().timeout_seconds);
}

}  // namespace

struct Embeddings::Impl {
  Context context;
  CallerArrays arrays;
  std::unique_ptr<Step> step;
  std::vector<std::string> warnings;

  Impl(const Config& config, std::shared_ptr<Communicator> communicator)
      : context(config, std::move(communicator)), arrays(context) {
    context.peers().agree("start-up", [&] {
      step = std::make_unique<Step>(context, config, make_plan(config, context.cluster()));
    });
    list_warnings();
  }

  void list_warnings() {
    warnings = idle_settings(step->config());
    warnings.insert(warnings.end(), context.warnings().begin(), context.warnings().end());
  }

  // Runs `check` on all ranks, then `work`.
  template <class Check, class Work>
  auto call(std::string_view name, int64_t subject, const Check& check, const Work& work) {
    context.peers().agree(name, check, subject);
    return context.telling_peers(work);
  }

  // Returns the rows of its output.
  template <class Id>
  int64_t check_batch(const BatchOf<Id>& batch) const {
    arrays.in_place(batch.indices.data(), batch.indices.size());
    arrays.in_place(batch.offsets.data(), batch.offsets.size());
    const int64_t samples =
        samples_of(batch.offsets.size(), batch.indices.size(), step->feature_count());
    if (!batch.weights.empty()) {
      if (step->unpooled()) throw InputError("weights need pooled tables");
      check_array("weights", batch.weights, std::ssize(batch.indices), 1);
    }
    if (const std::span flags = batch.feature_requires_grad; !flags.empty())
      check_size("feature_requires_grad", flags.size(), step->feature_count(), 1);
    return step->unpooled() ? std::ssize(batch.indices) : samples;
  }

  void check_array(const char* what, ConstValues array, int64_t rows, int64_t columns) const {
    arrays.in_place(array.data, array.size);
    check_size(what, array.size, rows, columns);
  }

  // The array is shaped like the ticket's output.
  void check_ticket(const Ticket& ticket, const char* what, ConstValues array) const {
    if (!step->issued(ticket)) throw InputError("the ticket is spent, or is from other Embeddings");
    check_array(what, array, ticket.routing()->output_rows, step->output_dim());
  }

  void check_weight_gradient(const Routing& routing, std::span<const float> array) const {
    if (step->unpooled() || (!routing.weighted && routing.own_ids > 0))
      throw InputError("the batch had no weights, so they have no gradient");
    if (routing.seen_changes != step->changes()) {
      throw InputError(
          "the gradient of the weights needs the rows that forward saw, and an update or a write "
          "has come since");
    }
    check_array("the gradient of the weights", array, routing.own_ids, 1);
  }

  template <class Id>
  Ticket prepare(const BatchOf<Id>& batch) {
    return call(
        "prepare", 0, [&] { check_batch(batch); },
        [&] { return step->prepare(arrays.take(batch)); });
  }

  template <class Id>
  Ticket forward(const BatchOf<Id>& batch, Values output) {
    const auto check = [&] {
      check_array("the output", output, check_batch(batch), step->output_dim());
    };
    return call("forward", 0, check, [&] {
      Ticket ticket = step->prepare(arrays.take(batch));
      pool(ticket, output);
      return ticket;
    });
  }

  void pool(const Ticket& ticket, Values output) {
    arrays.fill(output, [&](float* placed) { step->forward(ticket, placed); });
  }

  void backward(Ticket& ticket, ConstValues gradient, std::optional<std::span<float>> of_weights,
                bool update) {
    constexpr std::array kNames = {"backward(no update)", "backward", "backward(w, no update)",
                                   "backward(w)"};
    const auto check = [&] {
      check_ticket(ticket, "the gradient", gradient);
      step->waiting().check_room_for(ticket.routing()->work);
      if (of_weights) check_weight_gradient(*ticket.routing(), *of_weights);
    };
    const auto run = [&](std::optional<float*> results) {
      Ticket spent = std::move(ticket);
      arrays.read(gradient, [&](const float* placed) {
        update ? step->backward(spent, {placed, results})
               : step->accumulate(std::move(spent), {placed, results});
      });
    };
    call(kNames[(of_weights ? 2 : 0) + (update ? 1 : 0)], serial_of(ticket), check,
         [&] { of_weights ? arrays.fill(*of_weights, run) : run(std::nullopt); });
  }

  size_t index_of(const std::string& table) const {
    const std::vector<TableConfig>& tables = step->config().tables;
    const auto found = std::ranges::find(tables, table, &TableConfig::name);
    if (found != tables.end()) return found - tables.begin();
    std::vector<std::string> names(tables.size());
    std::ranges::transform(tables, names.begin(), &TableConfig::name);
    throw InputError(fmt::format("there is no table {}{}", quote(table), suggestion(table, names)));
  }

  // A call on a table and some of its rows.
  template <class Check, class Work>
  auto call_on(std::string_view name, const std::string& table, std::span<const int64_t> ids,
               const Check& check_more, const Work& work) {
    const std::vector<TableConfig>& tables = step->config().tables;
    const int64_t index = std::ranges::find(tables, table, &TableConfig::name) - tables.begin();
    const auto check = [&] {
      index_of(table);
      for (const int64_t id : ids) {
        if (id >= 0 && id < tables[index].rows) continue;
        throw InputError(fmt::format("id {} is out of range: table {} has {} rows", id,
                                     quote(table), tables[index].rows));
      }
      check_more(tables[index]);
    };
    return call(name, index, check, [&] { return work(index); });
  }

  std::vector<float> read(std::string_view name, const std::string& table, RowPart what,
                          Selection ids) {
    return call_on(
        name, table, ids.value_or(kNoIds), [](const TableConfig&) {},
        [&](size_t index) {
          return ids ? tbe::read_rows(*step, index, what, *ids)
                     : tbe::read_table(*step, index, what);
        });
  }

  void write(std::string_view name, const std::string& table, RowPart what, Selection ids,
             std::span<const float> values) {
    const auto check = [&](const TableConfig& c) {
      const bool weights = what == RowPart::kWeights;
      check_size(weights ? "rows" : "the state", values.size(), ids ? std::ssize(*ids) : c.rows,
                 weights ? c.dim : state_width(step->config().optimizer.type, c.dim));
      if (weights) check_range(c, values);
    };
    call_on(name, table, ids.value_or(kNoIds), check, [&](size_t index) {
      if (what == RowPart::kWeights) step->count_write();
      ids ? tbe::write_rows(*step, index, what, *ids, values)
          : tbe::write_table(*step, index, what, values);
    });
  }

  // Throws on all ranks or on none.
  void reconfigure(const Config& config) {
    context.peers().agree("set_hyperparameters", [&] { validate(config); });
    context.peers().compare(shared_settings(config));
    step->reconfigure(config);
    list_warnings();
  }
};

Embeddings::Embeddings(const Config& config, std::shared_ptr<Communicator> communicator)
    : impl_(std::make_unique<Impl>(config, or_world(std::move(communicator), config))) {}
Embeddings::Embeddings(Embeddings&&) noexcept = default;
Embeddings& Embeddings::operator=(Embeddings&&) noexcept = default;
Embeddings::~Embeddings() = default;

int Embeddings::rank() const { return impl_->context.rank(); }
int Embeddings::world_size() const { return impl_->context.ranks(); }
int64_t Embeddings::output_dim() const { return impl_->step->output_dim(); }
int64_t Embeddings::steps() const { return impl_->step->screen().updates(); }
Skips Embeddings::skips() const { return impl_->step->screen().skips(); }
int64_t Embeddings::bad_ids() const { return impl_->step->bad_ids(); }
std::string Embeddings::backend() const { return impl_->context.backend().name(); }
std::string Embeddings::simd() const { return impl_->context.backend().simd(); }
int Embeddings::threads() const { return impl_->context.backend().threads(); }
const std::string& Embeddings::hardware() const { return impl_->context.hardware(); }
int64_t Embeddings::graph_replays() const { return impl_->context.backend().replays(); }
const std::vector<std::string>& Embeddings::warnings() const { return impl_->warnings; }

CacheCounts Embeddings::cache_counts(const std::string& table) const {
  return impl_->step->tables().cache_counts(impl_->index_of(table));
}

void Embeddings::flush() {
  impl_->call("flush", 0, [] {}, [&] { impl_->step->tables().flush(false); });
}

void Embeddings::reset_cache() {
  impl_->call("reset_cache", 0, [] {}, [&] { impl_->step->tables().flush(true); });
}

Ticket Embeddings::prepare(const Batch& batch) { return impl_->prepare(batch); }
Ticket Embeddings::prepare(const Batch32& batch) { return impl_->prepare(batch); }

void Embeddings::forward(const Ticket& ticket, Values output) {
  impl_->call(
      "forward(ticket)", serial_of(ticket),
      [&] { impl_->check_ticket(ticket, "the output", output); },
      [&] { impl_->pool(ticket, output); });
}

Ticket Embeddings::forward(const Batch& batch, Values output) {
  return impl_->forward(batch, output);
}

Ticket Embeddings::forward(const Batch32& batch, Values output) {
  return impl_->forward(batch, output);
}

void Embeddings::backward(Ticket&& ticket, ConstValues gradient, bool update) {
  impl_->backward(ticket, gradient, std::nullopt, update);
}

void Embeddings::backward(Ticket&& ticket, ConstValues gradient, std::span<float> weight_gradient,
                          bool update) {
  impl_->backward(ticket, gradient, weight_gradient, update);
}

void Embeddings::lookup(const Batch& batch, Values output) { forward(batch, output); }
void Embeddings::lookup(const Batch32& batch, Values output) { forward(batch, output); }

void Embeddings::set_hyperparameters(const Hyperparameters& change) {
  Config config = impl_->step->config();
  config.optimizer = changed(config.optimizer, change);
  impl_->context.telling_peers([&] { impl_->reconfigure(config); });
}

void Embeddings::set_hyperparameters(const std::string& table, const Hyperparameters& change) {
  impl_->call_on(
      "set_hyperparameters(t)", table, {}, [](const TableConfig&) {},
      [&](size_t index) {
        Config config = impl_->step->config();
        config.tables[index].optimizer = changed(config.tables[index].optimizer, change);
        impl_->reconfigure(config);
      });
}

std::vector<float> Embeddings::read_rows(const std::string& table, std::span<const int64_t> ids) {
  return impl_->read("read_rows", table, RowPart::kWeights, ids);
}

std::vector<float> Embeddings::read_state(const std::string& table, std::span<const int64_t> ids) {
  return impl_->read("read_state", table, RowPart::kState, ids);
}

std::vector<float> Embeddings::read_table(const std::string& table) {
  return impl_->read("read_table", table, RowPart::kWeights, std::nullopt);
}

std::vector<float> Embeddings::read_table_state(const std::string& table) {
  return impl_->read("read_table_state", table, RowPart::kState, std::nullopt);
}

void Embeddings::write_rows(const std::string& table, std::span<const int64_t> ids,
                            std::span<const float> rows) {
  impl_->write("write_rows", table, RowPart::kWeights, ids, rows);
}

void Embeddings::write_state(const std::string& table, std::span<const int64_t> ids,
                             std::span<const float> state) {
  impl_->write("write_state", table, RowPart::kState, ids, state);
}

void Embeddings::write_table(const std::string& table, std::span<const float> rows) {
  impl_->write("write_table", table, RowPart::kWeights, std::nullopt, rows);
}

void Embeddings::write_table_state(const std::string& table, std::span<const float> state) {
  impl_->write("write_table_state", table, RowPart::kState, std::nullopt, state);
}

}  // namespace tbe
