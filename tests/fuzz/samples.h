// A small job, and all that it reads from a file.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "data/cursor.h"
#include "data/features.h"
#include "data/files.h"

namespace tbe::test {

inline Job small_job() {
  return {.embeddings = {.tables = {{.name = "a", .rows = 9, .dim = 1},
                                    {.name = "b", .rows = 9, .dim = 1, .ids = Ids::kIndex}}},
          .data = {.dense = {"x"}}};
}

inline Samples read_all(const Job& job, const std::string& path, const Wanted& wanted = {}) {
  FileList files;
  for (std::string& file : list_files({path})) files.push_back({std::move(file)});
  const Dataset data = open_files(job, files, "data.train", wanted);
  std::vector<int64_t> all(data.size());
  std::iota(all.begin(), all.end(), 0);
  Inputs inputs(job);
  Cursor(job, data, false, [] {}).add_to(inputs, all);
  Features features;
  features.take(job, inputs);
  Samples samples;
  features.copy_to(samples);
  if (samples.count() != data.size() || samples.offsets.back() != std::ssize(samples.indices) ||
      std::ranges::any_of(samples.indices, [](int64_t id) { return id < 0 || id >= 9; }) ||
      !std::ranges::all_of(samples.dense, [](float value) { return std::isfinite(value); }))
    std::abort();
  return samples;
}

}  // namespace tbe::test
