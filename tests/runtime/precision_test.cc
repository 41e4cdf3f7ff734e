// Tables of fp16, bf16 and int8, their rounding, and outputs and gradients of halves.

#include <algorithm>
#include <bit>
#include <numeric>

#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

using Floats = std::vector<float>;
using enum Precision;

class Precisions : public OnTarget {
 protected:
  static Config narrow_table(Precision precision, int64_t rows, int64_t dim,
                             Sharding sharding = Sharding::kRow) {
    Config config = one_table(rows, dim, sharding);
    config.tables[0].precision = precision;
    return config;
  }

  // Adds `change` to every weight of `start` but the first two of each row.
  static Floats drift(const Config& config, const Comm& comm, const Floats& start, float change,
                      int steps) {
    const TableConfig& table = config.tables[0];
    Embeddings embeddings(config, comm);
    embeddings.write_table("t", start);
    IdList all(comm->rank() == 0 ? table.rows : 0);
    std::iota(all.begin(), all.end(), 0);
    Floats gradient(table.dim, -change);
    gradient[0] = gradient[1] = 0;
    const OwnedBatch batch({all});
    for (int step = 0; step < steps; ++step)
      embeddings.backward(embeddings.prepare(batch.view()), gradient);
    return embeddings.read_table("t");
  }
};
INSTANTIATE_TEST_SUITE_P(On, Precisions, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

constexpr int64_t kDim = 66;

// Each row is 0, twice the value, and then the value.
Floats rows_around(float value, int64_t rows) {
  Floats weights(rows * kDim, value);
  for (int64_t row = 0; row < rows; ++row) {
    weights[row * kDim] = 0;
    weights[row * kDim + 1] = 2 * value;
  }
  return weights;
}

double mean_of_moved(const Floats& weights) {
  double sum = 0;
  for (size_t i = 0; i < weights.size(); ++i) sum += i % kDim < 2 ? 0 : weights[i];
  return sum /
         static_cast<double>(weights.size() / kDim * (kDim - 2));  // NOLINT(*-integer-division)
}

// The meaning of the bits, from the standard's formula.
double value_of(uint16_t bits, int exponent_bits) {
  const int fraction_bits = 15 - exponent_bits;
  const int exponent = (bits & 0x7fff) >> fraction_bits;
  const int whole = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  return (bits >> 15 == 1 ? -1 : 1) *
         std::ldexp(whole, std::max(exponent, 1) - bias - fraction_bits);
}

TEST_P(Precisions, SumsOfHalvesDoNotOverflow) {
  on_ranks(2, [](const Comm& comm) {
    for (const Sharding sharding : {Sharding::kTable, Sharding::kRow}) {
      Embeddings embeddings(narrow_table(kFp16, 2, 1, sharding), comm);
      embeddings.write_table("t", Floats{60000, 60000});
      EXPECT_TRUE(close(look_up(embeddings, {{0, 1}}), {120000}));
    }
  });
}

TEST_P(Precisions, AThousandUpdatesBelowHalfAStepAddUp) {
  Config config = narrow_table(kFp16, 64, kDim);
  EXPECT_NEAR(mean_of_moved(drift(config, alone(), rows_around(1, 64), 1e-4F, 1000)), 1.1, 1e-3);
  config.tables[0].stochastic_rounding = false;
  EXPECT_EQ(mean_of_moved(drift(config, alone(), rows_around(1, 64), 1e-4F, 20)), 1);
}

// The mean of 32,768 weights is good to a 250th of a step, and each update is a tenth of one.
TEST_P(Precisions, RoundingIsUnbiasedForEitherSignAndAmongSubnormals) {
  struct Case {
    Precision precision;
    float value;
    float step;
  };
  for (const Case& c :
       {Case{kFp16, -3, 0x1p-9F}, Case{kFp16, 0x3p-22F, 0x1p-24F}, Case{kFp16, 0, 0x1p-24F},
        Case{kBf16, 3, 0x1p-6F}, Case{kBf16, -3, 0x1p-6F}, Case{kInt8, 127.5F, 1}}) {
    for (const float change : {c.step / 10, -c.step / 10}) {
      const Config config = narrow_table(c.precision, 512, kDim);
      const double before = mean_of_moved(drift(config, alone(), rows_around(c.value, 512), 0, 0));
      const double after =
          mean_of_moved(drift(config, alone(), rows_around(c.value, 512), change, 5));
      EXPECT_NEAR((after - before) / change, 5, 0.2) << c.value;
    }
  }
}

TEST_P(Precisions, NoiseDependsOnTheSeedAndNotOnThePlan) {
  for (const Precision precision : {kFp16, kBf16, kInt8}) {
    Config config = narrow_table(precision, 7, kDim);
    const Floats start = rows_around(1, 7);
    const Floats first = drift(config, alone(), start, 0x1p-12F, 8);
    EXPECT_FALSE(std::equal(first.begin(), first.begin() + kDim, first.begin() + kDim));
    on_ranks(3,
             [&](const Comm& comm) { EXPECT_EQ(drift(config, comm, start, 0x1p-12F, 8), first); });
    config.seed = 2;
    EXPECT_NE(drift(config, alone(), start, 0x1p-12F, 8), first);
  }
}

// Enough rows for threads to share a shard, and so narrow that they share cache lines too.
TEST_P(Precisions, ThreadsChangeNoBit) {
  Config config = narrow_table(kFp16, 20'000, 3);
  const Floats start(60'000, 1);
  const Floats first = drift(config, alone(), start, 0x1p-12F, 1);
  config.runtime.threads = 3;
  EXPECT_TRUE(drift(config, alone(), start, 0x1p-12F, 1) == first);
}

TEST_P(Precisions, WeightsStartAsThoseOfFloat32Rounded) {
  Config config = one_table(9, 37);
  config.tables[0].init_range = 1;
  const Floats exact = Embeddings(config, alone()).read_table("t");
  for (const auto& [precision, bound] :
       {std::pair(kFp16, 0x1p-12), {kBf16, 0x1p-9}, {kInt8, 1.0 / 255}}) {
    config.tables[0].precision = precision;
    const Floats rounded = Embeddings(config, alone()).read_table("t");
    EXPECT_NE(rounded, exact);
    EXPECT_TRUE(close(rounded, {exact.begin(), exact.end()}, bound));
  }
}

TEST_P(Precisions, AnUpdateStopsAtTheLargestHalfAndAWriteBeyondItIsRefused) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(narrow_table(kFp16, 2, 1), comm);
    embeddings.write_table("t", Floats{65000, -65000});
    take_step(embeddings, {{0}}, -1e4);
    take_step(embeddings, {{1}}, 1e4);
    EXPECT_TRUE(fails(ErrorKind::kInput, {"cannot store 70000", "fp16", "rank 1"}, [&] {
      embeddings.write_rows("t", IdList{0}, Floats{comm->rank() == 1 ? 70000.0F : 1});
    }));
    EXPECT_EQ(embeddings.read_table("t"), (Floats{65504, -65504}));
  });
  Config config = narrow_table(kFp16, 1, 1);
  config.tables[0].init_range = 1e5;
  EXPECT_TRUE(
      fails(ErrorKind::kConfig, {"tables.t.init_range"}, [&] { Embeddings(config, alone()); }));
}

TEST_P(Precisions, WithoutTheScanANanGradientShowsInTheRow) {
  for (const Precision precision : {kFp16, kBf16, kInt8}) {
    Config config = narrow_table(precision, 1, 21);
    config.runtime.check_gradients = false;
    Embeddings embeddings(config, alone());
    Floats gradient(21, 1);
    gradient[9] = std::bit_cast<float>(0x7fffffff);  // a GPU's NaN, which noise would overflow
    embeddings.backward(embeddings.prepare(OwnedBatch(BagList{{0}}).view()), gradient);
    EXPECT_TRUE(std::isnan(embeddings.read_table("t")[9]));
  }
}

// A row for each finite half: itself, just short of half-way to the next, half-way,
// and just past that.
template <class Half>
void check_every_half(const Config& one, Precision precision, int exponent_bits) {
  const int count = 0x8000 - (1 << (15 - exponent_bits)) - 1;
  Floats values;
  std::vector<Half> nearest;
  for (int i = 0; i < count; ++i) {
    const int bits = i | (i % 3 == 0 ? 0x8000 : 0);
    const auto here = static_cast<float>(value_of(bits, exponent_bits));
    const auto next = static_cast<float>(value_of(bits + 1, exponent_bits));
    const float middle = here + (next - here) / 2;
    values.insert(values.end(),
                  {here, std::nextafter(middle, here), middle, std::nextafter(middle, next)});
    for (const int each : {bits, bits, bits + bits % 2, bits + 1}) nearest.push_back(Half(each));
  }
  Floats rounded(values.size());
  std::ranges::transform(nearest, rounded.begin(), [&](Half half) {
    return value_of(static_cast<uint16_t>(half), exponent_bits);
  });
  Config config = one;
  config.tables[0].rows = count;
  config.tables[0].pooling = Pooling::kNone;
  IdList all(count);
  std::iota(all.begin(), all.end(), 0);
  const OwnedBatch batch({all});

  Embeddings wide(config, alone());
  wide.backward(wide.prepare(batch.view()), nearest);
  Floats taken = wide.read_table("t");
  std::ranges::transform(taken, taken.begin(), std::negate());
  EXPECT_TRUE(taken == rounded) << "gradients";
  wide.write_table("t", values);
  std::vector<Half> output(values.size());
  wide.lookup(batch.view(), output);
  EXPECT_TRUE(std::ranges::equal(
      output, nearest, {},
      [&](Half h) { return value_of(static_cast<uint16_t>(h), exponent_bits); },
      [&](Half h) { return value_of(static_cast<uint16_t>(h), exponent_bits); }))
      << "outputs";

  config.tables[0].precision = precision;
  config.tables[0].stochastic_rounding = false;
  Embeddings narrow(config, alone());
  std::ranges::transform(values, taken.begin(), std::negate());
  narrow.backward(narrow.prepare(batch.view()), taken);
  EXPECT_TRUE(narrow.read_table("t") == rounded) << "updates";
  narrow.write_table("t", values);
  narrow.lookup(batch.view(), taken);
  EXPECT_TRUE(taken == rounded) << "writes and lookups";
}

TEST_P(Precisions, EveryHalfWidensExactlyAndTiesRoundToEven) {
  check_every_half<Fp16>(one_table(1, 4), kFp16, 5);
  check_every_half<Bf16>(one_table(1, 4), kBf16, 8);
}

TEST_P(Precisions, HalfOutputsAreRoundedOnceAndAnInfiniteHalfGradientSkipsTheUpdate) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(4, 1), comm);
    embeddings.write_table("t", Floats{2049, 1, 60000, 60000});
    std::vector<Fp16> output(2);
    Ticket ticket = embeddings.forward(OwnedBatch({{0, 1}, {2, 3}}).view(), output);
    EXPECT_EQ(value_of(static_cast<uint16_t>(output[0]), 5), 2050);
    EXPECT_EQ(output[1], Fp16{0x7c00});
    embeddings.backward(std::move(ticket), comm->rank() == 1 ? output : std::vector<Fp16>(2));
    EXPECT_EQ(embeddings.skips().count, 1);
    EXPECT_TRUE(fails(ErrorKind::kInput, {"the output has 2 values"},
                      [&] { embeddings.lookup(OwnedBatch(BagList{{0}}).view(), output); }));
  });
}

}  // namespace
}  // namespace tbe::test
