#include "tests/emulator/links.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "tests/emulator/emulator.h"

namespace tbe::emulator {
namespace {

struct Greeting {
  int rank = 0;
  std::array<char, 252> gpu{};
};

// The name is abstract, so a killed process leaves no file behind.
bool reach(int (*call)(int, const sockaddr*, socklen_t), int socket, const std::string& job,
           int rank) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  ("tbe-emulator-" + job + "-" + std::to_string(rank))
      .copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
}

int open_socket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

}  // namespace

Links::Links(std::string job, int rank, int size, std::string gpu)
    : job_(std::move(job)),
      rank_(rank),
      gpu_(std::move(gpu)),
      listener_(open_socket()),
      outgoing_(size, -1),
      incoming_(size, -1) {
  if (!reach(bind, listener_, job_, rank) || listen(listener_, size) != 0)
    fail("two processes are the same rank of a communicator");
}

Links::~Links() {
  close(listener_);
  for (const std::vector<int>& sockets : {outgoing_, incoming_}) {
    for (const int each : sockets) {
      if (each >= 0) close(each);
    }
  }
}

bool Links::connect() {
  for (int peer = 0; peer < std::ssize(outgoing_); ++peer) {
    if (peer == rank_ || outgoing_[peer] >= 0) continue;
    const int made = open_socket();
    Greeting greeting{rank_};
    gpu_.copy(greeting.gpu.data(), greeting.gpu.size() - 1);
    if (reach(::connect, made, job_, peer) &&
        ::send(made, &greeting, sizeof(greeting), MSG_NOSIGNAL) > 0) {
      outgoing_[peer] = made;
    } else {
      close(made);
    }
  }
  for (int taken = 0; (taken = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    Greeting greeting;
    if (recv(taken, &greeting, sizeof(greeting), MSG_WAITALL) <= 0) fail("a peer did not greet");
    incoming_.at(greeting.rank) = taken;
    is_gpu_shared_ = is_gpu_shared_ || gpu_ == greeting.gpu.data();
  }
  return std::ranges::count(outgoing_, -1) == 1 && std::ranges::count(incoming_, -1) == 1;
}

size_t Links::send(int peer, std::span<const char> bytes) {
  return count(::send(outgoing_[peer], bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

size_t Links::receive(int peer, std::span<char> bytes) {
  return count(recv(incoming_[peer], bytes.data(), bytes.size(), MSG_DONTWAIT));
}

size_t Links::count(ssize_t result) {
  if (result > 0) return result;
  is_broken_ = is_broken_ || result == 0 || (errno != EAGAIN && errno != EINTR);
  return 0;
}

}  // namespace tbe::emulator
