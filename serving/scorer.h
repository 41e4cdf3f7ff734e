// Keeps the model of a run's latest checkpoint, for the predictors of each language.
#pragma once

#include "serving/served_model.h"

namespace tbe {

/// Any threads may use it.
class Scorer {
 public:
  /// It takes the checkpoint that `tbe predict` would.
  explicit Scorer(const std::filesystem::path& run);

  /// A request keeps to this one, whatever replaces it meanwhile.
  std::shared_ptr<ServedModel> model() const;
  /// Returns whether it has taken a later checkpoint. It passes over those that are suspect, and
  /// throws if there are later ones and all are damaged.
  bool refresh();
  /// Of checkpoints that have been passed over by the latest refresh. It gives each once.
  std::vector<std::string> take_warnings();

 private:
  bool take(const std::filesystem::path& path);

  std::filesystem::path run_;
  /// It guards the next two. The first counts the checkpoints that have been taken.
  std::mutex refreshing_;
  int64_t taken_ = 0;
  std::vector<std::string> warnings_;
  mutable std::mutex model_mutex_;
  std::shared_ptr<ServedModel> model_;
};

}  // namespace tbe
