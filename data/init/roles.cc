#include "data/init/roles.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

namespace tbe {
namespace {

using enum Role::Kind;

// With fewer cells than this, one cannot tell whether values repeat.
constexpr int64_t kFewCells = 30;

using Words = std::vector<std::string>;

// Splits a name into lower-case words: user_id, userId and "User ID" all give user and id.
Words words_of(const std::string& name) {
  Words words;
  unsigned char before = 0;
  for (const unsigned char c : name) {
    if (std::isalpha(c) != 0) {
      if (std::isalpha(before) == 0 || (std::islower(before) != 0 && std::isupper(c) != 0))
        words.emplace_back();
      words.back() += static_cast<char>(std::tolower(c));
    }
    before = c;
  }
  return words;
}

// `list` has a space on either side of each word.
bool has_any(const Words& words, std::string_view list) {
  return std::ranges::any_of(
      words, [=](const std::string& word) { return list.find(" " + word + " ") != list.npos; });
}

// Returns kNone if the name does not tell. The last word decides, as in price_id and user_age.
Role::Kind kind_by_name(const Words& words) {
  constexpr std::string_view kThings =
      " account ad artist brand campaign category city country customer device item movie product "
      "seller session shop store user visitor ";
  constexpr std::string_view kQuantities =
      " age amount clicks cost count days duration length n num number price qty quantity rank "
      "revenue "
      "seconds spend total views visits ";
  if (words.empty()) return kNone;
  const std::string& last = words.back();
  if (has_any({last}, " code id index key no number sku type uid zip ") ||
      (last.ends_with("id") && has_any({last.substr(0, last.size() - 2)}, kThings)))
    return kCategory;
  return has_any(words, kQuantities) ? kNumber : has_any({last}, kThings) ? kCategory : kNone;
}

struct Outcomes {
  int64_t rows = 0;
  int64_t positives = 0;
};

// Whether neighbouring integers differ in their labels by more than chance would have it. Those of
// a quantity are alike. It is a chi-squared test over pairs of neighbours.
bool neighbours_differ(const ColumnSurvey& column, const Survey& survey,
                       std::span<const size_t> labelled) {
  std::map<double, Outcomes> by_number;
  for (const size_t row : labelled) {
    if (std::isnan(column.values[row])) continue;
    Outcomes& outcomes = by_number[column.values[row]];
    ++outcomes.rows;
    outcomes.positives += survey.labels[row] == 1 ? 1 : 0;
  }
  double excess = 0;
  double pairs = 0;
  const Outcomes* open = nullptr;
  for (const auto& [value, own] : by_number) {
    const Outcomes* other = std::exchange(open, open == nullptr ? &own : nullptr);
    if (other == nullptr) continue;
    const auto rows = static_cast<double>(own.rows + other->rows);
    const double rate = static_cast<double>(own.positives + other->positives) / rows;
    if (rate == 0 || rate == 1) continue;
    const double expected = rate * static_cast<double>(own.rows);
    const double spread = expected * (1 - rate) * static_cast<double>(other->rows) / (rows - 1);
    // No single pair decides, such as 0 and 1 of a count.
    excess +=
        std::min(9.0, std::pow(static_cast<double>(own.positives) - expected, 2) / spread) - 1;
    ++pairs;
  }
  return excess > 16 + 5 * std::sqrt(2 * pairs);
}

// Whether the values crowd at their low end, as counts do.
bool is_skewed(const ColumnSurvey& column) {
  const double low = column.by_number.begin()->first;
  const double high = column.by_number.rbegin()->first;
  int64_t rows = 0;
  for (const auto& [value, count] : column.by_number)
    rows += value - low <= (high - low) / 4 ? count : 0;
  return 5 * rows > 3 * column.numbers;
}

bool has_many_values(const ColumnSurvey& column) {
  return column.cells >= kFewCells && 2 * column.distinct_ids > column.cells;
}

bool counts_from_1970(const ColumnSurvey& column) {
  const Words words = words_of(column.name);
  const auto within = [&](double unit) {
    return column.by_number.begin()->first > 6e8 * unit &&
           column.by_number.rbegin()->first < 4e9 * unit;
  };
  const bool is_named_so = has_any(words, " at date time timestamp ts ");
  return kind_by_name(words) != kCategory && (is_named_so || kind_by_name(words) != kNumber) &&
         (within(1) || within(1e3) || within(1e6) || within(1e9)) &&
         (has_many_values(column) || column.falls == 0 || is_named_so);
}

Role role_of_integers(const ColumnSurvey& column, bool is_unique, bool differs_by_label) {
  const double low = column.by_number.begin()->first;
  const double high = column.by_number.rbegin()->first;
  const Role::Kind named = kind_by_name(words_of(column.name));
  const bool named_id = named == kCategory;
  const bool many = has_many_values(column);
  if (is_unique && (named_id || column.falls == 0 ||
                    (named != kNumber && high - low < 2.0 * static_cast<double>(column.cells))))
    return {kNone, "it numbers the rows"};
  if (named_id) return {kCategory, "integers that are codes, by their name"};
  if (low > 0x1p53 && named != kNumber) return {kCategory, "integers too large to be quantities"};
  if (many && column.falls == 0) return {kNone, "it only rises from row to row, as a time does"};
  if (column.leading_zeros > 0 && !is_unique) return {kCategory, "integers with leading zeros"};
  if (column.distinct_ids == 2 && low == 0) return {kNumber, ""};
  if (named == kNumber) return {kNumber, ""};
  if (differs_by_label)
    return {kCategory, "integers that are codes: neighbouring ones differ in their labels"};
  if (!many && low > 0 && high < 2 * low)
    return {kCategory, "integers that lie too close together to tell apart as numbers"};
  if (5 * column.distinct_ids <= column.cells && !is_skewed(column))
    return {kCategory, "integers that come again and are spread evenly, as codes are"};
  return {kNumber, "integers that seem to be quantities; if they are codes, give it a table"};
}

}  // namespace

bool names_a_period(const std::string& name) {
  return has_any(words_of(name), " date day ds dt hour month period time ts week year ");
}

Role role_of(const ColumnSurvey& column, const Survey& survey, std::span<const size_t> labelled) {
  if (!column.obstacle.empty()) return {kNone, column.obstacle, true};
  if (survey.holds_weights(column)) return {kNone, "it holds the weights"};
  if (survey.data.format == DataFormat::kCriteo)
    return {column.name.starts_with('I') ? kNumber : kCategory, ""};
  if (column.cells == 0) return {kNone, "it is always empty"};
  if (column.distinct_ids == 1 && column.cells == survey.rows && survey.rows > 1)
    return {kNone, "it is constant"};
  if (2 * column.dates > column.cells) {
    return 100 * column.times >= 99 * column.cells
               ? Role{kTime, ""}
               : Role{kNone,
                      "it holds times whose form is not clear, or which may have the day or the "
                      "month first. A derived column with a format can read them",
                      true};
  }
  const bool is_unique =
      column.cells >= kFewCells && 1000 * column.distinct_ids >= 999 * column.ids;
  if (column.fractions > 0 && column.grouped == column.fractions && !is_unique &&
      kind_by_name(words_of(column.name)) == kCategory)
    return {kCategory, "integers that are codes, by their name"};
  if (column.numbers == column.cells && counts_from_1970(column)) return {kTime, ""};
  if (column.numbers == column.cells)
    return column.fractions > 0
               ? Role{kNumber, ""}
               : role_of_integers(column, is_unique, neighbours_differ(column, survey, labelled));
  if (2 * column.fractions > column.cells ||
      (20 * column.numbers > 19 * column.cells && column.ids == column.cells &&
       kind_by_name(words_of(column.name)) != kCategory &&
       !neighbours_differ(column, survey, labelled)))
    return {
        kNone,
        "it holds numbers, but also " + quote(column.first_text) + ". Empty such cells to have it",
        true};
  if (is_unique && column.has_bags)
    return {kNone, "no element of its lists comes twice. A vector needs a column for each number",
            true};
  if (is_unique) return {kNone, "no value comes twice, as with the ids of rows"};
  return {kCategory, ""};
}

}  // namespace tbe
