// The training step, written once for every backend, communicator and plan.
#pragma once

#include <memory>
#include <optional>

#include "runtime/device/context.h"
#include "runtime/metering/step_metrics.h"
#include "runtime/step/accumulator.h"
#include "runtime/step/gradient_check.h"
#include "runtime/step/layout.h"
#include "runtime/step/routing.h"
#include "runtime/step/vector_exchange.h"
#include "runtime/tables/table_store.h"
#include "tbe/embeddings.h"

namespace tbe {

struct Gradients {
  const float* of_output = nullptr;
  /// To be filled, if all ranks ask for it.
  std::optional<float*> of_weights{};
};

/// The three phases are collective, take arrays in backend memory, and trust their sizes.
/// `prepare` works on Stream::kPrepare, and the others on Stream::kCompute.
class Step {
 public:
  /// Not collective, so that a caller can agree on its outcome.
  Step(Context& context, Config config, Plan plan);
  Step(const Step&) = delete;
  ~Step() { context_.quiesce(); }

  /// The only phase that makes the host wait for a GPU: once, for the counts and the verdicts.
  Ticket prepare(const Batch& batch);
  void forward(const Ticket& ticket, float* output);
  void backward(const Ticket& ticket, const Gradients& gradients);
  /// A backward whose update is left to the next one.
  void accumulate(Ticket ticket, const Gradients& gradients);

  // The same in parts, for a caller that has work to do while an exchange goes on. Another batch
  // may be prepared at any time, but only one forward or backward can be under way.

  Ticket send_ids(const Batch& batch, ExchangeMode exchange_mode);
  /// Fills the caches, unless it has done so for this ticket.
  void receive_ids(const Ticket& ticket);
  void send_outputs(const Ticket& ticket, float* output, ExchangeMode exchange_mode);
  void receive_outputs(const Ticket& ticket, float* output);
  /// The gradient must last until `update` or, if not `updates`, until `keep`.
  void send_gradients(const Ticket& ticket, const float* gradient, bool updates,
                      ExchangeMode exchange_mode, const GradientUse& use = {});
  void receive_gradients(const Ticket& ticket);
  /// `lasting` is an array that stays as it is until the update has run, and so needs no copy.
  void update(const Ticket& ticket, std::span<const Participation> participation = {},
              const void* lasting = nullptr);
  void keep(Ticket ticket);

  // For a caller that keeps its tickets. Each follows `receive_gradients`.

  /// `keep`, with the ticket and `lasting` left to the caller until `update` or `gradient_squares`.
  void keep_gradient(const Ticket& ticket, const void* lasting);
  /// Of all that is held, which it lets go: by table, the sum of the squares of its rows'
  /// gradients.
  std::vector<double> gradient_squares();
  void return_weight_gradients(const Ticket& ticket, float* results);
  void count_samples(const Ticket& ticket) { metrics_.count_samples(*ticket.routing()); }
  /// So many tickets are alive at each update.
  void expect_tickets(size_t count) { routings_->expect_waiting(count); }

  /// It may differ from the present one in hyperparameters only.
  void reconfigure(const Config& config);

  /// By table. The count of updates becomes the largest.
  void set_steps(std::span<const int64_t> steps);

  bool issued(const Ticket& ticket) const { return ticket && ticket.routing()->home == routings_; }
  Context& context() const { return context_; }
  const Config& config() const { return config_; }
  const Plan& plan() const { return plan_; }
  TableStore& tables() { return tables_; }
  int64_t feature_count() const { return layout_.lanes().feature_count; }
  /// Updates, made or skipped, and writes of weights.
  int64_t changes() const { return changes_; }
  void count_write() { ++changes_; }
  const Accumulator& waiting() const { return waiting_; }
  bool unpooled() const { return layout_.unpooled(); }
  int64_t output_dim() const { return layout_.lanes().output_dim; }
  const GradientCheck& gradient_check() const { return gradient_check_; }
  GradientCheck& gradient_check() { return gradient_check_; }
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
  void judge(const Batch& batch, int64_t samples);
  void await_ids();
  Reorder reordering(const Routing& routing, bool to_batch, const float* from, float* to) const;
  Assembly assembly(const Routing& routing) const;

  Context& context_;
  Config config_;
  Plan plan_;
  TableStore tables_;
  Layout layout_;
  Mirror<Count> counts_;
  VectorExchange exchange_;
  /// Of the backward under way: what its direct blocks read.
  std::span<const float> checked_;
  Buffer<float> weight_gradients_;
  Buffer<ExactSum> squares_;
  std::shared_ptr<RoutingPool> routings_;
  GradientCheck gradient_check_;
  Accumulator waiting_;
  StepMetrics metrics_;
  int64_t prepared_ = 0;
  /// The ticket whose ids may still be on their way, or 0.
  int64_t travelling_ = 0;
  int64_t changes_ = 0;
  int64_t bad_ids_ = 0;
};

}  // namespace tbe
