// Checks that checkpoints pass between a backend and the CPU.

#include <filesystem>
#include <numeric>

#include "base/temporary.h"
#include "config/names.h"
#include "diagnostics/selftest/checks.h"
#include "tbe/embeddings.h"

namespace tbe {
namespace {

Config config_on(const RuntimeConfig& runtime, int64_t seed) {
  Config config{.seed = seed, .optimizer = {.type = OptimizerType::kAdam}, .runtime = runtime};
  for (const Placement placement : {Placement::kResident, Placement::kCached}) {
    for (const Precision precision : {Precision::kFp32, Precision::kFp16, Precision::kInt8}) {
      config.tables.push_back({.name = name_of(placement) + " " + name_of(precision),
                               .rows = 100,
                               .dim = 5,
                               .precision = precision,
                               .placement = placement});
    }
  }
  return config;
}

std::string first_difference(Embeddings& expected, Embeddings& actual) {
  for (const TableConfig& table : expected.config().tables) {
    if (actual.read_table(table.name) != expected.read_table(table.name) ||
        actual.read_table_state(table.name) != expected.read_table_state(table.name))
      return "the " + table.name + " table differs on the " + actual.backend();
  }
  return "";
}

}  // namespace

std::string check_checkpoints(const RuntimeConfig& runtime) {
  const auto make = [](const RuntimeConfig& on, int64_t seed) {
    return Embeddings(config_on(on, seed), in_process_communicators(1).front());
  };
  const RuntimeConfig cpu{.backend = BackendType::kCpu, .threads = 1};
  Embeddings first = make(cpu, 1);
  Embeddings second = make(runtime, 2);
  Embeddings third = make(cpu, 3);
  std::vector<float> state(first.read_table_state(first.config().tables[0].name).size());
  std::iota(state.begin(), state.end(), 1);
  for (const TableConfig& table : first.config().tables) first.write_table_state(table.name, state);

  try {
    const TemporaryFolder temporary(std::filesystem::temp_directory_path());
    const std::string folder = temporary.path() / "checkpoints";
    first.save(folder);
    second.load(folder);
    second.save(folder);
    third.load(folder);
    const std::string difference = first_difference(first, second);
    return difference.empty() ? first_difference(first, third) : difference;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace tbe
