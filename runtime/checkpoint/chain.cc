#include "runtime/checkpoint/chain.h"

#include <fmt/format.h>

#include <cstring>
#include <utility>

#include "base/text.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// Whether an array of the layer below is the one that `array` patches.
bool can_patch(const StoredArray& array, const StoredArray& below) {
  const bool has_keys = array.patch.value().has_keys();
  TablePlan plan = below.plan;
  if (has_keys) plan.rows = array.plan.rows;
  return array.type == below.type && array.plan == plan &&
         (has_keys ? !below.shard_rows.empty() : array.shard_rows == below.shard_rows) &&
         (!below.patch || below.patch->keys == array.patch.value().keys);
}

void check_patches(const Manifest& upper, const Manifest& lower, const fs::path& file) {
  if (upper.ranks() != lower.ranks()) report_damage(file, "it is of other ranks than its layers");
  for (const StoredArray& array : upper.arrays) {
    if (!array.patch) continue;
    if (const int64_t below = lower.find(array.name);
        below < 0 || !can_patch(array, lower.arrays[below]))
      report_damage(file, quote(array.name) + " does not fit the layer below");
  }
}

template <class T>
void check_order(const std::vector<T>& list, const fs::path& file) {
  if (std::ranges::adjacent_find(list, std::greater_equal()) != list.end())
    report_damage(file, "a list of its rows is out of order");
}

void add_to_ages(std::span<char> ages, int64_t updates) {
  for (size_t at = 0; at < ages.size() && updates > 0; at += sizeof(int32_t)) {
    int32_t age = 0;
    std::memcpy(&age, &ages[at], sizeof(age));
    age = static_cast<int32_t>(std::min<int64_t>(age + updates, INT32_MAX));
    std::memcpy(&ages[at], &age, sizeof(age));
  }
}

}  // namespace

std::vector<std::string> names_by_layer(const Manifest& manifest, const std::string& name) {
  std::vector<std::string> names(manifest.layers.size() + 1, name);
  for (size_t layer = 0; layer < manifest.layers.size(); ++layer)
    names[layer].insert(0, layer_prefix(layer));
  return names;
}

Checkpoint open_checkpoint(const fs::path& path, Manifest manifest) {
  Checkpoint checkpoint{path, std::move(manifest)};
  const std::vector<uint64_t>& expected = checkpoint.manifest.layers;
  const std::vector<std::string> names = names_by_layer(checkpoint.manifest, kManifestName);
  Manifest lower{.files = checkpoint.manifest.files};
  for (size_t layer = 0; layer < expected.size(); ++layer) {
    const fs::path file = path / names[layer];
    std::optional<std::string> text = read_text(file);
    if (!text) report_damage(file, "it is missing");
    Manifest upper = parse_manifest(std::move(*text), path, layer_prefix(layer));
    if (upper.checksum != expected[layer] ||
        !std::ranges::equal(upper.layers, std::span(expected).first(layer)))
      report_damage(file, "it is of another save than the one that belongs there");
    check_patches(upper, lower, file);
    checkpoint.layers.push_back(upper.as_stored());
    lower = std::move(upper);
  }
  check_patches(checkpoint.manifest, lower, path / kManifestName);
  checkpoint.layers.push_back(checkpoint.manifest.as_stored());
  return checkpoint;
}

Checkpoint open_checkpoint(const fs::path& path) {
  return open_checkpoint(path, read_manifest(path));
}

ChainReader::ChainReader(const Checkpoint& checkpoint, int rank)
    : checkpoint_(checkpoint), rank_(rank) {
  const std::vector<std::string> names = names_by_layer(checkpoint.manifest, rank_file_name(rank));
  files_.reserve(names.size());
  for (size_t layer = 0; layer < names.size(); ++layer)
    files_.emplace_back(checkpoint.path / names[layer], checkpoint.layers.at(layer), rank);
}

std::vector<ChainReader::Source> ChainReader::sources_of(size_t index) const {
  std::vector<Source> sources = {{&files_.back(), index}};
  for (size_t layer = files_.size() - 1; files_[layer].array(index).patch;) {
    index = checkpoint_.layers[--layer].find(sources.back().file->array(index).name);
    sources.push_back({&files_[layer], index});
  }
  std::ranges::reverse(sources);
  return sources;
}

template <class T>
std::vector<T> ChainReader::read_list(Source beside, const std::string& name) const {
  const int64_t index = checkpoint_.layers[beside.file - files_.data()].find(name);
  if (index < 0 || beside.file->array(index).row_bytes() != sizeof(T))
    report_damage(beside.file->path(), "it lacks " + quote(name));
  std::vector<T> list = beside.file->read_all<T>(index);
  check_order(list, beside.file->path());
  return list;
}

ChainReader::Overlay ChainReader::place_rows(std::span<const Source> sources) const {
  const int64_t rows = sources.front().file->rows_of(sources.front().array);
  Overlay overlay(1);
  for (const Source& source : sources.subspan(1)) {
    const Patch& patch = source.file->array(source.array).patch.value();
    const Places& places = overlay.emplace_back(read_list<uint32_t>(source, patch.changed));
    if (!places.rows.empty() && places.rows.back() >= rows)
      report_damage(source.file->path(), quote(patch.changed) + " names a row that is not there");
  }
  return overlay;
}

// A key that has left and come back has a row in a later layer too, which is copied over the first.
ChainReader::Overlay ChainReader::place_keys(size_t index, std::span<const Source> sources) const {
  const StoredArray& latest = array(index);
  std::vector<std::vector<int64_t>> lists = {
      read_list<int64_t>(sources.front(), latest.patch.value().keys)};
  // The base is merged with only once, since it is far longer than the patches.
  std::vector<int64_t> added;
  std::vector<int64_t> all_left;
  const auto without = [](const std::vector<int64_t>& keys, const std::vector<int64_t>& others) {
    std::vector<int64_t> rest;
    std::ranges::set_difference(keys, others, std::back_inserter(rest));
    return rest;
  };
  const auto with = [](const std::vector<int64_t>& keys, const std::vector<int64_t>& others) {
    std::vector<int64_t> all;
    all.reserve(keys.size() + others.size());
    std::ranges::set_union(keys, others, std::back_inserter(all));
    return all;
  };
  for (const Source& source : sources.subspan(1)) {
    const Patch& patch = source.file->array(source.array).patch.value();
    const std::vector<int64_t> left = read_list<int64_t>(source, patch.left);
    added =
        with(without(added, left), lists.emplace_back(read_list<int64_t>(source, patch.changed)));
    all_left = with(all_left, left);
  }
  const std::vector<int64_t> keys = with(without(lists.front(), all_left), added);
  if (std::ssize(keys) != latest.rows_of(shard_of(index)))
    report_damage(files_.back().path(), "its layers do not have the keys of " + quote(latest.name));

  Overlay overlay(lists.size());
  for (size_t layer = 0; layer < lists.size(); ++layer) {
    auto place = keys.begin();
    for (const int64_t key : lists[layer]) {
      place = layer == 0 ? std::find_if(place, keys.end(), [=](int64_t k) { return k >= key; })
                         : std::lower_bound(place, keys.end(), key);
      overlay[layer].rows.push_back(place - keys.begin());
      overlay[layer].gone.push_back(place == keys.end() || *place != key);
    }
  }
  return overlay;
}

std::shared_ptr<const ChainReader::Overlay> ChainReader::overlay_of(
    size_t index, std::span<const Source> sources) const {
  const StoredArray& latest = array(index);
  const bool has_keys = latest.patch.value().has_keys();
  std::string name =
      fmt::format("{} {}", latest.rows_of(shard_of(index)), latest.patch.value().keys);
  for (const Source& source : sources.subspan(1)) {
    const Patch& patch = source.file->array(source.array).patch.value();
    name += fmt::format("\n{}\n{}", patch.changed, patch.left);
  }
  const std::scoped_lock lock(mutex_);
  if (name != overlay_name_) {
    overlay_name_.clear();
    overlay_.reset();
    overlay_ =
        std::make_shared<Overlay>(has_keys ? place_keys(index, sources) : place_rows(sources));
    overlay_name_ = name;
  }
  for (size_t layer = has_keys ? 0 : 1; layer < sources.size(); ++layer) {
    const auto [file, stored] = sources[layer];
    if (std::ssize((*overlay_)[layer].rows) != file->rows_of(stored))
      report_damage(file->path(), quote(latest.name) + " does not fit its keys");
  }
  return overlay_;
}

void ChainReader::read_source(Source source, int64_t first, int64_t count, char* to) const {
  is_verified_ ? source.file->read_verified(source.array, first, count, to)
               : source.file->read(source.array, first, count, to);
}

void ChainReader::read(size_t index, int64_t first, int64_t count, char* to) const {
  const std::optional<Patch>& patch = array(index).patch;
  if (count == 0) return;
  if (!patch) return read_source({&files_.back(), index}, first, count, to);
  const std::vector<Source> sources = sources_of(index);
  const std::shared_ptr<const Overlay> overlay = overlay_of(index, sources);
  const int64_t row_bytes = array(index).row_bytes(shard_of(index));
  std::vector<char> buffer;
  if (!patch->has_keys()) read_source(sources.front(), first, count, to);
  for (size_t layer = 0; layer < sources.size(); ++layer) {
    if (const std::optional<Patch>& own = sources[layer].file->array(sources[layer].array).patch)
      add_to_ages({to, static_cast<size_t>(count * row_bytes)}, own->aged);
    const auto& [rows, gone] = (*overlay)[layer];
    const int64_t begin = std::ranges::lower_bound(rows, first) - rows.begin();
    const int64_t end = std::ranges::lower_bound(rows, first + count) - rows.begin();
    if (begin == end) continue;
    buffer.resize((end - begin) * row_bytes);
    read_source(sources[layer], begin, end - begin, buffer.data());
    for (int64_t i = begin; i < end; ++i) {
      if (gone.empty() || !gone[i])
        std::copy_n(&buffer[(i - begin) * row_bytes], row_bytes,
                    to + (rows[i] - first) * row_bytes);
    }
  }
}

void ChainReader::read_ahead(RankLayout::Chunk first, int64_t chunks) const {
  const Source base = sources_of(first.array).front();
  base.file->read_ahead({base.array, first.index}, chunks);
}

void ChainReader::verify(const std::function<void()>& progress) {
  for (const RankReader& file : files_) file.verify(progress);
  for (size_t index = 0; index < checkpoint_.manifest.arrays.size(); ++index) {
    if (!array(index).patch || shard_of(index) < 0) continue;
    overlay_of(index, sources_of(index));
    progress();
  }
  is_verified_ = true;
}

std::vector<float> read_floats(const Checkpoint& checkpoint, const std::string& name,
                               int64_t count) {
  const Manifest& stored = checkpoint.layers.back();
  const int64_t index = stored.find(name);
  const StoredArray* array = index < 0 ? nullptr : &stored.arrays[index];
  if (array == nullptr || array->type != Dtype::kF32 || array->patch ||
      array->plan.shard_count() != 1 || array->plan.rows * array->plan.columns != count)
    report_damage(checkpoint.path / kManifestName, quote(name) + " does not fit its model");
  const int rank = array->plan.owner_of(0);
  return RankReader(checkpoint.path / rank_file_name(rank), stored, rank).read_all<float>(index);
}

ChainReaders open_files_of(const Checkpoint& checkpoint) {
  allow_many_files();
  ChainReaders files(checkpoint.manifest.ranks());
  for (int rank = 0; rank < checkpoint.manifest.ranks(); ++rank)
    files[rank] = std::make_unique<ChainReader>(checkpoint, rank);
  return files;
}

ChainReaders open_verified(const Checkpoint& checkpoint) {
  ChainReaders files = open_files_of(checkpoint);
  for (const std::unique_ptr<ChainReader>& file : files) file->verify();
  return files;
}

std::span<const char> RowReader::take(int64_t rows) {
  const StoredArray& array = file_.array(array_);
  const size_t bytes = rows * array.row_bytes();
  buffer_.erase(buffer_.begin(),
                buffer_.begin() + static_cast<ptrdiff_t>(std::exchange(taken_, bytes)));
  for (; buffer_.size() < bytes; ++next_chunk_) {
    const size_t start = buffer_.size();
    const int64_t count = array.rows_in(file_.shard_of(array_), next_chunk_);
    buffer_.resize(start + count * array.row_bytes());
    file_.read(array_, next_chunk_ * array.chunk_rows, count, buffer_.data() + start);
  }
  return {buffer_.data(), bytes};
}

}  // namespace tbe
