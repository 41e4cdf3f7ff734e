#include "job/evaluation.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace tbe {
namespace {

constexpr std::array kOptionalFigures = {
    std::pair("auc", &Evaluation::auc),
    std::pair("normalized_entropy", &Evaluation::normalized_entropy),
    std::pair("calibration", &Evaluation::calibration),
    std::pair("group_auc", &Evaluation::group_auc)};

}  // namespace

nlohmann::ordered_json Evaluation::json() const {
  nlohmann::ordered_json all = {{"auc", nullptr}, {"logloss", logloss}, {"samples", samples}};
  for (const auto& [key, member] : kOptionalFigures) {
    const std::optional<double>& figure = this->*member;
    all[key] = figure ? nlohmann::ordered_json(*figure) : nlohmann::ordered_json();
  }
  all["groups"] = groups;
  auto& list = all["calibration_bins"] = nlohmann::ordered_json::array();
  for (const auto& [score, rate, share] : bins)
    list.push_back({{"score", score}, {"rate", rate}, {"share", share}});
  return all;
}

Evaluation Evaluation::of(const nlohmann::ordered_json& json) {
  Evaluation result{.auc = {},
                    .logloss = json.at("logloss"),
                    .samples = json.at("samples"),
                    .groups = json.at("groups")};
  for (const auto& [key, member] : kOptionalFigures) {
    if (!json.at(key).is_null()) result.*member = json[key].get<double>();
  }
  for (const auto& bin : json.at("calibration_bins"))
    result.bins.push_back({bin.at("score"), bin.at("rate"), bin.at("share")});
  return result;
}

std::string Evaluation::text(int digits) const {
  std::string line =
      auc ? fmt::format("AUC {:.{}f}", *auc, digits) : "no AUC (all labels are the same)";
  line += fmt::format(", log loss {:.{}f}", logloss, digits);
  for (const auto& [name, figure] : {std::pair("normalized entropy", normalized_entropy),
                                     {"calibration", calibration},
                                     {"AUC by group", group_auc}}) {
    if (figure) line += fmt::format(", {} {:.{}f}", name, *figure, digits);
  }
  return line;
}

}  // namespace tbe
