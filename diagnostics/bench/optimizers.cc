#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/random.h"
#include "base/text.h"
#include "config/names.h"
#include "dense/dlrm.h"
#include "diagnostics/bench/measure.h"
#include "worker/stopwatch.h"

namespace tbe {
namespace {

// There are more samples than the widest layer has units, so its gradient can have full rank.
constexpr int64_t kGradientSamples = 2048;
constexpr int64_t kRootSteps = 3;

class OptimizerBenchmark {
 public:
  OptimizerBenchmark(const Job& job, const std::shared_ptr<Communicator>& communicator)
      : config_(job.dense_optimizer), context_(job.embeddings.runtime, communicator) {
    // Every rank has the same samples, and so the same gradient.
    context_.peers().agree("allocation", [&] {
      dlrm_ = std::make_unique<Dlrm>(context_, job, kGradientSamples);
      const auto fill = [&](float* values, int64_t width, const char* name) {
        Shard rows = Shard::of_floats(values, kGradientSamples, width);
        rows.key = random_key(0, name);
        if (width > 0) context_.device().kernels().initialize({rows, 1});
      };
      const Buffer<float> dense(context_.device(), kGradientSamples * job.data.dense.size());
      fill(dense.data(), std::ssize(job.data.dense), "dense");
      fill(dlrm_->pooled().values, dlrm_->architecture().pooled_dim, "pooled");
      std::vector<float> labels(kGradientSamples);
      for (int64_t i = 0; i < kGradientSamples; i += 2) labels[i] = 1;
      const Buffer device_labels(context_.device(), labels);
      dlrm_->forward_bottom(kGradientSamples, dense.data());
      dlrm_->forward_top();
      dlrm_->backward_top({.labels = device_labels.data(), .global_samples = kGradientSamples});
      dlrm_->backward_bottom();
      context_.device().wait(Stream::kCompute);
    });
  }

  const Context& context() const { return context_; }

  BenchResult run(int64_t warmup, int64_t steps) {
    BenchResult shapes;
    for (const auto& [rows, columns] : dlrm_->architecture().shapes())
      shapes.push_back({rows, columns});
    BenchResult result = {{"stage", "optimizer"},
                          {"optimizer", name_of(config_.type)},
                          {"shapes", shapes},
                          {"parameters", dlrm_->architecture().parameters},
                          {"world_size", context_.ranks()},
                          {"backend", context_.device().name()},
                          {"simd", context_.device().simd()},
                          {"threads", context_.device().threads()},
                          {"warmup", warmup},
                          {"steps", steps}};
    std::vector<double> bytes(context_.ranks());
    bytes[context_.rank()] = static_cast<double>(dlrm_->optimizer().state_bytes());
    context_.peers().sum(bytes);
    result["state_bytes"] = std::vector<int64_t>(bytes.begin(), bytes.end());
    if (config_.type != OptimizerType::kShampoo) {
      result["step_ms"] = time_ms(1, warmup, steps);
      return result;
    }
    const int64_t frequency = config_.precondition_frequency;
    int64_t number = shampoo::first_root_step(config_);
    const double root = time_ms(number, 0, std::min(steps, kRootSteps));
    while (frequency > 1 && shampoo::is_root_step(config_, number)) ++number;
    const double ordinary = frequency > 1 ? time_ms(number, warmup, steps) : root;
    result.update({{"grafting", name_of(config_.grafting)},
                   {"max_preconditioner_dim", config_.max_preconditioner_dim},
                   {"precondition_frequency", frequency},
                   {"step_ms", ordinary},
                   {"root_step_ms", root},
                   {"amortized_ms", ordinary + (root - ordinary) / static_cast<double>(frequency)},
                   {"failed_roots", dlrm_->optimizer().failed_roots()}});
    return result;
  }

 private:
  // Repeats step `number`, and returns its median time.
  double time_ms(int64_t number, int64_t warmup, int64_t steps) {
    std::vector<double> seconds;
    for (int64_t i = -warmup; i < steps; ++i) {
      dlrm_->optimizer().set_clock({.step = number - 1, .decay = {}, .scalars = {}});
      synchronize(context_);
      Stopwatch watch;
      dlrm_->optimizer().step();
      synchronize(context_);
      if (i >= 0) seconds.push_back(watch.lap());
    }
    return median_ms(seconds);
  }

  OptimizerConfig config_;
  Context context_;
  std::unique_ptr<Dlrm> dlrm_;
};

std::string optimizer_lines(const BenchResult& result) {
  const auto number = [&](const char* key) { return result.at(key).get<double>(); };
  const auto bytes = result.at("state_bytes").get<std::vector<double>>();
  std::string lines = fmt::format("{:<8} {:>9.3f} ms a step, with up to {} of state on a rank\n",
                                  result.at("optimizer").get<std::string>(), number("step_ms"),
                                  format_bytes(std::ranges::max(bytes)));
  if (result.contains("root_step_ms")) {
    lines += fmt::format(
        "{:>18.3f} ms with new roots, every {}\n{:>18.3f} ms amortized\n", number("root_step_ms"),
        counted(result.at("precondition_frequency"), "step"), number("amortized_ms"));
  }
  return lines;
}

}  // namespace

Job mlperf_model() {
  Job job{.model = {.bottom = {512, 256}, .top = {1024, 1024, 512, 256}}};
  job.data.dense.resize(13);
  job.embeddings.tables.resize(26, {.name = "t", .rows = 1, .dim = 128});
  return job;
}

BenchResults bench_optimizers(const std::vector<Job>& jobs, const BenchOptions& options,
                              const std::shared_ptr<Communicator>& communicator) {
  BenchResults results;
  for (const Job& job : jobs) {
    OptimizerBenchmark benchmark(job, communicator);
    const BenchResult& result = results.emplace_back(benchmark.run(options.warmup, options.steps));
    if (communicator->rank() > 0) continue;
    if (results.size() == 1) warn(benchmark.context().hardware().warnings);
    if (results.size() == 1 && !options.json) {
      say(fmt::format("{} on {}\n{}, medians of {}\n", counted(communicator->size(), "rank"),
                      benchmark.context().hardware().description,
                      counted(result.at("parameters"), "parameter"),
                      counted(options.steps, "step")));
    }
    say(options.json ? result.dump() + "\n" : optimizer_lines(result));
  }
  return results;
}

}  // namespace tbe
