#include "runtime/step/gradient_check.h"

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

GradientCheck::GradientCheck(Context& context, const Config& config)
    : context_(context),
      config_(config),
      flags_(context.device(), context.ranks()),
      skip_flag_(context.device(), 1),
      fetched_(context.device().make_event()) {
  for (size_t rank = 0; rank < flags_.size(); ++rank)
    their_flags_.push_back({rank * sizeof(int32_t), sizeof(int32_t)});
  own_flag_.assign(flags_.size(), their_flags_[context.rank()]);
}

const float* GradientCheck::pass(GradientCheckArgs args, const GradientUse& use) {
  if (use.purpose == Purpose::kDerivative) return args.gradient;
  const bool updates = use.purpose == Purpose::kUpdate;
  const bool scales = std::ranges::any_of(use.factors, [](double factor) { return factor != 1; });
  args.factors = scales ? factors_.send(use.factors) : nullptr;
  args.empty_bags = use.empty_bags;
  args.clips = updates;
  const bool conditions = scales || conditions_gradients(config_);
  args.conditioned = conditions ? conditioned_.reserve(args.size) : nullptr;
  args.flag = skip_flag() == nullptr || !updates ? nullptr : flags_.data() + context_.rank();
  args.stretch = stretch_for(narrowest());
  if (conditions || args.flag != nullptr) context_.device().kernels().check_gradient(args);
  return conditions ? args.conditioned : args.gradient;
}

Precision GradientCheck::narrowest() const {
  return context_.ranks() > 1 ? config_.runtime.exchange_precision : Precision::kFp32;
}

std::optional<AllToAll> GradientCheck::flags() const {
  if (skip_flag() == nullptr) return std::nullopt;
  return AllToAll{flags_.data(), own_flag_, flags_.data(), their_flags_};
}

void GradientCheck::decide() {
  ++attempts_;
  if (skip_flag() == nullptr) return;
  context_.device().kernels().decide(
      {skip_flag_.device(), flags_.data(), context_.ranks(), attempts_});
  if (fetching_) return;
  skip_flag_.download(Stream::kCompute);
  fetched_->record(Stream::kCompute);
  fetching_ = attempts_;
}

int64_t GradientCheck::skips_left(const SkipFlag& skip_flag) const {
  return config_.runtime.max_skipped_updates -
         std::min(skip_flag.in_a_row, skip_flag.skipped - skipped_at_stop_);
}

void GradientCheck::set_attempts(int64_t attempts) {
  attempts_ = safe_until_ = attempts;
  fetching_.reset();
}

void GradientCheck::stop_if_diverged() {
  if (skip_flag() == nullptr) return;
  if (fetching_ && fetched_->passed()) {
    safe_until_ = *fetching_ + skips_left(*skip_flag_.host());
    fetching_.reset();
  }
  if (attempts_ < safe_until_) return;
  const SkipFlag skip_flag = read_skip_flag();
  safe_until_ = attempts_ + skips_left(skip_flag);
  fetching_.reset();
  if (attempts_ < safe_until_) return;
  skipped_at_stop_ = skip_flag.skipped;
  throw NumericError(fmt::format("the model diverged: {} in a row had to be skipped, since {}. "
                                 "Lower the learning rates, or raise runtime.max_skipped_updates",
                                 counted(skip_flag.in_a_row, "update"), explain(skip_flag)),
                     true);
}

Skips GradientCheck::skips() const {
  const SkipFlag now = read_skip_flag();
  return {now.skipped, now.skipped == 0 ? "" : explain(now)};
}

SkipFlag GradientCheck::read_skip_flag() const {
  SkipFlag now;
  context_.device().download(&now, skip_flag_.device(), sizeof(now));
  return now;
}

void GradientCheck::restore(int64_t updates, SkipFlag skip_flag) {
  skip_flag.skipped_here = read_skip_flag().skipped_here;
  context_.device().upload(skip_flag_.device(), &skip_flag, sizeof(skip_flag));
  set_attempts(updates + skip_flag.skipped);
  skipped_at_stop_ = skip_flag.skipped - skip_flag.in_a_row % config_.runtime.max_skipped_updates;
}

std::string GradientCheck::explain(const SkipFlag& skip_flag) const {
  auto table = config_.tables.begin();
  for (size_t left = skip_flag.feature; left >= features_of(*table).size(); ++table)
    left -= features_of(*table).size();
  return fmt::format("the gradient of table {} on rank {} was not finite{} at step {}",
                     quote(table->name), skip_flag.rank,
                     narrowest() == Precision::kFp32 ? "" : " in " + name_of(narrowest()),
                     skip_flag.step);
}

}  // namespace tbe
