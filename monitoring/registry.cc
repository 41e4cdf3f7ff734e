#include "monitoring/registry.h"

#include <fmt/format.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <chrono>
#include <cmath>

namespace tbe {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

template <class Builder, class Kind>
auto& register_family(Builder builder, const Family<Kind>& family, const Labels& common,
                      prometheus::Registry& registry) {
  return builder.Name(family.name).Help(family.help).Labels(common).Register(registry);
}

std::vector<MetricFamily> collect(const prometheus::Registry& plain,
                                  const prometheus::Registry& ages) {
  std::vector<MetricFamily> families = plain.Collect();
  for (MetricFamily& family : ages.Collect()) {
    for (ClientMetric& age : family.metric) age.gauge.value = seconds_now() - age.gauge.value;
    families.push_back(std::move(family));
  }
  std::ranges::sort(families, {}, &MetricFamily::name);
  for (MetricFamily& family : families)
    std::ranges::sort(family.metric, std::less(), &ClientMetric::label);
  return families;
}

void flatten(const MetricFamily& family, const ClientMetric& series, std::vector<Metric>& all) {
  Labels labels;
  for (const ClientMetric::Label& label : series.label) labels[label.name] = label.value;
  if (family.type != MetricType::Histogram) {
    all.push_back({family.name, labels,
                   family.type == MetricType::Counter ? series.counter.value : series.gauge.value});
    return;
  }
  const ClientMetric::Histogram& histogram = series.histogram;
  all.push_back({family.name + "_count", labels, static_cast<double>(histogram.sample_count)});
  all.push_back({family.name + "_sum", labels, histogram.sample_sum});
  for (const auto& [count, bound] : histogram.bucket) {
    labels["le"] = std::isinf(bound) ? "+Inf" : fmt::format("{:.16g}", bound);
    all.push_back({family.name + "_bucket", labels, static_cast<double>(count)});
  }
}

}  // namespace

Registry::Registry(Labels common)
    : common_(std::move(common)),
      plain_(std::make_unique<prometheus::Registry>()),
      ages_(std::make_unique<prometheus::Registry>()) {}

Registry::~Registry() = default;

Counter& Registry::series(const Family<Counter>& family, const Labels& labels) {
  return register_family(prometheus::BuildCounter(), family, common_, *plain_).Add(labels);
}

Gauge& Registry::series(const Family<Gauge>& family, const Labels& labels) {
  return register_family(prometheus::BuildGauge(), family, common_, *plain_).Add(labels);
}

Histogram& Registry::series(const Family<Histogram>& family, const std::vector<double>& bounds,
                            const Labels& labels) {
  return register_family(prometheus::BuildHistogram(), family, common_, *plain_)
      .Add(labels, bounds);
}

void Registry::reset(const Family<Age>& family, double age) {
  const double then = seconds_now() - age;
  register_family(prometheus::BuildGauge(), family, common_, *ages_).Add({}, then).Set(then);
}

std::vector<Metric> Registry::read() const {
  std::vector<Metric> all;
  for (const MetricFamily& family : collect(*plain_, *ages_)) {
    for (const ClientMetric& series : family.metric) flatten(family, series, all);
  }
  return all;
}

std::string Registry::text() const {
  return prometheus::TextSerializer().Serialize(collect(*plain_, *ages_));
}

}  // namespace tbe
