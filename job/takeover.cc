#include "job/takeover.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <unordered_map>

#include "base/text.h"
#include "config/validate.h"

namespace tbe {
namespace {

using InputNames = std::vector<std::string>;
using InputPlaces = std::vector<int64_t>;

InputPlaces places_in(const InputNames& there, const InputNames& here) {
  std::unordered_map<std::string_view, int64_t> index;
  for (int64_t i = 0; i < std::ssize(there); ++i) index.emplace(there[i], i);
  InputPlaces places;
  for (const std::string& name : here) places.push_back(index.contains(name) ? index[name] : -1);
  return places;
}

InputNames missing_from(const InputNames& there, const InputNames& here) {
  const InputPlaces places = places_in(there, here);
  InputNames missing;
  for (size_t i = 0; i < here.size(); ++i) {
    if (places[i] < 0) missing.push_back(here[i]);
  }
  return missing;
}

InputPlaces in_order(int64_t count) {
  InputPlaces places(count);
  std::iota(places.begin(), places.end(), 0);
  return places;
}

InputNames table_names(const Job& job) {
  InputNames names;
  for (const TableConfig& table : job.embeddings.tables) names.push_back(table.name);
  return names;
}

InputNames flagged_columns(const Job& job) {
  InputNames names = job.data.dense;
  std::erase_if(names, [&](const std::string& name) {
    return job.scaling_of(name) == nullptr || !job.scaling_of(name)->missing_flag;
  });
  return names;
}

InputNames bottom_inputs(const Job& job) {
  InputNames names;
  for (const std::string& column : job.data.dense) names.push_back("value " + column);
  for (const std::string& column : flagged_columns(job)) names.push_back("flag " + column);
  return names;
}

// The bottom MLP's output, and then each feature's vector.
InputNames vector_names(const Job& job, std::vector<int64_t>& starts) {
  const Architecture architecture(job);
  InputNames names(architecture.bottom_dim > 0 ? 1 : 0);
  starts.assign(names.size(), 0);
  starts.push_back(architecture.bottom_dim);
  for (const TableConfig& table : job.embeddings.tables) {
    for (const std::string& feature : features_of(table)) {
      names.push_back(fmt::format("{} {}{}", table.name.size(), table.name, feature));
      starts.push_back(starts.back() + table.dim);
    }
  }
  return names;
}

// The place of each input of the top MLP among the source's.
InputPlaces joined_places(const Job& source, const Job& job) {
  std::vector<int64_t> their_starts;
  std::vector<int64_t> starts;
  const InputPlaces vectors =
      places_in(vector_names(source, their_starts), vector_names(job, starts));
  InputPlaces places;
  for (size_t v = 0; v < vectors.size(); ++v) {
    for (int64_t c = 0; c < starts[v + 1] - starts[v]; ++c)
      places.push_back(vectors[v] < 0 ? -1 : their_starts[vectors[v]] + c);
  }
  const Architecture theirs(source);
  const Architecture own(job);
  for (const DotGroup& group : own.groups) {
    const auto their_group = std::ranges::find(theirs.groups, group.dim, &DotGroup::dim);
    InputPlaces members(group.members, -1);
    for (int64_t i = 0; i < group.members && their_group != theirs.groups.end(); ++i) {
      const std::span columns =
          std::span(theirs.member_columns).subspan(their_group->first_member, their_group->members);
      const auto found =
          std::ranges::find(columns, places[own.member_columns[group.first_member + i]]);
      if (found != columns.end()) members[i] = found - columns.begin();
    }
    for (int64_t i = 0; i < group.members; ++i) {
      for (int64_t j = 0; j < i; ++j) {
        const auto [low, high] = std::minmax(members[i], members[j]);
        places.push_back(low < 0 ? -1 : their_group->first_dot + high * (high - 1) / 2 + low);
      }
    }
  }
  return places;
}

// A table that reads as many other columns in place of some takes them for renamed ones.
void rename_features(Job& source, const Job& job, std::vector<std::string>& warnings) {
  for (TableConfig& theirs : source.embeddings.tables) {
    const auto own = std::ranges::find(job.embeddings.tables, theirs.name, &TableConfig::name);
    if (own == job.embeddings.tables.end()) continue;
    const InputNames added = missing_from(theirs.features, own->features);
    const InputNames gone = missing_from(own->features, theirs.features);
    for (size_t i = 0; i < added.size() && added.size() == gone.size(); ++i) {
      std::ranges::replace(theirs.features, gone[i], added[i]);
      warnings.push_back(fmt::format("table {} now reads {} in place of {}", quote(theirs.name),
                                     quote(added[i]), quote(gone[i])));
    }
  }
}

void describe_changes(const std::string& kind, const InputNames& there, const InputNames& here,
                      std::vector<std::string>& lines) {
  InputPlaces kept = places_in(there, here);
  std::erase(kept, -1);
  InputPlaces sorted = kept;
  std::ranges::sort(sorted);
  InputNames moved;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (kept[i] != sorted[i]) moved.push_back(there[kept[i]]);
  }
  for (auto [change, names] : {std::pair("new", missing_from(there, here)),
                               {"dropped", missing_from(here, there)},
                               {"reordered", moved}}) {
    for (std::string& name : names) name = quote(name);
    if (!names.empty())
      lines.push_back(fmt::format("{} {}: {}", change, kind, fmt::join(names, ", ")));
  }
}

}  // namespace

Takeover::Takeover(const Manifest& manifest, const Job& job)
    : source(SavedRun::of(manifest).model_of(manifest)) {
  const SavedRun saved = SavedRun::of(manifest);
  warnings = saved.check_can_take_over(manifest, job);
  Job earlier = saved.model_of(manifest);
  if (missing_from(table_names(earlier), table_names(job)).size() == job.embeddings.tables.size())
    throw ConfigError(
        "none of its tables has the name of one of this job's, so there is nothing to take over");
  rename_features(earlier, job, warnings);
  describe_changes("tables", table_names(earlier), table_names(job), changes);
  describe_changes("numeric columns", earlier.data.dense, job.data.dense, changes);
  describe_changes("missing flags", flagged_columns(earlier), flagged_columns(job), changes);
  for (const TableConfig& table : job.embeddings.tables) {
    const auto theirs =
        std::ranges::find(earlier.embeddings.tables, table.name, &TableConfig::name);
    if (theirs != earlier.embeddings.tables.end())
      describe_changes("features of table " + quote(table.name), theirs->features, table.features,
                       changes);
  }

  std::map<std::string, std::pair<Layer, int64_t>> their_layers;
  for (int64_t shapes = 0; const auto& [name, layer] : source.layers())
    their_layers[name] = {layer, std::exchange(shapes, shapes + (layer.has_biases ? 2 : 1))};
  const InputPlaces joined = joined_places(earlier, job);
  const Architecture own(job);
  places.assign(own.parameters, kFresh);
  for (const auto& [name, layer] : own.layers()) {
    if (!their_layers.contains(name)) {
      same_shapes.insert(same_shapes.end(), 2, -1);
      continue;
    }
    const auto [theirs, shape] = their_layers[name];
    const InputPlaces outputs = name.ends_with(".up") ? joined : in_order(layer.outputs);
    const InputPlaces inputs =
        name == "bottom.0" ? places_in(bottom_inputs(earlier), bottom_inputs(job))
        : name == "top.0" || name.ends_with(".down") ? joined
                                                     : in_order(layer.inputs);
    for (int64_t o = 0; o < layer.outputs; ++o) {
      if (outputs[o] < 0) continue;
      for (int64_t i = 0; i < layer.inputs; ++i) {
        places[layer.weights + o * layer.inputs + i] =
            inputs[i] < 0 ? kZero : theirs.weights + outputs[o] * theirs.inputs + inputs[i];
      }
      if (layer.has_biases) places[layer.biases() + o] = theirs.biases() + outputs[o];
    }
    const bool same_outputs = outputs == in_order(theirs.outputs);
    same_shapes.push_back(same_outputs && inputs == in_order(theirs.inputs) ? shape : -1);
    if (layer.has_biases) same_shapes.push_back(same_outputs ? shape + 1 : -1);
  }
}

}  // namespace tbe
