// The metrics of one rank, or of the launcher. Any thread may use them.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tbe/metrics.h"

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace tbe {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
/// A gauge that grows by itself, with the time since it was last reset.
struct Age;

template <class Kind>
struct Family {
  const char* name;
  const char* help;
};

using Labels = std::map<std::string, std::string>;

class Registry {
 public:
  /// Every series gets the `common` labels.
  explicit Registry(Labels common = {});
  ~Registry();

  /// A series is served from its first lookup on, and lives as long as the registry. A lookup
  /// allocates, so code that runs at every step keeps the reference.
  Counter& series(const Family<Counter>& family, const Labels& labels = {});
  Gauge& series(const Family<Gauge>& family, const Labels& labels = {});
  Histogram& series(const Family<Histogram>& family, const std::vector<double>& bounds,
                    const Labels& labels = {});
  void reset(const Family<Age>& family, double age = 0);

  /// Both are ordered by family, and then by labels.
  std::vector<Metric> read() const;
  std::string text() const;

 private:
  Labels common_;
  std::unique_ptr<prometheus::Registry> plain_;
  /// The gauges of the Age families. Each stores the time of its last reset.
  std::unique_ptr<prometheus::Registry> ages_;
};

}  // namespace tbe
