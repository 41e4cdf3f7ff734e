#include "data/text/first_rows.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "base/text.h"
#include "config/validate.h"
#include "data/text/bags.h"
#include "data/text/numbers.h"

namespace tbe {
namespace {

constexpr int kRowsOfIds = 1000;
constexpr size_t kEnoughIds = 20;

// Calls `take` for each of the first rows that is well formed, while it returns true.
template <class Take>
void for_first_rows(const std::string& path, const Columns& columns, int rows, const Take& take) {
  Records records = open_samples(path, columns);
  for (int row = 0; row < rows && records.next(); ++row) {
    try {
      if (records.cells().size() == columns.names.size() && !take(records)) return;
    } catch (const BadRow&) {  // NOLINT(bugprone-empty-catch): it is for whoever reads the samples
    }
  }
}

// Of one column and one length.
struct SeenIds {
  std::set<std::string> padded;
  std::string first_padded;
  bool has_whole = false;
};

void refuse_rounded_column(const std::string& path, const Columns& columns, size_t column,
                           std::string_view separator) {
  BagReader bags(columns.rules.id_text, IdNormalizer(columns.stated_decimal));
  std::map<size_t, SeenIds> by_length;
  for_first_rows(path, columns, kRowsOfIds, [&](Records& records) {
    const std::string_view cell = records.cells()[column];
    bags.for_ids(cell, separator, [&](const NormalId& id) {
      if (id.problem != IdProblem::kNone) return;
      SeenIds& seen = by_length[id.text.size()];
      seen.has_whole =
          seen.has_whole || (!id.is_padded && id.text.back() >= '0' && id.text.back() <= '9');
      if (!id.is_padded || !seen.padded.emplace(id.text).second || seen.padded.size() > 1) return;
      seen.first_padded = fmt::format("{}: column {} ({}): {}", records.where(), column + 1,
                                      quote(columns.names[column]), quote(cell));
    });
    return true;
  });
  for (const auto& [length, seen] : by_length) {
    if (!seen.has_whole && seen.padded.size() >= kEnoughIds)
      throw InputError(seen.first_padded + explanation_of(IdProblem::kLostDigits));
  }
}

}  // namespace

NegativeLabel find_negative_label(const std::string& path, const Columns& columns) {
  NegativeLabel negative;
  if (!columns.label) return negative;
  const size_t column = *columns.label;
  for_first_rows(path, columns, NegativeLabel::kFirstLabels, [&](Records& records) {
    return negative.see(read_label(records.cells()[column], columns.rules.numbers).value_or(1));
  });
  return negative;
}

void refuse_rounded_ids(const std::string& path, const Job& job, const Columns& columns) {
  if (columns.rules.id_text == IdText::kLiteral) return;
  std::set<size_t> with_exponents;
  for_first_rows(path, columns, kRowsOfIds, [&](Records& records) {
    if (records.text().find('+') == std::string_view::npos) return true;
    for (const size_t column : columns.features) {
      if (records.cells()[column].find('+') != std::string_view::npos)
        with_exponents.insert(column);
    }
    return true;
  });
  auto column = columns.features.begin();
  for (const TableConfig& table : job.embeddings.tables) {
    for (size_t f = features_of(table).size(); f > 0; --f, ++column) {
      if (with_exponents.contains(*column))
        refuse_rounded_column(path, columns, *column, table.separator);
    }
  }
}

}  // namespace tbe
