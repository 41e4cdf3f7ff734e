#include "diagnostics/bench/measure.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "config/names.h"
#include "config/write.h"
#include "monitoring/families.h"

namespace tbe {

Config config_of(const Shape& shape, const std::string& placement, const BenchOptions& options) {
  Config config{.optimizer = options.optimizer,
                .runtime = options.runtime,
                .cache = options.cache,
                .hardware = options.hardware};
  config.runtime.plan_batch_size = shape.batch;
  if (options.graph) config.runtime.graph_ids = shape.ids_per_step();
  for (size_t t = 0; t < shape.rows.size(); ++t) {
    TableConfig& table = config.tables.emplace_back(options.table);
    table.name = fmt::format("t{}", t);
    table.rows = table.has_keys() && !options.evicts ? 0 : shape.rows[t];
    table.dim = shape.dim(t);
    if (!shape.pooled) table.pooling = Pooling::kNone;
    table.bag_size = static_cast<double>(shape.bags[t]);
    table.id_skew = shape.zipf;
    table.placement = parse_name<Placement>(placement).value_or(t % 2 == 0 ? Placement::kOffloaded
                                                                           : Placement::kResident);
  }
  return config;
}

std::vector<std::string> idle_flags(const BenchOptions& options) {
  Config all{.optimizer = options.optimizer, .runtime = options.runtime, .cache = options.cache};
  for (const std::string& placement : options.placements) {
    all.tables.push_back(config_of(options.shapes.front(), placement, options).tables.front());
    all.tables.back().name = "*";
  }
  return idle_settings(all);
}

BenchResult settings_of(const char* stage, const Shape& shape, const BenchOptions& options,
                        const Context& context) {
  std::vector<int64_t> dims;
  while (dims.size() < shape.rows.size()) dims.push_back(shape.dim(dims.size()));
  return {{"stage", stage},
          {"shape", shape.name},
          {"rows", shape.rows},
          {"bags", shape.bags},
          {"dim", shape.dims.size() == 1 ? BenchResult(dims[0]) : BenchResult()},
          {"dims", dims},
          {"batch", shape.batch},
          {"zipf", shape.zipf},
          {"reuse", shape.reuse},
          {"optimizer", name_of(options.optimizer.type)},
          {"learning_rate", options.optimizer.learning_rate},
          {"weight_decay", options.optimizer.weight_decay},
          {"weight_decay_mode", name_of(options.optimizer.weight_decay_mode)},
          {"precision", name_of(options.table.precision)},
          {"stochastic_rounding", options.table.stochastic_rounding},
          {"sharding", name_of(options.table.sharding)},
          {"exchange_precision", name_of(options.runtime.exchange_precision)},
          {"deduplicate_ids", options.runtime.deduplicate_ids},
          {"cache_algorithm", name_of(options.cache.algorithm)},
          {"cache_fraction", options.cache.fraction},
          {"world_size", context.ranks()},
          {"backend", context.device().name()},
          {"simd", context.device().simd()},
          {"threads", context.device().threads()},
          {"warmup", options.warmup},
          {"steps", options.steps},
          {"check_gradients", options.runtime.check_gradients},
          {"weights", options.weights},
          {"keys", options.table.has_keys()},
          {"new_keys", options.new_keys},
          {"evicts", options.evicts},
          {"graph", options.graph}};
}

BenchResult sent_and_predicted(const Plan& plan, double sent_bytes) {
  const double dense = plan.cluster.dense.sent * plan.cluster.ranks;
  return {{"sent_bytes", std::llround(sent_bytes)},
          {"predicted_sent_bytes", std::llround(plan.exchanged_bytes() + dense)},
          {"predicted_step_ms", 1e3 * plan.time.total()}};
}

double bytes_sent(Context& context) {
  return context.metrics().series(families::kBytes, {{"direction", "sent"}}).Value();
}

double process_memory(const std::string& name) {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == name) status >> kibibytes;
  }
  return 1024 * kibibytes;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double max_over_ranks(Peers& peers, double value) {
  std::vector<double> all(peers.size());
  all[peers.rank()] = value;
  peers.sum(all);
  return std::ranges::max(all);
}

void synchronize(Context& context) {
  context.device().wait(Stream::kCompute);
  context.peers().barrier("bench");
}

}  // namespace tbe
