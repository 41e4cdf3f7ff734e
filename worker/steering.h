// Brings signals and commands to all ranks between the same two steps.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/comm/peers.h"
#include "worker/supervision.h"

namespace tbe {

struct Order;

class Steering {
 public:
  /// All are collective. An Error that they throw on every rank is the command's answer.
  struct Actions {
    /// `save` and `set` return what they did, in words.
    std::function<std::string()> save;
    std::function<bool()> is_saved;
    std::function<std::string(const std::vector<std::string>&)> set;
    /// Adds a line to the run's log.
    std::function<void(const std::string& kind, const std::string& text)> note;
    std::function<void(bool paused)> show_paused;
  };

  Steering(Peers& peers, Supervision& supervision, Actions actions);

  /// Raises Peers::kInterrupt if this rank has something for `obey`.
  void look();
  /// Collective, for when a rank has raised it. It lasts as long as any pause. False means stop.
  bool obey();

 private:
  std::vector<Order> gather_orders();
  void carry_out(const Order& order);
  std::string perform(const Order& order);

  Peers& peers_;
  Supervision& supervision_;
  Actions actions_;
  bool paused_ = false;
  bool stopped_ = false;
};

}  // namespace tbe
