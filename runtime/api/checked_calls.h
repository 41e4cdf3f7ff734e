// Behind the public API: checks each call's arguments on all ranks together, then hands over.
#pragma once

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cmath>
#include <optional>

#include "base/text.h"
#include "config/hyperparameters.h"
#include "config/names.h"
#include "config/validate.h"
#include "config/write.h"
#include "runtime/api/caller_arrays.h"
#include "runtime/checkpoint/retention.h"
#include "runtime/comm/rank_environment.h"
#include "runtime/step/diagnose.h"
#include "runtime/step/step.h"
#include "runtime/tables/row_access.h"
#include "sharding/describe.h"
#include "sharding/planner.h"
#include "tbe/embeddings.h"
#include "tbe/functional.h"

namespace tbe {

// Some rows of a table or, without a value, all.
using Selection = std::optional<std::span<const int64_t>>;
constexpr std::span<const int64_t> kNoIds;

inline int64_t serial_of(const Ticket& ticket) { return ticket ? ticket.routing()->serial : 0; }

inline void check_range(const TableConfig& table, std::span<const float> weights) {
  if (table.precision == Precision::kFp32) return;
  const float largest = largest_weight(table.precision);
  const auto bad =
      std::ranges::find_if_not(weights, [=](float weight) { return std::abs(weight) <= largest; });
  if (bad == weights.end()) return;
  throw InputError(fmt::format("table {} cannot store {}: in {}, weights lie within ±{}",
                               quote(table.name), *bad, name_of(table.precision), largest));
}

inline std::shared_ptr<Communicator> or_world(std::shared_ptr<Communicator> given,
                                              const Config& config) {
  if (given) return given;
  // A bad timeout is reported with the other settings, which takes a communicator.
  const double timeout = config.runtime.timeout_seconds;
  return all_launched_ranks(timeout > 0 && timeout <= 1e8 ? timeout
                                                          : RuntimeConfig().timeout_seconds);
}

struct Embeddings::Impl {
  Context context;
  CallerArrays arrays;
  std::unique_ptr<Step> step;
  std::vector<std::string> warnings;
  /// Of the job file and of loaded checkpoints.
  std::vector<std::string> lasting_warnings;
  /// As the constructor got it.
  Config given;
  KnownCheckpoints checkpoints;

  /// A call whose second half is left to `wait`.
  struct Started {
    enum class Call { kPrepare, kForward, kBackward, kAccumulate };
    Call call;
    Ticket ticket;
    CallerArrays::Output output{};
    ConstValues gradient{};
  };
  std::optional<Started> started;

  Impl(const Config& config, std::shared_ptr<Communicator> communicator)
      : context(config, std::move(communicator)), arrays(context), given(config) {
    context.peers().agree("start-up", [&] {
      step = std::make_unique<Step>(context, config, make_plan(config, context.cluster()));
    });
    list_warnings();
  }

  Impl(const Impl&) = delete;
  ~Impl() { context.quiesce(); }

  // Settings that do not load fail all ranks, which meet for the first time in the constructor.
  template <class Load>
  static Embeddings open(const Load& load, std::shared_ptr<Communicator> communicator,
                         const Defaults& defaults) {
    LoadedConfig loaded;
    try {
      loaded = load();
    } catch (const ConfigError&) {
      Peers(or_world(std::move(communicator), {})).agree("start-up", [] { throw; });
      throw;
    }
    Config& config = loaded.config;
    communicator = or_world(std::move(communicator), config);
    if (defaults.seed) {
      Peers peers(communicator);
      peers.barrier("start-up");
      const int64_t seed = std::stoll(peers.broadcast(std::to_string(*defaults.seed)));
      if (!loaded.given.contains("seed")) config.seed = seed;
    }
    if (defaults.gpu && !loaded.given.contains("runtime.gpu") &&
        config.runtime.backend != BackendType::kCpu &&
        cuda::find_gpu(static_cast<int>(*defaults.gpu)).problem.empty())
      config.runtime.gpu = *defaults.gpu;
    Embeddings made(config, std::move(communicator));
    made.impl_->add_warnings(loaded.warnings);
    return made;
  }

  void add_warnings(const std::vector<std::string>& more) {
    if (more.empty()) return;
    lasting_warnings.insert(lasting_warnings.end(), more.begin(), more.end());
    list_warnings();
  }

  void list_warnings() {
    warnings = idle_settings(step->config());
    std::ranges::move(plan_warnings(step->config(), step->plan()), std::back_inserter(warnings));
    warnings.insert(warnings.end(), context.warnings().begin(), context.warnings().end());
    warnings.insert(warnings.end(), lasting_warnings.begin(), lasting_warnings.end());
  }

  // Runs `check` on all ranks, then `work`.
  template <class Check, class Function>
  auto call(std::string_view name, int64_t subject, const Check& check, const Function& work) {
    const auto check_all = [&] {
      check_none_started();
      check();
    };
    context.check_process();
    context.check_not_aborted();
    context.peers().agree(name, check_all, subject);
    return run(work);
  }

  template <class Function>
  auto run(const Function& work) {
    return context.telling_peers([&] { return arrays.in_order_with_views(work); });
  }

  void check_none_started() const {
    if (started) throw InputError("a call has been started: wait for it first");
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

  void check_checkpoint_call(const std::string& folder) const {
    if (folder.empty() || folder.find('\0') != std::string::npos)
      throw InputError(quote(folder) + " is not the name of a folder");
    if (!step->waiting().empty())
      throw InputError(
          "accumulated gradients wait for their update, and no checkpoint holds those");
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
    const CallerArrays::Output open = arrays.open_output(output);
    step->forward(ticket, open.floats);
    arrays.close_output(open);
  }

  void check_backward(const Ticket& ticket, ConstValues gradient) const {
    check_ticket(ticket, "the gradient", gradient);
    step->waiting().check_room_for(ticket.routing()->work.items());
  }

  void backward(Ticket& ticket, ConstValues gradient, std::optional<std::span<float>> of_weights,
                bool update) {
    constexpr std::array kNames = {"backward(no update)", "backward", "backward(w, no update)",
                                   "backward(w)"};
    const auto check = [&] {
      check_backward(ticket, gradient);
      if (of_weights) check_weight_gradient(*ticket.routing(), *of_weights);
    };
    call(kNames[(of_weights ? 2 : 0) + (update ? 1 : 0)], serial_of(ticket), check, [&] {
      Ticket spent = std::move(ticket);
      CallerArrays::Output results;
      if (of_weights) results = arrays.open_output(*of_weights);
      const Gradients placed{arrays.open_input(gradient),
                             of_weights ? std::optional(results.floats) : std::nullopt};
      update ? step->backward(spent, placed) : step->accumulate(std::move(spent), placed);
      arrays.close_input(gradient);
      if (of_weights) arrays.close_output(results);
    });
    if (update) context.timer().end_round();
  }

  void check_gradients(std::span<const BatchGradient> gradients) const;
  // Sends a gradient to its rows' owners.
  void deliver(const BatchGradient& gradient, Purpose purpose, bool updates);

  template <class Id>
  void start_prepare(const BatchOf<Id>& batch) {
    call(
        "start_prepare", 0, [&] { check_batch(batch); },
        [&] {
          started = {Started::Call::kPrepare,
                     step->send_ids(arrays.take(batch), ExchangeMode::kOverlapped)};
        });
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
  template <class Check, class Function>
  auto call_on(std::string_view name, const std::string& table, std::span<const int64_t> ids,
               const Check& check_more, const Function& work) {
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
          : tbe::write_range(*step, index, what, 0, values);
    });
  }

  // Throws on all ranks or on none.
  // A scheduler calls this at every step, so the long comparison is only for naming a difference.
  void reconfigure(const Config& config, const Hyperparameters& change) {
    context.peers().agree("set_hyperparameters", [&] {
      check_none_started();
      validate(config);
    });
    uint64_t digest = 0;
    bool idle = false;
    for (const Hyperparameter& each : kHyperparameters) {
      digest = random_bits(digest, std::bit_cast<uint64_t>((change.*each.change).value_or(-1)));
      idle = idle || (change.*each.change && each.unused(config.optimizer) != nullptr);
    }
    if (!context.peers().same(static_cast<int64_t>(digest)))
      context.peers().compare(shared_settings(config));
    step->reconfigure(config);
    if (idle) list_warnings();
  }
};

}  // namespace tbe
