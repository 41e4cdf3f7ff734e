#include "runtime/comm/peers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <sstream>
#include <utility>

#include "base/poll.h"
#include "tbe/error.h"

namespace tbe {
namespace {

// The kind as one character, then the message.
std::string encode(const std::exception_ptr& failure) {
  if (!failure) return "";
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return static_cast<char>(error.kind()) + std::string(error.what());
  } catch (const std::bad_alloc&) {
    return static_cast<char>(ErrorKind::kSystem) + std::string("out of memory");
  } catch (const std::exception& error) {
    return static_cast<char>(ErrorKind::kSystem) + std::string(error.what());
  }
}

[[noreturn]] void raise_everywhere(ErrorKind kind, const std::string& message) {
  switch (kind) {
    case ErrorKind::kConfig:
      throw ConfigError(message, true);
    case ErrorKind::kInput:
      throw InputError(message, true);
    case ErrorKind::kPlan:
      throw PlanError(message, true);
    case ErrorKind::kCommunication:
      throw CommunicationError(message, true);
    case ErrorKind::kNumeric:
      throw NumericError(message, true);
    case ErrorKind::kSystem:
      break;
  }
  throw SystemError(message, true);
}

std::string join_lines(const std::vector<std::string>& lines) {
  return fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace

Peers::Peers(std::shared_ptr<Communicator> communicator)
    : communicator_(std::move(communicator)), votes_(size()), to_(size()), from_(size()) {}

void Peers::take_identity() {
  static std::atomic<int64_t> taken = 0;
  identity_ = std::stoll(broadcast(std::to_string(++taken)));
}

void Peers::gather_in_place(void* all, size_t bytes) {
  for (int r = 0; r < size(); ++r) {
    to_[r] = {rank() * bytes, bytes};
    from_[r] = {r * bytes, bytes};
  }
  communicator_->all_to_all(all, to_, all, from_, Stream::kCompute);
}

void Peers::vote(std::string_view call, int64_t subject, const std::exception_ptr& failure) {
  Vote& own = votes_[rank()] = {.failed = failure != nullptr,
                                .flags = std::exchange(flags_, 0),
                                .subject = subject,
                                .identity = identity_};
  call.copy(own.call.data(), own.call.size() - 1);
  gather_in_place(votes_.data(), sizeof(Vote));
  if (std::ranges::any_of(votes_, &Vote::failed)) raise_first(failure);
  for (int r = 1; r < size(); ++r) {
    if (votes_[r].identity != votes_[0].identity) {
      throw InputError(fmt::format("rank {} called {} while rank 0 called {} on other tables: all "
                                   "ranks must use their tables in the same order",
                                   r, votes_[r].call.data(), votes_[0].call.data()),
                       true);
    }
    if (votes_[r].call != votes_[0].call) {
      throw InputError(fmt::format("rank {} called {} while rank 0 called {}: all ranks must make "
                                   "the same calls in the same order",
                                   r, votes_[r].call.data(), votes_[0].call.data()),
                       true);
    }
  }
}

void Peers::conclude(std::string_view call, int64_t subject, const std::exception_ptr& failure) {
  vote(call, subject, failure);
  for (int r = 1; r < size(); ++r) {
    if (votes_[r].subject != votes_[0].subject) {
      throw InputError(
          fmt::format("rank {} called {} on another ticket or table than rank 0", r, call), true);
    }
  }
}

void Peers::work_at_length(std::string_view call,
                           const std::function<void(const Progress&)>& work) {
  // It is no std::exception, so it passes through the work's own handlers and through `agree`.
  struct FailedMeeting {
    std::exception_ptr failure;
  };
  constexpr double kMeetingSeconds = 0.1;
  auto next_meeting = deadline_in(kMeetingSeconds);
  const Progress progress = [&] {
    if (std::chrono::steady_clock::now() < next_meeting) return;
    try {
      raise(kUnfinished);
      barrier(call);
    } catch (const std::exception&) {
      throw FailedMeeting{std::current_exception()};  // NOLINT(*-exception-baseclass)
    }
    next_meeting = deadline_in(kMeetingSeconds);
  };
  try {
    agree(call, [&] { work(progress); });
  } catch (const FailedMeeting& meeting) {
    std::rethrow_exception(meeting.failure);
  }
  while (any_raised(kUnfinished)) barrier(call);
}

void Peers::work_through(std::string_view call, size_t count,
                         const std::function<void(size_t)>& task) {
  work_at_length(call, [&](const Progress& progress) {
    for (size_t i = 0; i < count; ++i) {
      task(i);
      progress();
    }
  });
}

void Peers::raise_first(const std::exception_ptr& failure) {
  const std::string first = first_problem(encode(failure));
  raise_everywhere(static_cast<ErrorKind>(first.front()), first.substr(1));
}

std::string Peers::first_problem(const std::string& own) {
  const std::vector<std::string> all = gather(own);
  const auto first = std::ranges::find_if(all, [](const std::string& one) { return !one.empty(); });
  if (first == all.end()) return "";
  const std::string where = fmt::format("rank {}", first - all.begin());
  const bool needs_rank = std::ranges::count(all, *first) < size() &&
                          first->find(where + ":") == std::string::npos &&
                          first->find(where + " on ") == std::string::npos;
  return needs_rank ? fmt::format("{} (on {})", *first, where) : *first;
}

bool Peers::same(int64_t number) {
  votes_[rank()].subject = number;
  gather_in_place(votes_.data(), sizeof(Vote));
  return std::ranges::count(votes_, number, &Vote::subject) == size();
}

void Peers::compare(const std::vector<std::string>& settings) {
  const std::string own = join_lines(settings);
  // Hashes first, so that the settings of a large job do not travel between all pairs of ranks.
  const std::vector<std::string> hashes = gather(std::to_string(std::hash<std::string>()(own)));
  const auto usual = std::ranges::max_element(
      hashes, {}, [&](const std::string& hash) { return std::ranges::count(hashes, hash); });
  const auto odd = std::ranges::find_if(hashes, [&](const auto& hash) { return hash != *usual; });
  if (odd == hashes.end()) return;

  const int64_t usual_rank = usual - hashes.begin();
  const int64_t odd_rank = odd - hashes.begin();
  const std::vector<std::string> texts =
      gather(rank() == usual_rank || rank() == odd_rank ? own : "");
  std::istringstream usual_lines(texts[usual_rank]);
  std::istringstream odd_lines(texts[odd_rank]);
  std::string usual_line;
  std::string odd_line;
  while (usual_line == odd_line && usual_lines) {
    if (!std::getline(usual_lines, usual_line)) usual_line = "no such setting";
    if (!std::getline(odd_lines, odd_line)) odd_line = "no such setting";
  }
  throw ConfigError(fmt::format("the ranks disagree: rank {} has {}, but rank {} has {}", odd_rank,
                                odd_line, usual_rank, usual_line),
                    true);
}

std::vector<std::string> Peers::exchange(std::vector<std::string> parts) {
  std::vector<size_t> sizes(2 * parts.size());
  for (size_t r = 0; r < parts.size(); ++r) {
    sizes[r] = parts[r].size();
    to_[r] = {r * sizeof(size_t), sizeof(size_t)};
    from_[r] = {(parts.size() + r) * sizeof(size_t), sizeof(size_t)};
  }
  communicator_->all_to_all(sizes.data(), to_, sizes.data(), from_, Stream::kCompute);

  std::string outgoing;
  std::string incoming;
  for (int r = 0; r < size(); ++r) {
    if (r == rank()) continue;
    to_[r] = {outgoing.size(), parts[r].size()};
    outgoing += parts[r];
    from_[r] = {incoming.size(), sizes[size() + r]};
    incoming.resize(incoming.size() + from_[r].size);
  }
  communicator_->all_to_all(outgoing.data(), to_, incoming.data(), from_, Stream::kCompute);
  for (int r = 0; r < size(); ++r) {
    if (r != rank()) parts[r] = incoming.substr(from_[r].offset, from_[r].size);
  }
  return parts;
}

std::vector<std::string> Peers::gather(const std::string& own) {
  return exchange(std::vector(size(), own));
}

std::vector<std::string> Peers::gather(std::string_view call, const std::string& own) {
  const auto digest = static_cast<int64_t>(std::hash<std::string>()(own));
  vote(call, digest, nullptr);
  return std::ranges::count(votes_, digest, &Vote::subject) == size() ? std::vector(size(), own)
                                                                      : gather(own);
}

std::vector<std::string> Peers::gather_on_first(const std::string& own) {
  std::vector<std::string> parts(size());
  parts.front() = own;
  parts = exchange(std::move(parts));
  if (rank() > 0) parts.clear();
  return parts;
}

}  // namespace tbe
