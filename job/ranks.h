// The ranks of a job, as the reader sees them.
#pragma once

#include "data/ranks.h"
#include "runtime/comm/peers.h"

namespace tbe {

/// `peers` must outlive the result. Long work also calls `on_read` as it goes.
inline Ranks ranks_of(Peers& peers, OnRead on_read = [] {}) {
  const auto work_at_length = [&peers, on_read = std::move(on_read)](const Ranks::Work& work) {
    peers.work_at_length("counting", [&](const Peers::Progress& progress) {
      work([&] {
        on_read();
        progress();
      });
    });
  };
  return {peers.rank(), peers.size(),
          [&peers](Ranks::Texts parts) { return peers.exchange(std::move(parts)); }, work_at_length,
          [&peers](const Ranks::Texts& settings) { peers.compare(settings); }};
}

}  // namespace tbe
