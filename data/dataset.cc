#include "data/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "config/text.h"
#include "data/files.h"
#include "tbe/error.h"

namespace tbe {
namespace {

DataFile count_samples(const Job& job, const std::string& path, int64_t begin,
                       const std::function<void()>& on_read) {
  DataFile file{.path = path, .columns = {}, .begin = begin, .end = begin, .marks = {}};
  Records records(path, on_read);
  if (!records.next()) return file;
  file.columns = find_columns(job, records);
  for (bool more = !file.columns.has_header || records.next(); more; more = records.next()) {
    if ((file.end++ - begin) % DataFile::kMarkDistance != 0) continue;
    file.marks.push_back(records.position());
    file.fingerprint =
        XXH3_64bits_withSeed(records.text().data(), records.text().size(), file.fingerprint);
  }
  return file;
}

Dataset open_files(const Job& job, const std::vector<std::string>& paths, const char* key,
                   const std::function<void()>& on_read) {
  if (paths.empty()) throw ConfigError(fmt::format("{} is missing: name the files to read", key));
  auto files = std::make_shared<std::vector<DataFile>>();
  int64_t count = 0;
  for (const std::string& path : list_files(paths)) {
    count = files->emplace_back(count_samples(job, path, count, on_read)).end;
  }
  if (count == 0) {
    throw InputError(fmt::format("{} gives no samples: there are none in {}{}", key,
                                 printable(files->front().path),
                                 files->size() > 1 ? " or the other files" : ""));
  }
  return {files, 0, count};
}

}  // namespace

uint64_t Dataset::fingerprint() const {
  uint64_t all = 0;
  for (const DataFile& file : *files)
    all = XXH3_64bits_withSeed(&file.fingerprint, sizeof(all), all);
  return all;
}

JobData open_data(const Job& job, const std::function<void()>& on_read) {
  const DataConfig& config = job.data;
  JobData data{open_files(job, config.train, "data.train", on_read), {}};
  if (!config.eval.empty()) data.eval = open_files(job, config.eval, "data.eval", on_read);
  if (config.holdout > 0) {
    const int64_t count = data.train.size();
    const int64_t held = std::llround(config.holdout * static_cast<double>(count));
    if (held == 0 || held == count) {
      throw InputError(fmt::format("data.holdout = {} of {} samples leaves none to {} on",
                                   config.holdout, count, held == 0 ? "evaluate" : "train"));
    }
    data.train.end -= held;
    data.eval = {data.train.files, data.train.end, count};
  }
  return data;
}

Records& Cursor::go_to(int64_t sample) {
  sample += dataset_.begin;
  if (file_ == nullptr || sample < next_ || sample >= file_->end) {
    file_ = &*std::ranges::upper_bound(*dataset_.files, sample, {}, &DataFile::end);
    records_ = std::make_unique<Records>(file_->path, on_read_);
    next_ = -1;
  }
  const int64_t mark = (sample - file_->begin) / DataFile::kMarkDistance;
  if (const int64_t marked = file_->begin + mark * DataFile::kMarkDistance; marked > next_) {
    records_->seek(file_->marks[mark]);
    next_ = marked;
  }
  for (; next_ <= sample; ++next_) {
    if (records_->next()) continue;
    throw InputError(
        fmt::format("{} has become shorter since the job started", printable(file_->path)));
  }
  return *records_;
}

}  // namespace tbe
