#include <string>
#include <utility>
#include <vector>

#include "io/cell_values.h"
#include "io/csv.h"
#include "io/schema.h"
#include "io/schema_file.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using Csv = InScratchFolder;
using Cells = InScratchFolder;
using Schema = InScratchFolder;
using Rows = std::vector<std::vector<std::string>>;
using TextPairs = std::vector<std::pair<std::string, std::string>>;

/// The header, then the rows.
Rows rows_of(const std::string& text, io::CsvLimits limits = {}) {
  write_file("t.csv", text);
  io::CsvReader reader("t.csv", limits);
  Rows rows{reader.header()};
  while (reader.next()) {
    rows.emplace_back();
    for (size_t i = 0; i < reader.header().size(); ++i) rows.back().emplace_back(reader.cell(i));
  }
  return rows;
}

io::TextTable table_of(const std::string& text) {
  write_file("t.csv", text);
  io::CsvReader reader("t.csv");
  return io::read_text_table(reader, reader.header());
}

TEST_F(Csv, KeepsDelimitersQuotesAndLineBreaksInsideQuotes) {
  EXPECT_EQ(rows_of("a,b,c\n1,\"Doe, Mr. J \"\"Jay\"\"\",male\n\"x\n\ny\",5\" disk,\n"),
            (Rows{{"a", "b", "c"}, {"1", "Doe, Mr. J \"Jay\"", "male"}, {"x\n\ny", "5\" disk", ""}}));
}

TEST_F(Csv, GivesTheSameRowsHoweverTheyWereSaved) {
  for (const char* text : {"a,b\n1,\n,x y\n", "a,b\n1,\n,x y", "a,b\r\n1,\r\n,x y\r\n", "a,b\r1,\r,x y\r",
                           "\xEF\xBB\xBF\"a\",b\n1,\n,x y\n", "a;b\n1;\n;x y\n", "a\tb\n1\t\n\tx y\n",
                           "\n \n;\na;b\n\n1;\n;\n \n;x y\n\"\";\n\n\n", " a , b\n1\xC2\xA0, \n , \" x y\" \n"}) {
    EXPECT_EQ(rows_of(text), (Rows{{"a", "b"}, {"1", ""}, {"", "x y"}})) << text;
  }
}

TEST_F(Csv, IsNotMisledByACommaInAName) {
  EXPECT_EQ(rows_of("a;price, net\n1;2,5\n"), (Rows{{"a", "price, net"}, {"1", "2,5"}}));
  EXPECT_EQ(rows_of("\"a;b;c\",d\n1,2\n"), (Rows{{"a;b;c", "d"}, {"1", "2"}}));
}

TEST_F(Csv, ReadsCellsLongerThanItsBuffer) {
  const std::string cell(700'000, 'x');
  EXPECT_TRUE(rows_of("a,b\n" + cell + ",1\n2,\"" + cell + "\"") == (Rows{{"a", "b"}, {cell, "1"}, {"2", cell}}));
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
      {"a,b\n1,2\na,b\n", "t.csv:3: the header appears again"},
      {std::string("\xFF\xFE"
                   "a\0,\0b\0",
                   8),
       "t.csv:1: a zero byte, so this is not plain text"}};
  for (const auto& example : cases) EXPECT_THAT(error_of([&] { rows_of(example.first); }), HasSubstr(example.second));
}

TEST_F(Csv, AcceptsUpToItsLimitsAndNoMore) {
  constexpr io::CsvLimits kSmall{.row_bytes = 9, .columns = 2};
  EXPECT_EQ(rows_of("a,b\n1234,6789\n", kSmall).size(), 2);
  EXPECT_THAT(error_of([&] { rows_of("a,b\n1234,67890\n", kSmall); }),
              HasSubstr("t.csv:2: the row is longer than the limit of 9"));
  EXPECT_THAT(error_of([&] { rows_of("a,b\n\"1,2\n3,4\n5,6\n", kSmall); }), HasSubstr("is a quote left open?"));
  EXPECT_THAT(error_of([&] { rows_of("a,b,c,d\n", kSmall); }), HasSubstr("limit of 2 columns"));
}

TEST_F(Cells, AreRealNumbersOnlyIfTheyAreWrittenAsSuch) {
  const auto content = [](const std::string& cells) { return io::guess_content(table_of("x;y\n" + cells).columns[0]); };
  for (const char* real : {"1.0;\n2;", "NA;\n-0,5;", "1e-3;", "1.5;\n2;\n3;\noops;", "$1,200.50;"}) {
    EXPECT_EQ(content(real), io::Content::REAL_NUMBERS) << real;
  }
  for (const char* text : {"a;\nb;\n1.5;", "10.0.0.1;", "01.02.2024;", "12e45678;\n0a1b2c3d;", "v1.2;", "inf;"}) {
    EXPECT_EQ(content(text), io::Content::TEXT) << text;
  }
  EXPECT_EQ(content("117961;\n-3;\n?;"), io::Content::WHOLE_NUMBERS);
}

std::vector<double> numbers_of(const std::string& text) {
  const io::TextTable table = table_of(text);
  return io::read_numbers(table, table.columns[0]);
}

TEST_F(Cells, ReadDecimalCommasWhereTheyCanMeanNothingElse) {
  EXPECT_THAT(numbers_of("x;y\n1,250;\n-2;\nn/a;"), ElementsAre(1.25, -2, ::testing::IsNan()));
  EXPECT_THAT(numbers_of("x\n\"1,250\"\n\"+0,5\"\n1e2"), ElementsAre(1.25, 0.5, 100));
  const TextPairs cases{{"x\n7\n\"1,250\"", R"(t.csv:3: column "x": "1,250" may have a decimal comma or a thousands)"},
                        {"x;y\n1.250;\n0,5;", R"(t.csv:3: column "x": "0,5" has a comma, but "1.250" has a point)"},
                        {"x\n1.5\n\n2.5 kg", R"(t.csv:4: column "x": "2.5 kg" is not a plain number)"}};
  for (const auto& example : cases)
    EXPECT_THAT(error_of([&] { numbers_of(example.first); }), HasSubstr(example.second));
}

std::vector<float> labels_of(const std::string& cells) {
  const io::TextTable table = table_of("y,x\n" + cells);
  return io::read_labels(table, table.columns[0]);
}

TEST_F(Cells, AreLabelsInEachCommonSpelling) {
  for (const char* cells : {"1,\n0,", "+1,\n-1,", "TRUE,\nFalse,", "Yes,\nno,", "1.0,\n0.0,"}) {
    EXPECT_THAT(labels_of(cells), ElementsAre(1, 0)) << cells;
  }
  const TextPairs cases{{"1,\n2,", R"(t.csv:3: column "y": "2" is not a label)"},
                        {"1,\n0,\n,a", R"(t.csv:4: column "y": "" is not a label)"},
                        {"1,\n0,\n-1,", R"("-1" and "0" both occur)"},
                        {"yes,\nYES,", "both classes must occur"},
                        {"", "t.csv: there are no rows"}};
  for (const auto& example : cases) EXPECT_THAT(error_of([&] { labels_of(example.first); }), HasSubstr(example.second));
}

TEST_F(Schema, GivesEachValueAndPairItsOwnRowAndPadsTheUnseen) {
  const io::Schema schema = io::fit_schema(table_of("a,b\nx,x\ny,7\nx,07\n"), {.cross = true});
  // a: x 0, y 1.  b: x 2, 7 3, 07 4.  Pairs: (x, x) 5, (y, 7) 6, (x, 07) 7.
  EXPECT_EQ(schema.table_rows(), 8);
  const io::EncodedRows rows = io::encode(schema, table_of("a,b\nx,07\ny,x\nz,7\n"));
  EXPECT_THAT(rows.ids, ElementsAre(0, 4, 7, 1, 2, -1, -1, 3, -1));
  EXPECT_THAT(rows.unseen, ElementsAre(1, 0));
}

TEST_F(Schema, CutsRealNumbersAtQuantiles) {
  const io::Schema schema = io::fit_schema(table_of("x\n64.0\n1\n2\n4\n8\n16\n32\n128\n"));
  EXPECT_THAT(schema.columns[0].edges, ElementsAre(4, 16, 64));
  EXPECT_THAT(io::encode(schema, table_of("x\n-5\n3.9\n4\n20\n1e9\nNA\n")).ids, ElementsAre(0, 0, 1, 2, 3, -1));
}

TEST_F(Schema, KeepsACommonNumberAndMissingOnesApartFromTheRest) {
  const io::Schema schema = io::fit_schema(table_of("x\n-1\n0\n0.0\n0\n0\n0\n0\n5\n?\n"));
  EXPECT_THAT(io::encode(schema, table_of("x\n-1\n0\n5\nnull\n")).ids, ElementsAre(0, 1, 2, 3));
}

TEST_F(Schema, TakesTheUsersWordOverItsGuess) {
  const io::Schema schema = io::fit_schema(table_of("a,b\n1,1.1\n2,1.10\n"), {.numeric = {"a"}, .categorical = {"b"}});
  EXPECT_THAT(schema.columns[0].edges, ElementsAre(2));
  EXPECT_EQ(schema.columns[1].values.size(), 2);
}

TEST_F(Schema, RefusesTooManyCrossesOrWeights) {
  std::string header = "c0";
  for (int i = 1; i < 129; ++i) header += ",c" + std::to_string(i);
  EXPECT_THAT(error_of([&] { io::fit_schema(table_of(header), {.cross = true}); }),
              HasSubstr("129 columns are more than the 128"));
  EXPECT_THAT(error_of([] { io::fit_schema(table_of("a\nx\ny\n"), {.weights_per_row = 1 << 30}); }),
              HasSubstr("limit of 2147483647 weights"));
}

TEST_F(Schema, ComesBackFromAFileWithTextThatIsNotUtf8) {
  const io::TextTable table = table_of("caf\xE9,x\n\xFF,0.5\n,NA\n");
  const io::Schema schema = io::fit_schema(table, {.cross = true});
  io::SafetensorsContents contents;
  io::store_schema(schema, contents);
  io::write_archive("f", contents);
  const io::Schema loaded = io::load_schema(io::Archive("f"));
  EXPECT_THAT(loaded.column_names(), ElementsAre("caf\xE9", "x"));
  EXPECT_THAT(io::encode(loaded, table).ids, ElementsAre(0, 2, 4, 1, 3, 5));

  contents.metadata["lacuna.columns.1.encoding"] = "hashed";
  io::write_archive("f", contents);
  EXPECT_THAT(error_of([] { io::load_schema(io::Archive("f")); }), HasSubstr("\"hashed\", which needs a newer Lacuna"));
}

}  // namespace
}  // namespace lacuna::test
