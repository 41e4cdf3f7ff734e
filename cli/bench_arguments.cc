#include "cli/worker_command.h"

#include <map>
#include <optional>

#include "config/schema.h"
#include "diagnostics/bench/baseline.h"
#include "diagnostics/bench/bench.h"
#include "runtime/comm/peers.h"

namespace tbe {
namespace {

void add_bytes(CLI::App& app, const std::string& flag, int64_t& value, const std::string& help) {
  const auto store = [&value, flag](const std::string& text) {
    const std::optional<int64_t> bytes = parse_bytes(text);
    if (!bytes) throw CLI::ValidationError(flag, "must be a size such as 8GiB");
    value = *bytes;
  };
  app.add_option_function<std::string>(flag, store, help)->type_name("SIZE");
}

void add_storage(CLI::App& app, BenchOptions& options) {
  add_choice(app, "--precision", options.table.precision, "Of every table");
  app.add_flag("!--no-stochastic-rounding", options.table.stochastic_rounding,
               "Round updates to the nearest");
  std::vector<std::string> placements = names_of<Placement>();
  placements.emplace_back("mixed");
  app.add_option("--placement", options.placements,
                 "A run for each; mixed has offloaded and resident tables in turn")
      ->check(CLI::IsMember(placements).description(""))
      ->type_name(fmt::format("{}", fmt::join(placements, "|")));
  add_choice(app, "--cache-algorithm", options.cache.algorithm, "What a cache keeps");
  app.add_option("--cache-fraction", options.cache.fraction,
                 "The share of a table's rows that its cache holds")
      ->capture_default_str();
  add_bytes(app, "--memory-budget", options.runtime.memory_budget,
            "Of each rank; its share of the free memory by default");
  app.add_option("--offload-folder", options.runtime.offload_folder, "A temporary one by default")
      ->type_name("FOLDER");
}

void add_keys(CLI::App& app, BenchOptions& options) {
  app.add_flag_callback(
      "--keys", [&options] { options.table.ids = Ids::kKey; },
      "Take key tables, which start with a key for each row");
  app.add_option("--new-keys", options.new_keys, "The share of the ids that have never come before")
      ->check(CLI::Range(0.0, 1.0).description(""))
      ->needs("--keys");
  app.add_flag("--evict", options.evicts, "Let the key tables hold no more keys than at the start")
      ->needs("--keys");
}

void add_exchange(CLI::App& app, BenchOptions& options) {
  add_choice(app, "--sharding", options.table.sharding, "Of every table, under mpirun");
  add_choice(app, "--exchange-precision", options.runtime.exchange_precision,
             "Of the vectors that go to other ranks", {"fp32", "fp16", "bf16"});
  app.add_flag("--deduplicate-ids", options.runtime.deduplicate_ids,
               "Send one vector for a rank's lookups of the same single id");
  add_bytes(app, "--memory-bandwidth", options.hardware.memory_bandwidth,
            "For the plan: a rank's bytes a second");
  add_bytes(app, "--link-bandwidth", options.hardware.link_bandwidth, "The same within a host");
  add_bytes(app, "--network-bandwidth", options.hardware.network_bandwidth,
            "The same between hosts");
  app.add_option("--flops", options.hardware.flops, "For the plan: a rank's speed in float32");
}

void add_model(CLI::App& app, BenchOptions& options) {
  app.add_option("--bottom", options.model.bottom, "The model stage's hidden layers")
      ->check(up_to(kMaxDim))
      ->capture_default_str();
  app.add_option("--top", options.model.top, "Likewise")
      ->check(up_to(kMaxDim))
      ->capture_default_str();
  add_choice(app, "--model", options.model.type, "The model stage's");
  app.add_flag("!--no-dense-graphs", options.model.graphs, "Launch its kernels one by one");
  add_choice(app, "--model-precision", options.model.precision, "Of its matrix products");
  app.add_flag("!--no-pipeline", options.pipeline, "Let the model stage wait for each exchange");
}

class BenchArguments {
 public:
  explicit BenchArguments(CLI::App& app) : app_(app) {
    for (const Shape& shape : named_shapes()) shapes_[shape.name] = shape;
    shapes_["sequence"] = sequence_shape();

    add_choice(app, "--stage", stage_, "What to time",
               {"step", "checkpoint", "metrics", "reader", "optimizer", "model"});
    app.add_option("--shape", names_, "The first four or, with sizes given, uniform, unless set")
        ->check(CLI::IsMember(shapes_).description(""))
        ->type_name("uniform|skewed|kaggle|mlperf|sequence");
    app.add_option("--tables", tables_, "Change the number of tables")->check(up_to(1 << 16));
    app.add_option("--rows", rows_, "Change the rows of each table")
        ->check(up_to(int64_t{1} << 44));
    app.add_option("--dim", dims_, "Change the dim; the tables take several in turn")
        ->check(up_to(kMaxDim));
    app.add_option("--bag", bag_, "Change the ids in a bag")->check(up_to(1 << 16));
    app.add_option("--batch", batch_, "Change the samples in a batch, over all ranks")
        ->check(up_to(kMaxBatchSize));
    app.add_option("--zipf", zipf_, "Change the skew of the ids; 0 is uniform")
        ->check(CLI::Range(0.0, 10.0).description(""));
    app.add_option("--reuse", reuse_, "The share of a batch's ids that stay from the batch before")
        ->check(CLI::Range(0.0, 1.0).description(""));
    add_choice(app, "--optimizer", options_.optimizer.type,
               "Of the tables; the optimizer stage times all for dense models, unless set");
    app.add_option("--weight-decay", options_.optimizer.weight_decay, "None by default");
    add_choice(app, "--weight-decay-mode", options_.optimizer.weight_decay_mode,
               "How it is applied");
    add_exchange(app, options_);
    add_model(app, options_);
    add_storage(app, options_);
    add_keys(app, options_);
    add_hardware(app, options_.runtime);
    app.add_flag("!--no-check-gradients", options_.runtime.check_gradients,
                 "Do not scan for gradients that are not finite");
    app.add_flag("--weights", options_.weights, "Give every id a per-sample weight");
    app.add_flag("--graph", options_.graph, "Replay CUDA graphs");
    app.add_option("--steps", steps_, "Timed steps: 30, or 5 of checkpoints")
        ->check(up_to(1 << 20));
    app.add_option("--folder", options_.folder, "For the checkpoints; a temporary one by default")
        ->type_name("FOLDER");
    add_job(app, job_);
    app.get_option("--config")
        ->description(
            "A job, for the reader stage its data and for the optimizer stage its dense model");
    app.get_option("--set")->needs("--config");
    app.add_option("--ranks", ranks_,
                   "For the reader stage: so many ranks as threads of this process")
        ->check(up_to(256));
    app.add_option("--warmup", options_.warmup, "Steps before them")
        ->check(CLI::Range(0, 1 << 20).description(""))
        ->capture_default_str();
    app.add_flag("--json", options_.json, "Print a JSON object for each shape, one to a line");
    app.add_option("--record", options_.record,
                   "Save the batches and outputs, for a peer to replay")
        ->type_name("FOLDER");
    app.add_option("--baseline", baseline_, "Compare the times with those of an earlier --json")
        ->type_name("FILE");
    app.add_option("--tolerance", tolerance_,
                   "Exit with 1 if a time has grown by more than this share")
        ->check(CLI::Range(0.0, 1e15).description(""))
        ->capture_default_str()
        ->needs("--baseline");
  }

  Command command() const {
    if (app_.count("--baseline") == 0) return {measure()};
    return {[run = measure(), path = baseline_, tolerance = tolerance_](const auto& communicator) {
      Peers peers(communicator);
      std::unique_ptr<Baseline> baseline;
      peers.on_first_rank("the baseline", [&] { baseline = std::make_unique<Baseline>(path); });
      const BenchResults results = run(communicator);
      peers.on_first_rank("the baseline", [&] { baseline->judge(results, tolerance); });
    }};
  }

 private:
  enum class Stage { kStep, kCheckpoint, kMetrics, kReader, kOptimizer, kModel };
  using Measure = std::function<BenchResults(const std::shared_ptr<Communicator>&)>;

  Measure measure() const {
    if (stage_ == Stage::kReader) return of_reader();
    return stage_ == Stage::kOptimizer ? of_optimizers() : of_tables();
  }

  Measure of_reader() const {
    allow_only({"--ranks"});
    if (job_.config.empty()) throw ConfigError("--stage reader needs --config FILE");
    return [job = load_job(job_.config, job_.overrides).job, json = options_.json, ranks = ranks_](
               const auto& communicator) { return bench_reader(job, json, ranks, communicator); };
  }

  Measure of_optimizers() const {
    BenchOptions options = options_;
    options.steps = steps_.value_or(options.steps);
    std::vector<Job> jobs;
    if (job_.config.empty()) {
      allow_only({"--steps", "--warmup", "--optimizer", "--backend", "--simd", "--threads"});
      for (const std::string& name : names_of<OptimizerType>()) {
        const OptimizerType type = parse_name<OptimizerType>(name).value_or(OptimizerType());
        if (!has_trait(type, kByElement) && type != OptimizerType::kShampoo) continue;
        if (app_.count("--optimizer") > 0 && type != options.optimizer.type) continue;
        Job& job = jobs.emplace_back(mlperf_model());
        job.embeddings.runtime = options.runtime;
        job.dense_optimizer = {.type = type, .learning_rate = job.dense_optimizer.learning_rate};
      }
      if (jobs.empty()) throw ConfigError("this --optimizer cannot train the dense model");
    } else {
      allow_only({"--steps", "--warmup"});
      OptimizerConfig& optimizer =
          jobs.emplace_back(load_job(job_.config, job_.overrides).job).dense_optimizer;
      // At a rate of 0, as at the end of a schedule, a step does nothing.
      optimizer.schedule = Schedule::kConstant;
      optimizer.warmup_steps = 0;
      if (optimizer.learning_rate == 0)
        throw ConfigError("dense_optimizer.learning_rate is 0, so there is no step to time");
    }
    return [=](const auto& communicator) { return bench_optimizers(jobs, options, communicator); };
  }

  Measure of_tables() const {
    BenchOptions options = options_;
    refuse({"--config", "--ranks"});
    if (stage_ != Stage::kModel)
      refuse({"--bottom", "--top", "--model", "--model-precision", "--no-dense-graphs",
              "--no-pipeline"});
    if (stage_ != Stage::kStep) refuse({"--keys"});
    for (const std::string& name : names_) options.shapes.push_back(shapes_.at(name));
    const bool resized = tables_ || rows_ || !dims_.empty() || bag_ || batch_ || zipf_ || reuse_;
    if (names_.empty())
      options.shapes = resized ? std::vector{shapes_.at("uniform")} : named_shapes();
    if (resized) std::ranges::for_each(options.shapes, [this](Shape& shape) { resize(shape); });
    if (stage_ == Stage::kCheckpoint) {
      refuse({"--bag", "--batch", "--zipf", "--reuse", "--weights", "--graph", "--warmup",
              "--record", "--no-check-gradients", "--exchange-precision", "--deduplicate-ids"});
      options.steps = steps_.value_or(5);
      return [=](const auto& communicator) { return bench_checkpoints(options, communicator); };
    }
    refuse({"--folder"});
    options.steps = steps_.value_or(options.steps);
    options.metrics_cost = stage_ == Stage::kMetrics;
    if (stage_ != Stage::kStep) refuse({"--record"});
    if (stage_ != Stage::kModel)
      return [=](const auto& communicator) { return bench(options, communicator); };
    refuse({"--weights"});
    if (std::ranges::count(names_, "sequence") > 0)
      throw ConfigError("--stage model needs a pooled shape");
    return [=](const auto& communicator) { return bench_model(options, communicator); };
  }

  // Refuses every flag except `flags`, those of a job, and those that every stage has.
  void allow_only(std::vector<std::string> flags) const {
    flags.insert(flags.end(),
                 {"--config", "--set", "--stage", "--json", "--baseline", "--tolerance"});
    for (const CLI::Option* option : app_.get_options()) {
      const std::string flag = option->get_name();
      if (std::ranges::find(flags, flag) == flags.end()) refuse({flag.c_str()});
    }
  }

  void refuse(std::initializer_list<const char*> flags) const {
    for (const char* flag : flags) {
      if (app_.count(flag) > 0)
        throw ConfigError(fmt::format("{} has no effect on this --stage", flag));
    }
  }

  // Applies the size flags. If --tables exceeds the shape's tables, those are repeated.
  void resize(Shape& shape) const {
    const Shape base = shape;
    shape = {base.name + "*",
             {},
             {},
             dims_.empty() ? base.dims : dims_,
             batch_.value_or(base.batch),
             zipf_.value_or(base.zipf),
             reuse_.value_or(base.reuse),
             base.pooled};
    for (int64_t t = 0; t < tables_.value_or(std::ssize(base.rows)); ++t) {
      shape.rows.push_back(rows_.value_or(base.rows[t % base.rows.size()]));
      shape.bags.push_back(bag_.value_or(base.bags[t % base.bags.size()]));
    }
  }

  const CLI::App& app_;
  Stage stage_ = Stage::kStep;
  std::optional<int64_t> steps_;
  JobArguments job_;
  std::string baseline_;
  double tolerance_ = 0.1;
  int ranks_ = 1;
  BenchOptions options_;
  std::map<std::string, Shape> shapes_;
  std::vector<std::string> names_;
  std::optional<int64_t> tables_;
  std::optional<int64_t> rows_;
  std::vector<int64_t> dims_;
  std::optional<int64_t> bag_;
  std::optional<int64_t> batch_;
  std::optional<double> zipf_;
  std::optional<double> reuse_;
};

}  // namespace

std::function<Command()> add_bench(CLI::App& app) {
  return [arguments = std::make_shared<BenchArguments>(app)] { return arguments->command(); };
}

}  // namespace tbe
