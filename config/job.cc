#include "config/job.h"

#include <ranges>
#include <span>

#include "config/reader.h"
#include "config/run_format.h"

namespace tbe {
namespace {

// Paths in the file start at the file's folder, paths on the command line at the current one.
void make_absolute(const Document& document, const toml::node* node, const std::string& key,
                   const std::filesystem::path& file, std::span<std::string> paths) {
  for (std::string& path : paths) {
    if (path.empty()) throw KeyError(key, "holds an empty path");
    const std::filesystem::path base = document.from_override(*node) ? "" : file.parent_path();
    path = std::filesystem::absolute(base / path).string();
  }
}

void locate_offload_folder(const Document& document, const SettingsReader& reader,
                           const std::filesystem::path& file, Config& config) {
  const char* const key = "runtime.offload_folder";
  if (!config.runtime.offload_folder.empty())
    make_absolute(document, reader.given(key), key, file, {&config.runtime.offload_folder, 1});
}

LoadedConfig read_config(Document& document, const std::filesystem::path& file) {
  LoadedConfig loaded;
  for (const char* section :
       {"data", "model", "dense_optimizer", "train", "checkpoint", "scaling", "derived"}) {
    if (document.remove(section))
      loaded.warnings.push_back(fmt::format("[{}] has no effect: it is for tbe-worker", section));
  }
  SettingsReader reader(document);
  reader.locating([&] {
    reader.read(document.root(), "", loaded.config);
    validate(loaded.config);
    locate_offload_folder(document, reader, file, loaded.config);
  });
  for (const auto& [path, node] : reader.all_given()) loaded.given.insert(path);
  return loaded;
}

template <class T>
T read_section(std::string_view text, const char* name) {
  const Document document = Document::of_text(text);
  SettingsReader reader(document);
  T config;
  reader.locating([&] { reader.read(document.root(), name, config); });
  return config;
}

void resolve_following(const SettingsReader& reader, Job& job) {
  constexpr double kSecondsBetweenSaves = 10;
  if (reader.given("checkpoint.every_seconds") == nullptr)
    job.checkpoint.every_seconds = kSecondsBetweenSaves;
  job.data.eval.clear();
  job.data.group.clear();
  job.data.holdout = 0;
  job.train.epochs = 1;
  job.train.eval_every_steps = job.train.patience = 0;
  job.train.learn_holdout = false;
}

// Fills in defaults that depend on other settings, and clears keys that have no effect.
void resolve(SettingsReader& reader, Job& job) {
  for (TableConfig& table : job.embeddings.tables) table.features = features_of(table);
  if (reader.given("runtime.plan_batch_size") == nullptr) {
    job.embeddings.runtime.plan_batch_size = job.train.batch_size;
  }
  if (job.train.micro_batches > 1) job.embeddings.runtime.plan_accumulation = true;
  if (job.data.follow) resolve_following(reader, job);
  if (reader.given("checkpoint.every_steps") != nullptr &&
      reader.given("checkpoint.every_seconds") == nullptr)
    job.checkpoint.every_seconds = 0;
  if (job.data.dense.empty()) {
    if (reader.given("model.bottom") != nullptr && !job.model.bottom.empty()) {
      reader.warn_unused("model.bottom", "data.dense names no columns");
    }
    if (job.model.bottom_dim > 0)
      reader.warn_unused("model.bottom_dim", "data.dense names no columns");
    job.model.bottom.clear();
    job.model.bottom_dim = 0;
  }
  std::erase_if(job.scaling, [&](const ScalingConfig& scaling) {
    if (std::ranges::count(job.data.dense, scaling.name) > 0) return false;
    reader.warn_unused("scaling." + scaling.name, "data.dense does not name that column");
    return true;
  });
  std::set<std::string> used;
  for (const TableConfig& table : job.embeddings.tables)
    used.insert(table.features.begin(), table.features.end());
  for (const DerivedConfig& derived : std::views::reverse(job.derived)) {
    if (!used.contains(derived.name)) {
      reader.warn_unused("derived." + derived.name, "no table reads that column");
    } else if (derived.type == Derivation::kCross) {
      used.insert(derived.columns.begin(), derived.columns.end());
    }
  }
}

LoadedJob read_job(Document document, const std::filesystem::path& file,
                   const std::vector<std::string>& overrides) {
  for (const std::string& assignment : overrides) document.apply_override(assignment);
  SettingsReader reader(document);
  Job job;
  if (document.run_format() == 1) job.data.rules = kRulesOfFormat1;
  reader.locating([&] {
    reader.read(document.root(), "", job);
    validate(job);
    make_absolute(document, reader.given("data.train"), "data.train", file, job.data.train);
    make_absolute(document, reader.given("data.eval"), "data.eval", file, job.data.eval);
    locate_offload_folder(document, reader, file, job.embeddings);
  });
  resolve(reader, job);
  LoadedJob loaded{job, reader.warnings(), file};
  for (const auto& [key, node] : reader.all_given()) {
    loaded.given.insert(key);
    if (document.from_override(*node)) loaded.overridden.insert(key);
  }
  if (document.run_format() == 1)
    loaded.given.insert({"data.order", "data.id_text", "data.numbers"});
  return loaded;
}

template <class Entry>
const Entry* find_named(const std::vector<Entry>& entries, std::string_view name) {
  const auto found = std::ranges::find(entries, name, &Entry::name);
  return found == entries.end() ? nullptr : &*found;
}

}  // namespace

const ScalingConfig* Job::scaling_of(std::string_view column) const {
  return find_named(scaling, column);
}

const DerivedConfig* Job::derived_column(std::string_view name) const {
  return find_named(derived, name);
}

int64_t Job::dense_inputs() const {
  return std::ssize(data.dense) + std::ranges::count_if(data.dense, [this](const auto& column) {
           const ScalingConfig* own = scaling_of(column);
           return own != nullptr && own->missing_flag;
         });
}

LoadedJob load_job(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  return read_job(Document(file), file, overrides);
}

LoadedJob parse_job(std::string_view text, const std::vector<std::string>& overrides) {
  return read_job(Document::of_text(text), "", overrides);
}

LoadedConfig load_config(const std::filesystem::path& file) {
  Document document(file);
  return read_config(document, file);
}

LoadedConfig parse_config(std::string_view text) {
  Document document = Document::of_text(text);
  return read_config(document, "");
}

OptimizerConfig parse_optimizer(std::string_view text) {
  return read_section<OptimizerConfig>(text, "optimizer");
}
RuntimeConfig parse_runtime(std::string_view text) {
  return read_section<RuntimeConfig>(text, "runtime");
}

}  // namespace tbe
