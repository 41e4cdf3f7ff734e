// The calls that only key tables have.

#include <bit>

#include "config/schema.h"
#include "runtime/api/impl.h"

namespace tbe {
namespace {

void check_has_keys(const TableConfig& table) {
  if (!table.has_keys())
    throw InputError(
        fmt::format(R"(table {} has no keys: its ids are not "key")", quote(table.name)));
}

void check_history(const TableConfig& table, const KeyHistory& history) {
  check_has_keys(table);
  const std::vector<int64_t>& keys = history.keys;
  if (const auto late = std::ranges::adjacent_find(keys, std::greater_equal());
      late != keys.end()) {
    throw InputError(fmt::format(
        "the keys must be distinct and in ascending order, and {} follows {}", late[1], late[0]));
  }
  if (table.rows > 0 && std::ssize(keys) > table.rows) {
    throw InputError(fmt::format("table {} holds at most {}, and so not {}", quote(table.name),
                                 counted(table.rows, "key"), keys.size()));
  }
  for (const auto& [name, list] : {std::pair("ages", &history.ages), {"uses", &history.uses}}) {
    if (!list->empty()) check_size(name, list->size(), std::ssize(keys), 1);
    if (!list->empty() && std::ranges::min(*list) < 0)
      throw InputError(fmt::format("{} cannot be negative", name));
  }
  if (const size_t bytes = history.counters.size();
      bytes > 0 &&
      (!std::has_single_bit(bytes) || bytes < kLeastCountMemory || bytes > kMostCountMemory))
    throw InputError(fmt::format("no key table has {} bytes of counters", bytes));
}

}  // namespace

std::vector<int64_t> Embeddings::keys(const std::string& table) {
  return impl_->call_on("keys", table, {}, check_has_keys,
                        [&](size_t index) { return impl_->engine->keys(index).keys(); });
}

KeyHistory Embeddings::key_history(const std::string& table) {
  return impl_->call_on("key_history", table, {}, check_has_keys,
                        [&](size_t index) { return impl_->engine->keys(index).history(); });
}

KeyCounts Embeddings::key_counts(const std::string& table) {
  return impl_->call_on("key_counts", table, {}, check_has_keys,
                        [&](size_t index) { return impl_->engine->keys(index).counts(); });
}

void Embeddings::set_keys(const std::string& table, const KeyHistory& history) {
  impl_->call_on(
      "set_keys", table, {}, [&](const TableConfig& c) { check_history(c, history); },
      [&](size_t index) {
        impl_->engine->count_write();
        impl_->engine->keys(index).set_history(history);
      });
}

void Embeddings::erase_rows(const std::string& table, std::span<const int64_t> keys) {
  impl_->call_on("erase_rows", table, {}, check_has_keys, [&](size_t index) {
    impl_->engine->count_write();
    impl_->engine->keys(index).erase(keys);
  });
}

}  // namespace tbe
