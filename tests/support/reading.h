// A job's data, as its ranks read it together.
#pragma once

#include <numeric>

#include "data/reader.h"
#include "job/ranks.h"
#include "tests/support/bags.h"
#include "tests/support/ranks.h"

namespace tbe::test {

inline IdList iota(int64_t begin, int64_t end) {
  IdList all(end - begin);
  std::iota(all.begin(), all.end(), begin);
  return all;
}

/// The ids of each global batch, where each sample has one id of the first feature.
inline std::vector<IdList> batches_of(const Job& job, const Pass& pass, int ranks = 1,
                                      Dataset JobData::* side = &JobData::train) {
  std::vector parts(pass.batches - pass.done, std::vector<IdList>(ranks));
  on_threads(ranks, [&](const Comm& comm) {
    Peers peers(comm);
    const JobData data = open_data(job, {}, {}, ranks_of(peers));
    const std::unique_ptr reader = make_reader(job, data.*side, pass, ranks_of(peers));
    for (std::vector<IdList>& batch : parts) {
      const Samples& own = reader->next();
      batch[comm->rank()].assign(own.indices.begin(), own.indices.begin() + own.count());
    }
  });
  std::vector<IdList> batches;
  for (const std::vector<IdList>& batch : parts) {
    IdList& all = batches.emplace_back();
    for (const IdList& part : batch) all.insert(all.end(), part.begin(), part.end());
  }
  return batches;
}

inline IdList ids_of(const Job& job, const Pass& pass, int ranks = 1,
                     Dataset JobData::* side = &JobData::train) {
  IdList all;
  for (const IdList& batch : batches_of(job, pass, ranks, side))
    all.insert(all.end(), batch.begin(), batch.end());
  return all;
}

inline Samples first_batch_of(const Job& job) {
  return make_reader(job, open_data(job).train, {1})->next();
}

}  // namespace tbe::test
