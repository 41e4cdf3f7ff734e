// A rank's share of the reading of a course: its blocks of the files, as packed samples.
#pragma once

#include "data/read_ahead.h"
#include "data/reader.h"

namespace tbe {

/// All samples that this rank reads from the end of the parcel before it up to the place `end`.
struct Parcel {
  struct Entry {
    int64_t place;
    const char* sample;
  };

  int64_t end = 0;
  /// Their places rise.
  std::vector<Entry> entries{};
  /// The entries point into these.
  std::vector<std::vector<char>> runs{};
};

/// A parcel weighs its bytes.
void pack_parcels(const Course& course, ReadAhead<Parcel>::Queue& queue);

}  // namespace tbe
