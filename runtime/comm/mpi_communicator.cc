// The all-to-all is made of non-blocking sends and receives. Unlike MPI_Alltoallv they carry any
// size, can be given up at a deadline, and tell which peer was late.

#include "runtime/comm/mpi_communicator.h"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/poll.h"
#include "runtime/comm/host_communicator.h"
#include "runtime/comm/mpi_library.h"
#include "runtime/comm/mpi_lifetime.h"
#include "runtime/comm/rank_environment.h"

namespace tbe {
namespace {

constexpr int kDataTag = 0;
constexpr int kFailureTag = 1;
// Short enough that every transport sends it without waiting for the receiver.
constexpr size_t kNoteBytes = 1024;

int ask(int (*question)(MPI_Comm, int*), MPI_Comm comm) {
  int answer = 0;
  question(comm, &answer);
  return answer;
}

// Any thread may ask these two questions, whatever the answer.
bool any_thread_may_call_mpi() {
  int ended = 0;
  int level = MPI_THREAD_SINGLE;
  TBE_MPI(MPI_Finalized)(&ended);
  if (ended == 0) TBE_MPI(MPI_Query_thread)(&level);
  return level == MPI_THREAD_MULTIPLE;
}

class MpiCommunicator final : public HostCommunicator {
 public:
  MpiCommunicator(MPI_Comm parent, const MpiOptions& options)
      : HostCommunicator(ask(TBE_MPI(MPI_Comm_rank), parent), ask(TBE_MPI(MPI_Comm_size), parent)),
        max_bytes_(options.max_message_bytes) {
    if (!(options.timeout_seconds > 0 && options.timeout_seconds <= 1e8))
      throw ConfigError(fmt::format("a timeout is above 0 and at most 1e8 seconds, not {}",
                                    options.timeout_seconds));
    set_timeout(options.timeout_seconds);
    MPI_Request request = MPI_REQUEST_NULL;
    TBE_MPI(MPI_Comm_idup)(parent, &comm_, &request);
    const bool joined = poll_until(options.timeout_seconds, [&] {
      int done = 0;
      TBE_MPI(MPI_Test)(&request, &done, MPI_STATUS_IGNORE);
      return done != 0;
    });
    if (!joined) {
      skip_mpi_finalize();
      throw CommunicationError(fmt::format("not all ranks created their communicator within {} s",
                                           options.timeout_seconds));
    }
    TBE_MPI(MPI_Comm_set_errhandler)(comm_, MPI_ERRORS_RETURN);
    transfers_.reserve(2 * static_cast<size_t>(size()));
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): every MPI has these symbols
  ~MpiCommunicator() override {
    int finalized = 0;
    TBE_MPI(MPI_Finalized)(&finalized);
    if (finalized == 0 && failure_.empty()) TBE_MPI(MPI_Comm_free)(&comm_);
  }

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream /*stream*/) override {
    if (!failure_.empty()) throw CommunicationError(failure_);
    transfers_.clear();
    // Each rank starts with another peer, so that they do not all crowd one.
    for (int distance = 1; distance < size(); ++distance) {
      const int peer = (rank() + size() - distance) % size();
      post(TBE_MPI(MPI_Irecv), static_cast<char*>(receive), from[peer], peer, true);
    }
    for (int distance = 1; distance < size(); ++distance) {
      const int peer = (rank() + distance) % size();
      post(TBE_MPI(MPI_Isend), static_cast<const char*>(send), to[peer], peer, false);
    }
    size_t finished = 0;
    const bool in_time = poll_until(timeout_seconds(), [&] {
      while (finished < transfers_.size() && test(transfers_[finished])) ++finished;
      if (finished < transfers_.size()) listen_for_failure();
      return finished == transfers_.size();
    });
    if (!in_time) fail(timeout_message(rank(), timeout_seconds(), late_peers()));
  }

  void check() override {
    if (!failure_.empty()) throw CommunicationError(failure_);
    listen_for_failure();
  }

  void abort(const std::string& reason) noexcept override {
    give_up(abort_message(rank(), reason), true);
  }

  std::string failure() override { return first_note(any_thread_may_call_mpi()); }

 private:
  struct Transfer {
    MPI_Request request = MPI_REQUEST_NULL;
    int peer = 0;
    int bytes = 0;
    bool incoming = false;
  };

  template <class Start, class Byte>
  void post(Start start, Byte* base, Extent extent, int peer, bool incoming) {
    for (size_t done = 0; done < extent.size; done += max_bytes_) {
      const auto bytes = static_cast<int>(std::min(max_bytes_, extent.size - done));
      Transfer& transfer =
          transfers_.emplace_back(Transfer{MPI_REQUEST_NULL, peer, bytes, incoming});
      check_code(start(base + extent.offset + done, bytes, MPI_BYTE, peer, kDataTag, comm_,
                       &transfer.request),
                 peer);
    }
  }

  bool test(Transfer& transfer) {
    if (transfer.request == MPI_REQUEST_NULL) return true;
    int done = 0;
    MPI_Status status;
    check_code(TBE_MPI(MPI_Test)(&transfer.request, &done, &status), transfer.peer);
    if (done != 0 && transfer.incoming) {
      int bytes = 0;
      TBE_MPI(MPI_Get_count)(&status, MPI_BYTE, &bytes);
      if (bytes != transfer.bytes) fail(mismatch_message(transfer.peer));
    }
    return done != 0;
  }

  std::vector<int> late_peers() {
    std::set<int> late;
    for (Transfer& transfer : transfers_) {
      if (!test(transfer)) late.insert(transfer.peer);
    }
    return {late.begin(), late.end()};
  }

  void check_code(int code, int peer) {
    if (code == MPI_SUCCESS) return;
    if (code == MPI_ERR_TRUNCATE) fail(mismatch_message(peer));
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    TBE_MPI(MPI_Error_string)(code, text.data(), &length);
    fail(fmt::format("MPI failed between ranks {} and {}: {}", rank(), peer, text.data()));
  }

  std::string first_note(bool may_receive) {
    const std::scoped_lock lock(note_mutex_);
    int arrived = 0;
    MPI_Status status;
    if (may_receive && note_.empty())
      TBE_MPI(MPI_Iprobe)(MPI_ANY_SOURCE, kFailureTag, comm_, &arrived, &status);
    if (arrived == 0) return note_;
    std::array<char, kNoteBytes + 1> note{};
    TBE_MPI(MPI_Recv)(note.data(), kNoteBytes, MPI_CHAR, status.MPI_SOURCE, kFailureTag, comm_,
                      MPI_STATUS_IGNORE);
    skip_mpi_finalize();
    return note_ = note.data();
  }

  void listen_for_failure() {
    const std::string note = first_note(true);
    if (note.empty()) return;
    give_up(note, false);
    throw CommunicationError(failure_);
  }

  [[noreturn]] void fail(const std::string& message) {
    give_up(message, true);
    throw CommunicationError(failure_);
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): every MPI has these symbols
  void give_up(const std::string& message, bool tell_peers) noexcept {
    if (!failure_.empty()) return;
    failure_ = message;
    {
      const std::scoped_lock lock(note_mutex_);
      note_ = message;
    }
    skip_mpi_finalize();
    for (Transfer& transfer : transfers_) {
      if (transfer.request == MPI_REQUEST_NULL) continue;
      if (transfer.incoming) TBE_MPI(MPI_Cancel)(&transfer.request);
      TBE_MPI(MPI_Request_free)(&transfer.request);
    }
    if (!tell_peers) return;
    std::vector<MPI_Request> notes(size(), MPI_REQUEST_NULL);
    const auto length = static_cast<int>(std::min(failure_.size(), kNoteBytes));
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      TBE_MPI(MPI_Isend)(failure_.data(), length, MPI_CHAR, peer, kFailureTag, comm_, &notes[peer]);
    }
    poll_until(0.5, [&] {
      int done = 0;
      TBE_MPI(MPI_Testall)(size(), notes.data(), &done, MPI_STATUSES_IGNORE);
      return done != 0;
    });
  }

  size_t max_bytes_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::vector<Transfer> transfers_;
  std::string failure_;
  /// The failure's message as other threads see it. One of them may be the first to receive it.
  std::string note_;
  std::mutex note_mutex_;
};

}  // namespace

std::shared_ptr<Communicator> mpi_communicator(MPI_Comm parent, const MpiOptions& options) {
  const std::shared_ptr<Communicator> made = std::make_shared<MpiCommunicator>(parent, options);
  return any_thread_may_call_mpi() ? overlapping(made) : made;
}

std::shared_ptr<Communicator> mpi_communicator(int fortran_handle, double timeout_seconds) {
  int started = 0;
  int ended = 0;
  if (mpi_is_loaded()) TBE_MPI(MPI_Initialized)(&started);
  if (started != 0) TBE_MPI(MPI_Finalized)(&ended);
  if (started == 0 || ended != 0) throw ConfigError("an MPI communicator needs MPI to be running");
#ifdef MPI_Comm_f2c
  MPI_Comm parent = MPI_Comm_f2c(fortran_handle);
#else
  MPI_Comm parent = TBE_MPI(MPI_Comm_f2c)(fortran_handle);
#endif
  if (parent == MPI_COMM_NULL || parent == MPI_Comm{})
    throw ConfigError(fmt::format(
        "{} is not the handle of an MPI communicator: pass MPI_Comm_c2f(comm)", fortran_handle));
  claim_rank();
  return mpi_communicator(parent, {.timeout_seconds = timeout_seconds});
}

std::shared_ptr<Communicator> world_communicator(double timeout_seconds) {
  const RankEnvironment environment = read_rank_environment();
  if (!mpi_is_wanted()) {
    // A program for torch.distributed may only be asking whether it runs under MPI.
    if (std::getenv("WORLD_SIZE") == nullptr) check_rank_count(environment, 1);
    return in_process_communicators(1).front();
  }
  claim_rank();
  start_mpi(timeout_seconds);
  check_rank_count(environment, ask(TBE_MPI(MPI_Comm_size), MPI_COMM_WORLD));
  return mpi_communicator(MPI_COMM_WORLD, {.timeout_seconds = timeout_seconds});
}

}  // namespace tbe
