#include "data/columns.h"

#include <fmt/format.h>

#include <algorithm>

#include "config/text.h"
#include "config/validate.h"
#include "tbe/error.h"

namespace tbe {
namespace {

std::vector<std::string> criteo_names() {
  std::vector<std::string> names = {"label"};
  for (int i = 1; i <= 13; ++i) names.push_back(fmt::format("I{}", i));
  for (int i = 1; i <= 26; ++i) names.push_back(fmt::format("C{}", i));
  return names;
}

}  // namespace

std::string_view without_spaces(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

Columns find_columns(const Job& job, Records& records) {
  Columns columns;
  std::vector<std::string>& names = columns.names;
  for (const std::string_view cell : records.cells()) names.emplace_back(without_spaces(cell));
  const std::vector<std::string> criteo = criteo_names();
  const bool named =
      std::ranges::count(names, "C1") + std::ranges::count(names, job.data.label) > 0;
  if (job.data.format == DataFormat::kCriteo && !named) {
    if (names.size() != criteo.size()) {
      throw InputError(
          fmt::format("{}: the row has {} columns, and the Criteo format has {}: the "
                      "label, 13 numbers and 26 ids",
                      records.where(), names.size(), criteo.size()));
    }
    columns.has_header = false;
    names = criteo;
  }

  const auto find = [&](const std::string& name, const std::string& key) {
    const int64_t count = std::ranges::count(names, name);
    if (count == 1) return static_cast<size_t>(std::ranges::find(names, name) - names.begin());
    const bool like_criteo = columns.has_header && !named && names.size() == criteo.size();
    const std::string advice =
        count > 1     ? ""
        : like_criteo ? R"(; for Criteo rows with no header, set data.format = "criteo")"
                      : suggestion(name, names);
    throw InputError(fmt::format("{}: there is {} column {}, which {} names{}", records.where(),
                                 count > 1 ? "more than one" : "no", quote(name), printable(key),
                                 advice));
  };
  columns.label = find(job.data.label, "data.label");
  for (const std::string& name : job.data.dense) columns.dense.push_back(find(name, "data.dense"));
  for (const TableConfig& table : job.embeddings.tables) {
    for (const std::string& name : features_of(table)) {
      columns.features.push_back(find(name, "tables." + table.name + ".features"));
    }
  }
  return columns;
}

}  // namespace tbe
