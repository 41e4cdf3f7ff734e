#include "worker/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "base/console.h"
#include "base/poll.h"
#include "base/processes.h"

namespace tbe {
namespace {

// Open MPI gives each rank a terminal wherever the output goes in the end, so mpirun's counts.
bool on_terminal() {
  const char* kind = std::getenv("TERM");
  if (kind != nullptr && std::string_view(kind) == "dumb") return false;
  if (isatty(STDOUT_FILENO) == 0) return false;
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr) return true;
  for (pid_t pid = getppid(); pid > 0; pid = parent_of(pid)) {
    const std::string name = name_of_process(pid);
    if (!name.starts_with("mpirun") && !name.starts_with("mpiexec") && !name.ends_with("rterun"))
      continue;
    std::error_code ignored;
    const std::string output =
        std::filesystem::read_symlink(fmt::format("/proc/{}/fd/1", pid), ignored);
    return output.starts_with("/dev/pts/") || output.starts_with("/dev/tty");
  }
  return false;
}

std::string figures(const Status& status, int64_t total_steps) {
  const int64_t left =
      std::llround(status.seconds * static_cast<double>(total_steps - status.step) /
                   static_cast<double>(status.step));
  return fmt::format("loss {:.4f}  {:.0f} samples/s  {}:{:02}:{:02} left", status.loss,
                     status.samples_per_second(), left / 3600, left / 60 % 60, left % 60);
}

}  // namespace

Progress::Progress(ProgressStyle style, int64_t total_steps, bool every_line)
    : style_(style), total_steps_(total_steps), every_line_(every_line) {
  if (style == ProgressStyle::kAuto)
    style_ = on_terminal() ? ProgressStyle::kBar : ProgressStyle::kLines;
}

void Progress::show(const Status& status) {
  if (style_ == ProgressStyle::kNone) return;
  if (status.file && status.evaluation) return show_following(status, *status.evaluation);
  const double waited = status.seconds - shown_.seconds;
  const bool new_tenth = 10 * status.step / total_steps_ > 10 * shown_.step / total_steps_;
  if (style_ == ProgressStyle::kBar && (new_tenth || waited > 0.1 || status.evaluation)) {
    draw_bar(status);
    shown_ = status;
  } else if (style_ == ProgressStyle::kLines && (new_tenth || waited > 30 || every_line_)) {
    say(fmt::format("step {}/{}  {}\n", status.step, total_steps_, figures(status, total_steps_)));
    shown_ = status;
  }
  if (const std::optional<Evaluation>& result = status.evaluation) {
    end_bar();
    say(fmt::format("evaluation at step {}: {}, {} samples\n", status.step, result->text(4),
                    result->samples));
  }
}

void Progress::show_following(const Status& status, const Evaluation& running) {
  constexpr double kSecondsBetweenLines = 10;
  const bool is_bar = style_ == ProgressStyle::kBar;
  if (!is_bar && !every_line_ && status.step < total_steps_ &&
      std::chrono::steady_clock::now() < next_line_)
    return;
  next_line_ = deadline_in(kSecondsBetweenLines);
  const std::string text =
      fmt::format("step {}  {} samples  loss {:.4f}{}", status.step, status.samples, status.loss,
                  running.auc ? fmt::format("  running AUC {:.4f}, calibration {:.3f}",
                                            *running.auc, running.calibration.value_or(0))
                              : "");
  say(is_bar ? "\r" + text + "\x1b[K" : text + "\n");
  bar_open_ = is_bar;
}

void Progress::tell(const std::string& text) {
  end_bar();
  if (style_ != ProgressStyle::kNone) say(text + "\n");
}

void Progress::draw_bar(const Status& status) {
  constexpr int64_t kWidth = 20;
  say(fmt::format("\r[{:-<{}}] {:>3}%  {}\x1b[K",
                  std::string(kWidth * status.step / total_steps_, '#'), kWidth,
                  100 * status.step / total_steps_, figures(status, total_steps_)));
  bar_open_ = true;
}

void Progress::end_bar() {
  if (std::exchange(bar_open_, false)) say("\n");
}

}  // namespace tbe
