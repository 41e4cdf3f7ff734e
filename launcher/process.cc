#include "launcher/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <set>
#include <sstream>
#include <thread>
#include <utility>

#include "base/poll.h"
#include "base/processes.h"
#include "base/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  return pointers;
}

std::set<pid_t> children() {
  std::set<pid_t> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc", ignored)) {
    pid_t pid = 0;
    if (std::istringstream(entry.path().filename()) >> pid && parent_of(pid) == getpid())
      found.insert(pid);
  }
  return found;
}

// A shell that replaces itself by the launcher hands its own children down.
std::set<pid_t> inherited;

}  // namespace

Process::Process(const std::vector<std::string>& command, const std::vector<std::string>& variables,
                 Listener listener)
    : listener_(std::move(listener)) {
  const std::string program = find_program(command.front());
  const std::vector<char*> arguments = pointers_to(command);
  std::vector<char*> environment = pointers_to(variables);
  size_t own = 0;
  while (environ[own] != nullptr) ++own;
  // The first of a name counts, and that is the user's.
  environment.insert(environment.begin(), environ, environ + own);

  std::array<std::array<int, 2>, 2> ends{};
  const bool piped = pipe2(ends[0].data(), O_CLOEXEC) == 0 && pipe2(ends[1].data(), O_CLOEXEC) == 0;
  if (piped) pid_ = fork();
  if (pid_ < 0)
    throw SystemError(
        fmt::format("cannot start {}: {}", quote(program), std::generic_category().message(errno)));
  if (pid_ == 0) {
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    std::signal(SIGPIPE, SIG_DFL);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(ends[0][1], STDOUT_FILENO);
    dup2(ends[1][1], STDERR_FILENO);
    closefrom(STDERR_FILENO + 1);
    execve(program.c_str(), arguments.data(), environment.data());
    _exit(127);
  }
  for (const int stream : {0, 1}) {
    pipes_[stream] = ends[stream][0];
    close(ends[stream][1]);
  }
}

Process::~Process() {
  if (!status_) kill(pid_, SIGKILL);
  for (const int pipe : pipes_) {
    if (pipe >= 0) close(pipe);
  }
}

// Whether anything came.
bool Process::relay(int milliseconds) {
  std::array<pollfd, 2> watched = {pollfd{pipes_[0], POLLIN, 0}, pollfd{pipes_[1], POLLIN, 0}};
  if (poll(watched.data(), watched.size(), milliseconds) <= 0) return false;
  for (const int stream : {0, 1}) {
    if (watched[stream].revents == 0) continue;
    std::array<char, 1 << 14> buffer{};
    if (const ssize_t size = read(pipes_[stream], buffer.data(), buffer.size()); size > 0) {
      listener_(stream, {buffer.data(), static_cast<size_t>(size)});
    } else {
      close(std::exchange(pipes_[stream], -1));
    }
  }
  return true;
}

std::optional<int> Process::wait(double seconds) {
  const auto deadline = deadline_in(seconds);
  while (!status_) {
    relay(10);
    if (int status = 0; waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
      // What it left behind may hold the pipes open, and may never fall silent.
      for (int i = 0; i < 64 && relay(0);) ++i;
    }
    if (std::chrono::steady_clock::now() > deadline) break;
  }
  return status_;
}

void Process::end(double seconds) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    if (!status_) kill(pid_, signal);
    wait(seconds);
  }
}

void adopt_orphans() {
  std::signal(SIGCHLD, SIG_DFL);
  inherited = children();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void end_orphans() {
  const auto harsh = deadline_in(3);
  // One that is stuck in the kernel outlasts SIGKILL.
  const auto give_up_at = deadline_in(30);
  for (std::set<pid_t> asked = inherited; std::chrono::steady_clock::now() < give_up_at;) {
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    std::set<pid_t> left = children();
    std::erase_if(left, [](pid_t pid) { return inherited.contains(pid); });
    if (left.empty()) return;
    for (const pid_t pid : left) {
      if (asked.insert(pid).second) kill(pid, SIGTERM);
      if (std::chrono::steady_clock::now() > harsh) kill(pid, SIGKILL);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::string find_program(const std::string& name) {
  const auto runs = [](const std::string& path) {
    return access(path.c_str(), X_OK) == 0 && !fs::is_directory(path);
  };
  if (name.find('/') != std::string::npos && runs(name)) return name;
  const char* const path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "" : path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (runs(fs::path(folder) / name)) return fs::path(folder) / name;
  }
  throw ConfigError(fmt::format("there is no program {}", quote(name)));
}

std::string sibling_program(const std::string& name) {
  std::error_code ignored;
  const fs::path path = fs::read_symlink("/proc/self/exe", ignored).parent_path() / name;
  return fs::exists(path, ignored) ? path.string() : name;
}

}  // namespace tbe
