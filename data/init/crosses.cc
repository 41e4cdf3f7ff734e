#include "data/init/crosses.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace tbe {
namespace {

// A column's categories, numbered from 0.
struct Codes {
  std::vector<uint32_t> of_row;
  size_t count = 0;

  explicit Codes(const Categories& ids) {
    std::unordered_map<uint64_t, uint32_t> numbers;
    for (const uint64_t id : ids)
      of_row.push_back(numbers.emplace(id, numbers.size()).first->second);
    count = numbers.size();
  }
};

// The sums of the loss's first two derivatives over some rows.
struct Slope {
  double first = 0;
  double second = 0;
};

// A logistic regression on categories, fitted by Newton steps on one column at a time.
class Regression {
 public:
  explicit Regression(const std::vector<float>& labels)
      : labels_(labels), logits_(labels.size()), slopes_(labels.size()) {}

  void add(Codes codes) {
    terms_.push_back({.weights = std::vector<double>(codes.count), .codes = std::move(codes)});
  }

  void fit() {
    constexpr int kRounds = 4;
    constexpr double kRidge = 3;
    for (int round = 0; round < kRounds; ++round) {
      for (auto& [weights, codes] : terms_) {
        update_slopes();
        std::vector<Slope> steps =
            sums(codes.count, [&, &own = codes](size_t row) { return own.of_row[row]; });
        for (size_t code = 0; code < codes.count; ++code) {
          double& step = steps[code].first;
          step = std::clamp((step + kRidge * weights[code]) / (steps[code].second + kRidge), -1.0,
                            1.0);
          weights[code] -= step;
        }
        for (size_t row = 0; row < logits_.size(); ++row)
          logits_[row] -= steps[codes.of_row[row]].first;
      }
    }
    update_slopes();
  }

  // A score test of the combinations: by how many deviations they explain more than chance would.
  double evidence_for(const Codes& a, const Codes& b) const {
    double excess = 0;
    double cells = 0;
    for (const auto& [first, second] : sums(a.count * b.count, [&](size_t row) {
           return a.of_row[row] * b.count + b.of_row[row];
         })) {
      const double trust = second / (second + 1);
      excess += first * first / (second + 1) - trust;
      cells += trust * trust;
    }
    return excess / std::sqrt(2 * cells + 10);
  }

 private:
  struct Term {
    std::vector<double> weights;
    Codes codes;
  };

  void update_slopes() {
    for (size_t row = 0; row < logits_.size(); ++row) {
      const double score = 1 / (1 + std::exp(-logits_[row]));
      slopes_[row] = {score - labels_[row], score * (1 - score)};
    }
  }

  std::vector<Slope> sums(size_t cells, const auto& cell_of) const {
    std::vector<Slope> all(cells);
    for (size_t row = 0; row < slopes_.size(); ++row) {
      Slope& sum = all[cell_of(row)];
      sum = {sum.first + slopes_[row].first, sum.second + slopes_[row].second};
    }
    return all;
  }

  const std::vector<float>& labels_;
  std::vector<double> logits_;
  std::vector<Slope> slopes_;
  std::vector<Term> terms_;
};

}  // namespace

std::vector<std::pair<size_t, size_t>> find_crosses(const std::vector<Categories>& columns,
                                                    const std::vector<float>& labels, size_t most) {
  constexpr double kClearly = 6;
  constexpr size_t kMostColumns = 64;
  const std::vector<Codes> codes(columns.begin(), columns.end());
  Regression regression(labels);
  regression.add(Codes(Categories(labels.size())));
  for (const Codes& column : codes) regression.add(column);
  regression.fit();

  // A combination must come often enough to be learned.
  std::vector<std::pair<double, std::pair<size_t, size_t>>> candidates;
  for (size_t b = 1; b < std::min(codes.size(), kMostColumns); ++b) {
    for (size_t a = 0; a < b; ++a) {
      if (codes[a].count * codes[b].count <= labels.size())
        candidates.push_back({regression.evidence_for(codes[a], codes[b]), {a, b}});
    }
  }
  std::ranges::sort(candidates, std::greater());
  std::vector<std::pair<size_t, size_t>> found;
  for (const auto& [first_evidence, pair] : candidates) {
    if (first_evidence < kClearly || found.size() == most) break;
    const auto& [a, b] = pair;
    // The crosses so far may have explained it.
    if (regression.evidence_for(codes[a], codes[b]) < kClearly) continue;
    found.push_back(pair);
    Categories both(labels.size());
    for (size_t row = 0; row < both.size(); ++row)
      both[row] = codes[a].of_row[row] * codes[b].count + codes[b].of_row[row];
    regression.add(Codes(both));
    regression.fit();
  }
  return found;
}

}  // namespace tbe
