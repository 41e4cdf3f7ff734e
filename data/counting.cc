// How the ranks share the counting of the files.

#include <fmt/format.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/files.h"
#include "config/id_text.h"
#include "data/dataset.h"

namespace tbe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Skipped, rows, lines, first)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RowHashes, first, all)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataFile, samples, starts, signature, spot_check, hashes)

namespace {

class FileCounter {
 public:
  FileCounter(const Job& job, const char* key, const Wanted& wanted, const Ranks& ranks)
      : job_(job), key_(key), wanted_(wanted), ranks_(ranks) {}

  // Each file goes to the rank that has the fewest bytes so far.
  void look_at(const FileList& listed, const OnRead& on_read) {
    std::vector<int64_t> loads(ranks_.size);
    for (const ListedFile& entry : listed) {
      on_read();
      const uint64_t signature = signature_of(entry.path);
      const FileFormat format = format_of(entry.path);
      DataFile& file =
          *files_.emplace_back(format == FileFormat::kText      ? make_text_file()
                               : format == FileFormat::kParquet ? make_parquet_file()
                                                                : make_sample_shard_file());
      file.listed = entry;
      file.own_signature = signature;
      std::error_code missing;
      const uintmax_t size = std::filesystem::file_size(entry.path, missing);
      // A recorded file may be growing while the ranks look.
      const int64_t bytes = entry.bytes > 0 ? entry.bytes
                            : missing       ? 0
                                            : static_cast<int64_t>(size);
      const auto idlest = std::ranges::min_element(loads);
      counters_.push_back(static_cast<int>(idlest - loads.begin()));
      *idlest += 1 + bytes;
      all_bytes_ += bytes;
      glimpse_ = random_bits(random_bits(glimpse_, bytes),
                             hash_id(start_of(entry.path, std::min<int64_t>(bytes, 4096))));
    }
  }

  std::string count_own(const OnRead& on_read) {
    nlohmann::json found = nlohmann::json::array();
    for (size_t i = 0; i < files_.size(); ++i) {
      if (counters_[i] != ranks_.rank) continue;
      on_read();
      DataFile& file = *files_[i];
      Counting counting{job_, key_, wanted_, on_read, all_bytes_};
      file.count(counting);
      found.push_back({{"file", file},
                       {"bytes", file.listed.bytes},
                       {"hash", file.listed.hash},
                       {"notes", ranks_.size > 1 ? file.notes() : nlohmann::json()},
                       {"skipped", counting.skipped},
                       {"warnings", counting.warnings}});
    }
    std::string packed;
    nlohmann::json::to_msgpack(found, packed);
    return packed;
  }

  Dataset join(const std::vector<std::string>& packed) {
    std::vector<nlohmann::json> by_rank(packed.size());
    std::ranges::transform(packed, by_rank.begin(), [](const std::string& bytes) {
      return nlohmann::json::from_msgpack(bytes);
    });
    std::vector<size_t> taken(packed.size());
    Skipped skipped;
    std::map<std::string, std::string> warnings;
    int64_t samples = 0;
    for (size_t i = 0; i < files_.size(); ++i) {
      const nlohmann::json found = std::move(by_rank[counters_[i]][taken[counters_[i]]++]);
      DataFile& file = *files_[i];
      from_json(found["file"], file);
      file.listed.bytes = found["bytes"];
      file.listed.hash = found["hash"];
      if (counters_[i] != ranks_.rank) file.take_notes(found["notes"]);
      file.begin = std::exchange(samples, samples + file.samples);
      skipped.add(found["skipped"].get<Skipped>());
      for (const auto& [topic, warning] : found["warnings"].items()) warnings[topic] = warning;
    }
    if (samples == 0 && (wanted_.samples || skipped.rows > 0))
      skipped.refuse_no_samples(key_, files_.front()->listed.path, files_.size() > 1);
    Dataset dataset{.files = {files_.begin(), files_.end()},
                    .split = {samples, 0, HoldoutFrom::kEnd},
                    .wanted = wanted_,
                    .bad_rows = skipped.rows};
    if (skipped.rows > 0) dataset.warnings.push_back(skipped.report(key_));
    for (const auto& [topic, warning] : warnings) dataset.warnings.push_back(warning);
    return dataset;
  }

  // All ranks must have the same, or they would not deal the files out alike.
  std::string summary() const {
    return fmt::format("{} of {} bytes in {} (hash {:08x})", counted(std::ssize(files_), "file"),
                       all_bytes_, key_, glimpse_ >> 32);
  }

 private:
  const Job& job_;
  const char* key_;
  const Wanted& wanted_;
  const Ranks& ranks_;
  std::vector<std::shared_ptr<DataFile>> files_;
  /// The rank that counts each file.
  std::vector<int> counters_;
  int64_t all_bytes_ = 0;
  /// A hash of their sizes and starts. A copy that differs further on fails when it is read.
  uint64_t glimpse_ = 0;
};

}  // namespace

Dataset open_files(const Job& job, const FileList& listed, const char* key, const Wanted& wanted,
                   const Ranks& ranks) {
  FileCounter counter(job, key, wanted, ranks);
  ranks.work_at_length([&](const OnRead& on_read) { counter.look_at(listed, on_read); });
  ranks.compare({counter.summary()});
  std::string own;
  ranks.work_at_length([&](const OnRead& on_read) { own = counter.count_own(on_read); });
  const Ranks::Texts all = ranks.exchange(Ranks::Texts(ranks.size, own));
  Dataset dataset;
  ranks.work_at_length([&](const OnRead& /*on_read*/) { dataset = counter.join(all); });
  return dataset;
}

}  // namespace tbe
