#include "launcher/commands.h"

#include <fmt/format.h>

#include "base/console.h"
#include "base/poll.h"
#include "base/text.h"
#include "job/control/client.h"
#include "job/control/run_files.h"
#include "job/run_folder.h"

namespace tbe {
namespace {

// The state of a run in which no job is running.
const char* state_of(const std::filesystem::path& run) {
  const RunFolder folder(run);
  if (!folder.holds_a_run()) throw InputError(quote(run.string()) + " is not the folder of a run");
  return folder.finished() ? "finished" : "stopped";
}

std::string headline(const Message& status) {
  std::string text = status.at("state");
  const auto has = [&](const char* key) { return status.contains(key) && !status[key].is_null(); };
  if (has("steps") || has("files")) text += ", step " + status["step"].dump();
  if (has("steps")) text += " of " + status["steps"].dump();
  if (has("loss")) {
    text += fmt::format(", loss {:.4f}, {:.0f} samples/s", status["loss"].get<double>(),
                        status["samples_per_second"].get<double>());
  }
  if (has("checkpoint_step")) text += ", saved at step " + status["checkpoint_step"].dump();
  if (has("files")) {
    text +=
        fmt::format(", {} waiting, {} set aside", counted(status["files"].at("waiting"), "file"),
                    status["files"].at("set_aside").dump());
  }
  if (const int restarts = status.value("restarts", 0); restarts > 0)
    text += ", " + counted(restarts, "restart");
  text += "\n";
  const Message changes = status.value("changes", Message::object());
  for (const auto& [key, value] : changes.items())
    text += fmt::format("set: {} = {}\n", printable(key), value.dump());
  return text;
}

std::string rank_table(const Message& ranks) {
  if (ranks.empty()) return "";
  size_t width = 4;
  for (const Message& rank : ranks)
    width = std::max(width, printable(rank.at("host").get<std::string>()).size());
  constexpr const char* kLine = "{:>4}  {:<{}}  {:>8}  {:>10}  {:>9}  {}\n";
  std::string text = fmt::format(kLine, "rank", "host", width, "pid", "step", "heartbeat", "phase");
  for (const Message& rank : ranks) {
    text += fmt::format(kLine, rank.at("rank").dump(), printable(rank["host"].get<std::string>()),
                        width, rank.at("pid").is_null() ? "" : rank["pid"].dump(),
                        rank.at("step").dump(),
                        fmt::format("{:.1f} s", rank.at("heartbeat_age_seconds").get<double>()),
                        printable(rank.at("phase").get<std::string>()) +
                            (rank.at("waiting").get<bool>() ? ", waits for peers" : ""));
  }
  return text;
}

int refuse(const Answer& answer) {
  report(std::runtime_error(printable(answer.text)));
  return answer.status;
}

}  // namespace

int show_status(const std::filesystem::path& run, bool json, double timeout_seconds) {
  const std::optional<Answer> answer = ask_job(run, {.command = "status"}, timeout_seconds);
  if (answer && answer->status != 0) return refuse(*answer);
  const Message status = answer ? parse_line(answer->text)
                                : Message{{"state", state_of(run)}, {"ranks", Message::array()}};
  say(json ? status.dump(2) + "\n" : headline(status) + rank_table(status.at("ranks")));
  return 0;
}

int give_command(const std::filesystem::path& run, const std::string& command,
                 const std::vector<std::string>& arguments, double timeout_seconds) {
  const std::optional<Answer> answer = ask_job(run, {0, command, arguments}, timeout_seconds);
  if (!answer)
    throw SystemError(
        fmt::format("no job is running in {}: it has {}", quote(run.string()), state_of(run)));
  if (answer->status != 0) return refuse(*answer);
  say(printable(answer->text) + "\n");
  if (command == "stop" && !poll_until(timeout_seconds, [&] { return !RunLock::is_held(run); }))
    throw CommunicationError(
        fmt::format("the job still holds its folder after {} s", timeout_seconds));
  return 0;
}

}  // namespace tbe
