#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/console.h"
#include "base/files.h"
#include "base/temporary.h"
#include "base/text.h"
#include "diagnostics/bench/bench.h"
#include "diagnostics/bench/measure.h"
#include "kernels/cpu/offload_file.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/step/snapshot.h"
#include "sharding/planner.h"
#include "worker/stopwatch.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

class CheckpointBenchmark {
 public:
  CheckpointBenchmark(const Config& config, const std::string& parent,
                      const std::shared_ptr<Communicator>& communicator)
      : context_(config, communicator), peers_(context_.peers()) {
    peers_.agree("allocation", [&] {
      engine_ = std::make_unique<Engine>(context_, config, make_plan(config, context_.cluster()));
    });
    peers_.on_first_rank("bench", [&] {
      const fs::path place = parent.empty() ? cpu::find_offload_folder("").path : parent;
      make_folders(place);
      remove_stale_temporaries(place);
      folder_ = temporary_.emplace(place).path() / "checkpoints";
    });
    folder_ = peers_.broadcast(folder_);
    for (size_t i = 0; i < block_.size(); ++i) block_[i] = static_cast<char>(random_bits(0, i));
  }

  BenchResult run(int64_t rounds) {
    for (int64_t round = 0; round < rounds; ++round) run_round();
    BenchResult result = {{"world_size", peers_.size()},
                          {"backend", context_.device().name()},
                          {"bytes", saved_.manifest.bytes()},
                          {"extra_memory_bytes", max_over_ranks(peers_, extra_memory_)}};
    result["delta_bytes"] = delta_bytes_;
    for (const auto& [name, seconds] : seconds_) result[name + "_seconds"] = median(seconds);
    return result;
  }

 private:
  // Plain I/O goes through one small buffer, as that of dd does.
  void run_round() {
    std::ofstream("/proc/self/clear_refs") << "5";  // forgets the peak
    const double before = process_memory("VmRSS:");
    time("save", [&] { saved_ = saver_.save(take_snapshot(*engine_, {}), folder_).checkpoint; });
    time("resume", [&] { restore(*engine_, folder_, saver_.known(), {}); });
    time("load", [&] { restore(*engine_, folder_, saver_.known(), {.verifies_first = true}); });
    extra_memory_ = std::max(extra_memory_, process_memory("VmHWM:") - before);
    time_delta();
    clear();
    peers_.barrier("bench");
    const fs::path path = folder_ / fmt::format("plain-{}", peers_.rank());
    const int64_t bytes = saved_.manifest.files[peers_.rank()].bytes;
    const auto blocks = [&](const std::function<void(int64_t, std::span<char>)>& move) {
      for (int64_t done = 0; done < bytes; done += std::ssize(block_))
        move(done, std::span(block_).first(std::min(std::ssize(block_), bytes - done)));
    };
    time_local("plain_write", [&] {
      make_folders(folder_);
      const File file = File::create(path);
      blocks([&](int64_t offset, std::span<char> block) { file.write(offset, block); });
      file.sync();
    });
    time_local("plain_read", [&] {
      if (const std::optional<File> file = File::open(path))
        blocks([&](int64_t offset, std::span<char> block) { file->read(offset, block); });
    });
    clear();
  }

  // Writes to a random hundredth of each table's rows.
  void change_rows() {
    for (size_t t = 0; t < engine_->config().tables.size(); ++t) {
      const TableConfig& table = engine_->config().tables[t];
      std::vector<int64_t> ids;
      for (int64_t row = peers_.rank(); row < table.rows; row += peers_.size()) {
        if (random_bits(t, row) % 100 == 0) ids.push_back(row);
      }
      engine_->rows(t, RowPart::kWeights).write(ids, std::vector(ids.size() * table.dim, 0.5F));
    }
  }

  // Training stands still while a save starts, and while it is committed.
  void time_delta() {
    saver_.save(take_snapshot(*engine_, {}), folder_);
    change_rows();
    time("delta_start",
         [&] { saver_.start(take_snapshot(*engine_, saver_.parent(folder_)), folder_, INFINITY); });
    while (peers_.any(saver_.is_writing()))
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    Stopwatch watch;
    delta_bytes_ = saver_.finish({}).checkpoint.manifest.bytes();
    seconds_["delta_commit"].push_back(watch.lap());
    saver_.parent(folder_);  // it waits until the earlier checkpoint is deleted
    time("delta_resume", [&] { restore(*engine_, folder_, saver_.known(), {}); });
  }

  // Before it times `work`, it drops the files from the page cache and flushes other writes.
  void time(const std::string& name, const std::function<void()>& work) {
    peers_.barrier("bench");
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_, ignored)) {
      const int descriptor = open(entry.path().c_str(), O_RDONLY | O_CLOEXEC);
      posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
      close(descriptor);
    }
    const int parent = open(folder_.parent_path().c_str(), O_RDONLY | O_CLOEXEC);
    syncfs(parent);
    close(parent);
    peers_.barrier("bench");
    Stopwatch watch;
    work();
    seconds_[name].push_back(watch.lap());
  }

  void time_local(const std::string& name, const std::function<void()>& work) {
    time(name, [&] { peers_.agree("bench", work); });
  }

  void clear() const {
    std::error_code ignored;
    if (peers_.rank() == 0) fs::remove_all(folder_, ignored);
  }

  Context context_;
  Peers& peers_;
  std::unique_ptr<Engine> engine_;
  /// Only rank 0 has this folder.
  std::optional<TemporaryFolder> temporary_;
  fs::path folder_;
  Saver saver_{context_};
  std::vector<char> block_ = std::vector<char>(1 << 20);
  Checkpoint saved_;
  int64_t delta_bytes_ = 0;
  double extra_memory_ = 0;
  std::map<std::string, std::vector<double>> seconds_;
};

std::string checkpoint_lines(const BenchResult& result) {
  const auto number = [&](const std::string& key) { return result.at(key).get<double>(); };
  std::string lines = fmt::format(
      "{}, {}: {} on {}, with {} of extra memory\n", result.at("shape").get<std::string>(),
      result.at("placement").get<std::string>(), format_bytes(number("bytes")),
      counted(result.at("world_size"), "rank"), format_bytes(number("extra_memory_bytes")));
  for (const std::string name : {"save", "resume", "load"}) {
    const std::string plain = name == "save" ? "write" : "read";
    const double own = number(name + "_seconds");
    const double theirs = number("plain_" + plain + "_seconds");
    lines += fmt::format("  {:<6} {:7.2f} s, {:.2f} times a plain {}'s {:.2f} s\n", name, own,
                         own / theirs, plain, theirs);
  }
  const double standstill = number("delta_start_seconds") + number("delta_commit_seconds");
  return lines + fmt::format(
                     "  with 1% of the rows changed, a save writes {:.3f} of the bytes, and "
                     "training stands still "
                     "for {:.3f} s, {:.3f} of the time; a resume then takes {:.2f} s\n",
                     number("delta_bytes") / number("bytes"), standstill,
                     standstill / number("save_seconds"), number("delta_resume_seconds"));
}

}  // namespace

BenchResults bench_checkpoints(const BenchOptions& options,
                               const std::shared_ptr<Communicator>& communicator) {
  BenchResults results;
  for (const Shape& shape : options.shapes) {
    for (const std::string& placement : options.placements) {
      BenchResult result = {
          {"stage", "checkpoint"}, {"shape", shape.name}, {"placement", placement}};
      result.update(
          CheckpointBenchmark(config_of(shape, placement, options), options.folder, communicator)
              .run(options.steps));
      if (communicator->rank() == 0)
        say(options.json ? result.dump() + "\n" : checkpoint_lines(result));
      results.push_back(result);
    }
  }
  return results;
}

}  // namespace tbe
