// A queue of bytes in shared memory, from one process to another.
#pragma once

#include <cstddef>
#include <span>

#include "base/descriptor.h"

namespace tbe {

class Ring {
 public:
  /// Makes memory for a ring of this many bytes. It has no name, so it goes with its last user.
  static Descriptor make_memory(size_t capacity);

  explicit Ring(const Descriptor& memory);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  /// These never wait. They return how many bytes they have copied.
  size_t write(std::span<const char> bytes);
  size_t read(std::span<char> bytes);

 private:
  struct Counters;

  Counters* counters_ = nullptr;
  std::span<char> bytes_;
};

}  // namespace tbe
