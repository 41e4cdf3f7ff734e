// How the ranks of a job reach each other.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tbe {

/// A backend's queues. Work on one stream runs in order, perhaps after the call that queued it has
/// returned. Only events order one stream against another. The third is the one on which the
/// program around the library works, and the fourth has the exchanges that overlap with kernels.
enum class Stream { kCompute, kPrepare, kCaller, kExchange };

/// The bytes of a buffer that go to, or come from, one rank.
struct Extent {
  size_t offset = 0;
  size_t size = 0;
};

/// All ranks make the same collective calls in the same order, each from one thread at a time.
/// A communicator over host memory has finished when a call returns, and ignores the stream. One
/// over device memory queues the call on that stream.
///
/// A wait that outlasts the timeout, or a peer's `abort`, throws CommunicationError, and so does
/// every later collective.
class Communicator {
 public:
  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual void set_timeout(double seconds) = 0;

  /// Sends extent `to[r]` of `send` to each rank r, and receives extent `from[r]` of `receive`
  /// from it. Both sides must name the same size, which may be 0. This rank's own entries are
  /// ignored: its share stays where it is.
  virtual void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                          std::span<const Extent> from, Stream stream) = 0;

  /// Replaces `values` by their sum over the ranks. Every rank gets the same bits.
  virtual void all_reduce(std::span<float> values, Stream stream) = 0;

  /// The same two, but they may go on beside the caller's later work, on the host or on `stream`.
  /// Their buffers must be left alone until `finish`, which may also be what throws.
  virtual void start_all_to_all(const void* send, std::span<const Extent> to, void* receive,
                                std::span<const Extent> from, Stream stream) {
    all_to_all(send, to, receive, from, stream);
  }
  virtual void start_all_reduce(std::span<float> values, Stream stream) {
    all_reduce(values, stream);
  }
  /// Not collective. Later work on the stream comes after the calls that were started on it.
  virtual void finish(Stream /*stream*/) {}

  /// Throws what the next collective would, if a peer has failed. For polling, while the host waits
  /// for queued calls.
  virtual void check() {}

  /// Gives up, and makes the peers' calls fail with `reason` now instead of at their deadline.
  virtual void abort(const std::string& reason) noexcept = 0;

  /// The message that `check` would throw, or "". Unlike the other calls, any thread may make this
  /// one at any time, and it must not wait. It serves to release a GPU that waits for a failed
  /// peer.
  virtual std::string failure() { return ""; }
};

/// The ranks that `mpirun` started or, without it, this process alone, which starts no MPI.
/// If this call initializes MPI, MPI is finalized when the process exits. A program that a rank
/// has started is alone too. Throws ConfigError if srun or the launcher of another MPI has started
/// processes that this MPI cannot join.
std::shared_ptr<Communicator> world_communicator(double timeout_seconds = 300);

/// Collective. The ranks of the program's own MPI communicator, given as `MPI_Comm_c2f(comm)` so
/// that this header needs no MPI. It works on a duplicate, and leaves MPI_Finalize to the program.
/// Started calls overlap only under MPI_THREAD_MULTIPLE; otherwise it calls MPI only from the
/// calling thread.
std::shared_ptr<Communicator> mpi_communicator(int fortran_handle, double timeout_seconds = 300);

/// How ranks that have no MPI get to know each other.
struct Rendezvous {
  int rank = 0;
  int size = 1;
  /// Collective. Returns each rank's text. Those hold the job's secrets.
  std::function<std::vector<std::string>(const std::string& own)> all_gather{};
  /// The network interfaces by which other hosts may reach this one. By default, all of them.
  std::vector<std::string> interfaces{};
  /// Ranks that give the same name share memory. By default, those of one machine do.
  std::string host{};
  /// How long the ranks may take to connect.
  double timeout_seconds = 60;
};

/// Collective. The ranks exchange through shared memory within a host, and over TCP between hosts.
/// They listen only during this call, and admit only each other.
std::shared_ptr<Communicator> direct_communicator(const Rendezvous& rendezvous);

/// How to reach the peers over a transport of the program's own. Buffers are in host memory.
struct Transport {
  int rank = 0;
  int size = 1;
  /// It works like Communicator::all_to_all, and throws if a peer is lost or takes over `seconds`.
  std::function<void(const void* send, std::span<const Extent> to, void* receive,
                     std::span<const Extent> from, double seconds)>
      all_to_all{};
  /// If set, called at most once, to make the peers' calls fail before their deadline.
  std::function<void(const std::string& reason)> abort{};
  /// If set, it returns the reason that a peer has given to `abort`, or "". It is asked while a GPU
  /// has waited for long, from any thread and also during the other two calls, and must not wait.
  std::function<std::string()> peer_failure{};
};

std::shared_ptr<Communicator> transport_communicator(Transport transport);

/// `size` ranks inside this process, each to be driven by a thread of its own.
std::vector<std::shared_ptr<Communicator>> in_process_communicators(int size);

}  // namespace tbe
