// The mapping from an id's text to its row. Trained tables depend on it, so it must never change.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "config/job.h"

namespace tbe {

/// The id under `data.id_text = "literal"`: without spaces round it, and without the `.0` or `,0`
/// of an integer that has been a float.
std::string_view literal_id(std::string_view text);

/// True if all bytes lie from '0' to 'z', and so none is a space, a sign, a decimal mark, a bar or
/// outside ASCII. Neither rule changes such an id.
inline bool is_plain_id(std::string_view text) {
  // The high bit of a byte is set by subtracting '0' from a lower one, or by adding 5 to a higher.
  const auto high_bits = [&]<class Word>(Word word, size_t at) {
    std::memcpy(&word, text.data() + at, sizeof(word));
    return (word | (word - static_cast<Word>(0x3030303030303030)) |
            (word + static_cast<Word>(0x0505050505050505))) &
           0x8080808080808080;
  };
  const size_t size = text.size();
  uint64_t found = 0;
  if (size >= 8) {
    for (size_t at = 0; at < size - 8; at += 8) found |= high_bits(uint64_t{}, at);
    found |= high_bits(uint64_t{}, size - 8);
  } else if (size >= 4) {
    found = high_bits(uint32_t{}, 0) | high_bits(uint32_t{}, size - 4);
  } else {
    for (const char c : text) found |= static_cast<uint64_t>(c < '0' || c > 'z');
  }
  return found == 0;
}

enum class IdProblem { kNone, kLostDigits, kTwoReadings, kShortenedList, kNestedList };

/// The part of the error message that follows the id's text.
const char* explanation_of(IdProblem problem);

struct NormalId {
  std::string_view text;
  IdProblem problem = IdProblem::kNone;
  /// Whether its last digit is a zero that an exponent stands for.
  bool is_padded = false;
};

/// The ids of `data.id_text = "normalized"`. An integer is its digits however it was written, and
/// other text is in Unicode's composed form.
class IdNormalizer {
 public:
  /// Only a `decimal` that the job states makes `1,234` or `1.234` an integer, so that an id has
  /// the same row in all files. Under Decimal::kAuto, `1,234` is ambiguous, and so is `1.234` if
  /// `points_may_group` thousands in this file.
  explicit IdNormalizer(Decimal decimal, bool points_may_group = false)
      : decimal_(decimal), points_may_group_(points_may_group) {}

  /// The result is valid until the next call.
  NormalId normalize(std::string_view text);

 private:
  NormalId from_exponent_form(std::string_view text);
  NormalId from_spaced_thousands(std::string_view text);
  NormalId from_thousands(std::string_view text);

  Decimal decimal_;
  bool points_may_group_;
  std::string scratch_;
};

/// Hashes a literal or a normalized id. The id's row is the hash modulo the table's rows.
inline uint64_t hash_id(std::string_view id) { return XXH3_64bits(id.data(), id.size()); }

}  // namespace tbe
