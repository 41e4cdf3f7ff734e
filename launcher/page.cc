#include "launcher/page.h"

#include <deque>
#include <fstream>

#include "base/console.h"
#include "base/output.h"
#include "base/text.h"
#include "job/control/messages.h"
#include "job/control/run_files.h"
#include "job/run_folder.h"
#include "launcher/comparison.h"
#include "monitoring/page_template.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostEvents = 200;

Message object_in(const std::string& text) {
  try {
    const Message parsed = parse_line(text);
    return parsed.is_object() ? parsed : Message();
  } catch (const std::exception&) {
    return {};
  }
}

// Returns null if the file is missing, corrupt or of a later format.
Message stored(const fs::path& file) {
  const Message object = object_in(read_text(file).value_or(""));
  return object.contains("version") && object["version"] == 1 ? object : Message();
}

Message latest_events(const fs::path& run) {
  std::deque<std::string> lines;
  std::ifstream file(run / "events.jsonl");
  for (std::string line; std::getline(file, line);) {
    lines.push_back(line);
    if (lines.size() > kMostEvents) lines.pop_front();
  }
  Message events = Message::array();
  for (const std::string& line : lines) {
    if (const Message event = object_in(line); !event.is_null()) events.push_back(event);
  }
  return events;
}

// In JSON, a < can only be part of a string. Once it is escaped, no text can end the script tag.
std::string page_with(const std::string& json) {
  std::string escaped;
  for (const char c : json) escaped += c == '<' ? "\\u003c" : std::string(1, c);
  return page_around(escaped);
}

}  // namespace

Page::Page(const fs::path& run) : run_(run), history_(run / "history.jsonl") {}

std::string Page::data(const Message& live) {
  return to_line({{"name", name_of_run(run_)},
                  {"live", live},
                  {"held", RunLock::is_held(run_)},
                  {"curves", history_.curves()},
                  {"plan", stored(run_ / "plan.json")},
                  {"totals", stored(run_ / "ranks.json")},
                  {"summary", stored(run_ / "summary.json")},
                  {"events", latest_events(run_)}});
}

std::string Page::html(const Message& live) { return page_with(data(live)); }

void write_report(const std::vector<fs::path>& runs, fs::path file, bool force) {
  ReplaceRule rule{"an earlier report", is_page, {}, force};
  for (const fs::path& run : runs) {
    if (std::error_code ignored;
        !RunFolder(run).holds_a_run() && !fs::exists(run / "events.jsonl", ignored))
      throw InputError(quote(run.string()) + " is not the folder of a run");
    std::ranges::move(RunFolder(run).protected_paths(), std::back_inserter(rule.inputs));
  }
  if (file.empty()) file = runs.size() == 1 ? runs.front() / "report.html" : "comparison.html";
  if (file.extension() != ".html" && file.extension() != ".htm")
    throw InputError(quote(file.string()) + " is no name for a report: it must end in .html");
  OutputFile output(file, rule);
  const Message compared = runs.size() == 1 ? Message() : comparison_of(runs);
  output.write(runs.size() == 1 ? Page(runs.front()).html({}) : page_with(to_line(compared)));
  output.commit();
  tell_of_output(output, (runs.size() == 1 ? "" : table_of(compared)) + "wrote " +
                             printable(file.string()) + "\n");
}

}  // namespace tbe
