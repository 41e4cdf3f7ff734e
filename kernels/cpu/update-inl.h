// Backward on the owner: drives an optimizer's rule over each distinct row, once.
#if defined(TBE_CPU_UPDATE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_UPDATE_INL_H
#undef TBE_CPU_UPDATE_INL_H
#else
#define TBE_CPU_UPDATE_INL_H
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "kernels/cpu/gradient_sums-inl.h"
#include "optim/clock.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

using hn::MulAdd;
using hn::Sqrt;
#include "optim/rules-inl.h"

/// Step 3 of a rule over `width` elements, whose states lie `state_stride` apart. It calls
/// `beside(column)` with each vector.
template <class Rule>
HWY_INLINE void update_elements(const StepScalars& scalars, RowRates rates, Factor keep,
                                int64_t width, const float* gradient, float* weights, float* state,
                                int64_t state_stride, const auto& beside) {
  for_vectors(width, [&](int64_t c, auto access) HWY_ATTR {
    beside(c);
    Vector states[std::max(1, Rule::kElementStates)];
    for (int s = 0; s < Rule::kElementStates; ++s) {
      states[s] = access.load(state + s * state_stride + c);
    }
    const Vector updated = update_element<Rule>(scalars, rates, keep, access.load(gradient + c),
                                                access.load(weights + c), states);
    access.store(updated, weights + c);
    for (int s = 0; s < Rule::kElementStates; ++s) {
      access.store(states[s], state + s * state_stride + c);
    }
  });
}

template <class Rule>
using RuleSums = std::array<float, std::max(1, Rule::kSums)>;

/// Step 1 of a rule.
template <class Rule>
HWY_INLINE RuleSums<Rule> sums_of_row(const StepScalars& scalars, int64_t dim,
                                      const float* gradient, const float* weights,
                                      const float* state) {
  RuleSums<Rule> totals{};
  if constexpr (Rule::kSums > 0) {
    Vector sums[Rule::kSums];
    for (Vector& sum : sums) sum = splat(0);
    for_vectors(dim, [&](int64_t c, auto access) HWY_ATTR {
      const Vector w = access.load(weights + c);
      Vector states[std::max(1, Rule::kElementStates)] = {};
      for (int s = 0; s < Rule::kElementStates; ++s) states[s] = access.load(state + s * dim + c);
      Rule::add_terms(scalars, with_l2(scalars, access.load(gradient + c), w), w, states, sums);
    });
    for (int s = 0; s < Rule::kSums; ++s) totals[s] = sum_of_lanes(sums[s]);
  }
  return totals;
}

/// The same over all slices of a row, once they have exchanged their shares.
template <class Rule>
HWY_INLINE RuleSums<Rule> sums_of_slices(const Shares& shares, int64_t slot) {
  RuleSums<Rule> totals{};
  for (int s = 0; s < Rule::kSums; ++s) totals[s] = shares.total(slot * Rule::kSums + s);
  return totals;
}

/// Step 2 of a rule.
template <class Rule>
HWY_INLINE RowRates rates_of_row(const StepScalars& scalars, RuleSums<Rule> sums, float inverse_dim,
                                 float* row_state) {
  for (float& sum : sums) sum *= inverse_dim;
  return Rule::row_rates(scalars, sums.data(), row_state);
}

HWY_INLINE float sum_of_squares(const float* values, int64_t dim) {
  Vector squares = splat(0);
  for_vectors(dim, [&](int64_t c, auto access) HWY_ATTR {
    const Vector value = access.load(values + c);
    squares = MulAdd(value, value, squares);
  });
  return sum_of_lanes(squares);
}

inline void add_squares(const UpdateTask& task, ExactSum& sum) {
  const GradientSummer summer(task.shard->dim);
  for (int64_t run = 0, begin = 0; run < task.run_count; ++run) {
    const int64_t end = piece_of(task.runs[run]);
    const float* gradient = summer.sum(task, std::exchange(begin, end), end, task.room);
    const ExactSum::Term term = ExactSum::term_of(sum_of_squares(gradient, task.shard->dim));
    sum.bins[term.bin] += term.significand;
  }
}

inline void limit_norm(const StepScalars& scalars, float square, int64_t dim, float* weights) {
  const float factor = shrink_to_norm(scalars, square);
  if (factor == 1) return;
  for_vectors(dim, [&](int64_t c, auto access) HWY_ATTR {
    access.store(splat(factor) * access.load(weights + c), weights + c);
  });
}

/// Asks for a row to come. A burst of prefetches would stall the core until memory answers, so they
/// are spread over the work on the row at hand.
template <class Rule>
class RowPrefetcher {
 public:
  explicit RowPrefetcher(const Shard& shard)
      : dim_(shard.dim),
        value_bytes_(
            with_row_kind(shard.precision,
                          []<class Kind>(std::type_identity<Kind>) { return Kind::kValueBytes; })),
        weight_bytes_(weight_bytes(shard.precision, dim_)),
        state_width_(Rule::kElementStates * dim_ + Rule::kRowStates),
        stamped_(shard.stamped()),
        ragged_weights_(!lines_up(shard.layout.weights_stride)),
        ragged_state_(Rule::kRowStates > 0 || !lines_up(shard.layout.state_stride) ||
                      shard.layout.state_offset % kLineBytes != 0) {}

  int64_t rows_ahead() const {
    return std::clamp<int64_t>(kBytesAhead / (weight_bytes_ + 4 * state_width_), 2, 64);
  }

  /// What `at_column` may leave out.
  HWY_INLINE void ends(const Row& row) const {
    if (ragged_weights_) prefetch(row.weights + weight_bytes_ - 1);
    if (Rule::kElementStates + Rule::kRowStates > 0 && ragged_state_)
      prefetch(row.state + state_width_ - 1);
    if (stamped_) prefetch(row.stamp);
  }

  HWY_INLINE void at_column(const Row& row, int64_t column) const {
    if (kLanes < kLineFloats && column % kLineFloats != 0) return;
    prefetch(row.weights + column * value_bytes_);
    for (int s = 0; s < Rule::kElementStates; ++s) prefetch(row.state + s * dim_ + column);
  }

  void whole(const Row& row) const {
    ends(row);
    for (int64_t column = 0; column < dim_; column += kLineFloats) at_column(row, column);
  }

 private:
  static constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
  int64_t dim_;
  int64_t value_bytes_;
  int64_t weight_bytes_;
  int64_t state_width_;
  bool stamped_;
  bool ragged_weights_;
  bool ragged_state_;
};

struct OpenRow {
  Row row;
  Row coming;
  const float* gradient;
  float* weights;
  RowRates rates;
  Factor keep;
};

/// A narrow row is widened, updated like any other, and rounded once. That is a long chain, so a
/// few such rows go through each stage together. Plain rows gain nothing by it.
template <class Rule, bool kPlain>
void update_rows(const UpdateTask& shared) {
  // Copies that no store to a row can alias, so that they stay in registers.
  const UpdateTask task = shared;
  const Shard shard = *task.shard;
  const Clock clock = *shard.clock;
  const int64_t dim = shard.dim;

  const float inverse_dim = 1 / static_cast<float>(shard.table_dim);
  const bool sliced = !kPlain && task.summed != nullptr && dim < shard.table_dim;
  const GradientSummer summer(dim);

  const bool narrow = !kPlain && shard.precision != Precision::kFp32;
  const auto index_of = [&](int64_t run) {
    return row_of(task.runs[std::min(run, task.run_count - 1)]);
  };
  const auto find = [&](int64_t run) {
    return kPlain ? shard.home(index_of(run)) : shard.find(index_of(run));
  };

  const RowPrefetcher<Rule> prefetcher(shard);
  const int64_t ahead = prefetcher.rows_ahead();
  for (int64_t run = 0; run < ahead; ++run) prefetcher.whole(find(run));

  constexpr int64_t kTogether = kPlain ? 1 : kOpenRows;
  int64_t begin = 0;
  for (int64_t first = 0; first < task.run_count; first += kTogether) {
    const int64_t count = kPlain ? 1 : std::min(kTogether, task.run_count - first);
    OpenRow open[kTogether];
    for (int64_t i = 0; i < count; ++i) {
      OpenRow& o = open[i];
      if (!kPlain && shard.cached())
        prefetch(shard.cache.slots + index_of(first + i + ahead + kStampsAhead / 2));
      o.coming = find(first + i + ahead);
      prefetcher.ends(o.coming);
      float* room = task.room + 2 * i * task.row_room;
      o.row = find(first + i);
      const int64_t end = piece_of(task.runs[first + i]);
      o.gradient = summer.sum(shared, std::exchange(begin, end), end, room);
      o.keep = clock.scalars.keep;
      if (shard.stamped())
        o.keep = clock.decay.in_update(std::exchange(*o.row.stamp, clock.decay.now));
      o.weights = narrow ? room + task.row_room : reinterpret_cast<float*>(o.row.weights);
      if (narrow) widen_row(shard.precision, o.row.weights, dim, o.weights);
      o.rates = rates_of_row<Rule>(
          clock.scalars,
          sliced ? sums_of_slices<Rule>(task.summed->sums, task.slot_of(first + i))
                 : sums_of_row<Rule>(clock.scalars, dim, o.gradient, o.weights, o.row.state),
          inverse_dim, o.row.state + Rule::kElementStates * dim);
    }
    for (int64_t i = 0; i < count; ++i) {
      const OpenRow& o = open[i];
      update_elements<Rule>(clock.scalars, o.rates, o.keep, dim, o.gradient, o.weights, o.row.state,
                            dim, [&](int64_t c) { prefetcher.at_column(o.coming, c); });
      if (clock.scalars.max_norm <= 0) continue;
      limit_norm(shard.clock->scalars,
                 sliced ? task.summed->squares.total(task.slot_of(first + i))
                        : sum_of_squares(o.weights, dim),
                 dim, o.weights);
    }
    for (int64_t i = 0; !kPlain && i < count; ++i) {
      const int64_t index = row_of(task.runs[first + i]);
      if (narrow)
        round_row(shard.precision, open[i].weights, dim, shard.noise(index, clock.step),
                  open[i].row.weights);
      shard.mark_in_cache(index);
    }
  }
}

template <class Rule>
void update_range(const DenseUpdate& args, int64_t begin, int64_t end) {
  const StepScalars scalars = args.optimizer.clocks->scalars;
  float* state = Rule::kElementStates > 0 ? args.state + begin : nullptr;
  update_elements<Rule>(scalars, {scalars.learning_rate}, scalars.keep, end - begin,
                        args.gradient + begin, args.weights + begin, state, args.count,
                        [](int64_t) {});
}

/// Only the stretches of an update's second stage may share a word of marks with another thread.
inline void mark_changed(const UpdateTask& task) {
  const Marks marks = task.shard->changed;
  for (const Use run : std::span(task.runs, marks.words == nullptr ? 0 : task.run_count))
    task.summed == nullptr ? marks.set_alone(row_of(run)) : marks.set(row_of(run));
}

inline void update(const UpdateTask& task) {
  mark_changed(task);
  const bool plain =
      task.shard->plain() && (task.summed == nullptr || task.shard->dim == task.shard->table_dim);
  with_rule(task.shard->optimizer, [&]<class Rule>(Rule) {
    return plain ? &update_rows<Rule, true> : &update_rows<Rule, false>;
  })(task);
}

inline void update_dense(const DenseUpdate& args, int64_t begin, int64_t end) {
  with_rule(args.type, []<class Rule>(Rule) { return &update_range<Rule>; })(args, begin, end);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
