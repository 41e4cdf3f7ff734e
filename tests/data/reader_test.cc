#include "data/reader.h"

#include <fmt/format.h>

#include <cmath>

#include "data/files.h"
#include "tests/support/checks.h"
#include "tests/support/reading.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

using Strings = std::vector<std::string>;

class Readers : public testing::Test {
 protected:
  // Each sample's id is its number.
  void add_numbered_file(int64_t begin, int64_t end) {
    std::string text = "label,id\n";
    for (int64_t id = begin; id < end; ++id) text += fmt::format("{},{}\n", id % 2, id);
    job.data.train.push_back(scratch.write(fmt::format("{}.csv", job.data.train.size()), text));
  }

  Samples first_batch(const std::string& text) {
    job.data.train = {scratch.write("data.csv", text)};
    return first_batch_of(job);
  }

  Scratch scratch;
  Job job{
      .embeddings = {.tables = {{.name = "id", .rows = 1'000'000, .dim = 1, .ids = Ids::kIndex}}}};
};

TEST_F(Readers, UnevenFilesGiveTheSameBatchesAtAnyNumberOfRanks) {
  add_numbered_file(0, 9);
  add_numbered_file(9, 13);
  add_numbered_file(13, 13);
  job.train.batch_size = 8;
  const std::vector twice = {iota(0, 8), iota(8, 13), iota(0, 8), iota(8, 13)};
  for (const int ranks : {1, 3, 7}) EXPECT_EQ(batches_of(job, {4}, ranks), twice);
}

TEST_F(Readers, TheHoldoutIsTheEndOfTheDataFarIntoAFile) {
  add_numbered_file(0, 200'000);
  job.data.holdout = 0.25;
  job.train.batch_size = 140'000;
  EXPECT_TRUE(batches_of(job, {2}, 2) == (std::vector{iota(0, 140'000), iota(140'000, 150'000)}));
  EXPECT_TRUE(ids_of(job, {1}, 3, &JobData::eval) == iota(150'000, 200'000));
}

TEST_F(Readers, CellsBecomeLabelsScaledNumbersAndBags) {
  job.data.dense = {"x"};
  job.embeddings.tables[0].features = {"a", "b"};
  const Samples samples =
      first_batch("b,x,label,a,unused\n7,-3,1,1|2,?\n,,0.0,3,?\n8|9|, +1e2 ,1,,?\n");
  EXPECT_EQ(samples.labels, (std::vector<float>{1, 0, 1}));
  EXPECT_TRUE(close(samples.dense, {-std::log(4), 0, std::log(101)}));
  EXPECT_EQ(samples.indices, (IdList{1, 2, 3, 7, 8, 9}));
  EXPECT_EQ(samples.offsets, (IdList{0, 2, 3, 3, 4, 4, 6}));
}

// Trained tables depend on this hash for good. The value is XXH3's published one for "a".
TEST_F(Readers, TextIsHashedByXxh3) {
  job.embeddings.tables[0].ids = Ids::kHash;
  EXPECT_EQ(first_batch("label,id\n1,a\n").indices, IdList{0xe6c632b61e964e1fULL % 1'000'000});
}

TEST_F(Readers, CriteoRowsNeedNoHeader) {
  job.data.dense = {"I13"};
  job.embeddings.tables[0].features = {"C1", "C26"};
  const std::string row = "1" + std::string(13, '\t') + "9\t4" + std::string(25, '\t') + "5\n";
  EXPECT_TRUE(fails(ErrorKind::kInput, {R"(data.format = "criteo")"}, [&] { first_batch(row); }));
  job.data.format = DataFormat::kCriteo;
  const Samples samples = first_batch(row + row);
  EXPECT_EQ(samples.indices, (IdList{4, 4, 5, 5}));
  EXPECT_TRUE(close(samples.dense, {std::log(10), std::log(10)}));
}

TEST_F(Readers, AMalformedRowIsNamedByFileLineAndColumn) {
  job.data.dense = {"x"};
  const auto refused = [&](const std::string& row, const std::string& part) {
    return fails(ErrorKind::kInput, {"data.csv:3: " + part},
                 [&] { first_batch("label,x,id\n1,1,1\n" + row); });
  };
  EXPECT_TRUE(refused("2,1,1", R"(column 1 ("label"): "2" is not a label)"));
  EXPECT_TRUE(refused(",1,1", R"(column 1 ("label"): "" is not a label)"));
  EXPECT_TRUE(refused("1,1.5x,1", R"(column 2 ("x"): "1.5x" is not a finite number)"));
  EXPECT_TRUE(refused("1,1e999,1", R"(column 2 ("x"))"));
  EXPECT_TRUE(refused("1,1,seven", R"(column 3 ("id"): "seven" is not a row number)"));
  EXPECT_TRUE(refused("1,1,1000000", R"(column 3 ("id"): id 1000000 is out of range)"));
  EXPECT_TRUE(refused("1,1", R"(column 3 ("id"): the row has 2 columns, not 3)"));
  EXPECT_TRUE(refused("1,1,1,1", "column 4: the row has 4 columns"));
}

TEST_F(Readers, MissingColumnsAndSamplesAreRefused) {
  const auto refused = [&](const std::string& text, const std::string& part) {
    return fails(ErrorKind::kInput, {part}, [&] { first_batch(text); });
  };
  EXPECT_TRUE(refused("lable,id\n1,1\n", R"(did you mean "lable")"));
  EXPECT_TRUE(refused("label,id,id\n1,1,1\n", R"(more than one column "id")"));
  EXPECT_TRUE(refused("label,id\n", "no samples"));
  EXPECT_TRUE(refused("", "no samples"));
  job.data.holdout = 0.1;
  EXPECT_TRUE(refused("label,id\n1,1\n", "leaves none to evaluate on"));
}

TEST_F(Readers, AFileThatShrinksDuringTheRunIsAnError) {
  add_numbered_file(0, 9);
  const JobData data = open_data(job);
  scratch.write("0.csv", "label,id\n1,1\n");
  EXPECT_TRUE(
      fails(ErrorKind::kInput, {"shorter"}, [&] { make_reader(job, data.train, {1})->next(); }));
}

TEST_F(Readers, FoldersAndGlobsGiveTheirFilesInOrder) {
  const Strings files = {scratch.write("a [1]/1.csv", ""), scratch.write("a [1]/2.tsv", ""),
                         scratch.write("a [1]/sub/0.csv", "")};
  scratch.write("a [1]/_SUCCESS", "");
  scratch.write("a [1]/.1.csv.crc", "");
  EXPECT_EQ(list_files({scratch.path("a [1]")}), files);
  EXPECT_EQ(list_files({scratch.path("*/s*/*.csv"), scratch.path("a [1]/*.csv")}),
            (Strings{files[2], files[0]}));
  EXPECT_TRUE(fails(ErrorKind::kInput, {"no data file", "*.gz"},
                    [&] { list_files({scratch.path("*.gz")}); }));
}

}  // namespace
}  // namespace tbe::test
