// The calls that read and write rows.

#include <cmath>

#include "config/names.h"
#include "optim/rule_shape.h"
#include "runtime/api/impl.h"

namespace tbe {
namespace {

constexpr std::span<const int64_t> kNoIds;

void check_range(const TableConfig& table, std::span<const float> weights) {
  if (table.precision == Precision::kFp32) return;
  const float largest = largest_weight(table.precision);
  const auto bad =
      std::ranges::find_if_not(weights, [=](float weight) { return std::abs(weight) <= largest; });
  if (bad == weights.end()) return;
  throw InputError(fmt::format("table {} cannot store {}: in {}, weights lie within ±{}",
                               quote(table.name), *bad, name_of(table.precision), largest));
}

void check_has_row_numbers(const TableConfig& table) {
  if (!table.has_keys()) return;
  throw InputError(
      fmt::format("table {} has keys, so its rows have no numbers and no fixed place: use "
                  "read_rows and write_rows",
                  quote(table.name)));
}

void check_rows(const TableConfig& table, int64_t first, int64_t count) {
  check_has_row_numbers(table);
  if (first >= 0 && count >= 0 && first <= table.rows && count <= table.rows - first) return;
  throw InputError(fmt::format("table {} has {} rows, and so not {} from row {} on",
                               quote(table.name), table.rows, count, first));
}

}  // namespace

// Collective.
RowAccess Embeddings::Impl::aligned_rows(size_t table, RowPart part) {
  engine->replicas().align();
  return engine->rows(table, part);
}

void Embeddings::Impl::write_own_rows(size_t table, RowPart part, int64_t first_row,
                                      std::span<const float> values, std::optional<Slice> columns) {
  engine->replicas().note(table, Replicas::Writing::kOnce);
  engine->rows(table, part).write_range(first_row, values, columns);
}

std::vector<float> Embeddings::Impl::read(std::string_view name, const std::string& table,
                                          RowPart what, Selection ids) {
  return call_on(
      name, table, ids.value_or(kNoIds), [](const TableConfig&) {},
      [&](size_t index) {
        RowAccess rows = aligned_rows(index, what);
        if (ids) return rows.read(*ids);
        return engine->config().tables[index].has_keys() ? rows.read_all(engine->keys(index).keys())
                                                         : rows.read_all();
      });
}

void Embeddings::Impl::write(std::string_view name, const std::string& table, RowPart what,
                             Selection ids, std::span<const float> values) {
  const bool weights = what == RowPart::kWeights;
  const auto check_count = [&](const TableConfig& c, int64_t rows) {
    check_size(weights ? "rows" : "the state", values.size(), rows,
               weights ? c.dim : rule_shape(engine->config(), c).state_width(c.dim));
  };
  const auto check = [&](const TableConfig& c) {
    if (ids || !c.has_keys()) check_count(c, ids ? std::ssize(*ids) : c.rows);
    if (weights) check_range(c, values);
  };
  call_on(name, table, ids.value_or(kNoIds), check, [&](size_t index) {
    const TableConfig& c = engine->config().tables[index];
    if (weights || c.has_keys()) engine->count_write();
    if (ids) return engine->rows(index, what).write(*ids, values);
    if (!c.has_keys()) return write_own_rows(index, what, 0, values);
    const std::vector<int64_t> keys = engine->keys(index).keys();
    context.peers().agree(name, [&] { check_count(c, std::ssize(keys)); });
    engine->rows(index, what).write_held(keys, values);
  });
}

std::vector<float> Embeddings::read_rows(const std::string& table, std::span<const int64_t> ids) {
  return impl_->read("read_rows", table, RowPart::kWeights, ids);
}

std::vector<float> Embeddings::read_state(const std::string& table, std::span<const int64_t> ids) {
  return impl_->read("read_state", table, RowPart::kState, ids);
}

std::vector<float> Embeddings::read_table(const std::string& table) {
  return impl_->read("read_table", table, RowPart::kWeights, std::nullopt);
}

std::vector<float> Embeddings::read_table_state(const std::string& table) {
  return impl_->read("read_table_state", table, RowPart::kState, std::nullopt);
}

void Embeddings::write_rows(const std::string& table, std::span<const int64_t> ids,
                            std::span<const float> rows) {
  impl_->write("write_rows", table, RowPart::kWeights, ids, rows);
}

void Embeddings::write_state(const std::string& table, std::span<const int64_t> ids,
                             std::span<const float> state) {
  impl_->write("write_state", table, RowPart::kState, ids, state);
}

void Embeddings::write_table(const std::string& table, std::span<const float> rows) {
  impl_->write("write_table", table, RowPart::kWeights, std::nullopt, rows);
}

void Embeddings::write_table_state(const std::string& table, std::span<const float> state) {
  impl_->write("write_table_state", table, RowPart::kState, std::nullopt, state);
}

std::vector<float> Embeddings::read_range(const std::string& table, RowPart part, int64_t first_row,
                                          int64_t rows) {
  constexpr std::array kNames = {"read(weights)", "read(state)", "read(weights)", "read(decaying)"};
  return impl_->call_on(
      kNames.at(static_cast<size_t>(part)), table, {},
      [&](const TableConfig& c) { check_rows(c, first_row, rows); },
      [&](size_t index) { return impl_->aligned_rows(index, part).read_range(first_row, rows); });
}

void Embeddings::write_range(const std::string& table, RowPart part, int64_t first_row,
                             std::span<const float> values) {
  impl_->check_none_started();
  const size_t index = impl_->index_of(table);
  const int64_t width = impl_->engine->rows(index, part).width();
  const int64_t rows = width == 0 ? 0 : std::ssize(values) / width;
  check_size("the values", values.size(), rows, width);
  check_rows(config().tables[index], first_row, rows);
  if (part == RowPart::kWeights || part == RowPart::kSavedWeights) {
    check_range(config().tables[index], values);
    impl_->engine->count_write();
  }
  impl_->run([&] { impl_->write_own_rows(index, part, first_row, values); });
}

void Embeddings::write_state_columns(const std::string& table, int64_t first_row,
                                     int64_t first_column, int64_t columns,
                                     std::span<const float> values) {
  impl_->check_none_started();
  const size_t index = impl_->index_of(table);
  const int64_t width = impl_->engine->rows(index, RowPart::kState).width();
  if (first_column < 0 || columns < 1 || columns > width - first_column) {
    throw InputError(
        fmt::format("the state of table {} has {} columns, and so not {} from column {} on",
                    quote(table), width, columns, first_column));
  }
  const int64_t rows = std::ssize(values) / columns;
  check_size("the values", values.size(), rows, columns);
  check_rows(config().tables[index], first_row, rows);
  impl_->run([&] {
    impl_->write_own_rows(index, RowPart::kState, first_row, values, Slice{first_column, columns});
  });
}

ShardView Embeddings::view(const std::string& table) {
  return impl_->call_on("view", table, {}, check_has_row_numbers, [&](size_t index) {
    impl_->engine->count_write();
    impl_->engine->replicas().align();
    impl_->engine->tables().settle(index);
    impl_->engine->tables().lend(index);
    const Shard& shard = impl_->engine->tables().shard(index);
    const bool expires = shard.cached() || shard.stamped();
    impl_->engine->replicas().note(
        index, expires ? Replicas::Writing::kUntilBatch : Replicas::Writing::kAlways);
    const bool resident = config().tables[index].placement == Placement::kResident;
    impl_->arrays.note_view(gpu() >= 0 && !resident && !shard.cached());
    const Row first = shard.rows > 0 ? shard.home(0) : Row{};
    return ShardView{.rows = shard.rows,
                     .first_row = shard.first_row,
                     .row_step = shard.row_step,
                     .weights = first.weights,
                     .state = first.state,
                     .weights_stride = shard.layout.weights_stride,
                     .state_stride = shard.layout.state_stride,
                     .on_gpu = gpu() >= 0 && resident};
  });
}

}  // namespace tbe
