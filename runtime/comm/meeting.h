// Connects each rank to every other.
#pragma once

#include <vector>

#include "runtime/comm/peer_link.h"
#include "tbe/communicator.h"

namespace tbe {

/// Collective. Returns a link for each rank, of which this rank's own is not connected. Throws
/// CommunicationError.
std::vector<PeerLink> meet(const Rendezvous& rendezvous);

}  // namespace tbe
