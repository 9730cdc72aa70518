#include <fmt/format.h>
#include <lacuna/io/dataset.h>

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "io/text/cell_values.h"
#include "io/text/csv.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using Csv = InScratchFolder;
using Cells = InScratchFolder;
using TextRows = std::vector<std::vector<std::string>>;
using TextPairs = std::vector<std::pair<std::string, std::string>>;

/// The names, then the rows.
TextRows text_rows(const std::string& text, const std::optional<std::string>& anchor = "a",
                   size_t row_bytes = io::kMostRowBytes) {
  write_file("t.csv", text);
  io::TextSource source("t.csv", row_bytes);
  const io::CsvHead head(source, {anchor});
  TextRows all{head.names};
  for (io::TextBlock block; source.next(head.letter(), block);) {
    for (io::CsvRows rows(block, head.delimiter, &head); rows.next();)
      all.emplace_back(rows.cells().begin(), rows.cells().end());
  }
  return all;
}

TEST_F(Csv, KeepsDelimitersQuotesAndLineBreaksInsideQuotes) {
  EXPECT_EQ(text_rows("a,b,c\n1,\"Doe, Mr. J \"\"Jay\"\"\",male\n\"x\n\ny\",5\" disk,\n"),
            (TextRows{{"a", "b", "c"}, {"1", "Doe, Mr. J \"Jay\"", "male"}, {"x\n\ny", "5\" disk", ""}}));
}

TEST_F(Csv, GivesTheSameRowsHoweverTheyWereSaved) {
  for (const char* text : {"a,b\n1,\n,x y\n", "a,b\n1,\n,x y", "a,b\r\n1,\r\n,x y\r\n", "a,b\r1,\r,x y\r",
                           "\xEF\xBB\xBF\"a\",b\n1,\n,x y\n", "a;b\n1;\n;x y\n", "a\tb\n1\t\n\tx y\n",
                           "Sales,\n,\na,b\n1,\n,x y\n", "One\nTwo\na;b\n1;\n;x y\n",
                           "\n \n;\na;b\n\n1;\n;\n \n;x y\n\"\";\n\n\n", " a , b\n1\xC2\xA0, \n , \" x y\" \n"}) {
    EXPECT_EQ(text_rows(text), (TextRows{{"a", "b"}, {"1", ""}, {"", "x y"}})) << text;
  }
}

TEST_F(Csv, FindsRareDelimitersWithOrWithoutAHeader) {
  for (const std::string delimiter : {"|", "::", "\1", " "}) {
    const auto line = [&](const std::string& first, const std::string& second) {
      return std::string(first).append(delimiter).append(second).append(delimiter).append("z\n");
    };
    const std::string rows = line("1", "x") + line("2", "y,v");
    EXPECT_EQ(text_rows(line("a", "b") + rows), (TextRows{{"a", "b", "z"}, {"1", "x", "z"}, {"2", "y,v", "z"}}));
    EXPECT_EQ(text_rows(rows, std::nullopt), (TextRows{{"1", "2", "3"}, {"1", "x", "z"}, {"2", "y,v", "z"}}));
  }
  EXPECT_EQ(text_rows("A report\n\"a\"|\"b, net\"\n1|\"x|y\"\n"), (TextRows{{"a", "b, net"}, {"1", "x|y"}}));
  EXPECT_EQ(text_rows("  a    b\n 10  2.5 \n"), (TextRows{{"a", "b"}, {"10", "2.5"}}));
  EXPECT_EQ(text_rows("1::Good, The::\"a\n2::Bad::b\n", std::nullopt)[1], (TextRows{{"1", "Good, The", "\"a"}}[0]));
  EXPECT_EQ(text_rows("1\1Doe, J\1x\n", std::nullopt)[1], (TextRows{{"1", "Doe, J", "x"}}[0]));
}

TEST_F(Csv, KeepsTheUsualDelimiterWhereThatFits) {
  EXPECT_EQ(text_rows("1,a|b|c\n0,d|e|f\n", std::nullopt)[0].size(), 2);
  EXPECT_EQ(text_rows("1,std::a::b c d\n", std::nullopt)[0].size(), 2);
  EXPECT_EQ(text_rows("a\nNew York\n"), (TextRows{{"a"}, {"New York"}}));
}

TEST_F(Csv, SkipsTheHeadersOfJoinedFiles) {
  EXPECT_EQ(text_rows("a,b\n1,2\na,b\n3,4\n\xEF\xBB\xBF"
                      "a,b\n"),
            (TextRows{{"a", "b"}, {"1", "2"}, {"3", "4"}}));
}

TEST_F(Csv, IsNotMisledByACommaInAName) {
  EXPECT_EQ(text_rows("a;price, net\n1;2,5\n"), (TextRows{{"a", "price, net"}, {"1", "2,5"}}));
  EXPECT_EQ(text_rows("\"a;b;c\",d\n1,2\n"), (TextRows{{"a;b;c", "d"}, {"1", "2"}}));
}

TEST_F(Csv, ReadsCellsLongerThanItsBuffer) {
  const std::string cell(700'000, 'x');
  EXPECT_TRUE(text_rows("a,b\n" + cell + ",1\n2,\"" + cell + "\"") == (TextRows{{"a", "b"}, {cell, "1"}, {"2", cell}}));
}

TEST_F(Csv, NamesTheLineAndTheCause) {
  const TextPairs cases{
      {"", "t.csv: the file is empty"},
      {"\n,,\n", "t.csv: the file is empty"},
      {"a,b,a\n", "t.csv:1: columns 1 and 3 are both named \"a\""},
      {"a,b\r\n\r\n\"x\r\ny\",2\r\n3\r\n", "t.csv:5: the row has 1 cell, but the header on line 1 has 2"},
      {"a,b\n1,2,3\n", "t.csv:2: the row has 3 cells"},
      {"a,b\n1,2\n3,\"x\n4,5\n", "t.csv:3: column \"b\": a quote is never closed"},
      {"a,b\n\"x\"y,2\n", "t.csv:2: column \"a\": text follows the quote"},
      {std::string("\xFF\xFE"
                   "a\0,\0b\0",
                   8),
       "t.csv:1: a zero byte, so this is not plain text"}};
  for (const auto& example : cases) EXPECT_THAT(error_of([&] { text_rows(example.first); }), HasSubstr(example.second));
}

TEST_F(Csv, AcceptsUpToItsLimitsAndNoMore) {
  EXPECT_EQ(text_rows("a,b\n1234,6789\n", "a", 9).size(), 2);
  EXPECT_ERROR(text_rows("a,b\n1234,67890\n", "a", 9), "t.csv:2: the row is longer than the limit of 9");
  EXPECT_ERROR(text_rows("a,b\n\"1,2\n3,4\n5,6\n", "a", 9), "is a quote left open?");
  EXPECT_ERROR(text_rows("a" + std::string(65'536, ',')), "limit of 65536 columns");
}

TEST_F(Csv, RefusesRowsThatTwoStrayQuotesHaveSwallowed) {
  for (const std::string end : {"\n", "\r", "\r\n\r\n"}) {
    std::string text = fmt::format("a,b,c{0}1,2,\"x{0}short{0}", end);
    for (int row = 0; row < 60; ++row) text += "1,2,x" + end;
    text += "1,2,x\"" + end;
    EXPECT_ERROR(text_rows(text), "a quote is left open, and takes the rows up to line");
  }
  std::string verse;
  for (int line = 0; line < 200; ++line) verse += "roses are red,\n";
  EXPECT_EQ(text_rows("a,b\n1,\"" + verse + "\"\n").size(), 2);
}

TEST_F(Csv, AStreamsSourceTakesOutLongLinesAndStrayQuotesWhereverBlocksEnd) {
  write_file("t.csv", "1,2\r\n" + std::string(300, 'x') + "\r\n3,\"4\r\n5,\"6\r\n7\"\r\n8,\"9");
  const std::atomic<bool> stop = false;
  for (size_t bytes = 14; bytes < 40; ++bytes) {
    io::TextSource source("t.csv", bytes, io::Pace::AS_ROWS_ARRIVE, {}, &stop);
    std::vector<int64_t> good, bad;
    for (io::TextBlock block; source.next(',', block);) {
      for (io::CsvRows rows(block, ","); rows.next();) good.push_back(rows.line());
      for (const io::BadRow& row : block.bad_rows) bad.push_back(row.line);
    }
    EXPECT_THAT(good, ElementsAre(1, 4)) << bytes;
    EXPECT_THAT(bad, ElementsAre(2, 3, 6)) << bytes;
  }
}

TEST_F(Csv, FindsTheHeaderAndTheRowsBehindAnyNumberOfEmptyLines) {
  // It is more than the top of a file, from which a schema is guessed.
  std::string empty = std::string(1'000, '\n') + "\r\n \r, \n";
  for (int doublings = 0; doublings < 12; ++doublings) empty += empty;
  empty += std::string(100'000, '\n');
  write_file("t.csv", empty + "a,b\n" + empty + "1,0.5\n0,1.5\n");
  const io::Dataset data({"t.csv"}, {.label = "a"});
  EXPECT_EQ(data.schema().columns()[0].kind, io::ColumnKind::NUMERIC);
  EXPECT_THAT(data.notes(), ElementsAre("t.csv: skipped 4096 rows with every cell empty"));
  EXPECT_ERROR(text_rows("a,b\n1,2\n" + empty + "3\n"), "t.csv:" + std::to_string(3 + 4096 * 1003 + 100'000) + ":");
}

TEST_F(Csv, SplitsAndTrimsWhereverACellFallsInALongLine) {
  for (size_t length = 1; length < 140; ++length) {
    const std::string first(length, 'x');
    for (const std::string space : {"", " ", "\xC2\xA0"}) {
      const std::string text = std::string("a,b,c,d\n").append(first).append(space).append(",,y,z\n");
      ASSERT_EQ(text_rows(text), (TextRows{{"a", "b", "c", "d"}, {first, "", "y", "z"}})) << length;
    }
  }
}

TEST_F(Csv, CutsBlocksOnlyBetweenRowsAndKeepsCountOfLines) {
  const std::string rows = "1,\"x\r\n\"\",y\"\r\n5\" disk, \"\n\"\r\n\r\n\"\"\"\",z\r\n";
  const TextRows expected{{"a", "b"}, {"1", "x\r\n\",y"}, {"5\" disk", "\n"}, {"\"", "z"}};
  // The limit on a row is also the most that a block holds.
  for (size_t bytes = 14; bytes < 40; ++bytes) {
    EXPECT_EQ(text_rows("a,b\r\n" + rows, "a", bytes), expected) << bytes;
    EXPECT_ERROR(text_rows(std::string("a,b\r\n").append(rows).append(rows) + "1\n", "a", bytes),
                 "t.csv:14: the row has 1 cell");
  }
}

TEST_F(Csv, WithoutAHeaderNumbersTheColumnsAndSkipsOnlyATitleOfOneCell) {
  EXPECT_EQ(text_rows("|a title\n1,5;2,5;0,5\n;x;\n", std::nullopt),
            (TextRows{{"1", "2", "3"}, {"1,5", "2,5", "0,5"}, {"", "x", ""}}));
  EXPECT_EQ(text_rows("1\ta,b,c,d\n", std::nullopt)[0].size(), 2);
  EXPECT_ERROR(text_rows("a\nb,c\n", std::nullopt), "the row has 2 cells");
  EXPECT_EQ(text_rows("7\t\t\n1\t2\t3\n", std::nullopt).size(), 3);
  EXPECT_EQ(text_rows("x\ny\n", std::nullopt).size(), 3);
}

TEST_F(Cells, AreShortCountsOnlyIfEveryByteIsADigit) {
  EXPECT_EQ(io::short_count(""), std::nullopt);
  EXPECT_EQ(io::short_count("1234567890"), std::nullopt);
  for (size_t length = 1; length <= 9; ++length) {
    for (size_t at = 0; at < length; ++at) {
      for (int byte = 0; byte < 256; ++byte) {
        std::string text = std::string("987605439").substr(0, length);
        text[at] = static_cast<char>(byte);
        ASSERT_EQ(io::short_count(text), byte >= '0' && byte <= '9' ? std::optional(std::stoi(text)) : std::nullopt)
            << text;
      }
    }
  }
}

}  // namespace
}  // namespace lacuna::test
