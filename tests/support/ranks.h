// One test body on several ranks: threads of this process or, under mpirun, its processes.
#pragma once

#include <functional>
#include <memory>

#include "tbe/communicator.h"

namespace tbe::test {

using Comm = std::shared_ptr<Communicator>;

/// Fails the test if `body` throws. Under mpirun it takes the first `count` processes.
void on_ranks(int count, const std::function<void(const Comm&)>& body);

/// The same, but always with threads.
void on_threads(int count, const std::function<void(const Comm&)>& body);

inline Comm alone() { return in_process_communicators(1).front(); }

}  // namespace tbe::test
