#include "launcher/comparison.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "base/text.h"
#include "config/write.h"
#include "job/control/messages.h"
#include "job/run_folder.h"
#include "launcher/page.h"

namespace tbe {
namespace {

std::map<std::string, std::string> settings_of_run(const std::filesystem::path& run) {
  std::map<std::string, std::string> settings;
  if (!RunFolder(run).holds_a_run()) return settings;
  const Job job = load_job(run / "job.toml", {}).job;
  for (const std::string& line : shared_settings(job)) {
    const size_t equals = line.find(" = ");
    settings[line.substr(0, equals)] = line.substr(equals + 3);
  }
  settings["data.train"] = toml_list(job.data.train);
  settings["data.eval"] = toml_list(job.data.eval);
  return settings;
}

Message differing_settings(const std::vector<std::filesystem::path>& runs) {
  std::map<std::string, std::vector<std::string>> all;
  for (size_t r = 0; r < runs.size(); ++r) {
    for (auto& [key, value] : settings_of_run(runs[r]))
      all.try_emplace(key, runs.size()).first->second[r] = std::move(value);
  }
  std::erase_if(all, [](const auto& each) {
    return std::ranges::count(each.second, each.second.front()) == std::ssize(each.second);
  });
  return all;
}

}  // namespace

Message comparison_of(const std::vector<std::filesystem::path>& runs) {
  Message all = Message::array();
  std::set<Message> eval_data;
  for (const std::filesystem::path& run : runs) {
    Message page = parse_line(Page(run).data({}));
    Message& summary = page["summary"];
    if (!summary.is_null()) eval_data.insert(summary.value("eval_data", Message()));
    all.push_back(
        {{"name", run.lexically_normal().string()},
         {"curves", page["curves"]},
         {"summary", summary},
         {"eval", summary.contains("eval") ? summary["eval"] : page["curves"]["latest_eval"]}});
  }
  return {{"runs", all},
          {"settings", differing_settings(runs)},
          {"same_eval_data", eval_data.size() <= 1}};
}

std::string table_of(const Message& comparison) {
  constexpr const char* kLine = "{:>7}  {:>8}  {:>7}  {:>11}  {:>9}  {:>9}  {}\n";
  std::string text =
      fmt::format(kLine, "AUC", "log loss", "NE", "calibration", "group AUC", "seconds", "run");
  for (const Message& run : comparison["runs"]) {
    const auto figure = [&](const char* part, const char* key, int digits) {
      const Message& own = run[part];
      return own.contains(key) && own[key].is_number()
                 ? fmt::format("{:.{}f}", own[key].get<double>(), digits)
                 : "-";
    };
    text += fmt::format(kLine, figure("eval", "auc", 4), figure("eval", "logloss", 4),
                        figure("eval", "normalized_entropy", 4), figure("eval", "calibration", 3),
                        figure("eval", "group_auc", 4), figure("summary", "seconds", 1),
                        printable(run["name"].get<std::string>()) +
                            (run["summary"].is_null() ? " (not finished)" : ""));
  }
  return comparison["same_eval_data"] == true
             ? text
             : text + "They were not all evaluated on the same data.\n";
}

}  // namespace tbe
