// Checks that exchanges of device memory arrive intact, and measures their speed.

#include <fmt/format.h>

#include <algorithm>

#include "diagnostics/selftest/checks.h"
#include "worker/stopwatch.h"

namespace tbe {
namespace {

// Several calls share one wait, so that the wait adds little to their time.
template <class Call>
double best_seconds(Context& context, const Call& call) {
  constexpr int kCalls = 4;
  double best = 1e9;
  for (int attempt = 0; attempt < 3; ++attempt) {
    context.peers().barrier("selftest");
    Stopwatch watch;
    for (int i = 0; i < kCalls; ++i) call();
    context.device().wait(Stream::kCompute);
    best = std::min(best, watch.lap() / kCalls);
  }
  return best;
}

}  // namespace

std::string check_exchange(Context& context, Communicator& exchange, bool to_self) {
  const auto add_message = [&](int source, int destination, std::vector<float>& all) {
    const size_t first = all.size();
    const int count =
        source == destination && !to_self ? 0 : (1 + source + 2 * destination) % 4 * 10'007;
    for (int i = 0; i < count; ++i)
      all.push_back(static_cast<float>(i + 3 * source + 5 * destination));
    return Extent{first * sizeof(float), count * sizeof(float)};
  };
  std::vector<float> sent;
  std::vector<float> expected;
  std::vector<Extent> to(context.ranks());
  std::vector<Extent> from(context.ranks());
  for (int peer = 0; peer < context.ranks(); ++peer) {
    to[peer] = add_message(context.rank(), peer, sent);
    from[peer] = add_message(peer, context.rank(), expected);
  }
  const Buffer outbox(context.device(), sent);
  const Buffer<float> inbox(context.device(), expected.size());
  const Buffer terms(context.device(), std::vector(1001, static_cast<float>(context.rank() + 1)));
  exchange.all_to_all(outbox.data(), to, inbox.data(), from, Stream::kCompute);
  exchange.all_reduce({terms.data(), terms.size()}, Stream::kCompute);

  if (context.device().download(inbox.data(), inbox.size()) != expected)
    return "the all-to-all changed its data";
  const int sum = context.ranks() * (context.ranks() + 1) / 2;
  const std::vector<float> sums = context.device().download(terms.data(), terms.size());
  if (sums == std::vector(1001, static_cast<float>(sum))) return "";
  return fmt::format("the all-reduce did not give {}", sum);
}

double copy_bandwidth(Context& context, size_t bytes) {
  Device& device = context.device();
  const Buffer<char> memory(device, 2 * bytes);
  device.zero(memory.data(), memory.size());
  return 2 * static_cast<double>(bytes) / best_seconds(context, [&] {
           device.copy(memory.data() + bytes, memory.data(), bytes, Stream::kCompute);
         });
}

double exchange_bandwidth(Context& context, size_t bytes) {
  const size_t share = bytes / context.ranks() / 256 * 256;
  std::vector<Extent> extents(context.ranks());
  for (size_t peer = 0; peer < extents.size(); ++peer) extents[peer] = {peer * share, share};
  const Buffer<char> memory(context.device(), 2 * bytes);
  context.device().zero(memory.data(), memory.size());
  return static_cast<double>(share * (context.ranks() - 1)) / best_seconds(context, [&] {
           context.exchange().communicator().all_to_all(
               memory.data(), extents, memory.data() + bytes, extents, Stream::kCompute);
         });
}

}  // namespace tbe
