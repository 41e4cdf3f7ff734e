// Reads the text of one cell as a label, a number or a bag. Parquet's strings are read so too.
#pragma once

#include <cmath>
#include <stdexcept>
#include <string_view>

#include "data/inputs.h"
#include "data/labels.h"
#include "data/text/bags.h"

namespace tbe {

/// What is wrong with a cell. Whoever knows the file and the column makes a BadRow of it.
struct BadCell : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What the job and a file's first rows say of its cells.
struct CellRules {
  CellRules() = default;
  CellRules(const DataConfig& data, const Wanted& wanted)
      : reading(data.rules),
        decimal(data.decimal),
        stated_decimal(data.decimal),
        needs_label(wanted.label),
        label_is_number(data.label_threshold.has_value()) {}

  ReadingRules reading{};
  /// This is kAuto if the first rows do not show the mark. Each number must then be unambiguous.
  Decimal decimal = Decimal::kAuto;
  Decimal stated_decimal = Decimal::kAuto;
  /// Where commas separate the columns, a lone point is a decimal mark.
  bool commas_separate = true;
  bool needs_label = true;
  bool label_is_number = false;
  NegativeLabel negative{};

  bool points_may_group() const {
    return decimal == Decimal::kAuto ? !commas_separate : decimal == Decimal::kComma;
  }
  bool looks_like_label(std::string_view cell) const;
  /// These two check a value that is already a number, or NaN if it is missing, and return it.
  double checked_label(double value) const;
  double checked(double value, const NumberInput& input) const;
};

/// The message for a number that can be read in two ways, such as 1,234.
std::string ambiguity_of(std::string_view number);

/// Throws BadCell if a bare number that stands for a time could be read in two ways.
void check_count_of_time(double count);

/// Whatever is malformed throws BadCell.
class CellReader {
 public:
  explicit CellReader(const CellRules& rules)
      : rules_(rules),
        bags_(rules.reading.id_text, IdNormalizer(rules.stated_decimal, rules.points_may_group())) {
  }

  /// These two return NaN for a missing value. A label may be missing only if none is needed.
  double label(std::string_view cell) const;
  double number(std::string_view cell, const NumberInput& input) const;

  /// Adds a cell's ids to the bag that is open. Most cells hold one plain id, which is worth
  /// inlining.
  void add_ids(std::string_view cell, IdInput& input) {
    if (input.rows_of == nullptr && input.splits_at_bars && BagReader::is_one_id(cell)) {
      input.add_hash(hash_id(cell));
    } else if (!cell.empty()) {
      split(cell, input);
    }
  }
  /// The same for text that is one id, whatever separators or brackets it has.
  void add_one_id(std::string_view text, IdInput& input);

 private:
  double plain_number(std::string_view cell) const;
  void split(std::string_view cell, IdInput& input);

  CellRules rules_;
  BagReader bags_;
};

/// Adds a row number for `ids = "index"`.
void add_row_number(int64_t row, IdInput& input);
/// Throws if the bag that is open is too large.
void check_bag_size(const IdInput& input);

}  // namespace tbe
