#include "data/safetensors/convert.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/output.h"
#include "config/names.h"
#include "config/write.h"
#include "data/files.h"
#include "data/safetensors/sample_shard.h"
#include "data/skipped.h"
#include "data/text/row.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// Listing the folder passes over names that start like these.
constexpr const char* kEvalFolder = "_eval";
constexpr const char* kJobFile = "_job.toml";

// The tensors of one file, by name.
class TensorWriter {
 public:
  template <class T>
  void add(const std::string& name, Dtype type, const std::vector<T>& values) {
    tensors_[name] = {{name, type, {std::ssize(values)}},
                      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
  }

  // Stores the values in 32 bits, if that changes none of them.
  template <class Narrow, class T>
  void add_narrowest(const std::string& name, std::pair<Dtype, Dtype> types,
                     const std::vector<T>& values) {
    const auto fits = [](T value) {
      return std::isnan(value) ||
             (value >= std::numeric_limits<Narrow>::lowest() &&  // NOLINT(*-expression)
              value <= std::numeric_limits<Narrow>::max() && static_cast<Narrow>(value) == value);
    };
    std::ranges::all_of(values, fits)
        ? add(name, types.first, std::vector<Narrow>(values.begin(), values.end()))
        : add(name, types.second, values);
  }

  void write(const fs::path& path, IdText id_text) const {
    std::vector<TensorEntry> entries;
    entries.reserve(tensors_.size());
    for (const auto& [name, tensor] : tensors_) entries.push_back(tensor.first);
    // The widest types come first, so that each starts at a multiple of its size.
    std::ranges::stable_sort(entries, std::greater(),
                             [](const auto& entry) { return size_of(entry.type); });
    const File file = File::create(path);
    const std::string header = safetensors_header(
        entries, {{"tbe_samples", kShardVersion}, {kShardIdText, name_of(id_text)}});
    file.write(0, header);
    int64_t offset = std::ssize(header);
    for (const TensorEntry& entry : entries) {
      const std::string& bytes = tensors_.at(entry.name).second;
      file.write(std::exchange(offset, offset + std::ssize(bytes)), bytes);
    }
    file.sync();
  }

 private:
  std::map<std::string, std::pair<TensorEntry, std::string>> tensors_;
};

// Keeps hashes and not rows, so that the tables' sizes may change later.
class ShardWriter {
 public:
  ShardWriter(const Job& job, fs::path folder)
      : job_(job),
        folder_(std::move(folder)),
        dense_(job.data.dense.size()),
        inputs_(Batcher(job).inputs()) {}

  int64_t bytes() const { return 8 * values_; }
  int64_t shards() const { return shards_; }

  void add(const TextRow& row, const Columns& columns) {
    try {
      labels_.push_back(static_cast<uint8_t>(row.label()));
      for (size_t d = 0; d < dense_.size(); ++d) dense_[d].push_back(row.number(columns.dense[d]));
      for (size_t f = 0; f < inputs_.size(); ++f) add_bag(row, columns.features[f], inputs_[f]);
    } catch (const BadRow&) {
      keep_whole_samples();
      throw;
    }
    ++samples_;
    values_ += std::ssize(dense_) + std::ssize(inputs_);
  }

  void flush() {
    if (samples_ == 0) return;
    TensorWriter tensors;
    tensors.add("label", Dtype::kU8, labels_);
    for (size_t d = 0; d < dense_.size(); ++d)
      tensors.add_narrowest<float>("dense." + job_.data.dense[d], {Dtype::kF32, Dtype::kF64},
                                   dense_[d]);
    std::map<std::string, std::vector<int64_t>> offsets_of;
    for (const Input& input : inputs_) {
      input.table->ids != Ids::kIndex
          ? tensors.add("hashes." + input.column, Dtype::kU64, input.ids)
          : tensors.add_narrowest<int32_t>("ids." + input.column, {Dtype::kI32, Dtype::kI64},
                                           input.ids);
      std::vector<int64_t> offsets = {0};
      offsets.insert(offsets.end(), input.ends.begin(), input.ends.end());
      if (offsets_of.emplace(input.column, offsets).first->second != offsets) {
        throw InputError(
            "column " + quote(input.column) +
            " gives two tables different bags, and a sample shard holds one for each column: they "
            "differ in their separator, or only one of them takes NA for an id");
      }
      if (std::ranges::adjacent_find(offsets, [](int64_t a, int64_t b) { return b != a + 1; }) !=
          offsets.end())
        tensors.add_narrowest<int32_t>("offsets." + input.column, {Dtype::kI32, Dtype::kI64},
                                       offsets);
    }
    tensors.write(folder_ / fmt::format("part-{:06}.safetensors", shards_++),
                  job_.data.rules.id_text);
    samples_ = values_ = 0;
    keep_whole_samples();
  }

 private:
  void add_bag(const TextRow& row, size_t column, Input& input) {
    row.for_ids(column, input, [&](std::string_view id) {
      ++values_;
      if (input.table->ids != Ids::kIndex) {
        input.ids.push_back(static_cast<int64_t>(hash_id(id)));
      } else if (const std::optional<int64_t> index = row.index(column, id, input)) {
        input.ids.push_back(*index);
      }
    });
    input.end_bag();
  }

  void keep_whole_samples() {
    labels_.resize(samples_);
    for (std::vector<double>& values : dense_) values.resize(samples_);
    for (Input& input : inputs_) {
      input.ends.resize(samples_);
      input.ids.resize(samples_ == 0 ? 0 : input.ends.back());
    }
  }

  const Job& job_;
  fs::path folder_;
  int64_t shards_ = 0;
  int64_t samples_ = 0;
  int64_t values_ = 0;
  std::vector<uint8_t> labels_;
  std::vector<std::vector<double>> dense_;
  std::vector<Input> inputs_;
};

void convert_files(const Job& job, const std::vector<std::string>& files, const char* key,
                   const fs::path& folder, int64_t shard_bytes, Converted& done) {
  make_folders(folder);
  ShardWriter writer(job, folder);
  Skipped skipped;
  for (const std::string& path : files) {
    if (is_safetensors(path)) throw InputError(printable(path) + " is a sample shard already");
    const Columns columns = find_columns(job, {}, path);
    for (Records records = open_samples(path, columns); records.next();) {
      try {
        writer.add(TextRow(records, columns), columns);
        ++done.samples;
      } catch (const BadRow& bad) {
        if (job.data.bad_rows == BadRows::kError) throw;
        skipped.add(bad, records.lines());
      }
      if (writer.bytes() >= shard_bytes) writer.flush();
    }
  }
  writer.flush();
  if (writer.shards() == 0) skipped.refuse_no_samples(key, files.front(), files.size() > 1);
  sync_folder(folder);
  done.shards += writer.shards();
  if (skipped.rows > 0) done.warnings.push_back(skipped.report(key));
}

}  // namespace

Converted convert(const Job& job, const fs::path& folder, int64_t shard_bytes) {
  if (job.data.train.empty()) throw ConfigError("data.train is missing: name the files to read");
  if (folder.empty()) throw ConfigError("--out needs a folder");
  const fs::path whole = (fs::weakly_canonical(fs::absolute(folder)) / "").parent_path();
  for (const std::vector<std::string>& paths : {job.data.train, job.data.eval}) {
    for (const std::string& path : paths) {
      if (!whole.string().starts_with((fs::weakly_canonical(path) / "").string())) continue;
      throw InputError(fmt::format(
          "the sample shards would become part of the data in {}: give --out a folder outside it",
          quote(path)));
    }
  }
  const std::vector<std::string> train = list_files(job.data.train, job.data.rules.order);
  const std::vector<std::string> eval = list_files(job.data.eval, job.data.rules.order);

  Job converted = job;
  converted.data.train = {"."};
  if (!eval.empty()) converted.data.eval = {kEvalFolder};
  converted.data.bad_rows = BadRows::kError;
  Converted done{.job_file = folder / kJobFile};
  OutputFolder output(folder);
  convert_files(job, train, "data.train", output.contents(), shard_bytes, done);
  if (!eval.empty())
    convert_files(job, eval, "data.eval", output.contents() / kEvalFolder, shard_bytes, done);
  write_new_file(output.contents() / kJobFile, to_toml(converted));
  output.commit();
  return done;
}

}  // namespace tbe
