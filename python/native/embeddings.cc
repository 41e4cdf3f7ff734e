#include "tbe/embeddings.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/tuple.h>

#include <functional>

#include "config/job.h"
#include "config/names.h"
#include "config/validate.h"
#include "optim/rule_shape.h"
#include "python/native/module.h"

namespace tbe::python {
namespace {

struct Tables {
  /// These keep a started call's array alive. Python may not, since a capsule gives its own away.
  Input read{};
  Output written{};
  Embeddings embeddings;
  std::mutex mutex{};

  /// `call` is a method of `Embeddings`, or a function that takes one.
  template <class Call, class... Arguments>
  auto run(const Call& call, Arguments&&... arguments) {
    return released(mutex, [&] {
      return std::invoke(call, embeddings, std::forward<Arguments>(arguments)...);
    });
  }
};

std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <class Void, class Array>
ValuesOf<Void> values_of(const Array& array) {
  ValuesOf<Void> values;
  values.data = array.data();
  values.size = array.size();
  for (const Precision type : {Precision::kFp32, Precision::kFp16, Precision::kBf16}) {
    values.type = type;
    if (array.dtype() == dtype_of(type)) return values;
  }
  throw nb::type_error("an array has the wrong dtype");
}

// Given an output, it also pools. If it only `starts` the call, the ticket is empty.
template <class Id>
Ticket prepare(Tables& tables, const Input& indices, const Input& offsets, const Input& weights,
               const Input& flags, const std::vector<int64_t>& sizes, const Output& output,
               bool starts) {
  const BatchOf<Id> batch{span_of<const Id>(indices), span_of<const Id>(offsets),
                          span_of<const float>(weights), span_of<const int32_t>(flags), sizes};
  const std::optional<Values> values =
      output.is_valid() ? std::optional(values_of<void>(output)) : std::nullopt;
  return tables.run([&](Embeddings& e) {
    if (!starts) return values ? e.forward(batch, *values) : e.prepare(batch);
    e.start_prepare(batch);
    return Ticket();
  });
}

void backward(Tables& tables, Ticket& ticket, const Input& gradient, const Output& of_weights,
              bool update) {
  const ConstValues values = values_of<const void>(gradient);
  const std::span results = span_of<float>(of_weights);
  tables.run([&](Embeddings& e) {
    of_weights.is_valid() ? e.backward(std::move(ticket), values, results, update)
                          : e.backward(std::move(ticket), values, update);
  });
}

using KeptGradient = std::tuple<const Ticket*, Input, std::vector<double>, Input>;

std::vector<BatchGradient> gradients_of(const std::vector<KeptGradient>& kept) {
  std::vector<BatchGradient> gradients;
  gradients.reserve(kept.size());
  for (const auto& [ticket, values, factors, empty_bags] : kept)
    gradients.push_back(
        {ticket, values_of<const void>(values), factors, span_of<const uint8_t>(empty_bags)});
  return gradients;
}

void start_forward(Tables& tables, Ticket& ticket, const Output& output) {
  tables.run(&Embeddings::start_forward, std::move(ticket), values_of<void>(output));
  tables.written = output;
}

void start_backward(Tables& tables, Ticket& ticket, const Input& gradient, bool update) {
  tables.run(&Embeddings::start_backward, std::move(ticket), values_of<const void>(gradient),
             update);
  tables.read = gradient;
}

Ticket wait_for(Tables& tables) {
  Ticket ticket = tables.run(&Embeddings::wait);
  tables.read = {};
  tables.written = {};
  return ticket;
}

void set_hyperparameters(Tables& tables, const std::optional<std::string>& table,
                         const std::map<std::string, double>& values) {
  tables.run([&](Embeddings& e) {
    Hyperparameters change;
    try {
      for (const auto& [key, value] : values) change.*hyperparameter_named(key).change = value;
    } catch (const InputError& error) {
      e.refuse(error.what());
    }
    table ? e.set_hyperparameters(*table, change) : e.set_hyperparameters(change);
  });
}

template <class T>
nb::ndarray<nb::numpy, T> array_of(std::vector<T> given) {
  auto values = std::make_unique<std::vector<T>>(std::move(given));
  values->reserve(1);  // an array needs an address
  const std::span all(*values);
  const nb::capsule owner(values.release(),
                          [](void* held) noexcept { delete static_cast<std::vector<T>*>(held); });
  return {all.data(), {all.size()}, owner};
}

nb::ndarray<nb::numpy, float> read(Tables& tables, const std::string& table, const Input& named,
                                   bool state) {
  const std::span ids = span_of<const int64_t>(named);
  return array_of(tables.run([&](Embeddings& e) {
    if (!named.is_valid()) return state ? e.read_table_state(table) : e.read_table(table);
    return state ? e.read_state(table, ids) : e.read_rows(table, ids);
  }));
}

void write(Tables& tables, const std::string& table, const Input& named, const Input& given,
           bool state) {
  const std::span ids = span_of<const int64_t>(named);
  const std::span values = span_of<const float>(given);
  tables.run([&](Embeddings& e) {
    if (!named.is_valid())
      return state ? e.write_table_state(table, values) : e.write_table(table, values);
    return state ? e.write_state(table, ids, values) : e.write_rows(table, ids, values);
  });
}

// The arrays of the weights and of the state each keep the tables alive.
auto view(Tables& tables, const std::string& name) {
  const ShardView shard = tables.run(&Embeddings::view, name);
  const Config& config = tables.embeddings.config();
  const TableConfig& table = *std::ranges::find(config.tables, name, &TableConfig::name);
  const auto array = [&](void* data, int64_t width, int64_t stride, nb::dlpack::dtype dtype) {
    return nb::ndarray<nb::array_api>(
        data, {static_cast<size_t>(shard.rows), static_cast<size_t>(width)}, nb::find(tables),
        {stride * 8 / dtype.bits, 1}, dtype,
        shard.on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
        shard.on_gpu ? tables.embeddings.gpu() : 0);
  };
  const int64_t columns = tables.embeddings.shards(name).columns;
  const bool bytes = table.precision == Precision::kInt8;
  return std::tuple(array(shard.weights, columns + (bytes ? 8 : 0), shard.weights_stride,
                          bytes ? nb::dtype<uint8_t>() : dtype_of(table.precision)),
                    array(shard.state, rule_shape(config, table).state_width(columns),
                          shard.state_stride, nb::dtype<float>()),
                    shard.first_row, shard.row_step);
}

nb::dict describe(const Tables& tables) {
  const Embeddings& e = tables.embeddings;
  const Config& config = e.config();
  nb::list each;
  for (const TableConfig& table : config.tables) {
    const TableShards shards = e.shards(table.name);
    each.append(
        nb::make_tuple(table.name, table.rows, table.dim, nb::tuple(nb::cast(features_of(table))),
                       name_of(table.pooling), name_of(table.precision), name_of(table.placement),
                       rule_shape(config, table).state_width(table.dim), table.frozen,
                       name_of(optimizer_of(config.optimizer, table).type), table.padding_id,
                       name_of(shards.sharding), nb::tuple(nb::cast(shards.ranks)),
                       shards.first_column, table.has_keys()));
  }
  nb::dict facts;
  facts["tables"] = each;
  facts["rank"] = e.rank();
  facts["world_size"] = e.world_size();
  facts["output_dim"] = e.output_dim();
  facts["by_feature"] = e.is_by_feature();
  facts["backend"] = e.backend();
  facts["gpu"] = e.gpu();
  facts["hardware"] = e.hardware();
  facts["optimizer"] = name_of(config.optimizer.type);
  facts["bad_ids"] = name_of(config.runtime.bad_ids);
  facts["spares_untouched_rows"] =
      has_stamps(config.optimizer) && !config.optimizer.decay_untouched;
  return facts;
}

// The set is empty if the settings do not load. The constructor then reports that on all ranks.
std::set<std::string> given_keys(const nb::bytes& settings, bool is_path) {
  const std::string text = string_of(settings);
  try {
    return (is_path ? load_config(text) : parse_config(text)).given;
  } catch (const ConfigError&) {
    return {};
  }
}

// Returns the optimizer's values or, given a table, that table's overrides.
std::map<std::string, double> hyperparameters(Tables& tables, std::optional<size_t> table) {
  return tables.run([&](const Embeddings& e) {
    const std::span all(e.config().tables);
    std::map<std::string, double> values;
    for (const Hyperparameter& each : kHyperparameters) {
      const std::optional<double> value = table
                                              ? e.config().tables.at(*table).optimizer.*each.change
                                              : e.config().optimizer.*each.value;
      if (value &&
          each.unused(e.config().optimizer, table ? all.subspan(*table, 1) : all) == nullptr)
        values[each.key] = *value;
    }
    return values;
  });
}

nb::list metrics(Tables& tables) {
  nb::list all;
  for (const Metric& metric : tables.run(&Embeddings::metrics))
    all.append(nb::make_tuple(metric.name, metric.labels, metric.value));
  return all;
}

template <class Result, class... Arguments>
auto method(Result (Embeddings::*member)(Arguments...)) {
  return
      [member](Tables& tables, Arguments... arguments) { return tables.run(member, arguments...); };
}

template <class Result>
auto method(Result (Embeddings::*member)() const) {
  return [member](Tables& tables) { return tables.run(member); };
}

void add_step(nb::class_<Tables>& type) {
  type.def(
          "prepare",
          [](Tables& tables, const Input& indices, const Input& offsets, const Input& weights,
             const Input& flags, const std::vector<int64_t>& sizes, const Output& output,
             bool starts) {
            return (indices.dtype() == nb::dtype<int32_t>()
                        ? prepare<int32_t>
                        : prepare<int64_t>)(tables, indices, offsets, weights, flags, sizes, output,
                                            starts);
          },
          exactly("indices"), exactly("offsets"), exactly("weights"), exactly("flags"),
          nb::arg("sizes"), exactly("output"), nb::arg("starts"))
      .def(
          "pool",
          [](Tables& tables, const Ticket& ticket, const Output& output) {
            const Values values = values_of<void>(output);
            tables.run([&](Embeddings& e) { e.forward(ticket, values); });
          },
          nb::arg("ticket"), exactly("output"))
      .def("backward", &backward, nb::arg("ticket"), exactly("gradient"), exactly("of_weights"),
           nb::arg("update"))
      .def("start_forward", &start_forward, nb::arg("ticket"), exactly("output"))
      .def("start_backward", &start_backward, nb::arg("ticket"), exactly("gradient"),
           nb::arg("update"))
      .def("wait", &wait_for);
}

void add_kept_gradients(nb::class_<Tables>& type) {
  type.def("update",
           [](Tables& tables, const std::vector<KeptGradient>& kept,
              const std::vector<int32_t>& resting) {
             tables.run(&Embeddings::update, gradients_of(kept), resting);
           })
      .def("gradient_norms",
           [](Tables& tables, const std::vector<KeptGradient>& kept) {
             return tables.run(&Embeddings::gradient_norms, gradients_of(kept));
           })
      .def("weight_gradient",
           [](Tables& tables, const Ticket& ticket, const Input& gradient, const Output& written) {
             tables.run(&Embeddings::weight_gradient, ticket, values_of<const void>(gradient),
                        span_of<float>(written));
           });
}

void add_ranges(nb::class_<Tables>& type) {
  type.def("read_range",
           [](Tables& tables, const std::string& table, RowPart part, int64_t first, int64_t rows) {
             return array_of(tables.run(&Embeddings::read_range, table, part, first, rows));
           })
      .def("write_range",
           [](Tables& tables, const std::string& table, RowPart part, int64_t first,
              const Input& given) {
             tables.run(&Embeddings::write_range, table, part, first, span_of<const float>(given));
           })
      .def("write_state_columns", [](Tables& tables, const std::string& table, int64_t first_row,
                                     int64_t first_column, int64_t columns, const Input& given) {
        tables.run(&Embeddings::write_state_columns, table, first_row, first_column, columns,
                   span_of<const float>(given));
      });
}

template <class T>
std::vector<T> vector_of(const Input& array) {
  const std::span values = span_of<const T>(array);
  return {values.begin(), values.end()};
}

void add_keys(nb::class_<Tables>& type) {
  type.def("keys",
           [](Tables& tables, const std::string& table) {
             return array_of(tables.run(&Embeddings::keys, table));
           })
      .def("key_history",
           [](Tables& tables, const std::string& table) {
             KeyHistory all = tables.run(&Embeddings::key_history, table);
             return std::tuple(array_of(std::move(all.keys)), array_of(std::move(all.ages)),
                               array_of(std::move(all.uses)), array_of(std::move(all.counters)));
           })
      .def("key_counts",
           [](Tables& tables, const std::string& table) {
             const KeyCounts c = tables.run(&Embeddings::key_counts, table);
             return std::tuple(c.held, c.made, c.evicted, c.expired, c.dropped, c.lookups,
                               c.missed);
           })
      .def("set_keys",
           [](Tables& tables, const std::string& table, const Input& keys, const Input& ages,
              const Input& uses, const Input& counters) {
             tables.run(&Embeddings::set_keys, table,
                        KeyHistory{vector_of<int64_t>(keys), vector_of<int32_t>(ages),
                                   vector_of<int32_t>(uses), vector_of<uint8_t>(counters)});
           })
      .def("erase_rows", [](Tables& tables, const std::string& table, const Input& keys) {
        tables.run(&Embeddings::erase_rows, table, span_of<const int64_t>(keys));
      });
}

}  // namespace

void add_embeddings(nb::module_& module) {
  module.def("given_keys", &given_keys);
  nb::enum_<RowPart>(module, "RowPart")
      .value("WEIGHTS", RowPart::kWeights)
      .value("STATE", RowPart::kState)
      .value("SAVED_WEIGHTS", RowPart::kSavedWeights)
      .value("DECAYING", RowPart::kDecaying);
  nb::class_<Ticket>(module, "Ticket")
      .def_prop_ro("rows", &Ticket::output_rows)
      .def_prop_ro("size", &Ticket::output_size)
      .def_prop_ro("by_feature", &Ticket::is_by_feature)
      .def_prop_ro("feature_rows", &Ticket::feature_rows)
      .def_prop_ro("feature_bags", &Ticket::feature_bags)
      .def_prop_ro("ids", &Ticket::id_count)
      .def("__bool__", [](const Ticket& ticket) { return static_cast<bool>(ticket); });

  nb::class_<Tables> type(module, "Tables");
  add_step(type);
  add_kept_gradients(type);
  add_ranges(type);
  add_keys(type);
  type.def(
          "__init__",
          [](Tables* place, const nb::bytes& settings, bool is_path,
             const std::shared_ptr<Communicator>& communicator, std::optional<int64_t> seed,
             std::optional<int64_t> gpu) {
            const std::string text = string_of(settings);
            const WithoutGil release;
            new (place)
                Tables{.embeddings = (is_path ? Embeddings::from_file : Embeddings::from_toml)(
                           text, communicator, {seed, gpu})};
          },
          nb::arg("settings"), nb::arg("is_path"), nb::arg("communicator").none(),
          nb::arg("seed").none(), nb::arg("gpu").none())
      .def("describe", &describe)
      .def("set_hyperparameters", &set_hyperparameters, nb::arg("table").none(), nb::arg("values"))
      .def("hyperparameters", &hyperparameters, nb::arg("table").none())
      .def("read", &read, nb::arg("table"), exactly("ids"), nb::arg("state"))
      .def("write", &write, nb::arg("table"), exactly("ids"), exactly("values"), nb::arg("state"))
      .def("view", &view)
      .def("set_stream",
           [](Tables& tables, uintptr_t handle) {
             tables.run(&Embeddings::set_stream, stream_of(handle));
           })
      .def("skips",
           [](Tables& tables) {
             const Skips skips = tables.run(&Embeddings::skips);
             return std::tuple(skips.count, skips.latest);
           })
      .def("cache_counts",
           [](Tables& tables, const std::string& table) {
             const CacheCounts counts = tables.run(&Embeddings::cache_counts, table);
             return std::tuple(counts.hits, counts.misses, counts.evictions);
           })
      .def("metrics", &metrics)
      .def("metrics_text", method(&Embeddings::metrics_text))
      .def("abort", method(&Embeddings::abort))
      .def("save",
           [](Tables& tables, const nb::bytes& path, int64_t keep, const std::string& notes) {
             tables.run(&Embeddings::save, string_of(path), keep, notes);
           })
      .def("load",
           [](Tables& tables, const nb::bytes& path) {
             return tables.run(&Embeddings::load, string_of(path));
           })
      .def("refuse", method(&Embeddings::refuse),
           nb::sig("def refuse(self, reason: str, /) -> typing.NoReturn"))
      .def("flush", method(&Embeddings::flush))
      .def("reset_cache", method(&Embeddings::reset_cache))
      .def("set_steps", method(&Embeddings::set_steps))
      .def("set_table_steps",
           [](Tables& tables, const std::vector<int64_t>& steps) {
             tables.run(&Embeddings::set_table_steps, steps);
           })
      .def("table_steps", method(&Embeddings::table_steps))
      .def("gather", method(&Embeddings::gather))
      .def("steps", method(&Embeddings::steps))
      .def("bad_ids", method(&Embeddings::bad_ids))
      .def("warnings", method(&Embeddings::warnings));
}

}  // namespace tbe::python
