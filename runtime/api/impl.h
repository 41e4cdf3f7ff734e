// Behind the public API. Each call checks its arguments on all ranks together, brings the caller's
// arrays to the device, and hands over to the engine.
#pragma once

#include <fmt/format.h>

#include <optional>

#include "base/text.h"
#include "config/validate.h"
#include "runtime/api/caller_arrays.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/step/snapshot.h"

namespace tbe {

struct Embeddings::Impl {
  Context context;
  CallerArrays arrays;
  std::unique_ptr<Engine> engine;
  std::vector<std::string> warnings;
  /// Those of the job file and of loaded checkpoints, which no change of the settings ends.
  std::vector<std::string> lasting_warnings;
  /// The settings as the constructor got them.
  Config given;
  Saver saver{context};

  /// A call of the engine, and the caller's arrays that it uses.
  struct Started {
    Handle handle;
    std::optional<CallerArrays::Output> output{};
    std::optional<ConstValues> gradient{};
    bool updates = false;
  };
  /// What a `start_` call has left to `wait`.
  std::optional<Started> started;

  Impl(const Config& config, std::shared_ptr<Communicator> communicator);
  Impl(const Impl&) = delete;
  ~Impl() { context.exchange().quiesce(); }

  // Runs `check` on all ranks, then `work`.
  template <class Check, class Function>
  auto call(std::string_view name, int64_t subject, const Check& check, const Function& work) {
    const auto check_all = [&] {
      check_none_started();
      check();
    };
    context.check_process();
    context.exchange().check_not_aborted();
    if (engine->replicas().any_written()) context.peers().raise(Peers::kWroteReplica);
    context.peers().agree(name, check_all, subject);
    if (context.peers().any_raised(Peers::kWroteReplica)) engine->replicas().mistrust();
    return run(work);
  }

  template <class Function>
  auto run(const Function& work) {
    return context.telling_peers([&] { return arrays.in_order_with_views(work); });
  }

  void check_none_started() const {
    if (started) throw InputError("a call has been started: wait for it first");
  }

  // embeddings.cc
  static Embeddings open(const std::function<LoadedConfig()>& load,
                         std::shared_ptr<Communicator> communicator, const Defaults& defaults);
  void add_warnings(const std::vector<std::string>& more);
  void reconfigure(const Config& config, const Hyperparameters& change);
  void check_checkpoint_call(const std::string& folder) const;
  size_t index_of(const std::string& table) const;

  // A call on a table and some of its rows.
  template <class Check, class Function>
  auto call_on(std::string_view name, const std::string& table, std::span<const int64_t> ids,
               const Check& check_more, const Function& work) {
    const std::vector<TableConfig>& tables = engine->config().tables;
    const int64_t index = std::ranges::find(tables, table, &TableConfig::name) - tables.begin();
    const auto check = [&] {
      index_of(table);
      for (const int64_t id : ids) {
        if (tables[index].has_row(id)) continue;
        throw InputError(fmt::format("id {} is out of range: table {} has {} rows", id,
                                     quote(table), tables[index].rows));
      }
      check_more(tables[index]);
    };
    return call(name, index, check, [&] { return work(index); });
  }

  // rows.cc
  RowAccess aligned_rows(size_t table, RowPart part);
  void write_own_rows(size_t table, RowPart part, int64_t first_row, std::span<const float> values,
                      std::optional<Slice> columns = {});
  /// Without ids, a call takes the whole table.
  using Selection = std::optional<std::span<const int64_t>>;
  std::vector<float> read(std::string_view name, const std::string& table, RowPart what,
                          Selection ids);
  void write(std::string_view name, const std::string& table, RowPart what, Selection ids,
             std::span<const float> values);

  // training.cc
  struct Training;
};

}  // namespace tbe
