#include "diagnostics/bench/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/console.h"
#include "base/random.h"
#include "base/text.h"
#include "diagnostics/bench/bench.h"
#include "diagnostics/bench/measure.h"
#include "runtime/step/engine.h"
#include "sharding/cost.h"
#include "sharding/describe.h"
#include "sharding/planner.h"
#include "worker/stopwatch.h"

namespace tbe {
namespace {

// The bytes of one bag's output and its gradient.
double vector_bytes(const TableConfig& table) {
  return 2.0 * sizeof(float) * static_cast<double>(table.dim) *
         (table.pooling == Pooling::kNone ? table.bag_size : 1);
}

class Benchmark {
 public:
  Benchmark(const Shape& shape, const std::string& placement, const BenchOptions& options,
            const std::shared_ptr<Communicator>& communicator)
      : shape_(shape),
        placement_(placement),
        options_(options),
        config_(config_of(shape, placement, options)),
        context_(config_, communicator),
        output_(context_.device()),
        gradient_(context_.device()),
        weights_(context_.device()) {
    context_.peers().agree("allocation", [this] { set_up(); });
  }

  const Context& context() const { return context_; }
  std::vector<std::string> warnings() const { return plan_warnings(config_, engine_->plan()); }

  BenchResult run() {
    record_output("before");
    for (int64_t i = 0; i < options_.warmup; ++i) time_step(upload_batch(i));
    const auto [hits_before, misses_before] = cache_counts();
    std::array<std::vector<double>, kPhases + 1> seconds;
    std::array sent = {-bytes_sent(context_)};
    for (const IdArrays& ids : batches_) {
      const std::array laps = time_step(ids);
      for (size_t phase = 0; phase < kPhases; ++phase) seconds[phase].push_back(laps[phase]);
      seconds[kPhases].push_back(std::reduce(laps.begin(), laps.end()));
    }
    sent[0] += bytes_sent(context_);
    context_.peers().sum(sent);
    const auto [hits, misses] = cache_counts();
    const double rows_used = hits + misses - hits_before - misses_before;
    const double anonymous = max_over_ranks(context_.peers(), process_memory("RssAnon:"));
    record_output("after");

    const double ms = median_ms(seconds[kPhases]);
    const Plan& plan = engine_->plan();
    BenchResult result = settings_of("step", shape_, options_, context_);
    result["placement"] = placement_;
    result.update(
        {{"prepare_ms", median_ms(seconds[0])},
         {"prefetch_ms", rows_used > 0 ? BenchResult(median_ms(seconds[1])) : BenchResult()},
         {"forward_ms", median_ms(seconds[2])},
         {"backward_ms", median_ms(seconds[3])},
         {"step_ms", ms},
         {"mean_step_ms", 1e3 * std::reduce(seconds[kPhases].begin(), seconds[kPhases].end()) /
                              static_cast<double>(options_.steps)},
         {"ids_per_second", static_cast<double>(shape_.ids_per_step()) / ms * 1e3},
         {"gb_per_second", bytes_per_step() / ms * 1e-6},
         {"miss_rate",
          rows_used > 0 ? BenchResult((misses - misses_before) / rows_used) : BenchResult()},
         {"anonymous_bytes", std::llround(anonymous)},
         {"offloaded_bytes",
          std::llround(std::ranges::max(plan.loads, {}, &Load::offloaded).offloaded)},
         {"budget_bytes", std::llround(plan.cluster.budget)}});
    result.update(sent_and_predicted(plan, sent[0] / static_cast<double>(options_.steps)));
    return result;
  }

  BenchResult measure_metrics() {
    size_t taken = 0;
    const auto take_step = [&] {
      const Ticket ticket = engine_->prepare(batch(batches_[taken++ % batches_.size()])).wait();
      engine_->forward(ticket, output_.data()).wait();
      engine_->backward(ticket, {gradient_.data()}).wait();
      engine_->update();
    };
    for (int64_t i = 0; i < options_.warmup; ++i) take_step();
    BenchResult result = settings_of("metrics", shape_, options_, context_);
    result["placement"] = placement_;
    result.update(cost_of_metrics(*engine_, take_step, options_.steps));
    return result;
  }

 private:
  static constexpr size_t kPhases = 4;

  struct IdArrays {
    Buffer<int64_t> indices;
    Buffer<int64_t> offsets;
  };

  int64_t first_sample(int rank) const { return shape_.batch * rank / context_.ranks(); }

  void set_up() {
    if (!options_.record.empty() && context_.ranks() > 1)
      throw ConfigError("--record works on one rank only");
    if (options_.weights && !shape_.pooled) throw ConfigError("--weights needs a pooled shape");
    const int64_t samples = first_sample(context_.rank() + 1) - first_sample(context_.rank());
    // The plan must be the same on all ranks, so it is made for the most samples that one has.
    const double most = std::ceil(static_cast<double>(shape_.batch) / context_.ranks());
    Cluster cluster = context_.cluster();
    for (const TableConfig& table : config_.tables) {
      cluster.reserved +=
          most * ((table.bag_size + 1) * sizeof(int64_t) * static_cast<double>(options_.steps + 2) +
                  vector_bytes(table));
    }
    engine_ = std::make_unique<Engine>(context_, config_, make_plan(config_, cluster));

    for (size_t t = 0; t < config_.tables.size(); ++t) fill_with_keys(t);

    const int64_t rows_per_sample = shape_.pooled ? 1 : shape_.ids_per_step() / shape_.batch;
    const int64_t rows = samples * rows_per_sample;
    output_.reset(rows * engine_->layout().output_dim());
    gradient_.reset(output_.size());
    Shard gradient = Shard::of_floats(gradient_.data(), rows, engine_->layout().output_dim());
    gradient.first_row = first_sample(context_.rank()) * rows_per_sample;
    gradient.key = random_key(0, "gradient");
    context_.device().kernels().initialize({gradient, 0.1F});
    record("gradient", gradient_);
    for (int64_t i = 0; i < options_.warmup + options_.steps; ++i) {
      if (i < options_.warmup && options_.record.empty()) continue;
      IdArrays ids = upload_batch(i);
      record("indices", ids.indices, i > 0);
      record("offsets", ids.offsets, i > 0);
      if (i >= options_.warmup) batches_.push_back(std::move(ids));
    }
    if (options_.weights)
      weights_ = Buffer(context_.device(), std::vector(batches_.front().indices.size(), 0.5F));
  }

  void fill_with_keys(size_t table) {
    constexpr int64_t kAtATime = 1 << 16;
    const KeyShard* own = engine_->keys().shard(table);
    if (own == nullptr) return;
    engine_->keys().check_room({{table, own->share_of(shape_.rows[table])}});
    for (int64_t key = 0; key < shape_.rows[table];) {
      std::vector<int64_t> keys;
      for (; key < shape_.rows[table] && std::ssize(keys) < kAtATime; ++key) {
        if (own->range().holds(hash_of_key(key))) keys.push_back(key);
      }
      engine_->keys().slots_for_load(table, keys, {}, {});
    }
  }

  IdArrays upload_batch(int64_t step) {
    IdBatch made =
        make_batch(shape_, step, first_sample(context_.rank()), first_sample(context_.rank() + 1));
    for (size_t i = 0; i < made.indices.size() && options_.new_keys > 0; ++i) {
      const uint64_t bits = random_bits(random_bits(step, context_.rank()), i);
      if (static_cast<double>(bits >> 11) * 0x1p-53 < options_.new_keys)
        made.indices[i] = static_cast<int64_t>(random_bits(bits, 0));
    }
    return {Buffer(context_.device(), made.indices), Buffer(context_.device(), made.offsets)};
  }

  // The phases run one after another, so nothing hides the prefetch.
  std::array<double, kPhases> time_step(const IdArrays& ids) {
    synchronize(context_);
    Stopwatch watch;
    Handle prepared = engine_->prepare(batch(ids));
    const double prepare = watch.lap();
    const Ticket& ticket = prepared.wait();
    if (engine_->tables().caches()) context_.device().wait(Stream::kPrepare);
    const double prefetch = watch.lap();
    engine_->forward(ticket, output_.data()).wait();
    context_.device().wait(Stream::kCompute);
    const double forward = watch.lap();
    engine_->backward(ticket, {gradient_.data()}).wait();
    engine_->update();
    synchronize(context_);
    return {prepare, prefetch, forward, watch.lap()};
  }

  Batch batch(const IdArrays& ids) const {
    return {{ids.indices.data(), ids.indices.size()},
            {ids.offsets.data(), ids.offsets.size()},
            {weights_.data(), weights_.size()}};
  }

  // The hits and misses of all tables on all ranks.
  std::array<double, 2> cache_counts() {
    std::array<double, 2> sums{};
    for (size_t t = 0; t < config_.tables.size(); ++t) {
      const CacheCounts counts = engine_->tables().cache_counts(t);
      sums[0] += static_cast<double>(counts.hits);
      sums[1] += static_cast<double>(counts.misses);
    }
    context_.peers().sum(sums);
    return sums;
  }

  // Each id's row is read, each distinct row is read and written with its state, and each bag has
  // an output and a gradient. Rows that are in a cache count too.
  double bytes_per_step() const {
    const std::vector<int64_t> distinct = distinct_rows(shape_, 0);
    double bytes = 0;
    for (size_t t = 0; t < distinct.size(); ++t) {
      const TableConfig& table = config_.tables[t];
      const Load row = row_load(config_, table);
      const double bag = table.bag_size * row.weights + vector_bytes(table);
      bytes += static_cast<double>(shape_.batch) * bag +
               2 * static_cast<double>(distinct[t]) * row.memory();
    }
    return bytes;
  }

  void record_output(const char* name) {
    if (options_.record.empty()) return;
    engine_->forward(engine_->prepare(batch(upload_batch(0))).wait(), output_.data()).wait();
    record(name, output_);
  }

  template <class T>
  void record(const char* name, const Buffer<T>& buffer, bool append = false) {
    if (options_.record.empty()) return;
    const std::vector<T> values = context_.device().download(buffer.data(), buffer.size());
    const std::string file = fmt::format("{}/{}.{}", options_.record, shape_.name, name);
    std::filesystem::create_directories(options_.record);
    std::ofstream stream(file, std::ios::binary | (append ? std::ios::app : std::ios::trunc));
    stream.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * sizeof(T));
    if (!stream.flush()) throw SystemError("cannot write " + printable(file));
  }

  const Shape& shape_;
  const std::string& placement_;
  const BenchOptions& options_;
  Config config_;
  Context context_;
  std::unique_ptr<Engine> engine_;
  Buffer<float> output_;
  Buffer<float> gradient_;
  Buffer<float> weights_;
  /// The timed batches. Warm-up batches are made on demand, because a cache needs many.
  std::vector<IdArrays> batches_;
};

}  // namespace

BenchResults bench(const BenchOptions& options, const std::shared_ptr<Communicator>& communicator) {
  BenchResults results;
  for (const Shape& shape : options.shapes) {
    for (const std::string& placement : options.placements) {
      Benchmark benchmark(shape, placement, options, communicator);
      const bool prints = communicator->rank() == 0;
      const bool first = results.empty();
      if (prints && first && options.warns) {
        warn(idle_flags(options));
        warn(benchmark.context().hardware().warnings);
        warn(benchmark.warnings());
      }
      const BenchResult result =
          options.metrics_cost ? benchmark.measure_metrics() : benchmark.run();
      if (prints && first && !options.json)
        say(heading_of(result, benchmark.context().hardware().description));
      if (prints) say(options.json ? result.dump() + "\n" : lines_of(result));
      results.push_back(result);
    }
  }
  return results;
}

}  // namespace tbe
