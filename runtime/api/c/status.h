// Turns exceptions into the C API's status codes.
#pragma once

#include <span>
#include <string>

#include "tbe/error.h"
#include "tbe/tbe.h"

namespace tbe::c {

/// Makes the exception that is being handled the thread's last error, and returns its status.
tbe_status note_failure() noexcept;

template <class Call>
tbe_status guarded(const Call& call) noexcept {
  try {
    call();
    return TBE_OK;
  } catch (...) {
    return note_failure();
  }
}

template <class T>
T* needed(T* pointer, const char* what) {
  if (pointer == nullptr) throw InputError(std::string(what) + " is NULL");
  return pointer;
}

template <class T>
std::span<T> array(T* first, size_t count, const char* what) {
  return {count == 0 ? first : needed(first, what), count};
}

}  // namespace tbe::c
