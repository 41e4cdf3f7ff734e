// Brings signals and commands to all ranks between the same two steps.
#pragma once

#include "worker/checkpointer.h"

namespace tbe {

struct Order;

class Steering {
 public:
  Steering(Run& run, Reporter& reporter, Checkpointer& checkpointer)
      : run_(run), reporter_(reporter), checkpointer_(checkpointer) {}

  /// Raises Peers::kInterrupt if this rank has something for `obey`.
  void look();
  /// Collective, for when a rank has raised it. It lasts as long as any pause. False means stop.
  bool obey();

 private:
  std::vector<Order> gather_orders();
  void carry_out(const Order& order);
  std::string perform(const Order& order);
  std::string set(const std::vector<std::string>& assignments);

  Run& run_;
  Reporter& reporter_;
  Checkpointer& checkpointer_;
  bool paused_ = false;
  bool stopped_ = false;
};

}  // namespace tbe
