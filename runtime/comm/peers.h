// What the ranks' host code says to each other: settings, verdicts and small results.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/comm/host_communicator.h"

namespace tbe {

/// Every method is collective.
class Peers {
 public:
  /// The communicator works on host memory.
  explicit Peers(std::shared_ptr<Communicator> communicator);

  int rank() const { return communicator_->rank(); }
  int size() const { return communicator_->size(); }
  const std::shared_ptr<Communicator>& communicator() const { return communicator_; }

  /// Instances may share a communicator. From now on, a call of this one meets no other's.
  void take_identity();

  /// Runs `attempt`, which must not be collective. If it throws on any rank, or the ranks are not
  /// all in the `call` of this name and `subject`, all throw the same Error. It allocates nothing
  /// otherwise.
  template <class Attempt>
  void agree(std::string_view call, const Attempt& attempt, int64_t subject = 0) {
    std::exception_ptr failure;
    try {
      attempt();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    conclude(call, subject, failure);
  }

  void barrier(std::string_view call) { conclude(call, 0, nullptr); }

  /// The same for what only rank 0 does.
  template <class Attempt>
  void on_first_rank(std::string_view call, const Attempt& attempt) {
    agree(call, [&] {
      if (rank() == 0) attempt();
    });
  }

  /// `agree` for work that may take longer than the ranks wait for each other. The work calls
  /// `progress` whenever it has made some, and there the ranks meet ten times a second. If one
  /// throws, all stop.
  using Progress = std::function<void()>;
  void work_at_length(std::string_view call, const std::function<void(const Progress&)>& work);
  /// `work_at_length` that calls `task(i)` for each i below this rank's `count`.
  void work_through(std::string_view call, size_t count, const std::function<void(size_t)>& task);

  /// A flag travels with the next `agree`, after which `any_raised` tells whether a rank had raised
  /// it. These two are not collective.
  enum Flag : uint8_t { kInterrupt = 1, kUnfinished = 2, kWroteReplica = 4 };
  void raise(Flag flag) { flags_ |= flag; }
  bool any_raised(Flag flag) const {
    return std::ranges::any_of(votes_, [=](const Vote& vote) { return (vote.flags & flag) != 0; });
  }

  /// Whether this is true on any rank.
  bool any(bool own) { return !same(own ? 1 : 0) || own; }

  /// For when all ranks know that some have failed: throws the lowest such rank's error.
  [[noreturn]] void raise_first(const std::exception_ptr& failure);

  /// Whether all ranks have this number.
  bool same(int64_t number);
  /// Throws a ConfigError that names the first `key = value` line on which ranks differ.
  void compare(const std::vector<std::string>& settings);

  /// Sends `parts[r]` to each rank r, and returns what each rank sent here.
  std::vector<std::string> exchange(std::vector<std::string> parts);
  std::vector<std::string> gather(const std::string& own);
  /// The same as a `call` that all ranks must be in. Texts that are all alike need not travel.
  std::vector<std::string> gather(std::string_view call, const std::string& own);
  /// Gathers on rank 0 alone. The others get nothing.
  std::vector<std::string> gather_on_first(const std::string& own);
  /// The text of rank 0.
  std::string broadcast(const std::string& own) { return gather(rank() == 0 ? own : "").front(); }
  /// The text of the lowest rank whose text is not empty, naming that rank unless all agree.
  std::string first_problem(const std::string& own);
  void sum(std::span<double> values) { reducer_.sum(*communicator_, values); }

 private:
  struct Vote {
    std::array<char, 30> call{};
    bool failed = false;
    uint8_t flags = 0;
    int64_t subject = 0;
    int64_t identity = 0;
  };

  void conclude(std::string_view call, int64_t subject, const std::exception_ptr& failure);
  /// The same, but the subjects may differ.
  void vote(std::string_view call, int64_t subject, const std::exception_ptr& failure);
  /// Fills `all` from each rank's own element of it, which is `bytes` long.
  void gather_in_place(void* all, size_t bytes);

  std::shared_ptr<Communicator> communicator_;
  std::vector<Vote> votes_;
  std::vector<Extent> to_;
  std::vector<Extent> from_;
  Reducer<double> reducer_;
  uint8_t flags_ = 0;
  int64_t identity_ = 0;
};

}  // namespace tbe
