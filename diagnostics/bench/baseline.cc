#include "diagnostics/bench/baseline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <sstream>

#include "base/console.h"
#include "base/files.h"
#include "base/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

std::string title_of(const BenchResult& result) {
  std::vector<std::string> words;
  for (const char* key : {"stage", "shape", "placement", "optimizer"}) {
    if (const auto word = result.find(key); word != result.end() && word->is_string())
      words.push_back(word->get<std::string>());
  }
  return fmt::format("{}", fmt::join(words, " "));
}

// Plain reads and writes measure the disk, and not tbe.
bool is_time(const std::string& key) {
  return (key.ends_with("_ms") || key.ends_with("_seconds")) && !key.starts_with("plain_") &&
         !key.starts_with("predicted_");
}

// Every value that is not a number is a setting, and so are the numbers under these keys.
bool is_setting(const std::string& key, const BenchResult& value) {
  constexpr std::array kKeys = {"world_size",     "threads",      "batch",
                                "zipf",           "reuse",        "samples",
                                "cache_fraction", "weight_decay", "precondition_frequency",
                                "parameters",     "bytes",        "max_preconditioner_dim"};
  return value.is_number() ? std::ranges::find(kKeys, key) != kKeys.end() : !value.is_null();
}

}  // namespace

Baseline::Baseline(const std::string& path) : name_("the baseline " + printable(path)) {
  const std::optional<std::string> text = read_text(path);
  if (!text) throw InputError(name_ + " does not exist");
  // Objects follow each other, whether on one line each or indented.
  for (std::istringstream stream(*text); !(stream >> std::ws).eof();) {
    BenchResult& result = earlier_.emplace_back();
    try {
      stream >> result;
    } catch (const BenchResult::exception&) {
      result = nullptr;
    }
    if (!result.contains("stage")) throw InputError(name_ + " is not what bench --json prints");
  }
  if (earlier_.empty()) throw InputError(name_ + " is empty");
}

void Baseline::judge(const BenchResults& results, double tolerance) const {
  std::vector<std::string> slower;
  for (const BenchResult& now : results) {
    const std::string title = title_of(now);
    const auto latest_first = std::views::reverse(earlier_);
    const auto then = std::ranges::find(latest_first, title, title_of);
    if (then == latest_first.end())
      throw InputError(fmt::format("{} has no result for {}", name_, quote(title)));
    for (const auto& [key, value] : now.items()) {
      const BenchResult before = then->value(key, BenchResult());
      if (is_setting(key, value) && before != value) {
        warn({fmt::format("{}: {} is {}, and in the baseline {}", title, key, value.dump(),
                          printable(before.dump()))});
      }
      if (!is_time(key) || !value.is_number()) continue;
      if (!before.is_number() || before <= 0)
        throw InputError(fmt::format("{} has no {} for {}", name_, key, quote(title)));
      const double change = value.get<double>() / before.get<double>() - 1;
      fmt::print(stderr, "{}: {} from {:.4g} to {:.4g}, {:+.1f}%\n", title, key,
                 before.get<double>(), value.get<double>(), 100 * change);
      if (change > tolerance) slower.push_back(fmt::format("{} of {}", key, title));
    }
  }
  if (slower.empty()) return;
  throw SystemError(fmt::format("more than {:g}% slower than the baseline: {}", 100 * tolerance,
                                fmt::join(slower, ", ")));
}

}  // namespace tbe
