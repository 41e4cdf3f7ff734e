#include "launcher/process.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/asio/executor_work_guard.hpp>
#include <csignal>
#include <filesystem>
#include <set>
#include <sstream>
#include <thread>

#include "base/poll.h"
#include "base/processes.h"
#include "base/text.h"
#include "tbe/error.h"

#if __has_include(<boost/process/v1/child.hpp>)
#include <boost/process/v1/args.hpp>
#include <boost/process/v1/async_pipe.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/exe.hpp>
#include <boost/process/v1/extend.hpp>
#include <boost/process/v1/io.hpp>
namespace bp = boost::process::v1;
#else
#include <boost/process.hpp>
#include <boost/process/extend.hpp>
namespace bp = boost::process;
#endif

namespace tbe {
namespace {

namespace fs = std::filesystem;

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

struct Process::Child {
  Listener listener;
  boost::asio::io_context io{};
  std::array<bp::async_pipe, 2> pipes = {bp::async_pipe(io), bp::async_pipe(io)};
  std::array<std::array<char, 1 << 14>, 2> buffers{};
  bp::child process{};

  void relay(int stream) {
    pipes[stream].async_read_some(boost::asio::buffer(buffers[stream]),
                                  [this, stream](auto error, size_t size) {
                                    if (error) return;
                                    listener(stream, {buffers[stream].data(), size});
                                    relay(stream);
                                  });
  }
};

Process::Process(const std::vector<std::string>& command, const std::vector<std::string>& variables,
                 Listener listener) {
  const std::string program = find_program(command.front());
  // The first of a name counts. Boost 1.74's own environment reads past the ends of its strings.
  std::vector<char*> environment;
  for (char** own = environ; *own != nullptr; ++own) environment.push_back(*own);
  for (const std::string& variable : variables)
    environment.push_back(const_cast<char*>(variable.c_str()));
  environment.push_back(nullptr);
  // The program keeps the name that it was given, since mpirun acts differently under a full path.
  const auto in_child = [&](auto& executor) {
    executor.exe = program.c_str();
    executor.env = environment.data();
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    std::signal(SIGPIPE, SIG_DFL);
    closefrom(STDERR_FILENO + 1);
  };
  try {
    child_.reset(new Child{std::move(listener)});
    child_->process = bp::child(
        bp::exe = command.front(), bp::args = std::vector(command.begin() + 1, command.end()),
        (bp::std_in < bp::null), bp::std_out > child_->pipes[0], bp::std_err > child_->pipes[1],
        bp::extend::on_exec_setup = in_child,
        bp::extend::on_exec_error = [](auto&, const auto&) { _exit(127); });
    if (!child_->process.valid()) throw std::system_error(errno, std::generic_category());
  } catch (const std::system_error& error) {
    throw SystemError(fmt::format("cannot start {}: {}", quote(program), error.code().message()));
  }
  for (const int stream : {0, 1}) child_->relay(stream);
}

Process::~Process() = default;

std::optional<int> Process::wait(double seconds) {
  const auto deadline = deadline_in(seconds);
  const auto keeps_waiting = boost::asio::make_work_guard(child_->io);
  for (child_->io.restart(); child_->process.running();) {
    if (std::chrono::steady_clock::now() > deadline) return std::nullopt;
    child_->io.run_one_for(std::chrono::milliseconds(10));
  }
  // The drain is bounded, since the child's orphans may hold the pipes open and write for ever.
  for (int i = 0; i < 128 && child_->io.poll_one() > 0;) ++i;
  const int status = child_->process.native_exit_code();
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void Process::end(double seconds) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    if (child_->process.running()) kill(child_->process.id(), signal);
    wait(seconds);
  }
}

void adopt_orphans() {
  std::signal(SIGCHLD, SIG_DFL);
  inherited = children();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void end_orphans() {
  const auto kill_at = deadline_in(3);
  // A process that is stuck in the kernel outlasts SIGKILL.
  const auto give_up_at = deadline_in(30);
  for (std::set<pid_t> asked = inherited; std::chrono::steady_clock::now() < give_up_at;) {
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    std::set<pid_t> left = children();
    std::erase_if(left, [](pid_t pid) { return inherited.contains(pid); });
    if (left.empty()) return;
    for (const pid_t pid : left) {
      if (asked.insert(pid).second) kill(pid, SIGTERM);
      if (std::chrono::steady_clock::now() > kill_at) kill(pid, SIGKILL);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::string find_program(const std::string& name, const std::string& advice) {
  const auto runs = [](const std::string& path) {
    return access(path.c_str(), X_OK) == 0 && !fs::is_directory(path);
  };
  if (name.find('/') != std::string::npos && runs(name)) return name;
  const char* const path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "" : path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (runs(fs::path(folder) / name)) return fs::path(folder) / name;
  }
  throw ConfigError(fmt::format("there is no program {}{}", quote(name), advice));
}

std::string sibling_program(const std::string& name) {
  std::error_code ignored;
  const fs::path path = fs::read_symlink("/proc/self/exe", ignored).parent_path() / name;
  return fs::exists(path, ignored) ? path.string() : name;
}

}  // namespace tbe
