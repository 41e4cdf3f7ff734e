#include "job/journal.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "config/validate.h"

namespace tbe {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJournalVersion = 1;

std::optional<double> value_in(const Changes& values, const std::string& key) {
  const auto found = values.find(key);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

Journal::Journal(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    if (json.at("version") != kJournalVersion) throw InputError("it has another format version");
    for (const Json& each : json.at("changes")) {
      Entry& entry =
          entries_.emplace_back(Entry{each.at("step"), each.at("key"), each.at("value")});
      if (!each.at("given").is_null()) entry.given = each["given"].get<double>();
    }
  } catch (const std::exception& error) {
    throw InputError("cannot read the run's changes.json: " + printable(error.what()));
  }
}

std::string Journal::json() const {
  Json changes = Json::array();
  for (const Entry& entry : entries_) {
    changes.push_back({{"step", entry.step},
                       {"key", entry.key},
                       {"value", entry.value},
                       {"given", entry.given ? Json(*entry.given) : Json()}});
  }
  return Json{{"version", kJournalVersion}, {"changes", changes}}.dump(2) + "\n";
}

bool Journal::changes_at(int64_t step) const {
  return std::ranges::binary_search(entries_, step, {}, &Entry::step);
}

Changes Journal::in_force(int64_t step) const {
  Changes changes;
  for (const Entry& entry : entries_) {
    if (entry.step <= step) changes[entry.key] = entry.value;
  }
  return changes;
}

void Journal::add(int64_t step, const Changes& changes, const Job& job) {
  Journal next = *this;
  std::erase_if(next.entries_, [&](const Entry& entry) {
    return entry.step >= step && changes.contains(entry.key);
  });
  const Changes given = hyperparameters_of(job);
  for (const auto& [key, value] : changes)
    next.entries_.push_back({step, key, value, value_in(given, key)});
  std::ranges::stable_sort(next.entries_, {}, &Entry::step);
  next.check(job);
  *this = next;
}

std::vector<std::string> Journal::yield_to(const Job& job,
                                           const std::set<std::string>& overridden) {
  const Changes given = hyperparameters_of(job);
  std::vector<std::string> warnings;
  std::erase_if(entries_, [&](const Entry& entry) {
    const bool by_flag = overridden.contains(entry.key);
    if (!by_flag && value_in(given, entry.key) == entry.given) return false;
    warnings.push_back(fmt::format("{} = {}, which was set at step {}, gives way to {}",
                                   printable(entry.key), entry.value, entry.step,
                                   by_flag ? "--set" : "the changed job file"));
    return true;
  });
  check(job);
  return warnings;
}

std::string Journal::undoing_overrides(const Job& job) const {
  const Changes given = hyperparameters_of(job);
  std::string flags;
  for (const auto& [key, value] : in_force(INT64_MAX)) {
    // A table without a value of its own has the optimizer's.
    const double own =
        value_in(given, key)
            .value_or(value_in(given, "optimizer" + key.substr(key.rfind('.'))).value_or(value));
    flags += fmt::format("{}--set {}", flags.empty() ? "" : " ",
                         shell_word(fmt::format("{}={}", printable(key), own)));
  }
  return flags;
}

void Journal::check(const Job& job) const {
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (i + 1 == entries_.size() || entries_[i + 1].step > entries_[i].step)
      validate(changed(job, in_force(entries_[i].step)));
  }
}

}  // namespace tbe
