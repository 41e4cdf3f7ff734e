#include "runtime/step/gradient_screen.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "config/hyperparameters.h"
#include "config/names.h"
#include "config/validate.h"

namespace tbe {
namespace {

// The factor by which the format's largest value stays finite, and what is beyond it does not.
float stretch_for(Precision precision) {
  const float largest = largest_weight(precision);
  const float stretch = largest_weight(Precision::kFp32) / largest;
  return std::isfinite(stretch * largest) ? stretch : std::nextafter(stretch, 0.0F);
}

}  // namespace

GradientScreen::GradientScreen(Context& context, const Config& config)
    : context_(context),
      config_(config),
      conditioned_(context.backend()),
      backend_factors_(context.backend()),
      flags_(context.backend(), context.ranks()),
      gate_(context.backend(), 1),
      decided_(context.backend().make_event()) {
  for (size_t rank = 0; rank < flags_.size(); ++rank)
    their_flags_.push_back({rank * sizeof(int32_t), sizeof(int32_t)});
  own_flag_.assign(flags_.size(), their_flags_[context.rank()]);
}

const float* GradientScreen::pass(ScreenArgs args, const Screening& screening) {
  if (screening.purpose == Purpose::kDerivative) return args.gradient;
  const bool updates = screening.purpose == Purpose::kUpdate;
  args.factors = place(screening.factors);
  args.empty_bags = screening.empty_bags;
  args.clips = updates;
  const bool conditions = args.factors != nullptr || conditions_gradients(config_);
  args.conditioned = conditions ? conditioned_.reserve(args.rows * args.lanes.output_dim) : nullptr;
  args.flag = gate() == nullptr || !updates ? nullptr : flags_.data() + context_.rank();
  args.stretch = stretch_for(narrowest());
  if (conditions || args.flag != nullptr) context_.backend().screen(args);
  return conditions ? args.conditioned : args.gradient;
}

// An upload waits for the backend, and most steps have the factors of the one before.
const double* GradientScreen::place(std::span<const double> factors) {
  if (std::ranges::all_of(factors, [](double factor) { return factor == 1; })) return nullptr;
  if (!std::ranges::equal(factors, factors_)) {
    context_.upload(backend_factors_.reserve(factors.size()), factors.data(), factors.size_bytes());
    factors_.assign(factors.begin(), factors.end());
  }
  return backend_factors_.data();
}

Precision GradientScreen::narrowest() const {
  return context_.ranks() > 1 ? config_.runtime.exchange_precision : Precision::kFp32;
}

void GradientScreen::send_flag(Pace pace) {
  if (gate() == nullptr) return;
  all_to_all(context_.exchange(), pace, flags_.data(), own_flag_, flags_.data(), their_flags_,
             Stream::kCompute);
}

void GradientScreen::decide() {
  ++attempts_;
  if (gate() == nullptr) return;
  context_.backend().decide({gate_.device(), flags_.data(), context_.ranks(), attempts_});
  decided_->record(Stream::kCompute);
}

void GradientScreen::fetch() {
  if (gate() == nullptr) return;
  decided_->hold(Stream::kPrepare);
  gate_.download(Stream::kPrepare);
}

void GradientScreen::stop_if_hopeless(const Gate& gate) {
  if (std::min(gate.in_a_row, gate.skipped - skipped_at_stop_) <
      config_.runtime.max_skipped_updates)
    return;
  skipped_at_stop_ = gate.skipped;
  throw NumericError(fmt::format("the model diverged: {} in a row had to be skipped, since {}. "
                                 "Lower the learning rates, or raise runtime.max_skipped_updates",
                                 counted(gate.in_a_row, "update"), explain(gate)),
                     true);
}

Skips GradientScreen::skips() const {
  const Gate now = read_gate();
  return {now.skipped, now.skipped == 0 ? "" : explain(now)};
}

Gate GradientScreen::read_gate() const {
  Gate now;
  context_.download(&now, gate_.device(), sizeof(now));
  return now;
}

void GradientScreen::restore(int64_t updates, Gate gate) {
  gate.skipped_here = read_gate().skipped_here;
  context_.upload(gate_.device(), &gate, sizeof(gate));
  attempts_ = updates + gate.skipped;
  skipped_at_stop_ = gate.skipped - gate.in_a_row % config_.runtime.max_skipped_updates;
}

std::string GradientScreen::explain(const Gate& gate) const {
  auto table = config_.tables.begin();
  for (size_t left = gate.feature; left >= features_of(*table).size(); ++table)
    left -= features_of(*table).size();
  return fmt::format(
      "the gradient of table {} on rank {} was not finite{} at step {}", quote(table->name),
      gate.rank, narrowest() == Precision::kFp32 ? "" : " in " + name_of(narrowest()), gate.step);
}

}  // namespace tbe
