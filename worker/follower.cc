#include "worker/follower.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/poll.h"
#include "config/names.h"
#include "data/files.h"
#include "job/control/run_files.h"
#include "job/ranks.h"
#include "monitoring/families.h"

namespace tbe {
namespace {

// A file as all hosts can find it, wherever they mount the data: from one of the job's paths.
struct SharedPath {
  int64_t root = -1;
  std::string name;

  static SharedPath of(const std::string& path, const DataConfig& data) {
    for (int64_t root = 0; root < std::ssize(data.train); ++root) {
      const std::filesystem::path name =
          std::filesystem::path(path).lexically_relative(root_of_glob(data.train[root]));
      if (!name.empty() && *name.begin() != "..") return {root, name};
    }
    return {-1, path};
  }

  std::string here(const DataConfig& data) const {
    if (root < 0) return name;
    const std::filesystem::path start = root_of_glob(data.train.at(root));
    return name == "." ? start : start / name;
  }
};

bool is_bad_data(const Error& error) {
  return error.on_every_rank() && error.kind() == ErrorKind::kInput;
}

Dataset without_first(Dataset dataset, int64_t samples) {
  dataset.split = {dataset.size(), samples, HoldoutFrom::kStart};
  return dataset;
}

}  // namespace

struct Follower::Task {
  enum class Kind { kNone, kRecorded, kNew };

  Kind kind = Kind::kNone;
  int64_t root = -1;
  std::string name{};
  /// These are of the file's entry or, for a new file, of any that it may have grown from.
  int64_t serial = 0;
  int64_t bytes = 0;
  uint64_t hash = 0;
  uint64_t all_rows = 0;
  int64_t samples = 0;
  int64_t known_samples = 0;
  int64_t begun_samples = 0;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Task, kind, root, name, serial, bytes, hash, all_rows, samples,
                                 known_samples, begun_samples)
};

Follower::Follower(Run& run, Reporter& reporter, const RunInput& input)
    : run_(run), reporter_(reporter), input_(input) {
  run.peers.on_first_rank("loading", [&] {
    ledger_ = std::make_unique<Ledger>(run.options.out);
    const Ledger& ledger = *ledger_;
    const int64_t serial = run.status.file.value().serial;
    if (ledger.last_serial() < serial) {
      throw InputError(fmt::format(
          "{} lacks files that the run has learned, which it would learn again: put it back, or "
          "pass the run to --init-from and follow a folder that has only new files",
          printable((run.options.out / kLedgerName).string())));
    }
    arrivals_ = std::make_unique<Arrivals>(
        run.job.data,
        [this](const std::string& path, const FileState& state) { return is_taken(path, state); });
    for (const char* outcome : spellings(FileOutcome()))
      run.context.metrics().series(families::kFiles, {{"outcome", outcome}});
    run.context.metrics().reset(families::kDataAge);
    if (ledger.entries().contains(serial)) begin(serial, 0);
  });
}

bool Follower::is_taken(const std::string& path, const FileState& state) const {
  const LedgerEntry* entry = ledger_->latest_at(path);
  if (entry == nullptr || !state.is_unchanged_since(entry->state)) return false;
  const auto retry = retries_.find(path);
  return entry->is_in_model() ||
         (retry != retries_.end() && std::chrono::steady_clock::now() < retry->second.time);
}

// A file may have been renamed since it was recorded, or its folder moved.
Follower::Task Follower::task_for(const LedgerEntry& entry) const {
  const DataConfig& data = run_.job.data;
  std::string path = entry.file.path;
  const auto is_it = [&](const std::string& other) {
    return FileState::of(other).value_or(FileState()).id == entry.state.id;
  };
  if (std::vector<std::string> ignored; !is_it(path)) {
    const std::vector<std::string> all = list_present_files(data.train, data.rules.order, ignored);
    auto found = std::ranges::find_if(all, is_it);
    if (found == all.end() && !FileState::of(path))
      found = std::ranges::find(all, entry.name, [&](const std::string& other) {
        return SharedPath::of(other, data).name;
      });
    if (found != all.end()) path = *found;
  }
  const auto [root, name] = SharedPath::of(path, data);
  return {Task::Kind::kRecorded,
          root,
          name,
          entry.serial,
          entry.file.bytes,
          entry.file.hash,
          entry.hashes.all,
          entry.samples,
          entry.known_samples,
          entry.begun_samples};
}

Follower::Task Follower::choose() {
  const LedgerPlace place = run_.status.file.value();
  const int64_t batch_size = run_.job.train.batch_size;
  for (auto at = ledger_->entries().lower_bound(place.serial); at != ledger_->entries().end();
       ++at) {
    const int64_t done = at->first == place.serial ? run_.step() - place.first_step : 0;
    if (done < at->second.steps(batch_size)) return task_for(at->second);
  }
  warn(arrivals_->scan());
  const std::optional<Arrival> arrival = arrivals_->next();
  show(!arrival);
  if (!arrival) return {};
  arrival_ = *arrival;
  const auto [root, name] = SharedPath::of(arrival_.path, run_.job.data);
  Task task{Task::Kind::kNew, root, name};
  if (const LedgerEntry* earlier = ledger_->earlier_state_of(arrival_);
      earlier != nullptr && earlier->file.bytes <= arrival_.state.size) {
    task.bytes = earlier->file.bytes;
    task.hash = earlier->file.hash;
  }
  return task;
}

std::optional<Dataset> Follower::next() {
  for (;;) {
    std::string bytes;
    run_.peers.on_first_rank("following", [&] { nlohmann::json::to_msgpack(choose(), bytes); });
    const Task task = nlohmann::json::from_msgpack(run_.peers.broadcast(bytes));
    if (task.kind == Task::Kind::kNone) return std::nullopt;
    run_.activity.enter("checking a file");
    if (std::optional<Dataset> samples = task.kind == Task::Kind::kNew ? admit(task) : reopen(task))
      return samples;
    input_.meet();
  }
}

// With `only_known`, text that has been appended since the task's hash was taken is left out.
Dataset Follower::open(const Task& task, bool only_known, int64_t hashed_samples) {
  const ListedFile file{SharedPath{task.root, task.name}.here(run_.job.data),
                        only_known ? task.bytes : 0, task.hash, hashed_samples};
  return open_files(run_.job, {file}, "data.train", {.samples = false}, ranks_of(run_.peers));
}

std::optional<Dataset> Follower::reopen(const Task& task) {
  try {
    const Dataset dataset = open(task, true);
    const DataFile& file = *dataset.files.front();
    if (file.samples != task.samples || file.hashes.all != task.all_rows)
      throw InputError("it has changed", true);
    begin(task.serial, task.begun_samples);
    return without_first(dataset, task.known_samples);
  } catch (const Error& error) {
    if (!is_bad_data(error)) throw;
    run_.peers.on_first_rank("following", [&] { lose(task.serial, error.what()); });
    return std::nullopt;
  }
}

// Reads every new sample, so that a bad file leaves nothing in the model.
Dataset Follower::examine(const Task& task, LedgerEntry& entry) {
  if (task.bytes > 0) {
    const Dataset start = open(task, true);
    if (start.files.front()->listed.hash == task.hash) entry.known_samples = start.size();
  }
  Dataset dataset = open(task, false);
  const DataFile& file = *dataset.files.front();
  entry.file.bytes = file.listed.bytes;
  entry.file.hash = file.listed.hash;
  entry.hashes = file.hashes;
  entry.samples = file.samples;
  entry.known_samples = std::min(entry.known_samples, entry.samples);
  recognize(task, entry);
  dataset = without_first(dataset, entry.known_samples);
  input_.for_batches(dataset, batches_per_epoch(run_.job, dataset), false, [](const Samples&) {});
  return dataset;
}

// Finds the samples that the model has from a file of another name or form.
void Follower::recognize(const Task& task, LedgerEntry& entry) {
  const LedgerEntry* original = ledger_ ? ledger_->original_of(entry) : nullptr;
  std::string bytes;
  nlohmann::json::to_msgpack(
      original == nullptr
          ? Task()
          : Task{.serial = original->serial,
                 .all_rows = original->hashes.all,
                 .samples = original->samples,
                 .known_samples =
                     original->is_in_model() ? original->samples : original->known_samples,
                 .begun_samples = original->is_in_model() ? 0 : original->begun_samples},
      bytes);
  const Task earlier = nlohmann::json::from_msgpack(run_.peers.broadcast(bytes));
  found_serial_ = 0;
  if (earlier.serial == 0 || earlier.known_samples < entry.known_samples) return;
  const bool is_whole = earlier.samples == entry.samples;
  const RowHashes hashes =
      is_whole ? entry.hashes : open(task, false, earlier.samples).files.front()->hashes;
  if (hashes.all != earlier.all_rows) return;
  entry.known_samples = earlier.known_samples;
  entry.begun_samples = is_whole ? earlier.begun_samples : 0;
  if (original != nullptr && !original->is_in_model()) found_serial_ = original->serial;
}

std::optional<Dataset> Follower::admit(const Task& task) {
  LedgerEntry entry;
  entry.name = task.name;
  entry.state = arrival_.state;
  entry.file.path = arrival_.path;
  std::optional<Dataset> dataset;
  std::string problem;
  try {
    dataset = examine(task, entry);
  } catch (const Error& error) {
    if (!is_bad_data(error)) throw;
    problem = error.what();
  }
  int64_t serial = 0;
  run_.peers.on_first_rank("following", [&] {
    const std::optional<FileState> now = FileState::of(arrival_.path);
    if (!now || !now->is_unchanged_since(arrival_.state)) return;  // a later listing has it again
    if (!dataset) return set_aside(entry, problem);
    if (entry.known_samples > 0 && dataset->size() == 0) entry.outcome = FileOutcome::kKnown;
    if (const LedgerEntry* earlier = ledger_->latest_at(arrival_.path);
        earlier != nullptr && earlier->is_in_model() && earlier->samples > 0 && entry.samples > 0 &&
        entry.known_samples == 0)
      warn({printable(arrival_.path) +
            " now holds other rows than were learned, so it is learned as a new file"});
    if (dataset->size() > 0) warn(dataset->warnings);
    retries_.erase(arrival_.path);
    serial = ledger_->add(entry).serial;
    count(entry.outcome);
    if (found_serial_ > 0) {
      LedgerEntry lost = ledger_->entries().at(found_serial_);
      lost.problem.clear();
      ledger_->amend(lost);
      warn({fmt::format("{} has come back as {}", printable(lost.file.path),
                        printable(arrival_.path))});
    }
    ledger_->tidy(run_.status.file.value().serial);
  });
  serial = std::stoll(run_.peers.broadcast(std::to_string(serial)));
  if (serial == 0 || !dataset || dataset->size() == 0) return std::nullopt;
  begin(serial, entry.begun_samples);
  return dataset;
}

void Follower::begin(int64_t serial, int64_t begun_samples) {
  if (run_.status.file.value().serial != serial)
    run_.status.file = {serial, run_.step() - begun_samples / run_.job.train.batch_size};
  if (!ledger_) return;
  const std::chrono::duration<double> age =
      std::chrono::system_clock::now().time_since_epoch() -
      std::chrono::nanoseconds(ledger_->entries().at(serial).state.modified);
  run_.context.metrics().reset(families::kDataAge, std::max(0.0, age.count()));
}

// The file may only have been renamed, so it is looked for once more.
void Follower::fail(const Error& error) {
  if (std::exchange(failed_step_, run_.step()) != run_.step()) return;
  run_.peers.on_first_rank("following",
                           [&] { lose(run_.status.file.value().serial, error.what()); });
}

void Follower::set_aside(LedgerEntry entry, const std::string& problem) {
  if (!arrival_.is_abandoned && may_end_anywhere(arrival_.path))
    return arrivals_->put_off(arrival_);
  const auto [place, is_first] = retries_.emplace(arrival_.path, Retry());
  const LedgerEntry* earlier = ledger_->latest_at(arrival_.path);
  const bool is_recorded = earlier != nullptr && earlier->outcome == FileOutcome::kSetAside &&
                           entry.state.is_unchanged_since(earlier->state);
  Retry& retry = place->second;
  retry.seconds = is_recorded ? std::min(2 * retry.seconds, 1e8) : Retry().seconds;
  retry.time = deadline_in(retry.seconds);
  const std::string path = printable(arrival_.path);
  const std::string text =
      fmt::format("{} is set aside until it is mended: {}",
                  problem.find(path) == std::string::npos ? path : "a file", problem);
  if (is_first || !is_recorded) warn({text});
  if (is_recorded) return;
  entry.outcome = FileOutcome::kSetAside;
  entry.problem = problem;
  ledger_->add(entry);
  log_event(run_.options.out, "bad_file", run_.step(), text);
  count(FileOutcome::kSetAside);
}

void Follower::lose(int64_t serial, const std::string& problem) {
  LedgerEntry entry = ledger_->entries().at(serial);
  if (const LedgerPlace place = run_.status.file.value(); serial == place.serial)
    entry.begun_samples = (run_.step() - place.first_step) * run_.job.train.batch_size;
  entry.outcome = FileOutcome::kLost;
  entry.problem = fmt::format(
      "{} are not learned unless it comes back, since it went or changed before a checkpoint "
      "covered it: {}",
      counted(entry.samples - entry.known_samples - entry.begun_samples, "sample"), problem);
  ledger_->amend(entry);
  const std::string text = fmt::format("{}: {}", printable(entry.file.path), entry.problem);
  warn({text});
  log_event(run_.options.out, "lost_file", run_.step(), text);
  count(FileOutcome::kLost);
}

void Follower::count(FileOutcome outcome) {
  run_.context.metrics().series(families::kFiles, {{"outcome", name_of(outcome)}}).Increment();
}

void Follower::show(bool is_idle) {
  Registry& metrics = run_.context.metrics();
  if (std::chrono::steady_clock::now() > next_sweep_) {
    std::erase_if(retries_, [](const auto& each) { return !FileState::of(each.first); });
    next_sweep_ = deadline_in(1 + 1e-3 * static_cast<double>(retries_.size()));
  }
  metrics.series(families::kIdle).Set(is_idle ? 1 : 0);
  metrics.series(families::kFilesWaiting).Set(static_cast<double>(arrivals_->waiting()));
  const FileCounts counts{std::ssize(retries_), arrivals_->waiting()};
  if (std::exchange(run_.files, counts) != counts) reporter_.report();
}

}  // namespace tbe
