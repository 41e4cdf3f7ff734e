#include "dense/architecture.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "config/validate.h"
#include "tbe/error.h"

namespace tbe {
namespace {

std::vector<Layer> stack(int64_t inputs, std::vector<int64_t> widths, int64_t last,
                         int64_t& parameters) {
  widths.push_back(last);
  std::vector<Layer> layers;
  for (const int64_t outputs : widths) {
    layers.push_back({.inputs = inputs, .outputs = outputs, .weights = parameters});
    parameters += outputs * (inputs + 1);
    inputs = outputs;
  }
  return layers;
}

}  // namespace

Architecture::Architecture(const Job& job) {
  std::vector<int64_t> dims;
  std::map<int64_t, int64_t> uses;
  for (const TableConfig& table : job.embeddings.tables) {
    const int64_t features = std::ssize(features_of(table));
    dims.insert(dims.end(), features, table.dim);
    uses[table.dim] += features;
    pooled_dim += features * table.dim;
  }
  if (!job.data.dense.empty()) {
    bottom_dim = *std::ranges::max_element(dims, {}, [&](int64_t dim) { return uses[dim]; });
    if (job.model.bottom_dim > 0) bottom_dim = job.model.bottom_dim;
    bottom = stack(job.dense_inputs(), job.model.bottom, bottom_dim, parameters);
    dims.insert(dims.begin(), bottom_dim);
  }

  int64_t width = 0;
  std::map<int64_t, std::vector<int64_t>> columns_by_dim;
  for (const int64_t dim : dims) {
    columns_by_dim[dim].push_back(width);
    width += dim;
  }
  for (const auto& [dim, columns] : columns_by_dim) {
    const int64_t members = std::ssize(columns);
    if (members < 2 || job.model.type != ModelType::kDlrm) continue;
    groups.push_back({dim, members, std::ssize(member_columns), width});
    member_columns.insert(member_columns.end(), columns.begin(), columns.end());
    width += members * (members - 1) / 2;
  }
  if (width > INT32_MAX) {
    throw ConfigError(
        fmt::format("the features and their pairs give the top MLP {} inputs, and the limit is {}",
                    width, INT32_MAX));
  }
  for (int64_t i = 0; job.model.type == ModelType::kDcnV2 && i < job.model.cross_layers; ++i) {
    const int64_t rank = job.model.cross_rank;
    cross.push_back({{width, rank, false, false, parameters},
                     {rank, width, false, true, parameters + rank * width}});
    parameters += (2 * rank + 1) * width;
  }
  top = stack(width, job.model.top, 1, parameters);
  top.back().relu = false;
}

std::vector<std::pair<std::string, Layer>> Architecture::layers() const {
  std::vector<std::pair<std::string, Layer>> all;
  all.reserve(bottom.size() + 2 * cross.size() + top.size());
  for (size_t i = 0; i < bottom.size(); ++i)
    all.emplace_back(fmt::format("bottom.{}", i), bottom[i]);
  for (size_t i = 0; i < cross.size(); ++i) {
    all.emplace_back(fmt::format("cross.{}.down", i), cross[i].down);
    all.emplace_back(fmt::format("cross.{}.up", i), cross[i].up);
  }
  for (size_t i = 0; i < top.size(); ++i) all.emplace_back(fmt::format("top.{}", i), top[i]);
  return all;
}

std::vector<MatrixShape> Architecture::shapes() const {
  std::vector<MatrixShape> all;
  for (const auto& [name, layer] : layers()) {
    all.push_back({layer.outputs, layer.inputs});
    if (layer.has_biases) all.push_back({layer.outputs, 1});
  }
  return all;
}

}  // namespace tbe
