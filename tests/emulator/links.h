// The connections between the processes of one emulated NCCL communicator. No call here waits.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tbe::emulator {

class Links {
 public:
  /// `job` is the same on all ranks. `gpu` is told to the peers.
  Links(std::string job, int rank, int size, std::string gpu);
  Links(const Links&) = delete;
  ~Links();

  /// Goes on connecting. True once every peer is reached.
  bool connect();
  bool is_gpu_shared() const { return is_gpu_shared_; }
  /// Whether a transfer has found its peer gone.
  bool is_broken() const { return is_broken_; }

  /// Each moves what it can, and returns the number of bytes.
  size_t send(int peer, std::span<const char> bytes);
  size_t receive(int peer, std::span<char> bytes);

 private:
  size_t count(ssize_t result);

  std::string job_;
  int rank_;
  std::string gpu_;
  int listener_;
  /// By peer. This rank's own are never used.
  std::vector<int> outgoing_;
  std::vector<int> incoming_;
  bool is_gpu_shared_ = false;
  bool is_broken_ = false;
};

}  // namespace tbe::emulator
