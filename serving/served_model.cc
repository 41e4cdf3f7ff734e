#include "serving/served_model.h"

#include <fmt/format.h>

#include "base/text.h"
#include "job/run_folder.h"
#include "job/saved_run.h"

namespace tbe {
namespace {

// The earliest checkpoints do not hold their job, so those take their run's.
Job job_of(const Checkpoint& checkpoint) {
  const SavedRun saved = SavedRun::of(checkpoint.manifest);
  const std::filesystem::path run = run_of(checkpoint.path);
  if (saved.job_text.empty() && run.empty())
    throw ConfigError(quote(checkpoint.path.string()) +
                      " does not hold its job: put it back among its run's checkpoints");
  const Job job =
      (saved.job_text.empty() ? load_job(run / "job.toml", {}) : parse_job(saved.job_text, {})).job;
  saved.check_same_rows(job);
  return for_serving(job);
}

const StoredTable& table_in(const Checkpoint& checkpoint, const TableConfig& table) {
  const StoredTable* stored = checkpoint.manifest.table(table.name);
  if (stored == nullptr || stored->dim != table.dim || stored->precision != table.precision ||
      stored->has_keys() != table.has_keys() || (!table.has_keys() && stored->rows != table.rows))
    report_damage(checkpoint.path / kManifestName,
                  "table " + quote(table.name) + " does not fit its job");
  return *stored;
}

// One table's way to a later checkpoint.
struct TableUpdate {
  std::optional<ServedTable> replacement;
  std::vector<TablePatch> patches;
};

}  // namespace

ServedModel::ServedModel(const Checkpoint& checkpoint)
    : job_(job_of(checkpoint)),
      architecture_(job_),
      parameters_(read_dense_parameters(checkpoint, architecture_)),
      dense_(architecture_, parameters_),
      checksum_(checkpoint.manifest.checksum),
      step_(checkpoint.manifest.step) {
  const ChainReaders files = open_files_of(checkpoint);
  for (const TableConfig& table : job_.embeddings.tables)
    tables_.emplace_back(checkpoint, files, table_in(checkpoint, table));
}

void ServedModel::advance(const Checkpoint& checkpoint) {
  const ChainReaders files = open_files_of(checkpoint);
  const std::vector<uint64_t>& below = checkpoint.manifest.layers;
  const size_t first = std::ranges::find(below, checksum_) - below.begin() + 1;
  std::vector<TableUpdate> updates(tables_.size());
  std::vector<DecayClock> clocks;
  for (size_t t = 0; t < tables_.size(); ++t) {
    const StoredTable& table = table_in(checkpoint, job_.embeddings.tables[t]);
    clocks.push_back(table.clock.decay);
    const auto is_patched = [&](const Manifest& layer) {
      const int64_t index = layer.find(table.array("weights"));
      return index >= 0 && layer.arrays[index].patch.has_value();
    };
    if (!std::ranges::all_of(std::span(checkpoint.layers).subspan(first), is_patched)) {
      updates[t].replacement.emplace(checkpoint, files, table);
      continue;
    }
    int64_t keys = 0;
    for (size_t layer = first; layer < checkpoint.layers.size(); ++layer) {
      for (const std::unique_ptr<ChainReader>& file : files)
        keys += std::ssize(
            updates[t]
                .patches.emplace_back(checkpoint.layers[layer], file->layer(layer), table)
                .changed);
    }
    if (!tables_[t].has_room_for(keys)) updates[t].replacement = tables_[t].with_room_for(keys);
  }
  std::vector<float> parameters = read_dense_parameters(checkpoint, architecture_);
  cpu::Inference dense(architecture_, parameters);

  const std::scoped_lock turn(turnstile_);
  const std::scoped_lock alone(lock_);
  for (size_t t = 0; t < tables_.size(); ++t) {
    if (std::optional<ServedTable>& replacement = updates[t].replacement)
      std::swap(tables_[t], *replacement);
    for (const TablePatch& patch : updates[t].patches) tables_[t].apply(patch);
    tables_[t].set_decay(clocks[t]);
  }
  std::swap(dense_, dense);
  std::swap(parameters_, parameters);
  checksum_ = checkpoint.manifest.checksum;
  step_ = checkpoint.manifest.step;
}

ServedModel::Lease ServedModel::lease() {
  std::unique_lock lock(spares_mutex_);
  if (spares_.empty()) {
    spares_.reserve(spares_.capacity() + 1);
    lock.unlock();
    return {new Workspace{Request(job_)}, {this}};
  }
  Lease spare(spares_.back().release(), {this});
  spares_.pop_back();
  return spare;
}

// One that a huge request has made large is not worth keeping.
void ServedModel::GiveBack::operator()(Workspace* workspace) const noexcept {
  constexpr size_t kMostKeptRows = 1 << 14;
  std::unique_ptr<Workspace> own(workspace);
  if (std::ranges::any_of(own->request.columns(), [](const GivenColumn& column) {
        return column.is_null.capacity() > kMostKeptRows;
      }))
    return;
  const std::scoped_lock lock(model->spares_mutex_);
  if (model->spares_.size() < model->spares_.capacity()) model->spares_.push_back(std::move(own));
}

void ServedModel::pool(const Features& features, int64_t first, int64_t samples,
                       float* pooled) const {
  std::fill_n(pooled, samples * architecture_.pooled_dim, 0);
  const auto for_features = [&](const auto& visit) {
    for (size_t t = 0, f = 0; t < tables_.size(); ++t) {
      for (size_t own = 0; own < job_.embeddings.tables[t].features.size(); ++own)
        visit(job_.embeddings.tables[t], tables_[t], features.bags[f++]);
    }
  };
  for_features([&](const TableConfig& /*config*/, const ServedTable& table, const IdBags& bags) {
    for (int64_t i = bags.begin_of(first); i < bags.ends[first + samples - 1]; ++i)
      table.prefetch(bags.ids[i]);
  });
  for_features([&](const TableConfig& config, const ServedTable& table, const IdBags& bags) {
    for (int64_t b = first; b < first + samples; ++b) {
      float* sum = pooled + (b - first) * architecture_.pooled_dim;
      for (int64_t i = bags.begin_of(b); i < bags.ends[b]; ++i) table.add_row(bags.ids[i], sum);
      const auto ids = static_cast<float>(bags.ends[b] - bags.begin_of(b));
      for (int64_t c = 0; c < config.dim && config.pooling == Pooling::kMean && ids > 1; ++c)
        sum[c] /= ids;
    }
    pooled += config.dim;
  });
}

void ServedModel::score(Workspace& workspace, std::span<float> scores) {
  const Features& features = workspace.request.take_features();
  const int64_t inputs = architecture_.bottom.empty() ? 0 : architecture_.bottom.front().inputs;
  std::unique_lock turn(turnstile_);
  const std::shared_lock shared(lock_);
  turn.unlock();
  for (int64_t first = 0; first < std::ssize(scores); first += cpu::Inference::kBlock) {
    const int64_t samples = std::min(cpu::Inference::kBlock, std::ssize(scores) - first);
    workspace.pooled.resize(samples * architecture_.pooled_dim);
    pool(features, first, samples, workspace.pooled.data());
    const float* logits = dense_.forward(samples, features.dense.data() + first * inputs,
                                         workspace.pooled.data(), workspace.scratch);
    for (int64_t b = 0; b < samples; ++b) {
      if (std::isnan(logits[b])) throw NumericError("the model has diverged: it gives no score");
      scores[first + b] = static_cast<float>(sigmoid(logits[b]));
    }
  }
}

}  // namespace tbe
