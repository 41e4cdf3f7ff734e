// One rank's part of a save: its shards of a snapshot's arrays, written to its file.
#pragma once

#include <atomic>
#include <future>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/rank_file.h"

namespace tbe {

/// None of its calls is collective.
class ShardWriter {
 public:
  /// The snapshot has been laid out, and must outlive it. Unless it is whole, the rank's files in
  /// the checkpoint `parent` become its layers.
  ShardWriter(Context& context, const Snapshot& snapshot, std::filesystem::path folder,
              std::filesystem::path parent);
  ShardWriter(const ShardWriter&) = delete;
  /// It stops the thread.
  ~ShardWriter();

  int64_t bytes() const { return layout_.bytes; }

  /// After either, the arrays may change. The second only copies them, and leaves the rest to a
  /// thread.
  void write(const Peers::Progress& progress);
  void write_behind(const Peers::Progress& progress);

  bool is_writing() const;
  /// Waits for the thread, and throws what that has thrown.
  void wait(const Peers::Progress& progress);

  /// These two hold once all is written.
  StoredFile file() const { return file_; }
  bool is_finite() const { return is_finite_; }

 private:
  std::span<const char> fetch(RowMover& mover, RankLayout::Chunk chunk) const;
  void write_chunks(const std::function<std::span<const char>(size_t)>& chunk);

  Device& device_;
  int rank_;
  const Snapshot& snapshot_;
  Manifest stored_;
  RankLayout layout_;
  std::vector<RankLayout::Chunk> chunks_;
  std::filesystem::path folder_;
  std::filesystem::path parent_;

  StoredFile file_;
  bool is_finite_ = true;
  std::atomic<size_t> written_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  std::future<void> thread_;
};

/// Gives the files of this name in the layers of the checkpoint `parent` their names in a folder
/// whose manifest is `child`.
void link_layers(const std::filesystem::path& parent, const std::filesystem::path& folder,
                 const Manifest& child, const std::string& name);

}  // namespace tbe
