// A lower bound on a step's time: loops that touch the cache lines that it must, and little else.
// They check no id, sort nothing, and leave the tables as they are. bare.py calls them.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "kernels/cpu/prefetch.h"

namespace {

using tbe::cpu::kBytesAhead;
using tbe::cpu::kLineBytes;

// GCC takes a vector that is wider than a register through the stack.
#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

struct Vector {
  uint32_t words __attribute__((vector_size(kVectorBytes)));
};

struct Line {
  std::array<Vector, kLineBytes / kVectorBytes> parts;

  void add(const Line& other, uint32_t mask = ~0U) {
    for (size_t i = 0; i < parts.size(); ++i) parts[i].words += other.parts[i].words & mask;
  }
};

struct Rows {
  char* first;
  int64_t stride;
  int64_t bytes;

  std::span<Line> lines(int64_t row) const {
    char* begin = first + row * stride;
    const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(begin) % kLineBytes);
    const size_t count = bytes == 0 ? 0 : (lead + bytes + kLineBytes - 1) / kLineBytes;
    return {reinterpret_cast<Line*>(begin - lead), count};
  }

  void prefetch(int64_t row) const {
    for (const Line& line : lines(row)) tbe::cpu::prefetch(&line);
  }
};

struct Table {
  Rows weights;
  Rows state;
  /// These two have a row for each bag.
  Rows output;
  Rows gradient;
  const int64_t* ids;
  int64_t bags;
  int64_t bag_size;
  /// The distinct ids in order, each with a bag that names it.
  const int64_t* rows;
  const int64_t* bag_of_row;
  int64_t row_count;
};

void pool(const Table table, int64_t begin, int64_t end) {
  const int64_t ahead = std::clamp<int64_t>(kBytesAhead / table.weights.bytes, 8, 64);
  for (int64_t bag = begin; bag < end; ++bag) {
    table.output.prefetch(std::min(bag + 8, end - 1));
    Line sum{};
    for (int64_t i = bag * table.bag_size; i < (bag + 1) * table.bag_size; ++i) {
      table.weights.prefetch(table.ids[std::min(i + ahead, end * table.bag_size - 1)]);
      for (const Line& line : table.weights.lines(table.ids[i])) sum.add(line);
    }
    for (Line& line : table.output.lines(bag)) line = sum;
  }
}

void update(const Table table, int64_t begin, int64_t end, uint32_t zero) {
  const int64_t ahead =
      std::clamp<int64_t>(kBytesAhead / (table.weights.bytes + table.state.bytes), 2, 32);
  for (int64_t i = begin; i < end; ++i) {
    const int64_t coming = std::min(i + ahead, end - 1);
    table.weights.prefetch(table.rows[coming]);
    table.state.prefetch(table.rows[coming]);
    table.gradient.prefetch(table.bag_of_row[coming]);
    Line sum{};
    for (const Line& line : table.gradient.lines(table.bag_of_row[i])) sum.add(line);
    for (Line& line : table.weights.lines(table.rows[i])) line.add(sum, zero);
    for (Line& line : table.state.lines(table.rows[i])) line.add(sum, zero);
  }
}

}  // namespace

/// `zero` is 0, but the compiler cannot know that, so it keeps the writes to the tables.
extern "C" void bare_step(const void* described, int64_t count, int threads, uint32_t zero) {
  const std::span tables(static_cast<const Table*>(described), count);
#pragma omp parallel num_threads(threads)
  {
#pragma omp for
    for (int part = 0; part < threads; ++part) {
      for (const Table& each : tables)
        pool(each, each.bags * part / threads, each.bags * (part + 1) / threads);
    }
#pragma omp for
    for (int part = 0; part < threads; ++part) {
      for (const Table& each : tables)
        update(each, each.row_count * part / threads, each.row_count * (part + 1) / threads, zero);
    }
  }
}
