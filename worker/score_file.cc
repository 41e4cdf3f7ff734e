#include "worker/score_file.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "data/parquet/file.h"
#include "data/text/numbers.h"

namespace tbe {
namespace {

bool starts_like_a_formula(std::string_view text) {
  const size_t first = text.find_first_not_of(' ');
  return first != text.npos && std::string_view("=+-@\t\r\n").find(text[first]) != text.npos &&
         (text[0] != '-' || !read_number(text, '.', Numbers::kPlain));
}

bool holds_scores(std::string_view start, std::string_view header) {
  if (!start.starts_with(header)) return false;
  bool in_quotes = false;
  for (size_t at = header.size(), cell = at; at < start.size(); ++at) {
    in_quotes = in_quotes != (start[at] == '"');
    if (in_quotes || (start[at] != ',' && start[at] != '\n')) continue;
    if (start[at] == '\n') {
      const std::string_view text = start.substr(cell, at - cell);
      const double score = read_number(text, '.', Numbers::kPlain).value_or(-1);
      if (score < 0 || score > 1 || fmt::format("{}", static_cast<float>(score)) != text)
        return false;
    }
    cell = at + 1;
  }
  return true;
}

class CsvScores final : public ScoreFile {
 public:
  explicit CsvScores(const PredictOptions& options) : is_raw_(options.raw_keys) {
    for (const std::string& key : options.keys) add_key(key, header_);
    header_.append(kScoreColumn) += '\n';
    guarded_ = 0;
  }

  std::string encode(std::span<const std::string> keys, std::span<const float> scores) override {
    std::string text;
    for (size_t b = 0; b < scores.size(); ++b) {
      const size_t columns = keys.size() / scores.size();
      for (const std::string& key : keys.subspan(b * columns, columns)) add_key(key, text);
      fmt::format_to(std::back_inserter(text), "{}\n", scores[b]);
    }
    return text;
  }
  int64_t guarded() const override { return guarded_; }

  bool is_earlier_output(std::string_view start) const override {
    return holds_scores(start, header_);
  }
  void begin(OutputFile& file, const FileList& /*data*/) override {
    file_ = &file;
    file.write(header_);
  }
  void write(const std::string& encoded) override { file_->write(encoded); }

 private:
  void add_key(std::string_view key, std::string& text) {
    const bool quoted = key.find_first_of(",;\t\"\r\n") != key.npos;
    if (quoted) text += '"';
    if (!is_raw_ && starts_like_a_formula(key)) {
      text += '\'';
      ++guarded_;
    }
    for (const char c : key) text.append(c == '"' ? 2 : 1, c);
    text += quoted ? "\"," : ",";
  }

  bool is_raw_;
  std::string header_;
  int64_t guarded_ = 0;
  OutputFile* file_ = nullptr;
};

// A kept column has the type that it has in all of the files, or else is text.
std::vector<ParquetColumn> kept_columns(const std::vector<std::string>& names,
                                        const FileList& data) {
  const auto type_of = [](const ParquetColumn& column) {
    return std::tie(column.type, column.is_list, column.ticks_per_second, column.has_time_zone);
  };
  std::vector<ParquetColumn> columns;
  for (const ListedFile& file : data) {
    std::optional<ParquetRows> rows;
    if (!names.empty() && format_of(file.path) == FileFormat::kParquet) rows.emplace(file.path);
    if (rows ? rows->row_groups().back() == 0 : file.bytes == 0) continue;
    for (size_t k = 0; k < names.size(); ++k) {
      ParquetColumn own;
      if (rows)
        own = rows->columns().at(places_of(names[k], rows->names()).at(0));  // NOLINT(*-slicing)
      if (k == columns.size()) columns.push_back(own);
      if (type_of(columns[k]) != type_of(own)) columns[k] = {};
    }
  }
  for (size_t k = 0; k < names.size(); ++k) columns.at(k).name = names[k];
  return columns;
}

class ParquetScores final : public ScoreFile {
 public:
  explicit ParquetScores(const PredictOptions& options)
      : module_(parquet_module(options.out)), path_(options.out), names_(options.keys) {}

  std::string encode(std::span<const std::string> keys, std::span<const float> scores) override {
    std::string packed;
    nlohmann::json::to_msgpack(nlohmann::json::array({keys, scores}), packed);
    return packed;
  }

  bool is_earlier_output(std::string_view start) const override {
    if (!start.starts_with("PAR1")) return false;
    try {
      const std::unique_ptr earlier = module_.open(path_);
      std::vector<ParquetColumn> columns = earlier->columns();
      return earlier->holds_scores() && columns.size() == names_.size() + 1 &&
             std::ranges::equal(std::span(columns).first(names_.size()), names_, {},
                                &ParquetColumn::name);
    } catch (const std::exception&) {
      return false;
    }
  }

  void begin(OutputFile& file, const FileList& data) override {
    std::vector<ParquetColumn> columns = kept_columns(names_, data);
    columns.push_back({std::string(kScoreColumn), ValueType::kFloat});
    writer_ = module_.create(columns, [&file](std::string_view bytes) { file.write(bytes); });
  }
  void write(const std::string& encoded) override {
    const nlohmann::json both = nlohmann::json::from_msgpack(encoded);
    writer_->add(both[0].get<std::vector<std::string>>(), both[1].get<std::vector<float>>());
  }
  void finish() override { writer_->finish(); }

 private:
  const ParquetModule& module_;
  std::string path_;
  std::vector<std::string> names_;
  std::unique_ptr<ParquetWriter> writer_;
};

}  // namespace

std::unique_ptr<ScoreFile> make_score_file(const PredictOptions& options) {
  const std::string ending = options.out.extension();
  if (same_but_case(ending, ".parquet") || same_but_case(ending, ".pq"))
    return std::make_unique<ParquetScores>(options);
  if (same_but_case(ending, ".gz"))
    throw ConfigError(
        "predict does not compress: pipe --out - into gzip, or write a .parquet file");
  return std::make_unique<CsvScores>(options);
}

}  // namespace tbe
