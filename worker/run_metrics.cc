#include "worker/run_metrics.h"

#include <array>
#include <cmath>

#include "base/console.h"
#include "job/control/messages.h"
#include "job/control/run_files.h"
#include "monitoring/families.h"

namespace tbe {
namespace {

constexpr int kTotalsVersion = 1;
constexpr std::array kKeyTotals = {std::pair(families::kKeys.name, "held"),
                                   std::pair(families::kKeysMade.name, "made"),
                                   std::pair(families::kKeysEvicted.name, "evicted"),
                                   std::pair(families::kKeysExpired.name, "expired"),
                                   std::pair(families::kKeysDropped.name, "dropped"),
                                   std::pair(families::kKeyMisses.name, "missed")};

Message totals_of(const Registry& metrics, double peer_wait) {
  Message totals = {{"host", host_name()},
                    {"peer_wait_seconds", peer_wait},
                    {"seconds", Message::object()},
                    {"lookups", Message::object()},
                    {"keys", Message::object()}};
  const std::string phase_sums = std::string(families::kPhases.name) + "_sum";
  for (const auto& [name, labels, value] : metrics.read()) {
    if (name == phase_sums) totals["seconds"][labels.at("phase")] = value;
    // A table may have the name of a key under which `parse_line` takes only integers.
    if (name == families::kLookups.name)
      totals["lookups"][labels.at("table")] = std::llround(value);
    for (const auto& [family, key] : kKeyTotals) {
      if (name == family) totals["keys"][key][labels.at("table")] = std::llround(value);
    }
    if (name == families::kSteps.name) totals["steps"] = value;
    if (name == families::kMemory.name && labels.at("tier") == "main")
      totals["memory_bytes"] = value;
  }
  return totals;
}

}  // namespace

RunMetrics::RunMetrics(Context& context)
    : context_(context),
      metrics_(context.metrics()),
      step_(metrics_.series(families::kStep)),
      peer_wait_(metrics_.series(families::kPeerWait)) {
  set_paused(false);
}

void RunMetrics::begin(const Status& status, int64_t last_step) {
  set_step(status.step);
  set_last_step(last_step);
  metrics_.reset(families::kCheckpointAge);
  show_save(status.step, 0);
  if (status.logged_step > 0) show(status);
}

void RunMetrics::set_last_step(int64_t step) {
  metrics_.series(families::kLastStep).Set(step == kNoEnd ? HUGE_VAL : static_cast<double>(step));
}

void RunMetrics::show_save(int64_t step, double standstill) {
  metrics_.series(families::kSavedStep).Set(static_cast<double>(step));
  metrics_.series(families::kStandstill).Increment(standstill);
}

void RunMetrics::set_paused(bool paused) { metrics_.series(families::kPaused).Set(paused ? 1 : 0); }

void RunMetrics::set_dense_rate(double rate) {
  metrics_.series(families::kLearningRate, {{"optimizer", "dense"}}).Set(rate);
}

void RunMetrics::show(const Status& status) {
  metrics_.series(families::kLoss).Set(status.loss);
  if (status.evaluation) show(*status.evaluation);
}

void RunMetrics::show(const Evaluation& evaluation) {
  const auto set = [this](const auto& family, std::optional<double> value) {
    if (value) metrics_.series(family).Set(*value);
  };
  set(families::kLogLoss, evaluation.logloss);
  set(families::kAuc, evaluation.auc);
  set(families::kNormalizedEntropy, evaluation.normalized_entropy);
  set(families::kCalibration, evaluation.calibration);
  set(families::kGroupAuc, evaluation.group_auc);
}

void RunMetrics::lap(bool trained) {
  const double now = peer_wait_.Value();
  if (trained) training_wait_ += now - wait_at_lap_;
  wait_at_lap_ = now;
}

// Another host's loopback would lead Prometheus to some other process.
Message RunMetrics::gather_targets(const std::filesystem::path& run) {
  Message own = {{"target", nullptr}, {"only_on", host_name()}};
  if (HttpServer* server = context_.telemetry().exporter.get()) {
    own["target"] = list_as_target(*server, run);
    own["target"]["labels"]["rank"] = std::to_string(context_.rank());
    if (!server->on_loopback()) own.erase("only_on");
  }
  Message groups = Message::array();
  bool hidden = false;
  for (const std::string& text : context_.peers().gather_on_first(to_line(own))) {
    const Message theirs = parse_line(text);
    if (theirs["target"].is_null()) continue;
    if (theirs.value("only_on", host_name()) == host_name()) {
      groups.push_back(theirs["target"]);
    } else {
      hidden = true;
    }
  }
  if (hidden) {
    warn(
        {"the ranks of other hosts serve their metrics on loopback, so targets.json lacks them: "
         R"(set monitoring.address = "0.0.0.0")"});
  }
  return groups;
}

std::string RunMetrics::gather_totals() {
  Message ranks = Message::array();
  for (const std::string& text :
       context_.peers().gather_on_first(to_line(totals_of(metrics_, training_wait_))))
    ranks.push_back(parse_line(text));
  return to_line({{"version", kTotalsVersion}, {"ranks", ranks}}) + "\n";
}

}  // namespace tbe
