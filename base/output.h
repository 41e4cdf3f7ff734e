// Durable output. A file appears whole or not at all, and replaces only what tbe wrote itself.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/temporary.h"

namespace tbe {

/// Says which existing files a user's output may replace. An empty file may always be replaced.
struct ReplaceRule {
  /// The kind of file that may be replaced, for messages, such as "an earlier export".
  std::string kind;
  /// Recognizes a file of that kind by its first 64 KiB.
  std::function<bool(std::string_view start)> is_of_kind;
  /// Files and folders that are never written to, whether or not they exist yet.
  std::vector<std::filesystem::path> inputs{};
  /// The value of the command's --force, if it has one. It lets a file of any kind be replaced.
  std::optional<bool> force{};
};

/// A file that the user names. A link is followed. A pipe, a terminal or the process's own standard
/// output is written directly, without a temporary file.
class OutputFile {
 public:
  /// Throws InputError if the rule refuses the path, or if no file can be made there. All other
  /// failures throw SystemError.
  OutputFile(std::filesystem::path path, ReplaceRule rule);

  /// If this is true, the program's own messages belong on standard error.
  bool is_standard_output() const { return is_standard_output_; }
  /// Fails at once if the disk has no room for a file of this size.
  void reserve(int64_t bytes);
  void write(std::string_view bytes);
  /// Gives the file its name. Without this call, any earlier file stays as it was.
  void commit();

 private:
  void refuse_inputs() const;
  void refuse_foreign_file() const;

  std::filesystem::path path_;
  /// `path_` with its links resolved.
  std::filesystem::path target_;
  ReplaceRule rule_;
  bool is_standard_output_ = false;
  /// It is empty for output that is written directly.
  std::optional<TemporaryFolder> temporary_;
  std::unique_ptr<File> file_;
  int64_t written_ = 0;
};

/// A folder that appears whole or not at all.
class OutputFolder {
 public:
  /// Throws InputError unless the path is new or an empty folder.
  explicit OutputFolder(const std::filesystem::path& path);

  /// The folder in which to write the files until `commit`.
  std::filesystem::path contents() const { return temporary_.path() / "contents"; }
  void commit();

 private:
  std::filesystem::path target_;
  TemporaryFolder temporary_;
};

/// Writes and syncs a file, in a folder that is not yet published.
void write_new_file(const std::filesystem::path& path, std::string_view bytes);

struct ReplaceOptions {
  mode_t mode = 0666;
  /// If false, the call does not wait for the disk, and a machine crash may leave the file empty.
  bool syncs = true;
};

/// Atomically replaces a file in a folder that tbe owns. A reader sees the old text or the new.
void replace_text(const std::filesystem::path& path, std::string_view text,
                  const ReplaceOptions& options = {});

/// Adds a line to a log. It starts on a line of its own even if a crash cut the last one short. A
/// failure throws SystemError, and leaves no part of the line.
void append_line(const std::filesystem::path& path, std::string_view line);

/// Keeps a log within about so many bytes. Once it is larger, its earlier half loses all its lines
/// or, if it `thins`, every second one. A failure leaves it as it is.
void shorten_log(const std::filesystem::path& path, int64_t most_bytes, bool thins = false);

}  // namespace tbe
