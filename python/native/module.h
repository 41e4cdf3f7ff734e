// The native half of the Python package. It takes arrays as they are, and the Python half converts
// them first.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <csignal>
#include <mutex>
#include <optional>
#include <span>

#include "base/poll.h"
#include "kernels/cuda/gpu.h"
#include "tbe/values.h"

namespace tbe::python {

namespace nb = nanobind;

using Input = nb::ndarray<nb::ro, nb::c_contig>;
using Output = nb::ndarray<nb::c_contig>;

/// Declares a parameter that is never a converted copy, and may be None.
inline auto exactly(const char* name) { return nb::arg(name).noconvert().none(); }

template <class T, class Array>
std::span<T> span_of(const Array& array) {
  if (!array.is_valid()) return {};
  if (array.dtype() != nb::dtype<std::remove_const_t<T>>())
    throw nb::type_error("an array has the wrong dtype");
  return {static_cast<T*>(array.data()), array.size()};
}

inline nb::dlpack::dtype dtype_of(Precision precision) {
  using Code = nb::dlpack::dtype_code;
  const Code code = precision == Precision::kBf16 ? Code::Bfloat : Code::Float;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(precision == Precision::kFp32 ? 32 : 16),
          1};
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  // An interpreter that is exiting ends a daemon thread here by unwinding it, which would abort the
  // process. The thread sleeps instead.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// Runs `call` without the GIL, and after any other thread's call on the same object.
template <class Call>
auto released(std::mutex& mutex, const Call& call) {
  const WithoutGil release;
  const std::scoped_lock lock(mutex);
  return call();
}

/// An object with the mutex for `released`.
template <class Object>
struct Shared {
  Object object;
  std::mutex mutex{};
};

/// Lets Ctrl-C end a long wait for a peer, as long as Python's own handler takes it. The signal is
/// left pending, so the call then raises KeyboardInterrupt. Each module has a runtime of its own,
/// and calls this when it loads.
inline void let_ctrl_c_end_waits() {
  static const auto main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  static const nb::handle getsignal =
      nb::getattr(nb::module_::import_("_signal"), "getsignal").release();
  static const nb::handle usual =
      nb::getattr(nb::module_::import_("_signal"), "default_int_handler").release();
  interrupt_check = [] {
    if (PyThread_get_thread_ident() != main_thread || !nb::is_alive()) return false;
    const nb::gil_scoped_acquire acquire;
    if (!getsignal(SIGINT).is(usual) || PyOS_InterruptOccurred() == 0) return false;
    PyErr_SetInterrupt();
    return true;
  };
}

/// Lets a buffer grow into the GPU memory that PyTorch's allocator has cached. Each module calls
/// this too.
inline void share_gpu_memory_with_pytorch() {
  cuda::release_cached_memory = [] {
    const nb::gil_scoped_acquire acquire;
    nb::module_::import_("tbe_runtime._arrays").attr("release_cached_gpu_memory")();
  };
}

/// Python's libraries give a CUDA stream as an integer.
inline void* stream_of(uintptr_t handle) {
  return reinterpret_cast<void*>(handle);  // NOLINT(*-no-int-to-ptr)
}

void add_communicators(nb::module_& module);
void add_embeddings(nb::module_& module);
void add_functional(nb::module_& module);
void add_predictor(nb::module_& module);
void add_results(nb::module_& module);

}  // namespace tbe::python
