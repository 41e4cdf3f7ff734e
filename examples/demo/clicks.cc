// Writes a click log with a planted signal, and prints the AUC that the true chances of a click
// reach on its last fifth. No model can expect more.
//
// The chance depends on the user, the item, its tags and its price, and on how the user's taste
// meets the item's style.

#include <fmt/format.h>
#include <fmt/os.h>

#include <string>

#include "base/console.h"
#include "base/random.h"
#include "dense/logistic.h"
#include "diagnostics/bench/zipf.h"
#include "job/scores.h"

namespace tbe {
namespace {

// A number in [-1, 1) that is fixed for each thing of a kind.
double trait(std::string_view kind, int64_t thing, int64_t which = 0) {
  return random_weight(random_bits(random_key(0, kind), thing), which, 1);
}

double write_clicks(const std::string& path, int64_t samples) {
  const Zipf users(20'000, 1.0);
  const Zipf items(5'000, 1.0);
  fmt::ostream file = fmt::output_file(path);
  file.print("label,user,item,tags,price\n");
  Scores best;
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t user = users.draw(random_bits(1, sample));
    const int64_t item = items.draw(random_bits(2, sample));
    const double dearness = trait("price", sample);
    double logit = -1 + trait("user", user) + trait("item", item) - 0.7 * dearness;
    for (int k = 0; k < 2; ++k) logit += trait("taste", user, k) * trait("style", item, k);
    std::string tags;
    for (int64_t k = 0; k < item % 4; ++k) {
      const auto tag = static_cast<int64_t>(random_bits(item, k) % 50);
      logit += 0.5 * trait("tag", tag);
      tags += fmt::format("{}tag{}", k > 0 ? "|" : "", tag);
    }
    const int label = (trait("luck", sample) + 1) / 2 < sigmoid(logit) ? 1 : 0;
    file.print("{},u{},i{},{},{:.2f}\n", label, user, item, tags, std::exp(2 + 1.5 * dearness));
    if (sample >= samples - samples / 5)
      best.add(static_cast<float>(logit), static_cast<float>(label));
  }
  file.close();
  return best.evaluation().auc.value_or(NAN);
}

}  // namespace
}  // namespace tbe

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: demo-clicks FILE SAMPLES");
  fmt::print("{:.4f}\n", tbe::write_clicks(argv[1], std::stoll(argv[2])));
} catch (const std::exception& failure) {
  tbe::report(failure);
  return 1;
}
