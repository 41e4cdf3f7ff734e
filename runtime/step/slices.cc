#include "runtime/step/slices.h"

#include <algorithm>

#include "optim/rule_shape.h"
#include "runtime/step/layout.h"

namespace tbe {
namespace {

constexpr std::array kMeasuring = {RowPass::kSums, RowPass::kSquares};

// Hands out a part of `floats` or, without them, only counts it.
float* take_floats(float* floats, size_t& used, int64_t count) {
  const size_t first = std::exchange(used, used + lane_floats(count, 1));
  return floats == nullptr ? nullptr : floats + first;
}

}  // namespace

Slices::Slices(Context& context, const TableStore& tables, const Config& config, const Plan& plan)
    : context_(context),
      tables_(tables),
      config_(config),
      ids_(plan.tables.size()),
      summed_(plan.tables.size()),
      to_(context.ranks()),
      from_(context.ranks()) {
  for (size_t t = 0; t < plan.tables.size(); ++t) {
    if (plan.tables[t].is_sliced()) add_to_round(t, plan.tables[t].ranks);
  }
}

void Slices::add_to_round(size_t table, std::vector<int> ranks) {
  std::ranges::sort(ranks);
  auto round = std::ranges::find_if(rounds_, [&](const Round& each) {
    return std::ranges::all_of(
        ranks, [&](int rank) { return each.teams[rank].empty() || each.teams[rank] == ranks; });
  });
  if (round == rounds_.end())
    round = rounds_.insert(round, {{}, std::vector<std::vector<int>>(context_.ranks())});
  round->tables.push_back(table);
  for (const int rank : ranks) round->teams[rank] = ranks;
}

int64_t Slices::numbers_of(size_t table, RowPass pass) const {
  const TableConfig& own = config_.tables[table];
  if (own.frozen) return 0;
  if (pass == RowPass::kSums) return rule_shape(config_, own).sums;
  return own.optimizer.max_norm.value_or(config_.optimizer.max_norm) > 0 ? 1 : 0;
}

const SummedRows* Slices::make_slots(std::span<const Block> blocks) {
  if (rounds_.empty()) return nullptr;
  std::ranges::fill(ids_, 0);
  for (const Block& block : blocks) {
    if (ids_[block.shard] == 0) summed_[block.shard] = {.first_id = block.first_id};
    ids_[block.shard] += block.ids;
  }
  size_t needed = 0;
  place_slots(nullptr, needed);
  if (needed == 0) return nullptr;
  size_t used = 0;
  place_slots(floats_.reserve(needed), used);
  return batch_.work.summed = on_device_.send(summed_);
}

// The marks come first, so that one call clears them.
void Slices::place_slots(float* floats, size_t& used) {
  batch_ = {tables_.no_work()};
  for (const Round& round : rounds_) {
    for (const size_t t : round.tables) {
      SummedRows& summed = summed_[t];
      const bool needs_sums = numbers_of(t, RowPass::kSums) + numbers_of(t, RowPass::kSquares) > 0;
      summed.slots = needs_sums ? std::min(ids_[t], tables_.shard(t).rows) : 0;
      summed.marks = take_floats(floats, used, summed.slots);
      batch_.most_slots = std::max(batch_.most_slots, summed.slots);
    }
  }
  if (floats != nullptr) context_.device().zero(floats, used * sizeof(float));
  for (Round& round : rounds_) {
    for (const size_t t : round.tables) {
      SummedRows& summed = summed_[t];
      const Shard& shard = tables_.shard(t);
      summed.gradients = take_floats(floats, used, summed.slots * shard.dim);
      if (summed.slots == shard.rows) continue;
      summed.rows = reinterpret_cast<uint32_t*>(take_floats(floats, used, summed.slots));
      summed.parts = context_.cluster().threads;
    }
    for (const RowPass pass : kMeasuring) place_shares(round, pass, floats, used);
  }
}

// The shares of one rank lie together, in the order of the team.
void Slices::place_shares(Round& round, RowPass pass, float* floats, size_t& used) {
  const std::vector<int>& team = round.teams[context_.rank()];
  const auto count_of = [&](size_t t) { return summed_[t].slots * numbers_of(t, pass); };
  int64_t stride = 0;
  for (const size_t t : round.tables) stride += count_of(t);
  round.first_share.at(static_cast<size_t>(pass)) = words(used, used + stride);
  float* next = take_floats(floats, used, stride * std::ssize(team));
  if (next == nullptr) return;
  for (const size_t t : round.tables) {
    if (count_of(t) == 0) continue;
    Shares& shares = pass == RowPass::kSums ? summed_[t].sums : summed_[t].squares;
    shares = {next, stride, static_cast<int32_t>(team.size()),
              static_cast<int32_t>(std::ranges::find(team, context_.rank()) - team.begin())};
    next += count_of(t);
  }
}

void Slices::exchange(const Round& round, RowPass pass) {
  const std::vector<int>& team = round.teams[context_.rank()];
  Extent share = round.first_share.at(static_cast<size_t>(pass));
  std::ranges::fill(to_, Extent());
  std::ranges::fill(from_, Extent());
  for (const int rank : team) {
    from_[rank] = share;
    share.offset += share.size;
  }
  for (const int rank : team) to_[rank] = from_[context_.rank()];
  context_.exchange().all_to_all(ExchangeMode::kBlocking,
                                 {floats_.data(), to_, floats_.data(), from_});
}

void Slices::update() {
  TableKernels& kernels = context_.device().kernels();
  for (const RowPass pass : kMeasuring) {
    bool measured = batch_.most_slots == 0;
    for (const Round& round : rounds_) {
      if (std::ranges::none_of(round.tables, [&](size_t t) { return numbers_of(t, pass) > 0; }))
        continue;
      if (!std::exchange(measured, true)) kernels.pass_over(batch_, pass);
      exchange(round, pass);
    }
  }
  if (batch_.most_slots > 0) kernels.pass_over(batch_, RowPass::kUpdate);
}

}  // namespace tbe
