#include "launcher/logs.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <charconv>
#include <climits>
#include <fstream>
#include <optional>
#include <utility>

#include "base/output.h"
#include "base/text.h"

namespace tbe {
namespace {

constexpr size_t kLongestLine = 1 << 16;
constexpr int64_t kMostLogBytes = 16 << 20;
constexpr size_t kKeptStderrBytes = 400;
constexpr std::string_view kError = "error: ";

// A tag of mpirun, such as `[1,3]<stdout>:`. Open MPI 5 has a name for the first number, and a
// space at the end.
struct Tag {
  size_t begin;
  size_t end;
  int rank;
};

std::optional<Tag> find_tag(std::string_view line, int stream) {
  const std::string_view ending = stream == 0 ? "]<stdout>:" : "]<stderr>:";
  const size_t close = line.find(ending);
  if (close == std::string::npos) return std::nullopt;
  Tag tag{line.rfind('[', close), close + ending.size(), -1};
  if (tag.begin == std::string::npos) return std::nullopt;
  std::from_chars(line.data() + line.rfind(',', close) + 1, line.data() + close, tag.rank);
  if (line.substr(tag.end).starts_with(' ')) ++tag.end;
  return tag;
}

}  // namespace

void echo(int stream, const std::string& line) {
  const std::string text = line + "\n";
  pollfd out{stream == 0 ? STDOUT_FILENO : STDERR_FILENO, POLLOUT, 0};
  for (size_t done = 0; done < text.size() && poll(&out, 1, 0) > 0;) {
    const ssize_t more =
        ::write(out.fd, text.data() + done, std::min<size_t>(text.size() - done, PIPE_BUF));
    if (more <= 0) return;
    done += more;
  }
}

Logs::Logs(std::filesystem::path folder) : folder_(std::move(folder)) { make_folders(folder_); }

void Logs::take(int stream, std::string_view text) {
  for (const char next : text) {
    // ssh ends its messages with a carriage return too.
    if (next == '\n' && unfinished_[stream].ends_with('\r')) unfinished_[stream].pop_back();
    if (next != '\n') unfinished_[stream] += next;
    if (next == '\n' || unfinished_[stream].size() >= kLongestLine)
      split_by_rank(stream, std::exchange(unfinished_[stream], ""));
  }
}

void Logs::flush() {
  for (const int stream : {0, 1}) split_by_rank(stream, std::exchange(unfinished_[stream], ""));
}

// mpirun tags each piece that it reads, so a tag may also stand within a line.
void Logs::split_by_rank(int stream, std::string_view line) {
  int rank = -1;
  std::string text;
  for (std::optional<Tag> tag; (tag = find_tag(line, stream)); line.remove_prefix(tag->end)) {
    text += line.substr(0, tag->begin);
    if (tag->rank != rank) write(stream, std::exchange(rank, tag->rank), std::exchange(text, ""));
  }
  write(stream, rank, text += line);
}

// A failure to write a log is no reason to end the job.
void Logs::write(int stream, int rank, const std::string& line) {
  if (line.empty()) return;
  const std::filesystem::path log =
      folder_ / (rank < 0 ? "mpirun.log" : fmt::format("rank-{}.log", rank));
  shorten_log(log, kMostLogBytes);
  std::ofstream(log, std::ios::app) << line + "\n";
  if (rank >= 0 && line.starts_with(kError)) {
    // The launcher reports the cause itself, once.
    if (error_.empty()) error_ = line.substr(kError.size());
    return;
  }
  if (rank == 0) echo(stream, printable(line));
  if (stream == 1 && !line.starts_with("-----") && !line.starts_with("warning: ") &&
      stderr_start_.size() < kKeptStderrBytes)
    stderr_start_ +=
        (stderr_start_.empty() ? "" : " ") + printable(line.substr(0, kKeptStderrBytes));
}

}  // namespace tbe
