#include "worker/steering.h"

#include <fmt/format.h>

#include <thread>

#include "base/console.h"
#include "base/text.h"
#include "job/control/heartbeat.h"

namespace tbe {

void Steering::look() {
  if (Supervision::signalled() != nullptr || run_.supervision.heartbeat().has_orders())
    run_.peers.raise(Peers::kInterrupt);
}

bool Steering::obey() {
  for (;;) {
    for (const Order& order : gather_orders()) carry_out(order);
    if (!paused_ || stopped_) return !stopped_;
    run_.activity.enter("paused");
    do {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      look();
      run_.peers.barrier("pause");
    } while (!run_.peers.any_raised(Peers::kInterrupt));
  }
}

// Rank 0's commands, then one order for all the ranks' signals.
std::vector<Order> Steering::gather_orders() {
  const std::string commands =
      run_.peers.broadcast(to_line(run_.supervision.heartbeat().take_orders()));
  auto orders = parse_line(commands).get<std::vector<Order>>();
  const char* const own = Supervision::signalled();
  const std::vector<std::string> signals = run_.peers.gather(own == nullptr ? "" : own);
  for (const char* command : {"stop", "checkpoint"}) {
    if (std::ranges::count(signals, command) == 0) continue;
    orders.push_back({0, command, {"signal"}});
    break;
  }
  return orders;
}

void Steering::carry_out(const Order& order) {
  Answer answer{order.id, 0, ""};
  try {
    answer.text = perform(order);
  } catch (const Error& error) {
    // A job that has been told to stop goes on if it cannot save, unless it is about to be killed.
    const bool must_end = order.command == "stop" && !order.arguments.empty();
    if (!error.on_every_rank() || error.kind() == ErrorKind::kNumeric || must_end) throw;
    answer = {order.id, exit_status(error), error.what()};
    if (order.command == "stop") {
      reporter_.note("stop_failure", "the job goes on, since it could not save");
      answer.text += "; the job goes on";
    }
  }
  // mpirun's signal reaches some ranks later than others, and one checkpoint answers them all.
  if (order.command == "checkpoint" && order.id == 0) Supervision::forget_checkpoint_signal();
  if (run_.peers.rank() == 0) run_.supervision.heartbeat().answer(answer);
}

std::string Steering::set(const std::vector<std::string>& assignments) {
  Journal next = run_.journal;
  std::string text;
  run_.peers.agree("set", [&] {
    const Changes changes = parse_changes(run_.job_now(), assignments);
    next.add(run_.step(), changes, run_.job);
    for (const auto& [key, value] : changes)
      text += fmt::format("{}{} = {}", text.empty() ? "set " : ", ", printable(key), value);
  });
  run_.peers.on_first_rank("set", [&] { run_.folder.write_journal(next.json()); });
  run_.journal = next;
  text += fmt::format(" after step {}", run_.step());
  reporter_.note("set", text);
  reporter_.report();
  return text;
}

// An Error that it throws on every rank is the command's answer.
std::string Steering::perform(const Order& order) {
  const std::string& command = order.command;
  const int64_t step = run_.activity.step;
  if (stopped_ && command != "stop") throw SystemError("the job has stopped", true);
  if (command == "checkpoint") return checkpointer_.save();
  if (command == "set") return set(order.arguments);
  if (command == "stop") {
    std::string text = fmt::format("stopped at step {}; the same command resumes the job", step);
    if (!stopped_) {
      checkpointer_.finish_save();
      if (!run_.is_saved()) checkpointer_.save();
      reporter_.note("stop", text);
    }
    stopped_ = true;
    return text;
  }
  if (command != "pause" && command != "resume")
    throw InputError("there is no command " + quote(command), true);
  const bool pauses = command == "pause";
  checkpointer_.finish_save();
  const bool news = std::exchange(paused_, pauses) != pauses;
  run_.activity.enter(pauses ? "paused" : "training");
  reporter_.metrics().set_paused(pauses);
  std::string text = fmt::format("{} at step {}",
                                 pauses ? "paused"
                                 : news ? "resumed"
                                        : "running",
                                 step);
  if (news) reporter_.note(command, text);
  return text;
}

}  // namespace tbe
