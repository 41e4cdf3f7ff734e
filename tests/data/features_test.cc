// What the model gets of a file's values: scaled numbers, derived ids, weights and labels.

#include <cmath>
#include <set>

#include "tests/support/checks.h"
#include "tests/support/reading.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

class ModelInputs : public testing::Test {
 protected:
  Samples read(const std::string& text) {
    job.data.train = {scratch.write("data.csv", text)};
    return first_batch_of(job);
  }

  // The job's one table reads this column.
  void derive(const DerivedConfig& derived) {
    job.derived.push_back(derived);
    job.embeddings.tables[0].features = {derived.name};
  }

  Scratch scratch;
  Job job{.embeddings = {.tables = {{.name = "id", .dim = 1, .ids = Ids::kKey}}}};
};

TEST_F(ModelInputs, NumbersAreCentredScaledAndLimitedAndTheirFlagsComeLast) {
  job.data.dense = {"a", "b", "c"};
  job.scaling = {
      {.name = "b", .center = 1, .scale = 0.5},
      {.name = "a", .log = false, .center = 10, .scale = 2, .limit = 3, .missing_flag = true}};
  EXPECT_TRUE(
      close(read("label,id,a,b,c\n0,x,13,9,9\n1,x,,,\n1,x,-1e9,0,true\n").dense,
            {1.5, 2 * (std::log(10) - 1), std::log(10), 0, 0, 0, 0, 1, -3, -2, std::log(2), 0}));
}

// 29 February 2024 was a Thursday.
TEST_F(ModelInputs, TimesInAnyUsualFormGiveTheirHourAndWeekdayInUtc) {
  job.derived = {{"hour", Derivation::kHour, {"t"}}, {"day", Derivation::kWeekday, {"t"}}};
  job.embeddings.tables[0].features = {"hour", "day"};
  for (const std::string time : {"2024-02-29 23:59:59", "2024-02-29T23:00:00.999Z",
                                 "2024-03-01T01:30:00+02:00", "1709251199", "1709251199999",
                                 "1709247600000000", "1709247600000000000", "1969-12-25 23:10"}) {
    EXPECT_EQ(read("label,t\n1," + time).indices, (IdList{23, 3})) << time;
  }
  EXPECT_EQ(read("label,t\n1,\n0,2024-03-03\n").offsets, (IdList{0, 0, 1, 1, 2}));
  for (const std::string time : {"02/03/2024", "2023-02-29", "2024-02-29 24:30", "45351.96"})
    EXPECT_TRUE(
        fails(ErrorKind::kInput, {"data.csv:2", time}, [&] { read("label,t\n1," + time); }));
  EXPECT_TRUE(fails(ErrorKind::kInput, {"spreadsheet", "%s"}, [&] { read("label,t\n1,45351"); }));
  job.derived[0].format = job.derived[1].format = "%s";
  EXPECT_EQ(read("label,t\n1,45351").indices, (IdList{12, 3}));
  job.derived[0].format = job.derived[1].format = "%y%m%d%H";
  EXPECT_EQ(read("label,t\n1,24022923").indices, (IdList{23, 3}));
}

TEST_F(ModelInputs, ABucketStartsAtItsBoundaryAndMissingValuesHaveTheirOwn) {
  derive({.name = "size", .type = Derivation::kBuckets, .columns = {"x"}, .boundaries = {0, 2.5}});
  EXPECT_EQ(read("label,x\n1,-1\n1,0\n1,2.4\n1,2.5\n1,\n").indices, (IdList{0, 1, 1, 2, 3}));
}

TEST_F(ModelInputs, ACrossHasAnIdForEachCombination) {
  derive({"both", Derivation::kCross, {"a", "b"}});
  const Samples samples = read("label,a,b\n1,x|y,x|y\n1,y,x\n1,,x\n1,xy,x\n1,x,yx\n");
  EXPECT_EQ(samples.offsets, (IdList{0, 4, 5, 5, 6, 7}));
  EXPECT_EQ(samples.indices[4], samples.indices[2]);
  EXPECT_EQ(std::set(samples.indices.begin(), samples.indices.end()).size(), 6);
  // Trained tables depend on this value for good.
  EXPECT_EQ(samples.indices[0], 6143782044055222043);
  std::string bag = "x";
  while (bag.size() < 600) bag += "|x";
  EXPECT_TRUE(fails(ErrorKind::kInput, {R"(data.csv:3: the cross "both" has more)"},
                    [&] { read("label,a,b\n1,x,y\n1," + bag + "," + bag); }));
}

TEST_F(ModelInputs, AThresholdMakesLabelsOfNumbers) {
  job.data.label_threshold = 3.5;
  EXPECT_EQ(read("label,id\n3.5,x\n3,x\n-1,x\n10,x\n").labels, (std::vector<float>{1, 0, 0, 1}));
  EXPECT_TRUE(fails(ErrorKind::kInput, {"data.csv:2", "label"}, [&] { read("label,id\n,x\n"); }));
}

TEST_F(ModelInputs, AWeightIsANumberThatIsNotNegative) {
  job.data.weight = "w";
  EXPECT_EQ(read("label,id,w\n1,x,0\n0,x,2.5\n").weights, (std::vector<float>{0, 2.5}));
  for (const std::string weight : {"-1", "", "heavy", "1e39"}) {
    EXPECT_TRUE(fails(ErrorKind::kInput, {"data.csv:2", R"("w")"}, [&] {
      read("label,id,w\n1,x," + weight);
    })) << weight;
  }
}

}  // namespace
}  // namespace tbe::test
