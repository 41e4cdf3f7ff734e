// Every failure that the library reports. No call of it prints or exits.
#pragma once

#include <stdexcept>
#include <string>

namespace tbe {

enum class ErrorKind { kConfig, kInput, kPlan, kCommunication, kNumeric, kSystem };

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, bool on_every_rank)
      : std::runtime_error(message), kind_(kind), on_every_rank_(on_every_rank) {}

  ErrorKind kind() const { return kind_; }

  /// True if all ranks throw this same error from the same call. They are then still in step and
  /// may go on, and one of them is enough to report it.
  bool on_every_rank() const { return on_every_rank_; }

 private:
  ErrorKind kind_;
  bool on_every_rank_;
};

template <ErrorKind kKind>
class ErrorOf : public Error {
 public:
  explicit ErrorOf(const std::string& message, bool on_every_rank = false)
      : Error(kKind, message, on_every_rank) {}
};

/// A setting is unknown, out of range, or differs between ranks.
using ConfigError = ErrorOf<ErrorKind::kConfig>;
/// A batch, a data file or an argument is malformed. Nothing was changed.
using InputError = ErrorOf<ErrorKind::kInput>;
/// The tables do not fit the ranks, or key tables have no room to grow. Nothing was changed.
using PlanError = ErrorOf<ErrorKind::kPlan>;
/// A peer gave up or missed the deadline. The communicator cannot be used again.
using CommunicationError = ErrorOf<ErrorKind::kCommunication>;
/// Training has diverged.
using NumericError = ErrorOf<ErrorKind::kNumeric>;
/// The machine refused something: memory, a thread, a write.
using SystemError = ErrorOf<ErrorKind::kSystem>;

}  // namespace tbe
