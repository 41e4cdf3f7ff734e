// A byte of settings, then a data file. What converts must give the same samples as its text, and
// what `tbe init` writes must load.

#include "data/safetensors/convert.h"
#include "data/safetensors/tensors.h"
#include "launcher/commands.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/samples.h"

namespace tbe::test {
namespace {

void propose(const DataConfig& data, const Scratch& scratch) {
  const std::string file = scratch.write("job.toml", propose_job({.train = data.train}));
  [&]() noexcept { load_job(file, {}); }();  // NOLINT(bugprone-exception-escape): that is a finding
}

void compare_with_shards(const Job& job, const Samples& text,
                         const Scratch& scratch) noexcept {  // NOLINT(bugprone-exception-escape)
  std::filesystem::remove_all(scratch.path("shards"));
  convert(job, scratch.path("shards"), 256);
  const Samples shards = read_all(job, scratch.path("shards"));
  if (shards.indices != text.indices || shards.offsets != text.offsets ||
      shards.dense != text.dense || shards.labels != text.labels)
    std::abort();
}

}  // namespace

void fuzz(const std::string& input, const Scratch& scratch) {
  if (input.empty()) return;
  const auto has = [&](int bit) { return (input[0] >> bit & 1) != 0; };
  Job job = small_job();
  job.data.train = {scratch.write("data", input.substr(1))};
  if (has(0)) job.data.bad_rows = BadRows::kSkip;
  if (has(1) && has(2)) {
    propose(job.data, scratch);
  } else if (has(1)) {
    read_all(job, job.data.train[0], {false, {"a"}});
  } else if (has(2)) {
    job.data.format = DataFormat::kCriteo;
    job.data.dense = {"I1"};
    job.embeddings.tables = {{.name = "C26", .rows = 9, .dim = 1}};
    read_all(job, job.data.train[0], {has(3)});
  } else if (const Samples samples = read_all(job, job.data.train[0]);
             !is_safetensors(job.data.train[0])) {
    compare_with_shards(job, samples, scratch);
  }
}

}  // namespace tbe::test
