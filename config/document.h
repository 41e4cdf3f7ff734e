// The job file as a TOML tree, with `--set` overrides applied, before any key has a meaning.
#pragma once

#include <toml++/toml.h>

#include <filesystem>
#include <map>
#include <string>

namespace tbe {

class Document {
 public:
  explicit Document(const std::filesystem::path& file);
  /// Parses settings that come from no file. Errors then name keys, but no file or line.
  static Document of_text(std::string_view text);

  /// Returns false if the root has no such key.
  bool remove(std::string_view key) { return root_.erase(key) > 0; }
  /// Applies `a.b=value`. A table is picked by name, by position or, with `*`, all of them.
  void apply_override(const std::string& assignment);

  const toml::table& root() const { return root_; }
  const std::string& file() const { return file_; }
  /// The run's format version, or 0 unless this is the resolved job of a run.
  int run_format() const { return run_format_; }
  bool from_override(const toml::node& node) const { return overrides_.contains(&node); }

  /// Where a node was written, for messages: "job.toml:12" or "--set seed=x".
  std::string origin(const toml::node& node) const;

 private:
  Document(std::string name, std::string_view text);
  void assign(toml::table& table, std::string_view path, const toml::node& value,
              const std::string& origin);
  void remember(const toml::node& node, const std::string& origin);

  std::string file_;
  int run_format_;
  toml::table root_;
  std::map<const toml::node*, std::string> overrides_;
};

}  // namespace tbe
