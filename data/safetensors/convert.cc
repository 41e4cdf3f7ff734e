#include "data/safetensors/convert.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/output.h"
#include "config/names.h"
#include "config/write.h"
#include "data/cursor.h"
#include "data/safetensors/sample_shard.h"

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

void add_bags(const IdInput& input, std::map<std::string, std::vector<int64_t>>& offsets_of,
              TensorWriter& tensors) {
  input.rows_of == nullptr ? tensors.add("hashes." + input.column, Dtype::kU64, input.ids)
                           : tensors.add_narrowest<int32_t>("ids." + input.column,
                                                            {Dtype::kI32, Dtype::kI64}, input.ids);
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
    tensors.add_narrowest<int32_t>("offsets." + input.column, {Dtype::kI32, Dtype::kI64}, offsets);
}

// It keeps hashes and not rows, and numbers as they are, so that the job may still change.
void write_shard(const Job& job, const Inputs& inputs, const fs::path& path) {
  TensorWriter tensors;
  const auto add_numbers = [&](const std::string& name, const std::vector<double>& values) {
    tensors.add_narrowest<float>(name, {Dtype::kF32, Dtype::kF64}, values);
  };
  job.data.label_threshold
      ? add_numbers("label", inputs.labels)
      : tensors.add("label", Dtype::kU8,
                    std::vector<uint8_t>(inputs.labels.begin(), inputs.labels.end()));
  std::map<std::string, std::string> format_of_column;
  for (const NumberInput& input : inputs.numbers) {
    if (format_of_column.emplace(input.column, input.time_format).first->second !=
        input.time_format)
      throw InputError("column " + quote(input.column) +
                       " is read in two formats, and a sample shard holds one for each column");
    add_numbers("dense." + input.column, input.values);
  }
  std::map<std::string, std::vector<int64_t>> offsets_of;
  for (const IdInput& input : inputs.bags) add_bags(input, offsets_of, tensors);
  tensors.write(path, job.data.rules.id_text);
}

int64_t bytes_of(const Inputs& inputs) {
  size_t values = inputs.count() * (inputs.numbers.size() + inputs.bags.size());
  for (const IdInput& input : inputs.bags) values += input.ids.size();
  return static_cast<int64_t>(values * sizeof(int64_t));
}

void convert_files(const Job& job, const FileList& files, const char* key, const fs::path& folder,
                   int64_t shard_bytes, Converted& done) {
  for (const ListedFile& file : files) {
    if (is_safetensors(file.path))
      throw InputError(printable(file.path) + " is a sample shard already");
  }
  const Dataset data = open_files(job, files, key);
  make_folders(folder);
  Cursor cursor(job, data, false, [] {});
  Inputs inputs(job);
  const int64_t run = std::clamp<int64_t>(shard_bytes >> 18, 1, Cursor::kLongestRun);
  std::vector<int64_t> samples;
  for (int64_t next = 0, shards = 0; next < data.size();) {
    samples.resize(std::min(run, data.size() - next));
    for (int64_t& sample : samples) sample = next++;
    cursor.add_to(inputs, samples);
    if (bytes_of(inputs) < shard_bytes && next < data.size()) continue;
    write_shard(job, inputs, folder / fmt::format("part-{:06}.safetensors", shards++));
    inputs.clear();
    ++done.shards;
  }
  sync_folder(folder);
  done.samples += data.size();
  std::ranges::copy(data.warnings, std::back_inserter(done.warnings));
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
  const FileList train = list_data(job, job.data.train, "data.train");
  const FileList eval =
      job.data.eval.empty() ? FileList() : list_data(job, job.data.eval, "data.eval");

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
