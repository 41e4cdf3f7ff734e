#include <thread>

#include "python/native/module.h"
#include "runtime/comm/mpi_lifetime.h"
#include "runtime/comm/rank_environment.h"
#include "tbe/communicator.h"

namespace tbe::python {
namespace {

// Returns a memoryview for each rank. This rank's own is empty.
nb::list views(const void* base, std::span<const Extent> extents, int own) {
  nb::list all;
  for (int rank = 0; rank < std::ssize(extents); ++rank) {
    const size_t size = rank == own ? 0 : extents[rank].size;
    // PyTorch makes no tensor of memory that is read-only.
    char* first =
        const_cast<char*>(size == 0 ? "" : static_cast<const char*>(base) + extents[rank].offset);
    all.append(
        nb::steal(PyMemoryView_FromMemory(first, static_cast<Py_ssize_t>(size), PyBUF_WRITE)));
  }
  return all;
}

// A thread that takes the GIL from an exiting interpreter aborts the process. So from Python's exit
// handlers on, no query starts, and those that are running get a moment to finish.
std::atomic<bool> is_exiting = false;
std::atomic<int> open_queries = 0;

void stop_asking() {
  is_exiting = true;
  const WithoutGil release;
  poll_until(2, [] { return open_queries == 0; });
}

// The watchdog must not wait for the GIL or for a transport, so `ask` runs on a thread of its own
// and the result is the latest answer.
std::function<std::string()> without_waiting(std::function<std::string()> ask) {
  struct Query {
    std::function<std::string()> ask;
    std::mutex mutex{};
    std::string answer{};
    std::chrono::steady_clock::time_point next{};
  };
  return [query = std::make_shared<Query>(std::move(ask))] {
    const std::scoped_lock lock(query->mutex);
    if (is_exiting || !query->answer.empty() || std::chrono::steady_clock::now() < query->next)
      return query->answer;
    query->next = std::chrono::steady_clock::time_point::max();
    ++open_queries;
    std::thread([own = query]() mutable {
      if (!is_exiting) {
        std::string answer = own->ask();
        const std::scoped_lock answered(own->mutex);
        own->answer = std::move(answer);
        own->next = deadline_in(0.5);
      }
      own.reset();
      --open_queries;
    }).detach();
    return std::string();
  };
}

// The communicator may be used and destroyed by a thread that does not hold the GIL.
std::shared_ptr<Communicator> over_transport(int rank, int size, const nb::object& transport) {
  const std::shared_ptr<PyObject> held(transport.inc_ref().ptr(), [](PyObject* object) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire acquire;
    Py_DECREF(object);
  });
  // A KeyboardInterrupt waits here while the transport aborts, and is then made pending again.
  const auto interrupted = std::make_shared<bool>(false);
  const auto calling = [held, interrupted](const auto& call) {
    const nb::gil_scoped_acquire acquire;
    try {
      call(nb::handle(held.get()));
    } catch (const nb::python_error& error) {
      *interrupted = *interrupted || error.matches(PyExc_KeyboardInterrupt);
      const std::string text = nb::str(error.value()).c_str();
      throw std::runtime_error(text.empty() ? nb::inst_name(error.value()).c_str() : text);
    }
  };
  const auto peer_failure = [=] {
    std::string reason;
    try {
      calling([&](nb::handle object) { reason = nb::str(object.attr("peer_failure")()).c_str(); });
    } catch (const std::runtime_error&) {  // NOLINT(*-empty-catch): the wait has a deadline
    }
    return reason;
  };
  return transport_communicator(
      {rank, size,
       [=](const void* send, std::span<const Extent> to, void* receive,
           std::span<const Extent> from, double seconds) {
         calling([&](nb::handle object) {
           object.attr("all_to_all")(views(send, to, rank), views(receive, from, rank), seconds);
         });
       },
       [=](const std::string& reason) {
         try {
           calling([&](nb::handle object) { object.attr("abort")(reason); });
         } catch (const std::runtime_error&) {  // NOLINT(*-empty-catch): the peers have a deadline
         }
         if (*interrupted) PyErr_SetInterrupt();
       },
       nb::hasattr(transport, "peer_failure") ? without_waiting(peer_failure) : nullptr});
}

std::shared_ptr<Communicator> directly(int rank, int size, const nb::callable& all_gather,
                                       const std::vector<std::string>& interfaces) {
  const auto gather = [&](const std::string& own) {
    const nb::gil_scoped_acquire acquire;
    return nb::cast<std::vector<std::string>>(all_gather(own));
  };
  const WithoutGil release;
  return direct_communicator({rank, size, gather, interfaces});
}

}  // namespace

void add_communicators(nb::module_& module) {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(stop_asking));
  using Unlocked = nb::call_guard<WithoutGil>;
  nb::class_<Communicator>(module, "Communicator", "The ranks of a job, for one Embeddings.")
      .def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("size", &Communicator::size)
      .def("failure", &Communicator::failure, Unlocked(),
           "Why the ranks have given up, as far as this one has heard, or ''. It never waits.");
  module.def("mpi_is_wanted", &mpi_is_wanted);
  module.def("runs_alone", &runs_alone);
  module.def("claim_rank", &claim_rank);
  module.attr("RANK_OWNER_VARIABLE") = kRankOwnerVariable;
  module.def("world_communicator", &world_communicator, Unlocked());
  module.def("mpi_communicator", &mpi_communicator, Unlocked());
  module.def("in_process_communicators", &in_process_communicators);
  module.def("direct_communicator", &directly);
  module.def("transport_communicator", &over_transport);
}

}  // namespace tbe::python
