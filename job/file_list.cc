#include "job/file_list.h"

#include <fmt/format.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/files.h"
#include "base/text.h"

namespace tbe {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFileListVersion = 1;

std::string as_hex(uint64_t hash) { return fmt::format("{:016x}", hash); }

Json section_of(const std::vector<std::string>& paths, const Dataset& dataset) {
  Json files = Json::array();
  for (const auto& file : dataset.files) {
    Json& entry = files.emplace_back(Json{{"path", file->listed.path},
                                          {"samples", file->samples},
                                          {"first_row", as_hex(file->hashes.first)},
                                          {"all_rows", as_hex(file->hashes.all)}});
    if (const std::optional state = FileState::of(file->listed.path);
        state && signature_of(file->listed.path) == file->own_signature)
      entry.update(
          {{"size", state->size}, {"modified", state->modified}, {"id", as_hex(state->id)}});
    if (file->listed.bytes > 0)
      entry.update({{"bytes", file->listed.bytes}, {"hash", as_hex(file->listed.hash)}});
  }
  return {{"paths", paths}, {"files", files}};
}

struct Recorded {
  std::vector<std::string> paths;
  FileList files;
  std::vector<CountedFile> counted{};
};

// A corrupt list counts as empty. That is safe, since a checkpoint identifies its data by content.
Recorded read_section(const std::string& text, const char* key) {
  try {
    const Json json = Json::parse(text);
    if (json.at("version") != kFileListVersion) return {};
    Recorded recorded{json.at(key).at("paths"), {}};
    for (const Json& file : json[key].at("files")) {
      const auto hex = [&](const char* name) {
        return std::stoull(file.value(name, "0"), nullptr, 16);
      };
      recorded.files.push_back({file.at("path"), file.value("bytes", int64_t{0}), hex("hash")});
      recorded.counted.push_back(
          {recorded.files.back(),
           file.value("samples", int64_t{0}),
           {hex("first_row"), hex("all_rows")},
           {hex("id"), file.value("size", int64_t{0}), file.value("modified", int64_t{0})}});
    }
    return recorded;
  } catch (const std::exception&) {
    return {};
  }
}

FileList files_if_usable(Recorded recorded, const std::vector<std::string>& paths) {
  const auto is_there = [](const ListedFile& file) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(file.path, ignored);
  };
  return recorded.paths == paths && std::ranges::all_of(recorded.files, is_there)
             ? std::move(recorded.files)
             : FileList();
}

}  // namespace

std::string file_list_text(const Job& job, const JobData& data, int64_t bad_data_step) {
  const Json json = {
      {"version", kFileListVersion},
      {"bad_data_step", bad_data_step < 0 ? Json() : Json(bad_data_step)},
      {"train", section_of(job.data.train, data.train)},
      {"eval", section_of(job.data.eval, job.data.eval.empty() ? Dataset() : data.eval)}};
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

int64_t recorded_bad_data_step(const std::string& text) {
  Json json = Json::parse(text, nullptr, false);
  return json.is_object() && json["bad_data_step"].is_number_integer()
             ? json["bad_data_step"].get<int64_t>()
             : -1;
}

JobFiles recorded_files(const std::string& text, const Job& job) {
  return {files_if_usable(read_section(text, "train"), job.data.train),
          files_if_usable(read_section(text, "eval"), job.data.eval)};
}

std::vector<CountedFile> recorded_training_files(const std::string& text) {
  return read_section(text, "train").counted;
}

std::vector<std::string> recorded_paths(const std::string& text) {
  std::vector<std::string> paths;
  for (const char* key : {"train", "eval"}) {
    for (ListedFile& file : read_section(text, key).files) paths.push_back(std::move(file.path));
  }
  return paths;
}

std::vector<std::string> left_out_files(const FileList& train, const Job& job) {
  FileList now;
  try {
    now = list_data(job, job.data.train, "data.train");
  } catch (const InputError&) {
    return {};  // for something new that is no data, such as a link to nothing
  }
  std::set<std::string_view> known;
  for (const ListedFile& file : train) known.insert(file.path);
  std::erase_if(now, [&](const ListedFile& file) { return known.contains(file.path); });
  if (now.empty()) return {};
  return {fmt::format(
      "the run keeps to the files that it began with, and leaves out {}{}. To train on new files, "
      "pass this run to --init-from and give --out a new folder",
      printable(now.front().path),
      now.size() > 1 ? " and " + counted(std::ssize(now) - 1, "other") : "")};
}

}  // namespace tbe
