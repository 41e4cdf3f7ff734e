#include "base/output.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "base/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

constexpr size_t kRecognizedBytes = size_t{64} << 10;

// An absolute path with no links in it, whether or not it exists.
fs::path resolved(fs::path path) {
  std::error_code error;
  for (int links = 0; links < 40 && fs::is_symlink(path, error) && !fs::exists(path, error);
       ++links)
    path = path.parent_path() / fs::read_symlink(path, error);
  const fs::path whole = fs::weakly_canonical(fs::absolute(path), error);
  return error ? fs::absolute(path) : whole.has_filename() ? whole : whole.parent_path();
}

bool is_open_as(const fs::path& path, int descriptor) {
  struct stat named{};
  struct stat opened{};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

// Returns the target's parent folder, after deleting the stale temporaries in it.
fs::path prepare_parent(const fs::path& target) {
  const fs::path parent = target.parent_path();
  if (access((parent / "").c_str(), W_OK) != 0) {
    throw InputError(fmt::format("cannot write {}: {}", quote(target.string()),
                                 std::generic_category().message(errno)));
  }
  remove_stale_temporaries(parent);
  return parent;
}

fs::path prepare_new_folder(const fs::path& path, const fs::path& target) {
  if (fs::exists(target) && !(fs::is_directory(target) && fs::is_empty(target)))
    throw InputError(quote(path.string()) + " exists, and is not an empty folder");
  make_folders(target.parent_path());
  return prepare_parent(target);
}

}  // namespace

OutputFile::OutputFile(fs::path path, ReplaceRule rule)
    : path_(std::move(path)), rule_(std::move(rule)) {
  if (path_.empty()) throw InputError("the name of the file to write is empty");
  target_ = resolved(path_);
  refuse_inputs();
  std::error_code ignored;
  const fs::file_status status = fs::status(path_, ignored);
  if (fs::is_directory(status) || !path_.has_filename())
    throw InputError(quote(path_.string()) + " is a folder");
  is_standard_output_ = is_open_as(path_, STDOUT_FILENO);
  if (is_standard_output_) {
    file_ = std::make_unique<File>(File::standard_output(path_));
  } else if (fs::is_fifo(status) || fs::is_character_file(status)) {
    file_ = std::make_unique<File>(File::open_stream(path_));
  } else {
    refuse_foreign_file();
    temporary_.emplace(prepare_parent(target_));
    file_ = std::make_unique<File>(File::create(temporary_->path() / "contents"));
    file_->report_as(path_);
    // A file that its user has made private stays so.
    if (fs::exists(status))
      fs::permissions(temporary_->path() / "contents", status.permissions(), ignored);
  }
}

void OutputFile::refuse_inputs() const {
  std::error_code ignored;
  for (const fs::path& input : rule_.inputs) {
    const fs::path whole = resolved(input);
    if (!(target_ / "").string().starts_with((whole / "").string()) &&
        !fs::equivalent(target_, whole, ignored))
      continue;
    throw InputError(fmt::format(
        "{} {} the run or its data, and is never written over: name "
        "another file",
        quote(path_.string()), fs::exists(target_, ignored) ? "is part of" : "would be part of"));
  }
}

void OutputFile::refuse_foreign_file() const {
  std::error_code ignored;
  const fs::file_status status = fs::status(target_, ignored);
  if (!fs::exists(status)) return;
  if (!fs::is_regular_file(status)) throw InputError(quote(path_.string()) + " is not a file");
  if (rule_.force.value_or(false) || fs::is_empty(target_, ignored) ||
      rule_.is_of_kind(start_of(target_, kRecognizedBytes)))
    return;
  throw InputError(fmt::format("{} exists, and is not {}: name another file{}",
                               quote(path_.string()), rule_.kind,
                               rule_.force ? ", or pass --force to replace it" : ""));
}

void OutputFile::reserve(int64_t bytes) {
  if (temporary_) file_->reserve(bytes);
}

void OutputFile::write(std::string_view bytes) {
  temporary_ ? file_->stream(written_, bytes) : file_->append(bytes);
  written_ += std::ssize(bytes);
}

void OutputFile::commit() {
  if (!temporary_) return;
  file_->sync();
  // The user may have put a file there since the start.
  refuse_foreign_file();
  move(temporary_->path() / "contents", target_);
  temporary_.reset();
}

OutputFolder::OutputFolder(const fs::path& path)
    : target_(resolved(path)), temporary_(prepare_new_folder(path, target_)) {
  make_folders(contents());
}

// The kernel refuses to rename a folder over one that is not empty.
void OutputFolder::commit() {
  sync_folder(contents());
  move(contents(), target_);
}

void write_new_file(const fs::path& path, std::string_view bytes) {
  const File file = File::create(path);
  file.reserve(std::ssize(bytes));
  file.write(0, bytes);
  file.sync();
}

void replace_text(const fs::path& path, std::string_view text, const ReplaceOptions& options) {
  const TemporaryFolder temporary(fs::absolute(path).parent_path());
  const fs::path contents = temporary.path() / "contents";
  File file = File::create(contents, options.mode);
  file.report_as(path);
  file.reserve(std::ssize(text));
  file.write(0, text);
  if (options.syncs) {
    file.sync();
    move(contents, path);
  } else if (rename(contents.c_str(), path.c_str()) != 0) {
    refuse_path("write", path, errno);
  }
}

void append_line(const fs::path& path, std::string_view line) {
  const File file = File::open_log(path);
  const int64_t size = file.size();
  char last = '\n';
  if (size > 0) file.read(size - 1, {&last, 1});
  try {
    file.append(fmt::format("{}{}\n", last == '\n' ? "" : "\n", line));
  } catch (const SystemError&) {
    std::error_code ignored;
    fs::resize_file(path, size, ignored);
    throw;
  }
}

void shorten_log(const fs::path& path, int64_t most_bytes, bool thins) {
  std::error_code missing;
  if (std::cmp_less_equal(fs::file_size(path, missing), most_bytes) || missing) return;
  try {
    const std::string text = read_text(path).value_or("");
    std::string kept;
    size_t begin = 0;
    for (bool keeps = false; begin < text.size() / 2; keeps = thins && !keeps) {
      const size_t end = std::min(text.find('\n', begin), text.size() - 1) + 1;
      if (keeps) kept.append(text, begin, end - begin);
      begin = end;
    }
    replace_text(path, kept.append(text, begin));
  } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace tbe
