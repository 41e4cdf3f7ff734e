#include "data/text/records.h"

#include <zlib.h>

#include "data/text/columns.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

using Rows = std::vector<std::vector<std::string>>;

Rows rows_of(const std::string& path) {
  Rows rows;
  const Dialect dialect = find_columns({.data = {.label = "a"}}, {}, path).dialect;
  for (Records records(path, dialect); records.next();) {
    const auto& cells = records.cells();
    rows.emplace_back(cells.begin(), cells.end());
  }
  return rows;
}

class TextFiles : public testing::Test {
 protected:
  Rows read(const std::string& text) const { return rows_of(scratch.write("data.csv", text)); }

  // Appends a gzip member.
  std::string compress(const std::string& name, const std::string& text) const {
    gzFile file = gzopen(scratch.path(name).c_str(), "ab");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
    return scratch.path(name);
  }

  Scratch scratch;
};

TEST_F(TextFiles, TheSeparatorAndTheLineEndsAreFoundInTheContent) {
  const Rows expected = {{"a", "b"}, {"1", ""}};
  for (const char* text : {"a,b\n1,\n", "a\tb\n1\t", "a;b\r\n1;\r\n", "a|b\r1|\r",
                           "\357\273\277a,b\n\n1,\n\r\n", "\n\"a\";\"b\"\n1;\"\""}) {
    EXPECT_EQ(read(text), expected) << text;
  }
}

TEST_F(TextFiles, GzipIsFoundInTheContentAndNotInTheName) {
  compress("plain.csv", "a,b\n1,");
  EXPECT_EQ(rows_of(compress("plain.csv", "2\n")), (Rows{{"a", "b"}, {"1", "2"}}));
  EXPECT_EQ(rows_of(scratch.write("packed.csv.gz", "a\tb\n")), (Rows{{"a", "b"}}));
}

TEST_F(TextFiles, QuotedCellsHoldSeparatorsQuotesAndLineBreaks) {
  EXPECT_EQ(read("a,b\n\"x,\"\"y\"\"\n\",5\" nails\n1,2"),
            (Rows{{"a", "b"}, {"x,\"y\"\n", "5\" nails"}, {"1", "2"}}));
}

TEST_F(TextFiles, RecordsAndLineNumbersSurviveEveryBlockBoundary) {
  std::string text = "a,b\n";
  constexpr int kRecords = 200'000;
  for (int i = 0; i < kRecords; ++i)
    text += "\"\"\"\n" + std::string(i % 5, 'x') + "\"," + std::to_string(i) + "\r\n";
  for (const std::string& path : {scratch.write("plain", text), compress("packed", text)}) {
    Records records(path, {});
    records.next();
    for (int i = 0; i < kRecords; ++i) {
      ASSERT_TRUE(records.next());
      ASSERT_EQ(records.position().line, 2 + 2 * i);
      const auto& cells = records.cells();
      ASSERT_TRUE(cells.size() == 2 && cells[0] == "\"\n" + std::string(i % 5, 'x') &&
                  cells[1] == std::to_string(i))
          << i;
    }
    Records jumping(path, {});
    jumping.seek(records.position());
    ASSERT_TRUE(jumping.next());
    EXPECT_EQ(jumping.cells()[1], std::to_string(kRecords - 1));
    EXPECT_FALSE(records.next());
  }
}

TEST_F(TextFiles, BrokenFilesAreRefusedWithTheirCause) {
  const auto refused = [&](const std::string& text, const std::string& part) {
    return fails(ErrorKind::kInput, {"data.csv", part}, [&] { read(text); });
  };
  EXPECT_TRUE(refused("a,b\n1,\"2\n", ":2: column 2: its quote is never closed"));
  EXPECT_TRUE(refused("a,b\n\"1\"x,2\n", ":2: column 1: there is text after"));
  EXPECT_TRUE(refused(std::string("\xff\xfe"
                                  "a\0,",
                                  5),
                      ":1: the text is not UTF-16LE"));
  EXPECT_TRUE(refused("a\n\"" + std::string(17 << 20, 'x'), "is a quote left open?"));

  const std::string packed = compress("cut.gz", std::string(5000, 'a'));
  std::filesystem::resize_file(packed, std::filesystem::file_size(packed) - 9);
  EXPECT_TRUE(fails(ErrorKind::kInput, {"cut.gz", "cut short"}, [&] { rows_of(packed); }));
}

}  // namespace
}  // namespace tbe::test
