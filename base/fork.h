// A forked child inherits objects, but not their threads, their peers or their GPU.
#pragma once

#include <cstdint>

namespace tbe {

/// Remembers the process that constructed it.
class ProcessOfOrigin {
 public:
  ProcessOfOrigin();

  /// True in a process that was forked after the construction. It makes no system call.
  bool is_forked() const;

 private:
  int64_t generation_;
};

}  // namespace tbe
