#include "job/ledger.h"

#include <fmt/format.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/output.h"
#include "base/text.h"
#include "config/names.h"

namespace tbe {
namespace {

constexpr int kLedgerVersion = 1;
// A file that comes back is recognized until so many later ones have gone too.
constexpr size_t kRememberedGone = 10'000;

std::string line_of(const LedgerEntry& entry) {
  const auto hex = [](uint64_t number) { return fmt::format("{:016x}", number); };
  nlohmann::ordered_json line = {{"version", kLedgerVersion},
                                 {"serial", entry.serial},
                                 {"outcome", name_of(entry.outcome)},
                                 {"path", entry.file.path},
                                 {"name", entry.name},
                                 {"samples", entry.samples},
                                 {"known_samples", entry.known_samples},
                                 {"begun_samples", entry.begun_samples},
                                 {"size", entry.state.size},
                                 {"modified", entry.state.modified},
                                 {"id", hex(entry.state.id)},
                                 {"hashed_bytes", entry.file.bytes},
                                 {"hash", hex(entry.file.hash)},
                                 {"first_row", hex(entry.hashes.first)},
                                 {"all_rows", hex(entry.hashes.all)}};
  if (!entry.problem.empty()) line["problem"] = entry.problem;
  return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

LedgerEntry entry_of(const nlohmann::json& line) {
  const auto hex = [&](const char* key) {
    return std::stoull(line.at(key).get<std::string>(), nullptr, 16);
  };
  return {
      line.at("serial"),
      parse_name<FileOutcome>(line.at("outcome").get<std::string>()).value_or(FileOutcome::kKnown),
      {line.at("path"), line.at("hashed_bytes"), hex("hash")},
      line.at("name"),
      {hex("id"), line.at("size"), line.at("modified")},
      {hex("first_row"), hex("all_rows")},
      line.at("samples"),
      line.at("known_samples"),
      line.at("begun_samples"),
      line.value("problem", "")};
}

std::array<std::string, 4> marks_of_contents(const LedgerEntry& entry) {
  return {fmt::format("{} at {}", entry.hashes.all, entry.state.modified),
          fmt::format("{} as {}", entry.hashes.all, entry.name),
          fmt::format("{}", entry.hashes.all), fmt::format("from {}", entry.hashes.first)};
}

// Two small files may well hold the same rows, so it takes more than that. Renaming and compressing
// keep a file's time, copying a folder keeps its names, and rotating a log lengthens its name.
bool may_have_become(const LedgerEntry& earlier, const LedgerEntry& later) {
  constexpr int64_t kFewestBeyondChance = 100;
  if (earlier.samples == 0 || earlier.samples > later.samples) return false;
  return earlier.samples >= kFewestBeyondChance || earlier.state.modified == later.state.modified ||
         earlier.name == later.name || (later.file.path + ".").starts_with(earlier.file.path + ".");
}

bool is_in_place(const LedgerEntry& entry) {
  const std::optional<FileState> now = FileState::of(entry.file.path);
  return now && now->is_unchanged_since(entry.state);
}

template <class Index>
const LedgerEntry* look_up(const std::map<int64_t, LedgerEntry>& entries, const Index& index,
                           const typename Index::key_type& key) {
  const auto found = index.find(key);
  return found == index.end() ? nullptr : &entries.at(found->second);
}

}  // namespace

// A line that a crash has cut short is of a file that was never begun.
Ledger::Ledger(const std::filesystem::path& run) : path_(run / kLedgerName) {
  if (!File::open(path_)) return;
  std::ifstream lines(path_);
  for (std::string text; std::getline(lines, text);) {
    const nlohmann::json line = nlohmann::json::parse(text, nullptr, false);
    if (!line.contains("version")) continue;
    if (line["version"] != kLedgerVersion)
      throw ConfigError(printable(path_.string()) + " has a later format: use a newer tbe");
    try {
      remember(entry_of(line));
    } catch (const std::exception& error) {
      throw InputError(
          fmt::format("{} is damaged: {}", printable(path_.string()), printable(error.what())));
    }
  }
}

const LedgerEntry& Ledger::remember(LedgerEntry entry) {
  by_path_[entry.file.path] = entry.serial;
  if (entry.is_in_model())
    learned_by_path_[entry.file.path] = by_id_[entry.state.id] = entry.serial;
  if (entry.outcome != FileOutcome::kSetAside) {
    for (const std::string& mark : marks_of_contents(entry)) by_contents_[mark] = entry.serial;
  }
  const int64_t serial = entry.serial;
  return entries_[serial] = std::move(entry);
}

const LedgerEntry* Ledger::latest_at(const std::string& path) const {
  return look_up(entries_, by_path_, path);
}

const LedgerEntry* Ledger::earlier_state_of(const Arrival& arrival) const {
  const LedgerEntry* same_file = look_up(entries_, by_id_, arrival.state.id);
  return same_file != nullptr ? same_file : look_up(entries_, learned_by_path_, arrival.path);
}

const LedgerEntry* Ledger::original_of(const LedgerEntry& entry) const {
  const LedgerEntry* same_file = look_up(entries_, by_id_, entry.state.id);
  if (same_file != nullptr && entry.state.is_unchanged_since(same_file->state)) return same_file;
  for (const std::string& mark : marks_of_contents(entry)) {
    const LedgerEntry* found = look_up(entries_, by_contents_, mark);
    if (found != nullptr && may_have_become(*found, entry) &&
        (found->file.path == entry.file.path || !is_in_place(*found)))
      return found;
  }
  return nullptr;
}

const LedgerEntry& Ledger::add(LedgerEntry entry) {
  entry.serial = last_serial() + 1;
  append_line(path_, line_of(entry));
  File::open_log(path_).sync();
  if (entries_.empty()) sync_folder(path_.parent_path());
  return remember(std::move(entry));
}

void Ledger::add_all(std::vector<LedgerEntry> entries) {
  if (entries.empty()) return;
  std::map<std::pair<std::string, uint64_t>, const LedgerEntry*> latest;
  for (const LedgerEntry& entry : entries) latest[{entry.file.path, entry.hashes.all}] = &entry;
  for (LedgerEntry& entry : entries) {
    if (latest[{entry.file.path, entry.hashes.all}] != &entry) continue;
    entry.serial = last_serial() + 1;
    remember(entry);
  }
  rewrite();
  tidy(last_serial());
}

void Ledger::amend(const LedgerEntry& entry) {
  entries_[entry.serial] = entry;
  rewrite();
}

void Ledger::tidy(int64_t serial) {
  if (entries_.size() < std::max(next_tidying_, 2 * kRememberedGone)) return;
  std::vector<int64_t> gone;
  for (const auto& [own, entry] : entries_) {
    const bool is_ahead = own == serial || (own > serial && entry.outcome == FileOutcome::kLearned);
    if (!is_ahead && (latest_at(entry.file.path) != &entry || !FileState::of(entry.file.path)))
      gone.push_back(own);
  }
  gone.resize(gone.size() - std::min(gone.size(), kRememberedGone));
  for (const int64_t own : gone) entries_.erase(own);
  if (!gone.empty()) rewrite();
  next_tidying_ = entries_.size() + std::max(kRememberedGone, entries_.size() / 2);
}

void Ledger::rewrite() {
  std::string text;
  by_path_.clear();
  learned_by_path_.clear();
  by_id_.clear();
  by_contents_.clear();
  for (auto& [serial, entry] : std::exchange(entries_, {}))
    text += line_of(remember(std::move(entry))) + "\n";
  replace_text(path_, text);
}

}  // namespace tbe
