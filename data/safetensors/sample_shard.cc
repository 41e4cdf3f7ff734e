#include "data/safetensors/sample_shard.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "base/text.h"
#include "config/id_text.h"
#include "config/names.h"
#include "config/validate.h"
#include "data/text/byte_stream.h"

namespace tbe {
namespace {

struct SampleShardFile final : DataFile {
  std::unique_ptr<Source> open(const Job& job, const Wanted& wanted,
                               const OnRead& /*on_read*/) const override {
    auto shard = std::make_unique<SampleShard>(listed.path, job, wanted, begin);
    if (shard->size() != end - begin) refuse_changed_file(listed.path);
    return shard;
  }
  bool can_shuffle() const override { return true; }
  void check_unchanged() const override {
    const uint64_t now = signature_of(listed.path);
    if (now != signature) refuse_changed_file(listed.path, now == 0 ? "gone" : "changed");
  }
};

}  // namespace

std::shared_ptr<DataFile> count_sample_shard(const ListedFile& listed, Counting& counting) {
  const DataConfig& config = counting.job.data;
  const auto file = std::make_shared<SampleShardFile>();
  file->listed.path = listed.path;
  file->signature = signature_of(listed.path);
  const SampleShard shard(listed.path, counting.job, counting.wanted);
  file->begin = counting.samples;
  file->end = file->begin + shard.size();
  file->contents = file->spot_check = shard.spot_check();
  if (config.bad_rows == BadRows::kSkip)
    counting.warnings["bad rows"] =
        fmt::format("data.bad_rows has no effect on the sample shards of {}", counting.key);
  if (shard.id_text().value_or(config.rules.id_text) != config.rules.id_text) {
    counting.warnings["hashes"] = fmt::format(
        R"(the ids of {} were not hashed with data.id_text = "{}", so some may reach other rows )"
        "than their text would: convert the text again with this job",
        printable(listed.path), name_of(config.rules.id_text));
  }
  return file;
}

SampleShard::SampleShard(const std::string& path, const Job& job, const Wanted& wanted,
                         int64_t first)
    : file_(path), first_(first), needs_label_(wanted.label) {
  if (const std::string version = file_.metadata("tbe_samples");
      !version.empty() && version != kShardVersion) {
    file_.refuse(fmt::format("it has format version {}, and this version of tbe reads {}",
                             quote(version), kShardVersion));
  }
  if (!wanted.keys.empty())
    file_.refuse("a sample shard has no text for --keep: score the text file");
  if (wanted.label || file_.has("label")) {
    const MappedTensor& labels = label_.emplace(column("label", "training"));
    const int64_t seen = std::min<int64_t>(size_, NegativeLabel::kFirstLabels);
    for (int64_t sample = 0; sample < seen && negative_.see(labels.number(sample));) ++sample;
  }
  for (const std::string& name : job.data.dense)
    dense_.push_back(column("dense." + name, "data.dense"));
  for (const TableConfig& table : job.embeddings.tables) {
    for (const std::string& name : features_of(table)) features_.push_back(bags_of(name, table));
  }
  // `tbe convert` wrote no such entry while there was only the literal rule.
  if (!file_.metadata("tbe_samples").empty() && std::ranges::any_of(features_, &Bags::hashed))
    id_text_ = parse_name<IdText>(file_.metadata(kShardIdText)).value_or(IdText::kLiteral);
  file_.drop_header();
}

MappedTensor SampleShard::column(const std::string& name, const std::string& key, int64_t extra) {
  MappedTensor tensor = file_.get(name, key);
  if (size_ < 0) size_ = std::max<int64_t>(0, tensor.size - extra);
  if (tensor.size != size_ + extra) {
    file_.refuse(fmt::format("{} has {} values, and needs {} for {}", quote(name), tensor.size,
                             size_ + extra, counted(size_, "sample")));
  }
  return tensor;
}

SampleShard::Bags SampleShard::bags_of(const std::string& name, const TableConfig& table) {
  const std::string key = "tables." + table.name + ".features";
  Bags bags{.values = {},
            .offsets = {},
            .hashed = table.ids != Ids::kIndex && file_.has("hashes." + name)};
  const std::string values = (bags.hashed ? "hashes." : "ids.") + name;
  if (file_.has("offsets." + name)) bags.offsets = column("offsets." + name, key, 1);
  bags.values = bags.offsets ? file_.get(values, key) : column(values, key);
  for (const MappedTensor& tensor : {bags.values, bags.offsets.value_or(bags.values)}) {
    if (!tensor.holds_integers()) file_.refuse(quote(tensor.name) + " must hold integers");
  }
  if (bags.hashed && size_of(bags.values.type) != sizeof(uint64_t))
    file_.refuse(quote(values) + " must have 64 bits");
  if (bags.offsets &&
      (bags.offsets->integer(0) != 0 || bags.offsets->integer(size_) != bags.values.size)) {
    file_.refuse(fmt::format("{} must rise from 0 to {}, the size of {}", quote(bags.offsets->name),
                             bags.values.size, quote(values)));
  }
  return bags;
}

uint64_t SampleShard::spot_check() const {
  uint64_t all = size_;
  for (const Bags& bags : features_) {
    const auto bytes = std::min<int64_t>(64, bags.values.size * size_of(bags.values.type));
    all = XXH3_64bits_withSeed(bags.values.data, bytes, all);
  }
  return all;
}

float SampleShard::label_of(int64_t sample) const {
  const double label = label_ ? label_->number(sample) : NAN;
  // This is true of all but -1, 0 and 1. A branch on which it is could not be predicted.
  if (label_ && std::abs(label) - label * label != 0 && (needs_label_ || !std::isnan(label)))
    fail(*label_, sample, fmt::format("{} is not a label, 0 or 1", label));
  if (label_ && negative_.refuses(label)) fail(*label_, sample, NegativeLabel::kRefusal);
  return label == -1 ? 0 : static_cast<float>(label);
}

[[gnu::flatten]] void SampleShard::add_to(Batcher& batcher, std::span<const int64_t> samples) {
  const auto for_samples = [&](const auto& take) {
    for (const int64_t sample : samples) take(sample - first_);
  };
  // Shuffled samples miss the cache. Asking for all columns first lets the misses overlap.
  if (samples.size() == 1 || samples.back() - samples.front() >= std::ssize(samples)) {
    for (const Bags& bags : features_)
      for_samples(
          [&](int64_t sample) { (bags.offsets ? *bags.offsets : bags.values).prefetch(sample); });
    for (const MappedTensor& tensor : dense_)
      for_samples([&](int64_t sample) { tensor.prefetch(sample); });
    for (const Bags& bags : features_) {
      if (!bags.offsets) continue;
      for_samples([&](int64_t sample) {
        bags.values.prefetch(
            std::clamp<int64_t>(bags.offsets->integer(sample), 0, bags.values.size));
      });
    }
  }
  for (const int64_t sample : samples) batcher.add_origin(sample);
  for_samples([&](int64_t sample) { batcher.add_label(label_of(sample)); });
  for (size_t d = 0; d < dense_.size(); ++d) {
    for_samples([&](int64_t sample) {
      const double value = dense_[d].number(sample);
      batcher.add_number(d, std::isinf(value) ? NAN : value);
    });
  }
  for (size_t f = 0; f < features_.size(); ++f)
    for_samples([&](int64_t sample) { add_bag(features_[f], sample, batcher.inputs()[f]); });
}

void SampleShard::add_bag(const Bags& bags, int64_t sample, Input& input) const {
  int64_t begin = sample;
  int64_t end = sample + 1;
  if (bags.offsets) {
    begin = bags.offsets->integer(sample);
    end = bags.offsets->integer(sample + 1);
    if (begin < 0 || end < begin || end > bags.values.size)
      fail(*bags.offsets, sample, fmt::format("a bag cannot go from {} to {}", begin, end));
    if (end - begin > kLargestBag)
      fail(*bags.offsets, sample, fmt::format("the bag has more than {} ids", kLargestBag));
  }
  for (int64_t at = begin; at < end; ++at) {
    const int64_t id = bags.values.integer(at);
    if (bags.hashed) {
      input.add_hash(id);
    } else if (input.table->ids != Ids::kIndex) {
      const fmt::format_int text = bags.values.type == Dtype::kU64
                                       ? fmt::format_int(static_cast<uint64_t>(id))
                                       : fmt::format_int(id);
      input.add_hash(hash_id({text.data(), text.size()}));
    } else {
      if (input.refuses(id)) fail(bags.values, sample, input.refusal(id));
      input.ids.push_back(id);
    }
  }
  input.end_bag();
}

[[gnu::noinline]] void SampleShard::fail(const MappedTensor& tensor, int64_t sample,
                                         const std::string& problem) const {
  file_.refuse(fmt::format("sample {} of {}: {}", sample, quote(tensor.name), problem));
}

}  // namespace tbe
