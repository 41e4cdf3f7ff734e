#include "data/safetensors/sample_shard.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "config/id_text.h"
#include "config/names.h"

namespace tbe {
namespace {

struct SampleShardFile final : DataFile {
  void count(Counting& counting) override;
  nlohmann::json notes() const override { return {}; }
  void take_notes(const nlohmann::json& /*notes*/) override {}

  std::unique_ptr<Source> open(const Job& job, const Wanted& wanted,
                               const OnRead& /*on_read*/) const override {
    auto shard = std::make_unique<SampleShard>(listed.path, job, wanted, begin);
    if (shard->size() != samples || shard->spot_check() != spot_check)
      refuse_changed_file(listed.path);
    return shard;
  }
  bool is_mapped() const override { return true; }
};

void SampleShardFile::count(Counting& counting) {
  const DataConfig& config = counting.job.data;
  const SampleShard shard(listed.path, counting.job, counting.wanted);
  listed = {listed.path};
  samples = shard.size();
  signature = own_signature;
  hashes.first = hashes.all = spot_check = shard.spot_check();
  if (config.bad_rows == BadRows::kSkip)
    counting.warnings["bad rows"] =
        fmt::format("data.bad_rows has no effect on the sample shards of {}", counting.key);
  if (shard.id_text().value_or(config.rules.id_text) != config.rules.id_text) {
    counting.warnings["hashes"] = fmt::format(
        R"(the ids of {} were not hashed with data.id_text = "{}", so some may reach other rows )"
        "than their text would: convert the text again with this job",
        printable(listed.path), name_of(config.rules.id_text));
  }
}

}  // namespace

std::shared_ptr<DataFile> make_sample_shard_file() { return std::make_shared<SampleShardFile>(); }

SampleShard::SampleShard(const std::string& path, const Job& job, const Wanted& wanted,
                         int64_t first)
    : file_(path), first_(first), rules_(job.data, wanted) {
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
    for (int64_t sample = 0; sample < seen && rules_.negative.see(labels.number(sample));) ++sample;
  }
  const Inputs inputs(job);
  const auto lacks = [&](const Input& input, const char* prefix) {
    return input.goes_with_label && !wanted.label && !file_.has(prefix + input.column);
  };
  for (const NumberInput& input : inputs.numbers) {
    numbers_.emplace_back();
    if (!lacks(input, "dense.")) numbers_.back() = column("dense." + input.column, input.key);
  }
  bool has_hashes = false;
  for (const IdInput& input : inputs.bags) {
    bags_.emplace_back();
    if (lacks(input, "ids.") && lacks(input, "hashes.")) continue;
    has_hashes = bags_.back().emplace(bags_of(input)).hashed || has_hashes;
  }
  group_ = inputs.group;
  // `tbe convert` wrote no such entry while there was only the literal rule.
  if (!file_.metadata("tbe_samples").empty() && has_hashes)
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

SampleShard::MappedBags SampleShard::bags_of(const IdInput& input) {
  const std::string& name = input.column;
  const std::string& key = input.key;
  MappedBags bags{.values = {},
                  .offsets = {},
                  .hashed = input.rows_of == nullptr && file_.has("hashes." + name)};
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
  for (size_t i = 0; i < bags_.size(); ++i) {
    const std::optional<MappedBags>& bags = bags_[i];
    if (!bags || i == group_) continue;
    const auto bytes = std::min<int64_t>(64, bags->values.size * size_of(bags->values.type));
    all = XXH3_64bits_withSeed(bags->values.data, bytes, all);
  }
  return all;
}

// Shuffled samples miss the cache. Asking for all columns first lets the misses overlap.
void SampleShard::prefetch(std::span<const int64_t> samples) const {
  const auto fetch = [&](const MappedTensor& tensor) {
    for (const int64_t sample : samples) tensor.prefetch(sample - first_);
  };
  for (const std::optional<MappedBags>& bags : bags_) {
    if (bags) fetch(bags->offsets ? *bags->offsets : bags->values);
  }
  for (const std::optional<MappedTensor>& tensor : numbers_) {
    if (tensor) fetch(*tensor);
  }
  for (const std::optional<MappedBags>& bags : bags_) {
    if (!bags || !bags->offsets) continue;
    const MappedTensor& values = bags->values;
    const MappedTensor& offsets = *bags->offsets;
    for (const int64_t sample : samples)
      values.prefetch(std::clamp<int64_t>(offsets.integer(sample - first_), 0, values.size));
  }
}

[[gnu::flatten]] void SampleShard::add_to(Inputs& inputs, std::span<const int64_t> samples) {
  if (samples.size() == 1 || samples.back() - samples.front() >= std::ssize(samples))
    prefetch(samples);
  const auto add_numbers = [&](const std::optional<MappedTensor>& tensor,
                               std::vector<double>& values, const auto& checked) {
    if (!tensor) return values.resize(values.size() + samples.size(), NAN);
    for (const int64_t sample : samples) {
      try {
        values.push_back(checked(tensor->number(sample - first_)));
      } catch (const BadCell& bad) {
        fail(*tensor, sample - first_, bad.what());
      }
    }
  };
  add_numbers(label_, inputs.labels, [&](double label) { return rules_.checked_label(label); });
  for (size_t i = 0; i < numbers_.size(); ++i) {
    NumberInput& input = inputs.numbers[i];
    add_numbers(numbers_[i], input.values,
                [&](double value) { return rules_.checked(value, input); });
  }
  for (size_t i = 0; i < bags_.size(); ++i) {
    const std::optional<MappedBags>& bags = bags_[i];
    for (const int64_t sample : samples) {
      if (bags) add_bag(*bags, sample - first_, inputs.bags[i]);
      inputs.bags[i].end_bag();
    }
  }
  for (size_t i = 0; i < samples.size() && !inputs.crosses.empty(); ++i) {
    if (const std::string problem = inputs.crowding_of(inputs.count() + i); !problem.empty())
      file_.refuse(fmt::format("sample {}: {}", samples[i] - first_, problem));
  }
  inputs.origins.insert(inputs.origins.end(), samples.begin(), samples.end());
}

void SampleShard::add_bag(const MappedBags& bags, int64_t sample, IdInput& input) const {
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
    } else if (input.rows_of == nullptr) {
      const fmt::format_int text = bags.values.type == Dtype::kU64
                                       ? fmt::format_int(static_cast<uint64_t>(id))
                                       : fmt::format_int(id);
      input.add_hash(hash_id({text.data(), text.size()}));
    } else {
      if (input.refuses(id)) fail(bags.values, sample, input.refusal(id));
      input.ids.push_back(id);
    }
  }
}

[[gnu::noinline]] void SampleShard::fail(const MappedTensor& tensor, int64_t sample,
                                         const std::string& problem) const {
  file_.refuse(fmt::format("sample {} of {}: {}", sample, quote(tensor.name), problem));
}

}  // namespace tbe
