#include "runtime/api/c/status.h"

#include <array>
#include <new>
#include <string_view>

#include "tbe/version.h"

namespace tbe::c {
namespace {

// The buffer has a fixed size, since the failure may be that there is no memory.
thread_local std::array<char, 4096> last_error{};
thread_local bool on_every_rank = false;

tbe_status note(ErrorKind kind, std::string_view message, bool everywhere = false) {
  static_assert(TBE_SYSTEM_ERROR == 1 + static_cast<int>(ErrorKind::kSystem));
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  on_every_rank = everywhere;
  return static_cast<tbe_status>(1 + static_cast<int>(kind));
}

}  // namespace

tbe_status note_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return note(error.kind(), error.what(), error.on_every_rank());
  } catch (const std::bad_alloc&) {
    return note(ErrorKind::kSystem, "out of memory");
  } catch (const std::exception& error) {
    return note(ErrorKind::kSystem, error.what());
  } catch (...) {
    return note(ErrorKind::kSystem, "an unknown failure");
  }
}

}  // namespace tbe::c

const char* tbe_version() { return tbe::version(); }
const char* tbe_last_error() { return tbe::c::last_error.data(); }
int tbe_last_error_on_every_rank() { return tbe::c::on_every_rank ? 1 : 0; }
