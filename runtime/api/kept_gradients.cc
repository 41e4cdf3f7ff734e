// The calls of a program that keeps its gradients until its optimizer steps, as PyTorch does.

#include "runtime/api/checked_calls.h"

namespace tbe {
namespace {

// The same on all ranks that name the same tickets.
int64_t digest_of(std::span<const BatchGradient> gradients, std::span<const int32_t> resting = {}) {
  uint64_t digest = 0;
  for (const BatchGradient& each : gradients)
    digest = random_bits(digest, each.ticket == nullptr ? 0 : serial_of(*each.ticket));
  for (size_t t = 0; t < resting.size(); ++t) {
    if (resting[t] != 0) digest = random_bits(digest, ~t);
  }
  return static_cast<int64_t>(digest);
}

}  // namespace

void Embeddings::Impl::check_gradients(std::span<const BatchGradient> gradients) const {
  if (gradients.empty()) throw InputError("there must be at least one gradient");
  if (!step->waiting().empty())
    throw InputError("gradients that backward has accumulated wait for a backward that updates");
  int64_t items = 0;
  for (const BatchGradient& each : gradients) {
    if (each.ticket == nullptr) throw InputError("each gradient needs its ticket");
    check_ticket(*each.ticket, "the gradient", each.values);
    if (!each.factors.empty())
      check_size("factors", each.factors.size(), std::ssize(step->config().tables), 1);
    if (const std::span flags = each.empty_bags; !flags.empty()) {
      check_size("empty_bags", flags.size(), step->unpooled() ? 0 : step->feature_count(),
                 each.ticket->output_rows());
      if (arrays.in_place(flags.data(), flags.size()) &&
          !arrays.in_place(each.values.data, each.values.size))
        throw InputError("empty_bags may lie on the GPU only if the gradient does");
    }
    items += each.ticket->routing()->work.items();
  }
  step->waiting().check_room_for(items);
}

void Embeddings::Impl::deliver(const BatchGradient& gradient, Purpose purpose, bool updates) {
  step->send_gradients(*gradient.ticket, arrays.open_input(gradient.values), updates,
                       ExchangeMode::kBlocking,
                       {purpose, gradient.factors, arrays.open_flags(gradient.empty_bags)});
  step->receive_gradients(*gradient.ticket);
}

void Embeddings::update(std::span<const BatchGradient> gradients,
                        std::span<const int32_t> resting) {
  const std::vector<TableConfig>& tables = config().tables;
  const auto check = [&] {
    impl_->check_gradients(gradients);
    if (!resting.empty()) check_size("resting", resting.size(), std::ssize(tables), 1);
  };
  impl_->call("update", digest_of(gradients, resting), check, [&] {
    std::vector<Participation> participation(tables.size(), Participation::kAlways);
    for (size_t t = 0; t < tables.size(); ++t) {
      if (tables[t].frozen || (!resting.empty() && resting[t] != 0))
        participation[t] = Participation::kNone;
    }
    Step& step = *impl_->step;
    step.expect_tickets(gradients.size());
    for (const BatchGradient& each : gradients.first(gradients.size() - 1)) {
      impl_->deliver(each, Purpose::kUpdate, false);
      step.keep_gradient(*each.ticket, each.values.data);
      step.count_samples(*each.ticket);
    }
    const BatchGradient& last = gradients.back();
    impl_->deliver(last, Purpose::kUpdate, true);
    step.update(*last.ticket, participation, last.values.data);
    for (const BatchGradient& each : gradients) impl_->arrays.close_input(each.values);
  });
  impl_->context.timer().end_round();
}

std::vector<double> Embeddings::gradient_norms(std::span<const BatchGradient> gradients) {
  const auto check = [&] { impl_->check_gradients(gradients); };
  return impl_->call("gradient_norms", digest_of(gradients), check, [&] {
    for (const BatchGradient& each : gradients) {
      impl_->deliver(each, Purpose::kNorm, false);
      impl_->step->keep_gradient(*each.ticket, each.values.data);
    }
    std::vector<double> norms = impl_->step->gradient_squares();
    for (double& each : norms) each = std::sqrt(each);
    return norms;
  });
}

void Embeddings::weight_gradient(const Ticket& ticket, ConstValues gradient,
                                 std::span<float> result) {
  const auto check = [&] {
    impl_->check_ticket(ticket, "the gradient", gradient);
    impl_->check_weight_gradient(*ticket.routing(), result);
  };
  impl_->call("weight_gradient", serial_of(ticket), check, [&] {
    const CallerArrays::Output open = impl_->arrays.open_output(result);
    impl_->deliver({&ticket, gradient}, Purpose::kDerivative, false);
    impl_->step->return_weight_gradients(ticket, open.floats);
    impl_->arrays.close_input(gradient);
    impl_->arrays.close_output(open);
  });
}

}  // namespace tbe
