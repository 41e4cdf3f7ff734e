#include "data/parquet/file.h"

#include <dlfcn.h>
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/library.h"
#include "base/text.h"
#include "config/id_text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

// Spark and Hive escape the names of partitions as URLs do.
std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    uint8_t byte = text[at];
    const char* digits = text.data() + at + 1;
    if (uint8_t escaped = 0; byte == '%' && at + 2 < text.size() &&
                             std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
      byte = escaped;
      at += 2;
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

std::string text_of_time(int64_t ticks, int64_t ticks_per_second, bool is_date) {
  const int64_t part = (ticks % ticks_per_second + ticks_per_second) % ticks_per_second;
  const std::time_t seconds = ticks / ticks_per_second - (ticks % ticks_per_second < 0 ? 1 : 0);
  std::tm time{};
  if (gmtime_r(&seconds, &time) == nullptr) return std::to_string(ticks);
  std::string text = fmt::format("{:04}-{:%m-%d}", int64_t{1900} + time.tm_year, time);
  if (!is_date) text += fmt::format(" {:%H:%M:%S}", time);
  return part == 0 ? text : text + "." + std::to_string(ticks_per_second + part).substr(1);
}

}  // namespace

const ParquetModule& parquet_module(const std::string& for_file) {
  const std::string problem = printable(for_file) + " is a Parquet file, and ";
#ifdef TBE_PARQUET_MODULE
  try {
    static const ParquetModule* const module = [] {
      std::error_code ignored;
      const auto programs = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
      void* library = load_library(TBE_PARQUET_MODULE, programs / TBE_PARQUET_FOLDER, RTLD_NOW,
                                   "install tbe again, or save the file as CSV");
      return reinterpret_cast<decltype(&tbe_parquet_module)>(
          dlsym(library, "tbe_parquet_module"))();
    }();
    return *module;
  } catch (const SystemError& error) {
    throw InputError(problem + "tbe " + error.what());
  }
#else
  throw InputError(
      problem +
      "this tbe was built without Apache Arrow: build it with make, or save the file as CSV");
#endif
}

std::string LoadedColumn::text_of_value(int64_t value) const {
  if (is_null[value] != 0) return "";
  switch (type) {
    case ValueType::kInteger:
      return std::to_string(integers[value]);
    case ValueType::kUnsigned:
      return std::to_string(static_cast<uint64_t>(integers[value]));
    case ValueType::kBoolean:
      return integers[value] != 0 ? "true" : "false";
    case ValueType::kDate:
      return text_of_time(86'400 * integers[value], 1, true);
    case ValueType::kTime:
      return text_of_time(integers[value], ticks_per_second, false) + (has_time_zone ? "Z" : "");
    case ValueType::kFloat:
    case ValueType::kDouble:
      return std::isnan(reals[value])    ? ""
             : type == ValueType::kFloat ? fmt::format("{}", static_cast<float>(reals[value]))
                                         : fmt::format("{}", reals[value]);
    default:
      return std::string(texts[value]);
  }
}

std::string LoadedColumn::text_of_row(int64_t row) const {
  if (!is_list) return text_of_value(begin_of(row));
  std::string list;
  for (int64_t value = begin_of(row); value < end_of(row); ++value) {
    const std::string text = text_of_value(value);
    if (text.empty()) continue;
    if (!list.empty()) list += ", ";
    list +=
        type != ValueType::kText
            ? text
            : nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  return "[" + list + "]";
}

ParquetRows::ParquetRows(const std::string& path) : name_(printable(path)) {
  const ParquetModule& module = parquet_module(path);
  try {
    reader_ = module.open(path);
    for (ParquetColumn& column : reader_->columns()) columns_.push_back({std::move(column), {}});
    for (const int64_t rows : reader_->row_groups()) {
      if (rows < 0 || rows > int64_t{1} << 40)
        throw std::range_error("a row group has no sensible size");
      row_groups_.push_back(row_groups_.back() + rows);
    }
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& failure) {
    throw InputError(fmt::format("cannot read {}: the Parquet file is damaged or unfinished ({})",
                                 name_, printable(failure.what())));
  }
  add_partitions(path);
}

// The folder that is nearest to the file counts, and the file's own columns come before that.
void ParquetRows::add_partitions(const std::string& path) {
  for (auto folder = std::filesystem::path(path).parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    const std::string part = folder.filename();
    const size_t equals = part.find('=');
    if (equals == std::string::npos || equals == 0) continue;
    const std::string key = percent_decoded(part.substr(0, equals));
    if (std::ranges::count(columns_, key, &LoadedColumn::name) > 0) continue;
    LoadedColumn& column = columns_.emplace_back(LoadedColumn{{key}, {}, true});
    const std::string value = percent_decoded(part.substr(equals + 1));
    column.owned.push_back(value == "__HIVE_DEFAULT_PARTITION__" ? "" : value);
  }
  for (LoadedColumn& column : columns_) {
    if (!column.is_partition) continue;
    column.texts = {column.owned.front()};
    column.is_null = {0};
  }
}

std::vector<std::string> ParquetRows::names() const {
  std::vector<std::string> all;
  all.reserve(columns_.size());
  for (const LoadedColumn& column : columns_) all.emplace_back(without_padding(column.name));
  return all;
}

uint64_t ParquetRows::footer_hash() const { return hash_id(reader_->footer()); }

void ParquetRows::select(std::vector<size_t> places) {
  std::erase_if(places, [this](size_t place) {
    return place >= columns_.size() || columns_[place].is_partition;
  });
  std::ranges::sort(places);
  places.erase(std::ranges::unique(places).begin(), places.end());
  selected_ = std::move(places);
  first_ = end_ = group_end_ = 0;
}

void ParquetRows::for_selected(const std::function<void(size_t)>& read) {
  for (const size_t place : selected_) {
    try {
      read(place);
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& failure) {
      const int64_t row = first_ + 1;
      first_ = end_ = group_end_ = 0;
      throw InputError(fmt::format("{}: column {} is damaged at row {} or soon after ({})", name_,
                                   quote(columns_[place].name), row, printable(failure.what())));
    }
  }
}

void ParquetRows::load(int64_t row) {
  if (row >= first_ && row < end_) return;
  if (row < first_ || row >= group_end_) {
    const auto after = std::ranges::upper_bound(row_groups_, row);
    first_ = end_ = *std::prev(after);
    group_end_ = *after;
    for_selected([&](size_t place) {
      reader_->start(place, static_cast<int>(after - row_groups_.begin()) - 1);
    });
  }
  while (row >= end_) {
    first_ = std::exchange(end_, group_end_);
    for_selected([this](size_t place) {
      const int64_t end = first_ + reader_->advance(place);
      if (end == first_ || end > group_end_ || (place != selected_.front() && end != end_))
        throw std::range_error("its number of rows is not that of the others");
      end_ = end;
    });
  }
  for_selected([this](size_t place) { reader_->convert(place, columns_[place]); });
}

}  // namespace tbe
