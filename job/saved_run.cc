#include "job/saved_run.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"
#include "config/hyperparameters.h"
#include "config/names.h"
#include "config/run_format.h"
#include "config/write.h"
#include "runtime/checkpoint/directory.h"
#include "tbe/error.h"

namespace tbe {
namespace {

using Json = nlohmann::ordered_json;

Settings settings_of(const Json& object) {
  Settings settings;
  for (const auto& [key, value] : object.items()) settings[key] = value.dump();
  return settings;
}

Json json_of(const Settings& settings) {
  Json object = Json::object();
  for (const auto& [key, value] : settings) object[key] = Json::parse(value);
  return object;
}

Json model_settings(const Job& job) {
  Json order = Json::array();
  for (const TableConfig& table : job.embeddings.tables)
    order.push_back({table.name, table.features.size()});
  const OptimizerConfig& dense = job.dense_optimizer;
  Json settings = {{"model.type", name_of(job.model.type)},
                   {"the number of missing flags", job.dense_inputs() - std::ssize(job.data.dense)},
                   {"model.bottom", job.model.bottom},
                   {"model.bottom_dim", Architecture(job).bottom_dim},
                   {"model.top", job.model.top},
                   {"dense_optimizer.type", name_of(dense.type)},
                   {"features_by_table", order}};
  if (job.model.type == ModelType::kDcnV2) {
    settings["model.cross_layers"] = job.model.cross_layers;
    settings["model.cross_rank"] = job.model.cross_rank;
  }
  if (dense.type == OptimizerType::kShampoo) {
    settings["dense_optimizer.grafting"] = name_of(dense.grafting);
    settings["dense_optimizer.max_preconditioner_dim"] = dense.max_preconditioner_dim;
  }
  return settings;
}

Json run_settings(const Job& job) {
  Json settings = {
      {"seed", job.embeddings.seed},
      {"train.batch_size", job.train.batch_size},
      {"train.shuffle", job.train.shuffle},
      {"data.follow", job.data.follow},
      {"data.label", job.data.label},
      {"data.dense", job.data.dense},
      {"train.shuffle_window", job.train.shuffle ? job.train.shuffle_window : 0},
      {"data.holdout_from",
       name_of(job.data.holdout > 0 ? job.data.holdout_from : HoldoutFrom::kEnd)},
      {"data.label_threshold", job.data.label_threshold ? Json(*job.data.label_threshold) : Json()},
      {"data.weight", job.data.weight}};
  if (job.train.patience > 0) settings["train.stop_metric"] = name_of(job.train.stop_metric);
  for (const std::string& column : job.data.dense) {
    const ScalingConfig* own = job.scaling_of(column);
    settings["scaling." + column + ".*"] = own == nullptr
                                               ? Json()
                                               : Json{{"log", own->log},
                                                      {"center", own->center},
                                                      {"scale", own->scale},
                                                      {"limit", own->limit},
                                                      {"missing_flag", own->missing_flag}};
  }
  for (const TableConfig& table : job.embeddings.tables) {
    for (const std::string& feature : table.features)
      settings["derived." + feature + ".*"] = nullptr;
  }
  for (const DerivedConfig& derived : job.derived) {
    Json& entry = settings["derived." + derived.name + ".*"] = {{"type", name_of(derived.type)}};
    if (derived.has_boundaries()) entry["boundaries"] = derived.boundaries;
    if (derived.type == Derivation::kCross) entry["columns"] = derived.columns.size();
    settings["derived." + derived.name + ".columns"] = derived.columns;
  }
  for (const TableConfig& table : job.embeddings.tables) {
    const std::string prefix = "tables." + table.name + ".";
    settings[prefix + "features"] = table.features;
    settings[prefix + "ids"] = name_of(table.ids);
    settings[prefix + "pooling"] = name_of(table.pooling);
    settings[prefix + "padding_id"] = table.padding_id ? Json(*table.padding_id) : Json();
    settings[prefix + "init_range"] = table.init_range;
  }
  return settings;
}

Json rule_settings(const ReadingRules& rules) {
  return {{"data.order", name_of(rules.order)},
          {"data.id_text", name_of(rules.id_text)},
          {"data.numbers", name_of(rules.numbers)}};
}

Json reading_settings(const Job& job) {
  const DataConfig& data = job.data;
  std::string encoding = data.encoding;
  for (char& c : encoding) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  Json settings = {{"data.format", name_of(data.format)},
                   {"data.decimal", name_of(data.decimal)},
                   {"data.quotes", data.quotes},
                   {"data.encoding", encoding}};
  settings.update(rule_settings(data.rules));
  for (const DerivedConfig& derived : job.derived) {
    if (derived.reads_times()) settings["derived." + derived.name + ".format"] = derived.format;
  }
  for (const TableConfig& table : job.embeddings.tables)
    settings["tables." + table.name + ".separator"] = table.separator;
  return settings;
}

bool decides_updates(std::string_view key) {
  const std::string_view last = key.substr(key.rfind('.') + 1);
  if (key.starts_with("tables.")) {
    return last == "stochastic_rounding" || last == "frozen" || last == "min_count" ||
           last == "count_memory" || last == "eviction" || last == "expire_steps" ||
           std::ranges::any_of(kHyperparameters,
                               [=](const auto& each) { return last == each.key; });
  }
  return key.starts_with("optimizer.") || key.starts_with("dense_optimizer.") ||
         key == "runtime.bad_ids" || key == "runtime.exchange_precision" ||
         key == "runtime.check_gradients" || key == "model.precision";
}

// The values of these settings are numbers, names and booleans, which TOML and JSON write alike.
Json training_settings(const Job& job) {
  Json settings = Json::object();
  for (const std::string& line : shared_settings(job)) {
    const size_t equals = line.rfind(" = ");
    if (const std::string key = line.substr(0, equals); decides_updates(key))
      settings[key] = Json::parse(line.substr(equals + 3), nullptr, false);
  }
  return settings;
}

// Describes each differing value. It compares only shared keys with one of these `endings`.
std::vector<std::string> differences(const Settings& there, const Settings& here,
                                     std::initializer_list<std::string_view> endings = {""}) {
  std::vector<std::string> all;
  for (const auto& [key, value] : here) {
    const auto found = there.find(key);
    if (found == there.end() || found->second == value ||
        std::ranges::none_of(endings,
                             [&name = key](auto ending) { return name.ends_with(ending); }))
      continue;
    all.push_back(printable(
        fmt::format("{} is {} in the checkpoint, and {} in this job", key, found->second, value)));
  }
  return all;
}

void refuse_any(const std::vector<std::string>& differences, const std::string& advice = "") {
  if (!differences.empty()) throw ConfigError(differences.front() + advice);
}

std::string hex_text(uint64_t number) { return fmt::format("{:016x}", number); }
uint64_t hex_number(const Json& text) { return std::stoull(text.get<std::string>(), nullptr, 16); }

// A checkpoint from before these settings existed was trained with their defaults.
void add_later_settings(const Manifest& manifest, RunSettings& settings) {
  settings.model.insert({{"model.type", R"("dlrm")"}, {"the number of missing flags", "0"}});
  int64_t bottom_dim = 0;
  for (int64_t layer = 0, index = 0;
       (index = manifest.find(fmt::format("dense.bottom.{}.bias", layer))) >= 0; ++layer)
    bottom_dim = manifest.arrays[index].plan.rows;
  settings.model.emplace("model.bottom_dim", std::to_string(bottom_dim));
  if (!settings.training.empty()) settings.training.emplace("model.precision", R"("fp32")");
  Settings later = {{"train.shuffle_window", "0"},
                    {"data.follow", "false"},
                    {"data.holdout_from", R"("end")"},
                    {"data.label_threshold", "null"},
                    {"data.weight", R"("")"}};
  const auto add_nulls = [&](const std::string& list, const std::string& section) {
    for (const Json& name : Json::parse(settings.run.contains(list) ? settings.run[list] : "[]"))
      later[section + name.get<std::string>() + ".*"] = "null";
  };
  add_nulls("data.dense", "scaling.");
  for (const StoredTable& table : manifest.tables) {
    later["tables." + table.name + ".padding_id"] = "null";
    add_nulls("tables." + table.name + ".features", "derived.");
  }
  settings.run.merge(later);
}

// The migration from run format 1. It had no settings for the reading rules or the bags' separator,
// and kept the other settings that it did not compare in the run's job.toml alone.
void read_format_1(const Json& json, const std::filesystem::path& run, SavedRun& saved) {
  RunSettings& settings = saved.settings;
  if (!run.empty() && holds_resolved_job(run)) {
    const RunSettings stored(load_job(run / "job.toml", {}).job);
    settings.reading = stored.reading;
    settings.training = stored.training;
  }
  // Format 1 guessed each file's encoding, which the user must now name.
  settings.reading.erase("data.encoding");
  for (const auto& [key, value] : settings_of(rule_settings(kRulesOfFormat1)))
    settings.reading[key] = value;
  for (const Json& table : json.at("model").at("features_by_table"))
    settings.reading["tables." + table.at(0).get<std::string>() + ".separator"] = R"("|")";
  saved.data.samples = json.at("run").at("training_samples");
  saved.data.spot_check = hex_number(json["run"].at("data_fingerprint"));
  if (!json.at("eval").is_null()) saved.data.evaluated = json["eval"].at("data");
}

}  // namespace

RunSettings::RunSettings(const Job& job)
    : model(settings_of(model_settings(job))),
      run(settings_of(run_settings(job))),
      reading(settings_of(reading_settings(job))),
      training(settings_of(training_settings(job))) {}

std::string SavedRun::json() const {
  return Json{{"version", kRunFormat},
              {"epoch", status.epoch},
              {"samples", status.samples},
              {"bad_ids", status.bad_ids},
              {"seconds", status.seconds},
              {"logged_step", status.logged_step},
              {"loss", status.loss},
              {"unlogged_loss", status.unlogged_loss},
              {"unlogged_samples", status.unlogged_samples},
              {"best", !status.best ? Json()
                                    : Json{{"step", status.best->step},
                                           {"eval", status.best->evaluation.json()},
                                           {"data", status.best->data}}},
              {"reviewed_step", status.reviewed_step},
              {"holdout_step", status.holdout_step ? Json(*status.holdout_step) : Json()},
              {"following", !status.file ? Json()
                                         : Json{{"file", status.file->serial},
                                                {"first_step", status.file->first_step},
                                                {"running_scores", running_scores}}},
              {"job", job_text},
              {"journal", Json::parse(journal.json())},
              {"model", json_of(settings.model)},
              {"run", json_of(settings.run)},
              {"reading", json_of(settings.reading)},
              {"training", json_of(settings.training)},
              {"data",
               {{"samples", data.samples},
                {"signature", hex_text(data.signature)},
                {"digest", hex_text(data.digest)}}}}
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

SavedRun SavedRun::of(const Manifest& manifest, const std::filesystem::path& run) {
  const Json json = Json::parse(manifest.trainer);
  if (!json.is_object()) throw ConfigError("the library saved it, so it has no dense model");
  const int version = json.value("version", 1);
  if (version > kRunFormat) {
    throw ConfigError(fmt::format(
        "its run has format {}, and this version of tbe reads up to {}: use a newer one", version,
        kRunFormat));
  }
  SavedRun saved{.status = {.step = manifest.step,
                            .epoch = json.at("epoch"),
                            .samples = json.at("samples"),
                            .bad_ids = json.at("bad_ids"),
                            .skipped_updates = manifest.skip_flag.skipped,
                            .logged_step = json.at("logged_step"),
                            .loss = json.at("loss"),
                            .unlogged_loss = json.at("unlogged_loss"),
                            .unlogged_samples = json.at("unlogged_samples"),
                            .seconds = json.at("seconds"),
                            .evaluation = {}},
                 .journal = Journal(json.at("journal").dump()),
                 .settings = {},
                 .data = {}};
  saved.settings.model = settings_of(json.at("model"));
  saved.settings.run = settings_of(json.at("run"));
  if (version == 1) {
    read_format_1(json, run, saved);
  } else {
    saved.settings.reading = settings_of(json.at("reading"));
    saved.settings.training = settings_of(json.at("training"));
    const Json& data = json.at("data");
    saved.data = {data.at("samples"), hex_number(data.at("signature")),
                  hex_number(data.at("digest"))};
  }
  add_later_settings(manifest, saved.settings);
  saved.job_text = json.value("job", "");
  saved.status.reviewed_step = json.value("reviewed_step", int64_t{0});
  if (const Json step = json.value("holdout_step", Json()); !step.is_null())
    saved.status.holdout_step = step.get<int64_t>();
  if (const Json following = json.value("following", Json()); !following.is_null()) {
    saved.status.file = {following.at("file"), following.at("first_step")};
    saved.running_scores = following.at("running_scores");
  }
  if (const Json best = json.value("best", Json()); !best.is_null())
    saved.status.best = {best.at("step"), Evaluation::of(best.at("eval")), best.at("data")};
  return saved;
}

std::vector<std::filesystem::path> checkpoints_to_use(const std::filesystem::path& path,
                                                      bool on_holdout) {
  std::vector<std::filesystem::path> all = find_checkpoints(path);
  for (const std::filesystem::path& latest : all) {
    const std::optional<Manifest> manifest = manifest_if_readable(latest);
    if (!manifest) continue;
    Json trainer = Json::parse(manifest->trainer);
    if (trainer.is_object() && trainer["best"].is_object() &&
        (on_holdout || trainer["holdout_step"].is_null())) {
      const int64_t step = trainer["best"].at("step");
      const auto is_best = [=](const auto& each) { return is_of_step(each, step); };
      std::ranges::stable_partition(all, is_best);
      if (std::error_code ignored;
          !is_best(all.front()) && !std::filesystem::equivalent(all.front(), path, ignored))
        warn({fmt::format("the run's best checkpoint, of step {}, is gone", step)});
    }
    break;
  }
  return all;
}

std::vector<float> read_dense_parameters(const Checkpoint& checkpoint,
                                         const Architecture& architecture) {
  std::vector<float> all;
  const auto read = [&](const std::string& name, int64_t count) {
    std::ranges::copy(read_floats(checkpoint, "dense." + name, count), std::back_inserter(all));
  };
  for (const auto& [name, layer] : architecture.layers()) {
    read(name + ".weight", layer.outputs * layer.inputs);
    if (layer.has_biases) read(name + ".bias", layer.outputs);
  }
  return all;
}

void SavedRun::pass_rules_to(LoadedJob& loaded, bool resumes) const {
  const auto pass = [&]<class Rule>(const char* key, Rule& rule) {
    if (!loaded.given.insert(key).second) return;
    rule =
        parse_name<Rule>(Json::parse(settings.reading.at(key)).get<std::string>()).value_or(rule);
  };
  ReadingRules& rules = loaded.job.data.rules;
  pass("data.id_text", rules.id_text);
  Job& job = loaded.job;
  if (const int64_t dim = std::stoll(settings.model.at("model.bottom_dim"));
      job.model.bottom_dim == 0 && !job.data.dense.empty() && dim != Architecture(job).bottom_dim)
    job.model.bottom_dim = dim;
  if (!resumes) return;
  pass("data.order", rules.order);
  pass("data.numbers", rules.numbers);
}

void SavedRun::check_same_model(const Job& job, const char* advice) const {
  if (const auto columns = settings.run.find("data.dense"); columns != settings.run.end()) {
    const int64_t count = std::ssize(Json::parse(columns->second));
    if (count != std::ssize(job.data.dense)) {
      throw ConfigError(fmt::format("data.dense has {} in the checkpoint, and {} in this job{}",
                                    counted(count, "column"), job.data.dense.size(), advice));
    }
  }
  refuse_any(differences(settings.model, RunSettings(job).model));
}

void SavedRun::check_same_rows(const Job& job) const {
  const RunSettings here(job);
  check_same_model(job);
  refuse_any(differences(settings.run, here.run, {".ids", ".pooling", ".padding_id", ".*"}));
  refuse_any(differences(settings.reading, here.reading, {"data.id_text"}));
}

void SavedRun::check_same_run(const Job& job, const Dataset& train, int64_t steps,
                              bool fixes_bad_data) const {
  const RunSettings here(job);
  check_same_model(job, kInitFromAdvice);
  refuse_any(differences(settings.run, here.run), kInitFromAdvice);
  // The files that are still to come may be written in another way.
  if (job.data.follow) {
    refuse_any(
        differences(settings.reading, here.reading, {"data.id_text", "data.numbers", ".separator"}),
        kInitFromAdvice);
  } else if (!fixes_bad_data) {
    refuse_any(differences(settings.reading, here.reading), kInitFromAdvice);
  }
  const bool may_differ = fixes_bad_data && !job.train.shuffle &&
                          job.data.holdout_from == HoldoutFrom::kEnd &&
                          status.samples <= train.size();
  if (train.size() != data.samples && !may_differ) {
    throw ConfigError(fmt::format("it was trained on {} samples, and this job has {}{}",
                                  data.samples, train.size(), kInitFromAdvice));
  }
  // Only UTF-8 can be compared: format 1 hashed the bytes of an 8-bit file, and not their text.
  if (data.spot_check && data.spot_check != train.spot_check() &&
      same_but_case(job.data.encoding, "UTF-8"))
    throw ConfigError(fmt::format("it was trained on other data{}", kInitFromAdvice));
  if (status.step <= steps) return;
  throw ConfigError(fmt::format("it is at step {}, and this job has only {}", status.step, steps));
}

void SavedRun::check_same_training(const Job& job) const {
  if (settings.training.empty()) return;
  Settings there = settings.training;
  Settings here = RunSettings(job).training;
  for (const auto& [key, value] : here) there.emplace(key, "not set");
  for (const auto& [key, value] : there) here.emplace(key, "not set");
  const std::string advice =
      status.holdout_step
          ? kInitFromAdvice
          : fmt::format(". To train on, raise {}; to train anew, give --out a new folder",
                        job.train.patience > 0 ? "train.patience and perhaps train.epochs"
                                               : "train.epochs or train.max_steps");
  refuse_any(differences(there, here),
             ", but the run has no steps left to take with that" + advice);
}

std::string SavedRun::other_reading(const Job& job) const {
  const std::vector all = differences(settings.reading, RunSettings(job).reading);
  return all.empty() ? "" : all.front();
}

Job SavedRun::model_of(const Manifest& manifest) const {
  const auto value = [](const Settings& from, const std::string& key) {
    return from.contains(key) ? Json::parse(from.at(key)) : Json();
  };
  Job job;
  job.data.dense = value(settings.run, "data.dense");
  for (const std::string& column : job.data.dense) {
    if (const Json own = value(settings.run, "scaling." + column + ".*"); !own.is_null())
      job.scaling.push_back(
          {column, own["log"], own["center"], own["scale"], own["limit"], own["missing_flag"]});
  }
  for (const StoredTable& table : manifest.tables) {
    job.embeddings.tables.push_back(
        {.name = table.name,
         .dim = table.dim,
         .features = value(settings.run, "tables." + table.name + ".features")});
  }
  ModelConfig& model = job.model;
  model.type =
      value(settings.model, "model.type") == "dcnv2" ? ModelType::kDcnV2 : ModelType::kDlrm;
  model.bottom = value(settings.model, "model.bottom").get<std::vector<int64_t>>();
  model.bottom_dim = value(settings.model, "model.bottom_dim");
  model.top = value(settings.model, "model.top").get<std::vector<int64_t>>();
  if (model.type == ModelType::kDcnV2) {
    model.cross_layers = value(settings.model, "model.cross_layers");
    model.cross_rank = value(settings.model, "model.cross_rank");
  }
  return job;
}

std::vector<std::string> SavedRun::check_can_take_over(const Manifest& manifest,
                                                       const Job& job) const {
  RunSettings here(job);
  const Job source = model_of(manifest);
  if (source.data.dense.empty() || job.data.dense.empty()) {
    for (const char* key : {"model.bottom", "model.bottom_dim"}) here.model.erase(key);
  }
  for (const char* key : {"features_by_table", "the number of missing flags"})
    here.model.erase(key);
  refuse_any(differences(settings.model, here.model),
             ". Only the model's inputs can change: give the job that value, or train anew");
  refuse_any(differences(settings.run, here.run, {".ids"}), kFreshTableAdvice);

  // A flag for missing values is one more input, and changes the meaning of none.
  Settings there = settings.run;
  for (const ScalingConfig& scaling : job.scaling) {
    const std::string key = "scaling." + scaling.name + ".*";
    if (source.scaling_of(scaling.name) == nullptr) continue;
    Json entry = Json::parse(there.at(key));
    entry["missing_flag"] = scaling.missing_flag;
    there[key] = entry.dump();
  }
  refuse_any(differences(there, here.run, {".*"}),
             ", so what the model has learned of it would be wrong. Keep the earlier entry, as tbe "
             "init --extend does");
  std::vector warnings =
      differences(settings.run, here.run, {".pooling", ".padding_id", ".columns"});
  std::ranges::move(differences(settings.reading, here.reading, {"data.id_text"}),
                    std::back_inserter(warnings));
  return warnings;
}

}  // namespace tbe
