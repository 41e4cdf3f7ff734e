#include "diagnostics/bench/bench.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace tbe {

std::string heading_of(const BenchResult& result, const std::string& hardware) {
  const auto text = [&](const char* key) { return result.at(key).get<std::string>(); };
  if (text("stage") != "step")
    return fmt::format("{} on {}\n", counted(result.at("world_size"), "rank"), hardware);
  return fmt::format(
      "{} on {}\n{} in {}, medians of {}\n{:<8} {:<9} {:>11} {:>11} {:>12} {:>9} {:>9} {:>7}\n",
      counted(result.at("world_size"), "rank"), hardware, text("optimizer"), text("precision"),
      counted(result.at("steps"), "step"), "shape", "placement", "prepare ms", "forward ms",
      "backward ms", "step ms", "M ids/s", "GB/s");
}

std::string lines_of(const BenchResult& result) {
  const auto text = [&](const char* key) { return result.at(key).get<std::string>(); };
  const auto number = [&](const char* key) { return result.at(key).get<double>(); };
  if (result.contains("scrape_ms")) {
    return fmt::format(
        "{} {}: metrics add {:.2f}% to a step of {:.3f} ms\n  counting {:.2f}% (at most {:.2f}%), "
        "and each second a scrape of {} in {:.2f} ms\n",
        text("shape"), text("placement"), 100 * number("share"), number("step_ms"),
        100 * number("counting_share"), 100 * number("counting_share_at_most"),
        format_bytes(number("scrape_bytes")), number("scrape_ms"));
  }
  const std::string sent =
      number("world_size") == 1
          ? ""
          : fmt::format("  the ranks send {} a step; the plan predicts {}, and {:.3f} ms\n",
                        format_bytes(number("sent_bytes")),
                        format_bytes(number("predicted_sent_bytes")), number("predicted_step_ms"));
  if (text("stage") == "model") {
    return fmt::format("{} {}: {:.3f} ms a step, {:.0f} samples a second\n{}", text("shape"),
                       text("placement"), number("step_ms"),
                       1e3 * number("batch") / number("step_ms"), sent);
  }
  std::string lines = fmt::format(
      "{:<8} {:<9} {:>11.3f} {:>11.3f} {:>12.3f} {:>9.3f} {:>9.1f} {:>7.1f}\n", text("shape"),
      text("placement"), number("prepare_ms"), number("forward_ms"), number("backward_ms"),
      number("step_ms"), number("ids_per_second") / 1e6, number("gb_per_second"));
  if (!result.at("miss_rate").is_null()) {
    lines += fmt::format("  {} cache of {}: prefetch {:.3f} ms, {:.1f}% misses\n",
                         text("cache_algorithm"), number("cache_fraction"), number("prefetch_ms"),
                         100 * number("miss_rate"));
  }
  if (text("placement") != "resident") {
    lines += fmt::format(
        "  a rank has up to {} offloaded and {} of anonymous memory; its budget is {}\n",
        format_bytes(number("offloaded_bytes")), format_bytes(number("anonymous_bytes")),
        format_bytes(number("budget_bytes")));
  }
  return lines + sent;
}

}  // namespace tbe
