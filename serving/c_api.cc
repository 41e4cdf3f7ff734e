// The predictor's part of the C API.

#include <algorithm>
#include <deque>

#include "config/validate.h"
#include "runtime/api/c/status.h"
#include "tbe/predictor.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct tbe_predictor : tbe::Predictor {};

namespace tbe::c {
namespace {

template <class T>
std::span<const T> values_of(const tbe_column& column) {
  return array(static_cast<const T*>(column.values), column.value_count, "a column's values");
}

Column column_of(const tbe_column& given, std::vector<std::string_view>& texts) {
  Column column{needed(given.name, "a column's name"),
                {},
                array(given.offsets, given.offset_count, "a column's offsets"),
                {given.is_null, given.is_null == nullptr ? 0 : given.value_count},
                given.is_constant != 0};
  if (given.type == TBE_TEXTS) {
    for (const char* text : values_of<const char*>(given))
      texts.emplace_back(text == nullptr ? "" : text);
    column.values = texts;
  } else if (given.type == TBE_INT64S) {
    column.values = values_of<int64_t>(given);
  } else if (given.type == TBE_UINT64S) {
    column.values = values_of<uint64_t>(given);
  } else if (given.type == TBE_FLOATS) {
    column.values = values_of<float>(given);
  } else if (given.type == TBE_DOUBLES) {
    column.values = values_of<double>(given);
  } else {
    throw InputError("a column's type is none of tbe_column_type");
  }
  return column;
}

}  // namespace
}  // namespace tbe::c

tbe_status tbe_predictor_open(const char* run, tbe_predictor** made) {
  using namespace tbe::c;
  return guarded([&] {
    needed(made, "the place for the handle");
    *made = new tbe_predictor{tbe::Predictor(needed(run, "the run's path"))};
  });
}

void tbe_predictor_free(tbe_predictor* predictor) { delete predictor; }

tbe_status tbe_predictor_score(const tbe_predictor* predictor, const tbe_column* columns,
                               size_t column_count, float* scores, size_t count) {
  using namespace tbe::c;
  return guarded([&] {
    std::deque<std::vector<std::string_view>> texts;
    std::vector<tbe::Column> all;
    for (const tbe_column& column : array(columns, column_count, "the columns"))
      all.push_back(column_of(column, texts.emplace_back()));
    const std::vector<float> own = needed(predictor, "the predictor")->score(all);
    tbe::check_size("the room for the scores", count, std::ssize(own), 1);
    std::ranges::copy(own, array(scores, count, "the room for the scores").begin());
  });
}

tbe_status tbe_predictor_refresh(tbe_predictor* predictor, int* changed) {
  using namespace tbe::c;
  return guarded([&] {
    const bool is_new = needed(predictor, "the predictor")->refresh();
    if (changed != nullptr) *changed = is_new ? 1 : 0;
  });
}

int64_t tbe_predictor_step(const tbe_predictor* predictor) {
  return predictor == nullptr ? -1 : predictor->step();
}
