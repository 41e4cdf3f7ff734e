// The ids in a cell: one, several between separators, or a list in brackets.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/id_text.h"

namespace tbe {

/// Returns the elements of a list as Python, NumPy, PyTorch, R, JSON, Spark or PostgreSQL print it,
/// or nothing if the cell is not a list.
std::optional<std::vector<std::string>> list_elements(std::string_view cell);

/// True for a cell such as [[1, 2], [3]] or [{"id": 1}].
bool is_nested_list(std::string_view cell);

class BagReader {
 public:
  BagReader(IdText rule, IdNormalizer normalizer)
      : is_literal_(rule == IdText::kLiteral), normalizer_(std::move(normalizer)) {}

  /// Calls `take` with a NormalId for each id of the cell. An empty separator splits nothing.
  template <class Take>
  void for_ids(std::string_view cell, std::string_view separator, const Take& take) {
    if (!is_literal_ && may_be_list(cell)) {
      if (const std::optional elements = list_elements(cell)) {
        for (const std::string& element : *elements)
          element == "..." ? take(NormalId{element, IdProblem::kShortenedList})
                           : take_one(element, take);
        return;
      }
      if (is_nested_list(cell)) return take(NormalId{cell, IdProblem::kNestedList});
    }
    while (!cell.empty()) {
      const size_t length = length_before(separator, cell);
      take_one(cell.substr(0, length), take);
      cell.remove_prefix(std::min(cell.size(), length + separator.size()));
    }
  }

  /// The same for text that is one id, or none.
  template <class Take>
  void take_one(std::string_view text, const Take& take) {
    const NormalId id = is_plain_id(text) ? NormalId{text}
                        : is_literal_     ? NormalId{literal_id(text)}
                                          : normalizer_.normalize(text);
    if (!id.text.empty()) take(id);
  }

  /// True if the cell is a single id that needs no normalizing, given that "|" separates ids.
  static bool is_one_id(std::string_view cell) {
    return !cell.empty() && is_plain_id(cell) && cell.front() != '[';
  }

 private:
  static bool may_be_list(std::string_view cell) {
    const char last = cell.empty() ? '0' : cell.back();
    return last == ']' || last == '}' || last == ')' || last == ' ' || last == '\t';
  }

  static size_t length_before(std::string_view separator, std::string_view cell) {
    if (separator.empty()) return cell.size();
    return std::min(cell.size(),
                    separator.size() == 1 ? cell.find(separator[0]) : cell.find(separator));
  }

  bool is_literal_;
  IdNormalizer normalizer_;
};

}  // namespace tbe
