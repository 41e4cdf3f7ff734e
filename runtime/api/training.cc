// The calls that look up and train. A plain call and its `start_` form are one call of the engine,
// and differ only in who waits for the handle.

#include <cmath>

#include "runtime/api/impl.h"
#include "runtime/step/diagnose.h"

namespace tbe {
namespace {

int64_t serial_of(const Ticket& ticket) { return ticket ? ticket.routing()->serial : 0; }

// All ranks that name the same tickets get the same number.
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

struct Embeddings::Impl::Training {
  Impl& impl;
  ExchangeMode mode = ExchangeMode::kBlocking;
  CallerArrays& arrays = impl.arrays;
  Engine* engine = impl.engine.get();

  template <class Id>
  void check_batch(const BatchOf<Id>& batch) const {
    const int64_t features = engine->layout().lanes().feature_count;
    arrays.in_place(batch.indices.data(), batch.indices.size());
    arrays.in_place(batch.offsets.data(), batch.offsets.size());
    if (batch.batch_sizes.empty()) {
      samples_of(batch.offsets.size(), batch.indices.size(), features);
    } else {
      check_batch_sizes(batch.batch_sizes, batch.offsets.size(), batch.indices.size(), features);
    }
    if (!batch.weights.empty()) check_array("weights", batch.weights, std::ssize(batch.indices), 1);
    if (const std::span flags = batch.feature_requires_grad; !flags.empty())
      check_size("feature_requires_grad", flags.size(), features, 1);
  }

  // The size of the output must not depend on the offsets, which may lie on a GPU.
  template <class Id>
  void check_output(const BatchOf<Id>& batch, ConstValues output) const {
    const Layout& layout = engine->layout();
    if (layout.any_unpooled())
      return check_array("the output", output, std::ssize(batch.indices), layout.output_dim());
    if (batch.batch_sizes.empty()) {
      return check_array("the output", output,
                         (std::ssize(batch.offsets) - 1) / layout.lanes().feature_count,
                         layout.output_dim());
    }
    int64_t size = 0;
    for (size_t f = 0; f < batch.batch_sizes.size(); ++f)
      size += batch.batch_sizes[f] * layout.features()[f].dim;
    check_array("the output", output, size, 1);
  }

  void check_array(const char* what, ConstValues array, int64_t rows, int64_t columns) const {
    arrays.in_place(array.data, array.size);
    check_size(what, array.size, rows, columns);
  }

  // The array is shaped like the ticket's output.
  void check_ticket(const Ticket& ticket, const char* what, ConstValues array) const {
    if (!engine->issued(ticket))
      throw InputError("the ticket is spent, or is from other Embeddings");
    ticket.is_by_feature()
        ? check_array(what, array, ticket.output_size(), 1)
        : check_array(what, array, ticket.output_rows(), engine->layout().output_dim());
  }

  void check_weight_gradient(const Routing& routing, std::span<const float> array) const {
    if (!routing.weighted && routing.own_ids > 0)
      throw InputError("the batch had no weights, so they have no gradient");
    if (routing.seen_changes != engine->changes()) {
      throw InputError(
          "the gradient of the weights needs the rows that forward saw, and an update or a write "
          "has come since");
    }
    check_array("the gradient of the weights", array, routing.own_ids, 1);
  }

  void check_gradients(std::span<const BatchGradient> gradients) const {
    if (gradients.empty()) throw InputError("there must be at least one gradient");
    if (!engine->kept().empty())
      throw InputError("gradients that backward has accumulated wait for a backward that updates");
    int64_t items = 0;
    for (const BatchGradient& each : gradients) {
      if (each.ticket == nullptr) throw InputError("each gradient needs its ticket");
      check_ticket(*each.ticket, "the gradient", each.values);
      if (!each.factors.empty())
        check_size("factors", each.factors.size(), std::ssize(engine->config().tables), 1);
      if (const std::span flags = each.empty_bags; !flags.empty()) {
        check_size("empty_bags", flags.size(), each.ticket->routing()->bag_count, 1);
        if (arrays.in_place(flags.data(), flags.size()) &&
            !arrays.in_place(each.values.data, each.values.size))
          throw InputError("empty_bags may lie on the GPU only if the gradient does");
      }
      items += each.ticket->routing()->work.items();
    }
    engine->kept().check_room_for(items);
  }

  // Returns the ticket, unless the call has spent it or goes on until `wait`.
  template <class Check, class Begin>
  Ticket drive(std::string_view name, int64_t subject, const Check& check, const Begin& begin) {
    return impl.call(name, subject, check, [&] {
      if (mode == ExchangeMode::kBlocking) return finish(begin());
      impl.started = begin();
      return Ticket();
    });
  }

  Ticket finish(Started call) {
    Ticket ticket = std::move(call.handle).wait();
    if (call.updates) engine->update();
    if (call.gradient) arrays.close_input(*call.gradient);
    if (call.output) arrays.close_output(*call.output);
    if (call.updates) impl.context.timer().end_round();
    return call.gradient ? Ticket() : std::move(ticket);
  }

  template <class Id>
  Ticket prepare(std::string_view name, const BatchOf<Id>& batch) {
    return drive(
        name, 0, [&] { check_batch(batch); },
        [&] { return Started{engine->prepare(arrays.take(batch), mode)}; });
  }

  Started pool(const Ticket& ticket, Values output) {
    const CallerArrays::Output open = arrays.open_output(output);
    return {engine->forward(ticket, open.floats, mode), open};
  }

  void forward(std::string_view name, const Ticket& ticket, Values output) {
    drive(
        name, serial_of(ticket), [&] { check_ticket(ticket, "the output", output); },
        [&] { return pool(ticket, output); });
  }

  template <class Id>
  Ticket forward(const BatchOf<Id>& batch, Values output) {
    const Layout& layout = engine->layout();
    if (!layout.has_one_matrix()) {
      Ticket ticket = prepare("forward", batch);
      forward("forward(ticket)", ticket, output);
      return ticket;
    }
    const auto check = [&] {
      check_batch(batch);
      check_output(batch, output);
    };
    return drive("forward", 0, check,
                 [&] { return pool(engine->prepare(arrays.take(batch)).wait(), output); });
  }

  void backward(std::string_view name, Ticket& ticket, ConstValues gradient,
                std::optional<std::span<float>> of_weights, bool update) {
    const auto check = [&] {
      check_ticket(ticket, "the gradient", gradient);
      engine->kept().check_room_for(ticket.routing()->work.items());
      if (update) engine->keys().check_room();
      if (of_weights) check_weight_gradient(*ticket.routing(), *of_weights);
    };
    drive(name, serial_of(ticket), check, [&] {
      const Ticket spent = std::move(ticket);
      return send(spent, gradient, {.last = update}, of_weights);
    });
  }

  Started send(const Ticket& ticket, ConstValues gradient, BackwardArgs args,
               std::optional<std::span<float>> of_weights) {
    std::optional<CallerArrays::Output> results;
    if (of_weights) args.weight_gradient = results.emplace(arrays.open_output(*of_weights)).floats;
    args.gradient = arrays.open_input(gradient);
    return {engine->backward(ticket, args, mode), results, gradient, args.last};
  }

  // For a gradient that the caller has kept, as PyTorch does until its optimizer steps.
  void deliver(const BatchGradient& kept, Purpose purpose, bool last) {
    engine
        ->backward(*kept.ticket,
                   {.gradient = arrays.open_input(kept.values),
                    .last = last,
                    .use = {purpose, kept.factors, arrays.open_flags(kept.empty_bags)},
                    .lasting = kept.values.data})
        .wait();
  }
};

Ticket Embeddings::prepare(const Batch& batch) {
  return Impl::Training{*impl_}.prepare("prepare", batch);
}
Ticket Embeddings::prepare(const Batch32& batch) {
  return Impl::Training{*impl_}.prepare("prepare", batch);
}
void Embeddings::start_prepare(const Batch& batch) {
  Impl::Training{*impl_, ExchangeMode::kOverlapped}.prepare("start_prepare", batch);
}
void Embeddings::start_prepare(const Batch32& batch) {
  Impl::Training{*impl_, ExchangeMode::kOverlapped}.prepare("start_prepare", batch);
}

void Embeddings::forward(const Ticket& ticket, Values output) {
  Impl::Training{*impl_}.forward("forward(ticket)", ticket, output);
}
Ticket Embeddings::forward(const Batch& batch, Values output) {
  return Impl::Training{*impl_}.forward(batch, output);
}
Ticket Embeddings::forward(const Batch32& batch, Values output) {
  return Impl::Training{*impl_}.forward(batch, output);
}
void Embeddings::start_forward(Ticket&& ticket, Values output) {
  Impl::Training{*impl_, ExchangeMode::kOverlapped}.forward("start_forward", ticket, output);
  ticket = {};
}
void Embeddings::lookup(const Batch& batch, Values output) { forward(batch, output); }
void Embeddings::lookup(const Batch32& batch, Values output) { forward(batch, output); }

void Embeddings::backward(Ticket&& ticket, ConstValues gradient, bool update) {
  Impl::Training{*impl_}.backward(update ? "backward" : "backward(no update)", ticket, gradient,
                                  std::nullopt, update);
}
void Embeddings::backward(Ticket&& ticket, ConstValues gradient, std::span<float> weight_gradient,
                          bool update) {
  Impl::Training{*impl_}.backward(update ? "backward(w)" : "backward(w, no update)", ticket,
                                  gradient, weight_gradient, update);
}
void Embeddings::start_backward(Ticket&& ticket, ConstValues gradient, bool update) {
  Impl::Training{*impl_, ExchangeMode::kOverlapped}.backward(
      update ? "start_backward" : "start_backward(no update)", ticket, gradient, std::nullopt,
      update);
}

Ticket Embeddings::wait() {
  impl_->context.check_process();
  std::optional<Impl::Started> started = std::exchange(impl_->started, std::nullopt);
  if (!started) throw InputError("no call has been started, so there is none to wait for");
  return impl_->run([&] { return Impl::Training{*impl_}.finish(std::move(*started)); });
}

void Embeddings::update(std::span<const BatchGradient> gradients,
                        std::span<const int32_t> resting) {
  Impl::Training training{*impl_};
  const std::vector<TableConfig>& tables = config().tables;
  const auto check = [&] {
    training.check_gradients(gradients);
    if (!resting.empty()) check_size("resting", resting.size(), std::ssize(tables), 1);
    impl_->engine->keys().check_room();
  };
  impl_->call("update", digest_of(gradients, resting), check, [&] {
    std::vector<Participation> participation(tables.size(), Participation::kAlways);
    for (size_t t = 0; t < tables.size(); ++t) {
      if (tables[t].frozen || (!resting.empty() && resting[t] != 0))
        participation[t] = Participation::kNone;
    }
    for (const BatchGradient& each : gradients)
      training.deliver(each, Purpose::kUpdate, &each == &gradients.back());
    impl_->engine->update(participation);
    for (const BatchGradient& each : gradients) impl_->arrays.close_input(each.values);
  });
  impl_->context.timer().end_round();
}

std::vector<double> Embeddings::gradient_norms(std::span<const BatchGradient> gradients) {
  Impl::Training training{*impl_};
  const auto check = [&] { training.check_gradients(gradients); };
  return impl_->call("gradient_norms", digest_of(gradients), check, [&] {
    for (const BatchGradient& each : gradients) training.deliver(each, Purpose::kNorm, false);
    std::vector<double> norms = impl_->engine->gradient_squares();
    for (double& each : norms) each = std::sqrt(each);
    return norms;
  });
}

void Embeddings::weight_gradient(const Ticket& ticket, ConstValues gradient,
                                 std::span<float> result) {
  Impl::Training training{*impl_};
  const auto check = [&] {
    training.check_ticket(ticket, "the gradient", gradient);
    training.check_weight_gradient(*ticket.routing(), result);
  };
  training.drive("weight_gradient", serial_of(ticket), check, [&] {
    return training.send(ticket, gradient, {.last = false, .use = {Purpose::kDerivative}}, result);
  });
}

}  // namespace tbe
