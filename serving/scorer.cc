#include "serving/scorer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "job/saved_run.h"

namespace tbe {

Scorer::Scorer(const std::filesystem::path& run)
    : run_(std::filesystem::absolute(run.empty() ? "." : run)) {
  refresh();
}

std::shared_ptr<ServedModel> Scorer::model() const {
  const std::scoped_lock lock(model_mutex_);
  return model_;
}

// Returns false for one that is passed over.
bool Scorer::take(const std::filesystem::path& path) {
  Manifest manifest = read_manifest(path);
  if (model_ && model_->is_at(manifest)) return true;
  if (manifest.suspect) {
    warnings_.push_back(fmt::format("the model of step {} may be diverging{}", manifest.step,
                                    model_ ? ", so it is not taken" : ""));
    if (model_) return false;
  }
  const Checkpoint checkpoint = open_checkpoint(path, std::move(manifest));
  if (model_ && model_->leads_to(checkpoint.manifest)) {
    model_->advance(checkpoint);
    ++taken_;
    return true;
  }
  std::shared_ptr<ServedModel> next = std::make_shared<ServedModel>(checkpoint);
  const std::scoped_lock lock(model_mutex_);
  model_.swap(next);
  ++taken_;
  return true;
}

bool Scorer::refresh() {
  // A running job may delete all that has been listed, before it is opened.
  constexpr int kListings = 10;
  const std::scoped_lock lock(refreshing_);
  const int64_t before = taken_;
  std::vector<std::string> damage;
  bool has_vanished = true;
  for (int listing = 0; listing < kListings && std::exchange(has_vanished, false); ++listing) {
    warnings_.clear();
    damage.clear();
    for (const std::filesystem::path& path : checkpoints_to_use(run_)) {
      try {
        if (take(path)) break;
      } catch (const InputError& error) {
        has_vanished = !std::filesystem::exists(path);
        if (has_vanished) break;
        damage.emplace_back(error.what());
      }
    }
  }
  if (taken_ == before && (!model_ || !damage.empty())) {
    throw InputError(fmt::format("{} has no sound checkpoint{}: {}", quote(run_.string()),
                                 model_ ? fmt::format(" after step {}", model_->step()) : "",
                                 fmt::join(damage, "; ")));
  }
  std::ranges::move(damage, std::back_inserter(warnings_));
  return taken_ > before;
}

std::vector<std::string> Scorer::take_warnings() {
  const std::scoped_lock lock(refreshing_);
  return std::exchange(warnings_, {});
}

}  // namespace tbe
