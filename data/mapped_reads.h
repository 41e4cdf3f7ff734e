// A mapped file that is cut short, or whose disk fails, would end the process with SIGBUS.
#pragma once

namespace tbe {

/// While it lives, this thread reads zeros in the place of such pages.
class MappedReads {
 public:
  MappedReads();
  MappedReads(const MappedReads&) = delete;
  MappedReads& operator=(const MappedReads&) = delete;
  ~MappedReads();

  /// If so, what was read must not be used.
  bool failed() const { return failed_; }

 private:
  volatile bool failed_ = false;
  volatile bool* outer_;
};

}  // namespace tbe
