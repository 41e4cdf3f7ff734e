#include "job/control/heartbeat.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "base/poll.h"
#include "base/text.h"
#include "tbe/error.h"

namespace tbe {

Heartbeat::Heartbeat(Options options, std::shared_ptr<Activity> activity)
    : options_(std::move(options)),
      activity_(std::move(activity)),
      wire_({[this](Wire::Peer, const std::string& line) { on_line(line); },
             [this](Wire::Peer) { on_loss(); }, [this](double seconds) { on_tick(seconds); }},
            beat_seconds(options_.timeout_seconds)) {
  wire_.start();
}

void Heartbeat::expect_contact() {
  std::unique_lock lock(mutex_);
  // All ranks have met by now, so the contact has been written.
  connect();
  const auto deadline = deadline_in(std::min(options_.timeout_seconds / 2, 20.0));
  if (!answered_.wait_until(lock, deadline, [this] { return first_rank_.has_value(); }))
    throw ConfigError(lack_of_contact());
}

std::vector<Order> Heartbeat::take_orders() {
  const std::scoped_lock lock(mutex_);
  has_orders_ = false;
  return std::exchange(orders_, {});
}

void Heartbeat::leave(const Outcome& outcome) {
  send("exit", outcome);
  const std::scoped_lock lock(mutex_);
  ended_ = true;
}

void Heartbeat::send(const char* kind, const Message& content) {
  const std::scoped_lock lock(mutex_);
  send_beat({{kind, content}});
}

void Heartbeat::on_line(const std::string& line) {
  const Message message = parse_line(line);
  const std::scoped_lock lock(mutex_);
  if (message.contains("first_rank")) {
    silent_seconds_ = 0;
    first_rank_ = message["first_rank"].get<Beat>();
    answered_.notify_all();
  } else if (message.contains("order")) {
    orders_.push_back(message["order"].get<Order>());
    has_orders_ = true;
  } else if (message.contains("bye")) {
    ended_ = true;
  } else if (message.contains("end") && !ended_) {
    options_.on_end(message["end"], true);
  }
}

// Before a first answer, the contact may have been that of an earlier job.
void Heartbeat::on_loss() {
  const std::scoped_lock lock(mutex_);
  peer_ = 0;
  if (first_rank_ && !ended_) options_.on_end(coordinator_was("died"), false);
}

void Heartbeat::on_tick(double seconds) {
  const std::scoped_lock lock(mutex_);
  if (ended_) return;
  if (!exit_reason_.empty()) options_.on_end(exit_reason_, false);
  const int64_t progress = activity_->progress;
  idle_seconds_ = std::exchange(progress_, progress) == progress ? idle_seconds_ + seconds : 0;
  const int64_t polls = activity_->polls;
  polling_ = std::exchange(polls_, polls) != polls;
  silent_seconds_ += seconds;
  // A host that is cut off stops by itself, so that it cannot disturb the job's next start.
  if (silent_seconds_ >= options_.timeout_seconds) {
    const std::string cause = first_rank_                     ? coordinator_was("fell silent")
                              : contact_ || options_.launched ? lack_of_contact()
                                                              : "rank 0 never joined the job";
    exit_reason_ = with_advice(cause, options_.timeout_seconds);
    // This keeps the coordinator from blaming this rank, should it wake up.
    send_beat({{"exit", Outcome{1, exit_reason_}}});
    return;
  }
  peer_ == 0 ? connect() : send_beat(Message::object());
}

void Heartbeat::connect() {
  if (peer_ != 0) return;
  try {
    contact_ = Contact::read(options_.run);
  } catch (const Error&) {
    contact_.reset();
  }
  if (contact_ && contact_->job != options_.job) contact_.reset();
  if (!contact_) return;
  peer_ = wire_.connect(contact_->routes(), contact_->port);
  send_beat({{"token", contact_->token}, {"job", options_.job}, {"join", options_.rank}});
}

void Heartbeat::send_beat(Message message) {
  message["beat"] = Beat{.host = host_name(),
                         .pid = getpid(),
                         .step = activity_->step,
                         .phase = activity_->phase.load(),
                         .waiting = activity_->waiting || polling_,
                         .meetings = activity_->meetings,
                         .idle_seconds = idle_seconds_};
  wire_.send(peer_, to_line(message));
}

std::string Heartbeat::lack_of_contact() const {
  if (!contact_) {
    return fmt::format("host {} does not see this job's {}: all hosts must share that folder",
                       printable(host_name()), quote(options_.run.string()));
  }
  return fmt::format(
      "host {} cannot reach the job's coordinator on {}, at port {} of {}: open the "
      "firewall, or choose an address with --listen",
      printable(host_name()), printable(contact_->host), contact_->port,
      printable(fmt::format("{}", fmt::join(contact_->addresses, " or "))));
}

std::string Heartbeat::coordinator_was(const char* what) const {
  if (!options_.launched) return tell_of(0, first_rank_.value_or(Beat()), what);
  return fmt::format("the launcher on {} {}", printable(contact_.value_or(Contact()).host), what);
}

}  // namespace tbe
