#include "job/control/coordinator.h"

#include <fmt/format.h>

#include "base/output.h"
#include "tbe/error.h"

namespace tbe {
namespace {

using State = Watched::State;

constexpr const char* kFolderLost =
    "the run's folder, or its lock, was moved or deleted under the job";
constexpr size_t kMostPending = 64;
// A failure within this time of a secondhand one counts as its cause. A later one comes from mpirun
// ending the job.
constexpr double kCauseSeconds = 0.75;

// The comparison takes the same time wherever the texts differ.
bool same_secret(const std::string& given, const std::string& secret) {
  int difference = given.size() != secret.size() ? 1 : 0;
  for (size_t i = 0; i < std::min(given.size(), secret.size()); ++i)
    difference |= given[i] ^ secret[i];
  return difference == 0;
}

}  // namespace

Coordinator::Coordinator(const Options& options)
    : options_(options),
      lock_(options.run),
      wire_({[this](Wire::Peer peer, const std::string& line) { on_line(peer, line); },
             [this](Wire::Peer peer) { on_loss(peer); },
             [this](double seconds) { on_tick(seconds); }},
            beat_seconds(options.timeout_seconds)) {
  allow_many_files();
  const std::string address = !options.address.empty() ? options.address
                              : options.spans_hosts    ? "0.0.0.0"
                                                       : "127.0.0.1";
  contact_ = Contact::make(address, wire_.listen(address));
  contact_.job = "none yet";
  contact_.write(options.run);
  wire_.start();
}

Coordinator::~Coordinator() {  // NOLINT(bugprone-exception-escape): only for lack of memory
  const std::scoped_lock lock(mutex_);
  disconnect_ranks({{"bye", true}});
  // If the job failed after training began, the targets stay, so that Prometheus finds them down.
  launcher_target_ = Message();
  if (!view_.failure || (!view_.trains && view_.step == 0)) write_targets(Message::array());
  for (const auto& [id, pending] : pending_) {
    answer(pending.client,
           {id, pending.order.command == "stop" && !view_.failure ? 0 : 1,
            view_.failure ? "the job has ended, after a failure: " + view_.failure->error
                          : "the job has ended"});
  }
}

void Coordinator::begin(const std::string& job, const std::vector<std::string>& hosts) {
  const std::scoped_lock lock(mutex_);
  if (!lock_.intact()) throw InputError(kFolderLost);
  ranks_.clear();
  for (const std::string& host : hosts) ranks_.push_back({.beat = {.host = host}});
  view_ = {.stop_wanted = view_.stop_wanted, .step = view_.step, .saved_step = view_.saved_step};
  failed_seconds_ = 0;
  ++starts_;
  watching_ = true;
  contact_.job = job;
  contact_.write(options_.run);
}

void Coordinator::end(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  disconnect_ranks({{"end", reason}});
}

void Coordinator::order(const Order& order) {
  const std::scoped_lock lock(mutex_);
  take(order, 0);
}

void Coordinator::abandon(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  log_event(options_.run, "failure", view_.step, reason);
  lock_.release();
}

Coordinator::View Coordinator::view() const {
  const std::scoped_lock lock(mutex_);
  return view_;
}

Coordinator::Health Coordinator::health() const {
  const std::scoped_lock lock(mutex_);
  Health health{static_cast<int>(ranks_.size()), std::max(0, starts_ - 1)};
  for (const auto& [peer, rank] : rank_of_) {
    if (ranks_[rank].state == State::kJoined)
      health.heartbeat_ages[rank] = ranks_[rank].silent_seconds;
  }
  return health;
}

Message Coordinator::status() const {
  const std::scoped_lock lock(mutex_);
  return describe();
}

void Coordinator::list_launcher(const Message& target) {
  const std::scoped_lock lock(mutex_);
  launcher_target_ = target;
  write_targets(Message::array());
}

// A job without metrics makes no file, and empties that of an earlier one.
void Coordinator::write_targets(Message groups) const {
  const std::filesystem::path file = options_.run / "targets.json";
  if (!launcher_target_.is_null()) groups.push_back(launcher_target_);
  std::error_code ignored;
  if (!lock_.intact() || (groups.empty() && !std::filesystem::exists(file, ignored))) return;
  try {
    replace_text(file, to_line(groups) + "\n");
  } catch (const SystemError& error) {
    log_event(options_.run, "targets_failure", view_.step, error.what());
  }
}

void Coordinator::disconnect_ranks(const Message& final_message) {
  watching_ = false;
  first_rank_ = 0;
  for (const auto& [peer, rank] : std::exchange(rank_of_, {})) {
    wire_.send(peer, to_line(final_message));
    wire_.close(peer);
  }
}

void Coordinator::on_line(Wire::Peer peer, const std::string& line) {
  const Message message = parse_line(line);
  const std::scoped_lock lock(mutex_);
  if (const auto found = rank_of_.find(peer); found != rank_of_.end()) {
    on_beat(peer, found->second, message);
  } else if (!same_secret(message.value("token", ""), contact_.token)) {
    answer(peer, {0, 1, "refused: the run's token is missing or wrong"});
  } else if (message.contains("join")) {
    on_join(peer, message);
  } else {
    const auto order = message.at("order").get<Order>();
    wire_.trust(peer);
    take(order, peer);
  }
}

void Coordinator::on_join(Wire::Peer peer, const Message& message) {
  const int rank = message.at("join");
  if (!watching_ || message.at("job") != contact_.job || ranks_.at(rank).state != State::kAbsent) {
    wire_.close(peer);
    return;
  }
  wire_.trust(peer);
  rank_of_[peer] = rank;
  ranks_[rank].state = State::kJoined;
  on_beat(peer, rank, message);
  if (rank != 0) return;
  // It is safe to send orders again, since any order may be carried out twice.
  first_rank_ = peer;
  if (paused_) wire_.send(peer, to_line({{"order", Order{.command = "pause"}}}));
  for (const auto& [id, pending] : pending_) wire_.send(peer, to_line({{"order", pending.order}}));
}

void Coordinator::on_beat(Wire::Peer peer, int rank, const Message& message) {
  Watched& watched = ranks_[rank];
  watched.silent_seconds = 0;
  watched.beat = message.at("beat").get<Beat>();
  wire_.send(peer, to_line({{"first_rank", ranks_.front().beat}}));
  if (message.contains("targets")) write_targets(message["targets"]);
  if (message.contains("report")) {
    report_ = message["report"];
    view_.trains = true;
    if (const Message& saved = report_.at("checkpoint_step"); !saved.is_null())
      view_.saved_step = saved;
  }
  if (rank == 0 && view_.trains) view_.step = watched.beat.step;
  if (message.contains("answer")) {
    const auto given = message["answer"].get<Answer>();
    if (const auto done = pending_.extract(given.id)) {
      const std::string& command = done.mapped().order.command;
      if (command == "pause" || command == "resume") paused_ = command == "pause";
      if (command == "stop") view_.stop_wanted = given.status == 0;
      answer(done.mapped().client, given);
    }
  }
  if (message.contains("exit") && watched.state == State::kJoined) {
    watched.state = State::kEnded;
    ++view_.ended_ranks;
    if (const auto outcome = message["exit"].get<Outcome>(); outcome.status != 0) fail(outcome);
  }
}

void Coordinator::take(Order order, Wire::Peer client) {
  if (order.command == "status") {
    answer(client, {0, 0, to_line(describe())});
  } else if (client != 0 && pending_.size() >= kMostPending) {
    answer(client, {0, 1, fmt::format("{} commands already wait for the job", pending_.size())});
  } else {
    order.id = ++orders_;
    if (order.command == "stop") view_.stop_wanted = true;
    wire_.send(first_rank_, to_line({{"order", order}}));
    pending_[order.id] = {order, client};
  }
}

void Coordinator::answer(Wire::Peer client, const Answer& answer) {
  wire_.send(client, to_line({{"answer", answer}}));
  wire_.close(client);
}

void Coordinator::on_loss(Wire::Peer peer) {
  const std::scoped_lock lock(mutex_);
  const auto lost = rank_of_.extract(peer);
  if (!lost || ranks_[lost.mapped()].state == State::kEnded) return;
  const std::string cause = tell_of(lost.mapped(), ranks_[lost.mapped()].beat, "died");
  fail({1, cause});
  disconnect_ranks({{"end", cause}});
}

void Coordinator::on_tick(double seconds) {
  const std::scoped_lock lock(mutex_);
  if (view_.failure) failed_seconds_ += seconds;
  if (!watching_) return;
  for (Watched& rank : ranks_) rank.silent_seconds += seconds;
  const bool folder_lost = !lock_.intact();
  const std::string cause =
      folder_lost ? kFolderLost : find_stall(ranks_, options_.timeout_seconds);
  if (cause.empty()) return;
  fail({1, cause, folder_lost});
  disconnect_ranks({{"end", cause}});
}

void Coordinator::fail(const Outcome& outcome) {
  if (!view_.failure ||
      (view_.failure->secondhand && !outcome.secondhand && failed_seconds_ < kCauseSeconds))
    view_.failure = outcome;
}

Message Coordinator::describe() const {
  Message status = report_;
  const bool runs = watching_ && !view_.failure;
  status["state"] = !runs && starts_ > 0 ? "restarting"
                    : !view_.trains      ? "starting"
                    : paused_            ? "paused"
                                         : "running";
  status["step"] = view_.step;
  status["restarts"] = std::max(0, starts_ - 1);
  status["ranks"] = Message::array();
  for (size_t rank = 0; rank < ranks_.size() && runs; ++rank) {
    const Watched& each = ranks_[rank];
    status["ranks"].push_back(
        {{"rank", rank},
         {"host", each.beat.host},
         {"pid", each.state == State::kAbsent ? Message() : Message(each.beat.pid)},
         {"step", each.beat.step},
         {"phase", each.state == State::kAbsent ? "absent" : each.beat.phase},
         {"waiting", each.beat.waiting},
         {"heartbeat_age_seconds", each.silent_seconds}});
  }
  return status;
}

}  // namespace tbe
