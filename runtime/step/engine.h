// The training step, written once for every device, communicator and plan. The worker and the
// library both drive it.
#pragma once

#include <memory>
#include <optional>

#include "runtime/metering/step_metrics.h"
#include "runtime/step/accumulator.h"
#include "runtime/step/replicas.h"
#include "runtime/step/routing_pool.h"
#include "runtime/step/slices.h"
#include "runtime/step/vector_exchange.h"
#include "runtime/tables/key_access.h"
#include "runtime/tables/row_access.h"

namespace tbe {

class Engine;

struct BackwardArgs {
  /// It must stay as it is until the handle's wait or, if it is the `last`, until the update.
  const float* gradient = nullptr;
  /// If true, `Engine::update` comes next. Otherwise the engine keeps the gradient.
  bool last = true;
  GradientUse use{};
  /// If `gradient` is this array, it stays as it is until the update has run, and needs no copy.
  const void* lasting = nullptr;
  /// Gets the gradient of the batch's weights. All ranks ask for it, or none does.
  std::optional<float*> weight_gradient{};
};

/// A call of the engine whose exchange may still be under way.
class [[nodiscard]] Handle {
 public:
  Handle() = default;

  /// Queues the rest of the call, unless it has done so before. Returns the batch's ticket.
  Ticket& wait() &;
  Ticket wait() && { return std::move(wait()); }

 private:
  friend class Engine;
  using Finish = void (Engine::*)(const Handle&);
  Handle(Engine* engine, Finish finish, Ticket ticket, float* output = nullptr,
         const BackwardArgs& backward = {})
      : engine_(engine),
        finish_(finish),
        ticket_(std::move(ticket)),
        output_(output),
        backward_(backward) {}

  Engine* engine_ = nullptr;
  Finish finish_ = nullptr;
  Ticket ticket_;
  float* output_ = nullptr;
  BackwardArgs backward_;
};

/// Its calls are collective, take arrays in device memory, and trust their sizes. `prepare` works
/// on Stream::kPrepare, and the others on Stream::kCompute. A batch may be prepared at any time,
/// but only one forward or backward can be under way.
class Engine {
 public:
  /// Not collective, so that a caller can agree on its outcome.
  Engine(Context& context, Config config, Plan plan);
  Engine(const Engine&) = delete;
  ~Engine() { context_.exchange().quiesce(); }

  /// Sends the ids to their owners, and the handle's wait fills the caches. The host waits
  /// until a GPU has routed the batch, which needs nothing of the step before.
  Handle prepare(const Batch& batch, ExchangeMode mode = ExchangeMode::kBlocking);
  /// The routing's `features` say where each feature lies in the output.
  Handle forward(const Ticket& ticket, float* output, ExchangeMode mode = ExchangeMode::kBlocking);
  /// Sends the gradient to the rows' owners.
  Handle backward(const Ticket& ticket, const BackwardArgs& args,
                  ExchangeMode mode = ExchangeMode::kBlocking);
  /// Makes one update with the last backward's gradient and all those that were kept. With key
  /// tables, the host waits until a GPU has looked the batch up.
  void update(std::span<const Participation> participation = {});
  /// Drops the kept gradients. Returns, by table, the sum of the squares of its rows' gradients.
  std::vector<double> gradient_squares();

  /// `config` may differ from the present one in hyperparameters only.
  void reconfigure(const Config& config);
  /// Sets each table's count of steps. The count of updates becomes the largest of them.
  void set_steps(std::span<const int64_t> steps);

  bool issued(const Ticket& ticket) const { return ticket && ticket.routing()->home == routings_; }
  Context& context() const { return context_; }
  const Config& config() const { return config_; }
  const Plan& plan() const { return plan_; }
  const Layout& layout() const { return layout_; }
  TableStore& tables() { return tables_; }
  KeyStore& keys() { return keys_; }
  KeyAccess keys(size_t table) { return {context_.peers(), keys_, table}; }
  RowAccess rows(size_t table, RowPart part) {
    return {context_, tables_, keys_, config_, table, part};
  }
  /// It counts updates, made or skipped, and writes of weights.
  int64_t changes() const { return changes_; }
  void count_write() { ++changes_; }
  /// It counts what a save can build on, or ends that: snapshots that were taken, and loads.
  int64_t snapshots() const { return snapshots_; }
  int64_t count_snapshot() { return snapshots_++; }
  const Accumulator& kept() const { return kept_; }
  GradientCheck& gradient_check() { return gradient_check_; }
  Replicas& replicas() { return replicas_; }
  int64_t bad_ids() const { return bad_ids_; }
  StepMetrics& metrics() { return metrics_; }

 private:
  using Way = VectorExchange::Way;

  template <class Function>
  void timed(Phase phase, const Function& work) {
    context_.timer().time(phase, phase == Phase::kIdExchange ? Stream::kPrepare : Stream::kCompute,
                          work);
  }

  void route(const Batch& batch, Routing& routing);
  void judge(const Batch& batch, std::span<const int64_t> bag_counts);
  void await_ids();
  void finish_prepare(const Handle& handle);
  void finish_forward(const Handle& handle);
  void finish_backward(const Handle& handle);
  void return_weight_gradients(const Routing& routing, float* results);
  void keep_last();
  Assembly assembly(const Routing& routing) const;

  Context& context_;
  Device& device_;
  TableKernels& kernels_;
  Config config_;
  Plan plan_;
  TableStore tables_;
  KeyStore keys_;
  Layout layout_;
  Mirror<Count> counts_;
  std::vector<int64_t> equal_bag_counts_;
  VectorExchange vectors_;
  Buffer<float> weight_gradients_{device_};
  Buffer<ExactSum> squares_{device_};
  std::shared_ptr<RoutingPool> routings_;
  GradientCheck gradient_check_;
  /// The latest backward: its ticket, its gradient after the check, and whether that lasts.
  Ticket last_;
  std::span<const float> checked_;
  bool checked_lasts_ = false;
  Accumulator kept_;
  Replicas replicas_;
  Slices slices_;
  StepMetrics metrics_;
  int64_t prepared_ = 0;
  /// The serial of the ticket whose ids may still be on their way, or 0.
  int64_t travelling_ = 0;
  int64_t changes_ = 0;
  int64_t snapshots_ = 0;
  int64_t bad_ids_ = 0;
};

inline Ticket& Handle::wait() & {
  if (engine_ != nullptr) (std::exchange(engine_, nullptr)->*finish_)(*this);
  return ticket_;
}

}  // namespace tbe
