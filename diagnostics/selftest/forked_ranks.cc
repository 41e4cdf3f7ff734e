#include "diagnostics/selftest/forked_ranks.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <optional>
#include <system_error>
#include <utility>

#include "base/console.h"
#include "base/poll.h"
#include "runtime/comm/host_communicator.h"
#include "tbe/error.h"

namespace tbe {
namespace {

constexpr size_t kProblemBytes = 2048;

[[noreturn]] void throw_start_error() {
  throw SystemError("cannot start the ranks: " + std::generic_category().message(errno));
}

// Connects every pair of processes by sockets. A process must keep only its own sockets open, or
// its peers could not see it die.
class Mesh {
 public:
  explicit Mesh(int ends) : sockets_(ends, std::vector(ends, -1)) {
    for (int a = 0; a < ends; ++a) {
      for (int b = 0; b < a; ++b) {
        std::array<int, 2> pair{};
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()) != 0)
          throw_start_error();
        sockets_[a][b] = pair[0];
        sockets_[b][a] = pair[1];
      }
    }
  }
  Mesh(const Mesh&) = delete;
  ~Mesh() { keep(-1); }

  void keep(int own) {
    for (int end = 0; end < std::ssize(sockets_); ++end) {
      for (int& socket : sockets_[end]) {
        if (end != own && socket >= 0) close(std::exchange(socket, -1));
      }
    }
  }

  const std::vector<int>& of(int end) const { return sockets_[end]; }

 private:
  std::vector<std::vector<int>> sockets_;
};

// Shortens the extent by the bytes that a send or a receive has moved.
void advance(Extent& left, ssize_t moved, int peer) {
  if (moved > 0) {
    left = {left.offset + moved, left.size - moved};
  } else if (moved == 0 || (errno != EAGAIN && errno != EINTR)) {
    throw CommunicationError(fmt::format("it lost rank {}", peer));
  }
}

Transport over_sockets(int rank, int ranks, const std::vector<int>& sockets) {
  const auto all_to_all = [=](const void* from, std::span<const Extent> sent, void* to,
                              std::span<const Extent> received, double seconds) {
    std::vector out(sent.begin(), sent.end());
    std::vector in(received.begin(), received.end());
    out[rank] = in[rank] = {};
    std::vector<int> late;
    const bool in_time = poll_until(seconds, [&] {
      late.clear();
      for (int peer = 0; peer < ranks; ++peer) {
        const char* next_out = static_cast<const char*>(from) + out[peer].offset;
        char* next_in = static_cast<char*>(to) + in[peer].offset;
        if (out[peer].size > 0)
          advance(out[peer], send(sockets[peer], next_out, out[peer].size, MSG_NOSIGNAL), peer);
        if (in[peer].size > 0)
          advance(in[peer], recv(sockets[peer], next_in, in[peer].size, 0), peer);
        if (out[peer].size + in[peer].size > 0) late.push_back(peer);
      }
      return late.empty();
    });
    if (!in_time) throw CommunicationError(timeout_message(rank, seconds, late));
  };
  const auto abort = [=](const std::string&) {
    for (int peer = 0; peer < ranks; ++peer) shutdown(sockets[peer], SHUT_RDWR);
  };
  return {rank, ranks, all_to_all, abort};
}

// The last of the sockets leads to the parent.
[[noreturn]] void run_child_rank(int rank, int ranks, const std::vector<int>& sockets,
                                 const RankCheck& check) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setenv("NCCL_HOSTID", fmt::format("tbe-selftest-{}", rank).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_NET", "Socket", 1);
  std::string problem;
  try {
    problem = check(overlapping(transport_communicator(over_sockets(rank, ranks, sockets))));
  } catch (const std::exception& failure) {
    problem = message_of(failure);
  }
  send(sockets.back(), problem.data(), std::min(problem.size(), kProblemBytes), MSG_NOSIGNAL);
  std::fflush(nullptr);
  _exit(0);
}

class Child {
 public:
  explicit Child(pid_t pid) : pid_(pid) {}
  Child(const Child&) = delete;
  ~Child() {
    if (status_) return;
    kill(pid_, SIGKILL);
    poll_until(10, [this] { return has_ended(); });
  }

  bool has_ended() {
    if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
    return status_.has_value();
  }

  std::string problem(int socket) const {
    if (!status_) return "it did not finish in time";
    if (WIFSIGNALED(*status_)) return fmt::format("signal {} ended it", WTERMSIG(*status_));
    if (*status_ != 0) return fmt::format("it ended with status {}", WEXITSTATUS(*status_));
    std::array<char, kProblemBytes + 1> text{};
    recv(socket, text.data(), kProblemBytes, 0);
    return text.data();
  }

 private:
  pid_t pid_;
  std::optional<int> status_;
};

}  // namespace

std::string on_forked_ranks(const ForkOptions& options, const RankCheck& check) {
  const int parent = options.ranks;
  Mesh mesh(options.ranks + 1);
  std::vector<std::unique_ptr<Child>> children;
  for (int rank = 0; rank < options.ranks; ++rank) {
    const pid_t pid = fork();
    if (pid < 0) throw_start_error();
    if (pid == 0) {
      mesh.keep(rank);
      run_child_rank(rank, options.ranks, mesh.of(rank), check);
    }
    children.push_back(std::make_unique<Child>(pid));
  }
  mesh.keep(parent);

  const auto deadline = deadline_in(options.timeout_seconds);
  std::string problems;
  for (int rank = 0; rank < options.ranks; ++rank) {
    if (rank == options.lost_rank) continue;
    while (!children[rank]->has_ended() && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    // One rank's failure fails the others, and any of them may be the one that knows the cause.
    const std::string problem = children[rank]->problem(mesh.of(parent)[rank]);
    if (!problem.empty() && problems.find(problem) == std::string::npos)
      problems += fmt::format("{}{} (on rank {})", problems.empty() ? "" : "; ", problem, rank);
  }
  return problems;
}

}  // namespace tbe
