#include "worker/bench/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "config/names.h"
#include "config/text.h"
#include "kernels/random.h"
#include "runtime/step.h"
#include "sharding/cost.h"
#include "sharding/planner.h"
#include "worker/program.h"
#include "worker/stopwatch.h"

namespace tbe {
namespace {

using Json = nlohmann::ordered_json;

Config config_of(const Shape& shape, const BenchOptions& options) {
  Config config{.optimizer = options.optimizer, .runtime = options.runtime};
  config.runtime.plan_batch_size = shape.batch;
  if (options.graph) config.runtime.graph_ids = shape.ids_per_step();
  for (size_t t = 0; t < shape.rows.size(); ++t) {
    config.tables.push_back({.name = fmt::format("t{}", t),
                             .rows = shape.rows[t],
                             .dim = shape.dim,
                             .sharding = options.sharding,
                             .bag_size = static_cast<double>(shape.bags[t])});
  }
  return config;
}

double median_ms(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  return 1e3 * (seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2;
}

class Benchmark {
 public:
  Benchmark(const Shape& shape, const BenchOptions& options,
            const std::shared_ptr<Communicator>& communicator)
      : shape_(shape),
        options_(options),
        config_(config_of(shape, options)),
        context_(config_, communicator),
        output_(context_.backend()),
        gradient_(context_.backend()),
        weights_(context_.backend()) {
    context_.peers().agree("allocation", [this] { set_up(); });
  }

  const Context& context() const { return context_; }

  Json run() {
    record_output("before");
    std::vector<double> prepare;
    std::vector<double> forward;
    std::vector<double> backward;
    std::vector<double> whole;
    for (int64_t i = 0; i < std::ssize(batches_); ++i) {
      const auto [first, second, third] = time_step(batch(i));
      if (i < options_.warmup) continue;
      prepare.push_back(first);
      forward.push_back(second);
      backward.push_back(third);
      whole.push_back(first + second + third);
    }
    record_output("after");
    const double ms = median_ms(whole);
    return {{"shape", shape_.name},
            {"rows", shape_.rows},
            {"bags", shape_.bags},
            {"dim", shape_.dim},
            {"batch", shape_.batch},
            {"zipf", shape_.zipf},
            {"optimizer", name_of(config_.optimizer.type)},
            {"learning_rate", config_.optimizer.learning_rate},
            {"weight_decay", config_.optimizer.weight_decay},
            {"weight_decay_mode", name_of(config_.optimizer.weight_decay_mode)},
            {"world_size", context_.ranks()},
            {"backend", context_.backend().name()},
            {"simd", context_.backend().simd()},
            {"threads", context_.backend().threads()},
            {"warmup", options_.warmup},
            {"steps", options_.steps},
            {"check_gradients", config_.runtime.check_gradients},
            {"weights", options_.weights},
            {"graph", options_.graph},
            {"prepare_ms", median_ms(prepare)},
            {"forward_ms", median_ms(forward)},
            {"backward_ms", median_ms(backward)},
            {"step_ms", ms},
            {"ids_per_second", static_cast<double>(shape_.ids_per_step()) / ms * 1e3},
            {"gb_per_second", bytes_per_step() / ms * 1e-6}};
  }

 private:
  void set_up() {
    if (!options_.record.empty() && context_.ranks() > 1)
      throw ConfigError("--record works on one rank only");
    const int64_t begin = shape_.batch * context_.rank() / context_.ranks();
    const int64_t end = shape_.batch * (context_.rank() + 1) / context_.ranks();
    const int64_t count = options_.warmup + options_.steps;
    const double ids = static_cast<double>(shape_.ids_per_step()) / context_.ranks();
    const auto bags = static_cast<double>((end - begin) * std::ssize(shape_.rows));
    Cluster cluster = context_.cluster();
    cluster.reserved = (ids + bags) * sizeof(int64_t) * static_cast<double>(count) +
                       2 * bags * sizeof(float) * static_cast<double>(shape_.dim);
    step_ = std::make_unique<Step>(context_, config_, make_plan(config_, cluster));

    output_.reset((end - begin) * step_->output_dim());
    gradient_.reset(output_.size());
    context_.backend().initialize({.weights = gradient_.data(),
                                   .rows = end - begin,
                                   .dim = static_cast<int32_t>(step_->output_dim()),
                                   .first_row = begin,
                                   .key = random_key(0, "gradient"),
                                   .range = 0.1F});
    record("gradient", gradient_);
    for (int64_t i = 0; i < count; ++i) {
      const IdBatch made = make_batch(shape_, i, begin, end);
      batches_.emplace_back(context_.upload(made.indices), context_.upload(made.offsets));
      record("indices", batches_.back().first, i > 0);
      record("offsets", batches_.back().second, i > 0);
    }
    if (options_.weights)
      weights_ = context_.upload(std::vector(batches_.front().first.size(), 0.5F));
  }

  std::array<double, 3> time_step(const Batch& input) {
    settle();
    Stopwatch watch;
    const Ticket ticket = step_->prepare(input);
    const double prepare = watch.lap();
    step_->forward(ticket, output_.data());
    context_.wait(Stream::kCompute);
    const double forward = watch.lap();
    step_->backward(ticket, {gradient_.data()});
    settle();
    return {prepare, forward, watch.lap()};
  }

  Batch batch(int64_t i) const {
    const auto& [indices, offsets] = batches_[i];
    return {{indices.data(), indices.size()},
            {offsets.data(), offsets.size()},
            {weights_.data(), weights_.size()}};
  }

  void settle() {
    context_.wait(Stream::kCompute);
    context_.peers().barrier("bench");
  }

  // Each id's row is read, each distinct row is read and written with its state, and each bag has
  // an output and a gradient. Rows that are in a cache count too.
  double bytes_per_step() const {
    const Load row = row_load(config_, config_.tables.front());
    const int64_t vectors = shape_.ids_per_step() + 2 * shape_.batch * std::ssize(shape_.rows);
    return static_cast<double>(vectors) * row.weights +
           2 * static_cast<double>(distinct_rows(shape_, 0)) * row.memory();
  }

  void record_output(const char* name) {
    if (options_.record.empty()) return;
    step_->forward(step_->prepare(batch(0)), output_.data());
    record(name, output_);
  }

  template <class T>
  void record(const char* name, const Buffer<T>& buffer, bool append = false) {
    if (options_.record.empty()) return;
    const std::vector<T> values = context_.download(buffer.data(), buffer.size());
    const std::string file = fmt::format("{}/{}.{}", options_.record, shape_.name, name);
    std::filesystem::create_directories(options_.record);
    std::ofstream stream(file, std::ios::binary | (append ? std::ios::app : std::ios::trunc));
    stream.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * sizeof(T));
    if (!stream.flush()) throw SystemError("cannot write " + printable(file));
  }

  const Shape& shape_;
  const BenchOptions& options_;
  Config config_;
  Context context_;
  std::unique_ptr<Step> step_;
  Buffer<float> output_;
  Buffer<float> gradient_;
  Buffer<float> weights_;
  std::vector<std::pair<Buffer<int64_t>, Buffer<int64_t>>> batches_;
};

std::string heading(const BenchOptions& options, const Context& context) {
  return fmt::format("{} on {}\n{}, medians of {}\n{:<8} {:>11} {:>11} {:>12} {:>9} {:>9} {:>7}\n",
                     counted(context.ranks(), "rank"), context.hardware(),
                     name_of(options.optimizer.type), counted(options.steps, "step"), "shape",
                     "prepare ms", "forward ms", "backward ms", "step ms", "M ids/s", "GB/s");
}

std::string line_of(const Json& result) {
  const auto number = [&](const char* key) { return result.at(key).get<double>(); };
  return fmt::format("{:<8} {:>11.3f} {:>11.3f} {:>12.3f} {:>9.3f} {:>9.1f} {:>7.1f}\n",
                     result.at("shape").get<std::string>(), number("prepare_ms"),
                     number("forward_ms"), number("backward_ms"), number("step_ms"),
                     number("ids_per_second") / 1e6, number("gb_per_second"));
}

}  // namespace

void bench(const BenchOptions& options, const std::shared_ptr<Communicator>& communicator) {
  for (const Shape& shape : options.shapes) {
    Benchmark benchmark(shape, options, communicator);
    const bool prints = communicator->rank() == 0;
    if (prints && &shape == options.shapes.data()) {
      if (options.warns) warn(benchmark.context().warnings());
      if (!options.json) say(heading(options, benchmark.context()));
    }
    const Json result = benchmark.run();
    if (prints) say(options.json ? result.dump() + "\n" : line_of(result));
  }
}

}  // namespace tbe
