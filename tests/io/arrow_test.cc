// Arrow tables in place of files. The expected spellings are those of pandas' and Polars' CSV writers.
#include <cmath>

#include "io/tables/table_source.h"
#include "tests/io/arrow_tables.h"
#include "tests/io/datasets.h"

namespace lacuna::test {
namespace {

using ArrowTables = InScratchFolder;
using CellTexts = std::vector<std::string>;

/// The text that each cell counts as, before it is made canonical. The items of a list are joined with "+".
CellTexts texts_in(const HandArray& array) {
  const io::ArrowTable table = table_of({array.named("x")});
  const io::TableBlock block = io::TableSource(io::open_table(table.path()), 0, array.length).top();
  std::forward_list<std::string> room;
  io::TextArena arena(room);
  const io::ArrowCells cells = block.cells(block.slices.at(0), 0);
  CellTexts texts(array.length);
  for (int64_t row = 0; row < array.length; ++row) {
    if (array.children.empty()) texts[row] = cells.text(row, arena);
    for (auto [i, end] = array.children.empty() ? std::pair<int64_t, int64_t>() : cells.items(row); i < end; ++i) {
      const std::string_view item = cells.child(0).text(i, arena);
      texts[row].append(texts[row].empty() || item.empty() ? "" : "+").append(item);
    }
  }
  return texts;
}

/// Checks the array, and a slice of it without its first value.
void expect_texts(const HandArray& array, const CellTexts& expected) {
  SCOPED_TRACE(array.format);
  EXPECT_EQ(texts_in(array), expected);
  EXPECT_EQ(texts_in(array.sliced(1, array.length - 1)), CellTexts(expected.begin() + 1, expected.end()));
}

HandArray labels_of(const std::vector<int8_t>& labels) { return fixed_array("c", labels).named("y"); }

HandArray sparse_array(const std::vector<int32_t>& ends, const Ints& indices, const Floats& values) {
  // The entries have an offset of their own.
  const HandArray entries = struct_array({fixed_array("l", indices), fixed_array("f", values)});
  return list_array(ends, entries.sliced(1, entries.length - 1), "+m").named("matrix");
}

std::string trained_bytes(models::TrainOptions options, const std::vector<std::string>& data) {
  options.data = data;
  options.out = "model";
  options.threads = 2;
  if (!options.stream) options.epochs = 1;
  models::train(options);
  return read_file("model");
}

std::vector<double> predictions_for(const std::vector<std::string>& data) {
  std::vector<double> all;
  models::Predictor::load("model").predict_files(
      data, [&](std::span<const double> some) { all.insert(all.end(), some.begin(), some.end()); });
  return all;
}

TEST_F(ArrowTables, NumbersOfEveryWidthHaveTheirShortestText) {
  expect_texts(fixed_array<int8_t>("c", {-128, 5, 7}).valid("101"), {"-128", "", "7"});
  expect_texts(fixed_array<int32_t>("i", {0, 10, 9999, 10'000, 1'020'304, 99'999'999, 100'000'000}),
               {"0", "10", "9999", "10000", "1020304", "99999999", "100000000"});
  expect_texts(fixed_array<uint8_t>("C", {0, 255}), {"0", "255"});
  expect_texts(fixed_array<int16_t>("s", {1, -32768}), {"1", "-32768"});
  expect_texts(fixed_array<uint16_t>("S", {1, 65535}), {"1", "65535"});
  expect_texts(fixed_array<int32_t>("i", {1, INT32_MIN}), {"1", "-2147483648"});
  expect_texts(fixed_array<uint32_t>("I", {1, UINT32_MAX}), {"1", "4294967295"});
  expect_texts(fixed_array<int64_t>("l", {1, INT64_MIN}), {"1", "-9223372036854775808"});
  expect_texts(fixed_array<uint64_t>("L", {1, UINT64_MAX}), {"1", "18446744073709551615"});
  expect_texts(fixed_array<uint16_t>("e", {0x3C00, 0xC100, 0x0001, 0x7C00, 0x7E00}),
               {"1.0", "-2.5", "5.9604645e-08", "inf", ""});
  expect_texts(fixed_array<float>("f", {0.1F, 7, 1e-5F, 1e20F, NAN}), {"0.1", "7.0", "1e-05", "1e+20", ""});
  expect_texts(fixed_array<double>("g", {0.1, -0.0, 1e16, 0x1p53, -HUGE_VAL}),
               {"0.1", "-0.0", "1e+16", "9007199254740992.0", "-inf"});
  expect_texts(fixed_array<int32_t>("d:9,3,32", {7000, -50, 0}), {"7.000", "-0.050", "0.000"});
  expect_texts(fixed_array<int64_t>("d:18,-2,64", {12, -3}), {"1200", "-300"});
  expect_texts(fixed_array<std::array<int64_t, 2>>("d:38,2", {{-1, -1}, {0, 1}}), {"-0.01", "184467440737095516.16"});
  expect_texts(fixed_array<std::array<int64_t, 4>>("d:76,0,256", {{0, 0, 0, 0}, {0, 0, -1, -1}}),
               {"0", "-340282366920938463463374607431768211456"});
  expect_texts(HandArray{"b", 3, {"", bitmap_of("100")}}.valid("110"), {"True", "False", ""});
  expect_texts({"n", 2, {}}, {"", ""});
}

TEST_F(ArrowTables, StringsComeInEveryLayout) {
  expect_texts(string_array({"a", " b ", "", "gone"}).valid("1110"), {"a", "b", "", ""});
  expect_texts(string_array<int64_t>({"a", "longer than eight"}, "U"), {"a", "longer than eight"});
  expect_texts(string_array({"a", {" \0", 2}}, "z"), {"a", {" \0", 2}});
  expect_texts({"w:2", 2, {"", "abcd"}}, {"ab", "cd"});
  const std::string views = buffer_of<int32_t>({12}) + "twelve bytes" + buffer_of<int32_t>({14}) + "thir" +
                            buffer_of<int32_t>({1, 2}) + buffer_of<int32_t>({0, 0, 0, 0});
  expect_texts({"vu", 3, {"", views, "other", "..thirteen and 1", buffer_of<int64_t>({5, 16})}},
               {"twelve bytes", "thirteen and 1", ""});
  HandArray coded = fixed_array<int8_t>("c", {1, 0, -1, 2}).valid("1101");
  coded.dictionary = {string_array({"cut off", "red", "blue", "gone"}).valid("1110").sliced(1, 3)};
  expect_texts(coded, {"blue", "red", "", ""});
}

TEST_F(ArrowTables, TimesAreWrittenAsPandasWritesThem) {
  expect_texts(fixed_array<int32_t>("tdD", {19'724, -1, INT32_MAX}), {"2024-01-02", "1969-12-31", "day 2147483647"});
  expect_texts(fixed_array<int64_t>("tdm", {0, 86'400'000}), {"1970-01-01", "1970-01-02"});
  expect_texts(fixed_array<int64_t>("tss:", {0, -1}), {"1970-01-01 00:00:00", "1969-12-31 23:59:59"});
  expect_texts(fixed_array<int64_t>("tsn:", {0, 1'704'164'645'120'000'000}),
               {"1970-01-01 00:00:00.000", "2024-01-02 03:04:05.120"});
  expect_texts(fixed_array<int64_t>("tsm:Europe/Paris", {0, 1500}),
               {"1970-01-01 00:00:00+00:00", "1970-01-01 00:00:01.500000+00:00"});
  expect_texts(fixed_array<int32_t>("tts", {0, 3723}), {"00:00:00", "01:02:03"});
  expect_texts(fixed_array<int64_t>("ttu", {0, 3'723'000'500}), {"00:00:00", "01:02:03.000500"});
  expect_texts(fixed_array<int64_t>("tDm", {90'000, 1100, -500}), {"90.0", "1.1", "-0.5"});
}

TEST_F(ArrowTables, ListsKeepTheirItemsWhole) {
  const HandArray items = string_array({"cut off", "a|b", "'c'", "gone", "", "d,e"}).valid("111011").sliced(1, 5);
  expect_texts(list_array({0, 2, 2, 3, 5}, items).valid("1101"), {"a|b+'c'", "", "", "d,e"});
  const HandArray numbers = fixed_array<int16_t>("s", {1, 2, 3, 4});
  expect_texts(list_array<int64_t>({0, 1, 4}, numbers, "+L"), {"1", "2+3+4"});
  expect_texts({"+w:2", 2, {""}, {numbers}}, {"1+2", "3+4"});
  expect_texts({"+vl", 2, {"", buffer_of<int32_t>({2, 0}), buffer_of<int32_t>({2, 3})}, {numbers}}, {"3+4", "1+2+3"});
}

TEST_F(ArrowTables, ATableGivesTheModelAndPredictionsOfItsCsv) {
  // There are several blocks, and more rows than a schema is guessed from.
  const TwinRows rows(11'000);
  write_file("t.csv", rows.csv);
  const io::ArrowTable table = table_of(rows.columns, {0, 1, 0, 4999, 3});
  EXPECT_EQ(table.rows(), 11'000);
  for (models::TrainOptions options :
       {models::TrainOptions{.schema = {.label = "y", .weight = "price"}},
        {.schema = {.label = "price", .task = io::Task::REGRESSION, .categorical = {"age"}, .hash_rows = 500}},
        {.schema = {.label = "y"}, .stream = true}}) {
    const std::string from_table = trained_bytes(options, table);
    options.schema.multi = {"tags"};
    EXPECT_TRUE(from_table == trained_bytes(options, {"t.csv"}));
    EXPECT_TRUE(predictions_for(table) == predictions_for({"t.csv"}));
  }
  const models::Predictor predictor = models::Predictor::load("model");
  EXPECT_EQ(predictor.evaluate(table, "user").group_auc.value(), predictor.evaluate({"t.csv"}, "user").group_auc);
}

TEST_F(ArrowTables, ARankingTakesTablesAsItsLogAndFeatures) {
  const TwinRows rows(300);
  write_file("log.csv", rows.csv);
  write_file("items.csv", "item,kind\n1,a\n2,b\n");
  const io::ArrowTable log = table_of(rows.columns);
  const io::ArrowTable items =
      table_of({fixed_array<double>("g", {1, 2}).named("item"), string_array({"a", "b"}).named("kind")});
  models::TrainOptions options{.schema = {.task = io::Task::RANKING}, .user = "user", .item = "item"};
  options.item_features = items;
  const std::string from_tables = trained_bytes(options, log);
  options.item_features = {"items.csv"};
  EXPECT_TRUE(from_tables == trained_bytes(options, {"log.csv"}));
}

TEST_F(ArrowTables, ValuesAreFoundInAnotherWritersSpelling) {
  const io::SchemaOptions options{.label = "y", .categorical = {"code"}};
  const io::ArrowTable table = table_of({labels_of({0, 1}), HandArray{"b", 2, {"", bitmap_of("10")}}.named("new"),
                                         fixed_array<int64_t>("tsm:Europe/Paris", {1500, 1250}).named("at"),
                                         fixed_array<double>("g", {7, 8}).named("code")});
  const io::Dataset polars = dataset_of(
      "y,new,at,code\n0,true,1970-01-01T01:00:01.500+0100,7.0\n1,false,1970-01-01T01:00:01.250+0100,8.0\n", options);
  const io::Dataset from_table(table, options);
  const Ints expected = all_of(polars).ids;
  EXPECT_THAT(expected, Not(testing::Contains(io::kUnseen)));
  EXPECT_EQ(all_of(io::Dataset(table, saved_and_loaded(polars.schema()))).ids, expected);
  EXPECT_EQ(all_of(io::Dataset({"t.csv"}, from_table.schema())).ids, expected);
  EXPECT_EQ(from_table.schema().row("new", "FALSE"), expected[expected.size() / 2]);
  EXPECT_EQ(from_table.schema().row("at", "1970-01-02 00:00:01"), io::kUnseen);
  const io::Dataset integers = dataset_of("y,code\n0,8\n1,7\n", options);
  EXPECT_THAT(all_of(io::Dataset(table, integers.schema())).ids, ElementsAre(1, 0));
}

TEST_F(ArrowTables, NoRuleOfDelimitedTextApplies) {
  const CellTexts cells{"x", "", "a,b", "\"a\"\n;b", "1,234"};
  const io::ArrowTable table =
      table_of({string_array(cells).named("x"), string_array({"7", "", "1,5", "2,5", "3,5"}).named("7")});
  const io::Dataset data(table, {.task = io::Task::NONE, .delimiter = ";"});
  ASSERT_EQ(data.size(), 5);
  for (size_t row = 0; row < cells.size(); ++row) EXPECT_EQ(key_of(data, all_of(data).ids[2 * row]), "x=" + cells[row]);
  EXPECT_EQ(data.schema().columns()[1].kind, io::ColumnKind::CATEGORICAL);
  EXPECT_THAT(data.notes(), ElementsAre());
  EXPECT_EQ(io::Dataset(table, data.schema(), {.labels = false}).size(), 5);
  EXPECT_ERROR(io::Dataset(table, {.task = io::Task::NONE, .numeric = {"7"}}),
               R"(<table>, row 3: column "7": "1,5" is not a plain number)");
}

TEST_F(ArrowTables, ErrorsNameTheTableTheRowAndTheColumn) {
  const HandArray labels = labels_of({0, 1, 0}), amounts = fixed_array<double>("g", {0.5, 1, -2}).named("x");
  const io::ArrowTable table =
      table_of({labels, amounts, amounts.valid("110").named("gap"), struct_array({labels}).named("inner"),
                list_array({0, 1, 2, 3}, labels).named("list")},
               {1, 1});
  const auto read = [&](io::SchemaOptions options) {
    options.ignore = {"inner"};
    return io::Dataset(table, options);
  };
  EXPECT_EQ(read({.label = "y"}).size(), 3);
  EXPECT_ERROR(io::Dataset(table, {.label = "y"}), R"(<table>: column "inner" has a type that cannot be read)");
  EXPECT_ERROR(read({.label = "y", .weight = "x"}), R"(<table>, row 3: column "x": "-2.0" is not a weight)");
  EXPECT_ERROR(read({.label = "x"}), R"(<table>, row 3: column "x": "-2.0" is a third label)");
  EXPECT_ERROR(read({.label = "gap", .task = io::Task::REGRESSION}), R"(row 3: column "gap": "" is not a label)");
  EXPECT_ERROR(read({.label = "list"}), R"(column "list" holds lists)");
  EXPECT_ERROR(read({.label = "y", .numeric = {"list"}}), R"(column "list" holds lists)");
  EXPECT_ERROR(read({.label = "z"}), R"(<table>: there is no column "z"; the table has "y", "x")");
  EXPECT_ERROR(io::Dataset(table_of({labels, labels}), {.label = "y"}), R"(columns 1 and 2 are both named "y")");
  EXPECT_ERROR(io::Dataset(table_of({labels.sliced(0, 0), amounts}), {.label = "y"}), "there are no rows");
}

TEST_F(ArrowTables, AStreamLearnsTheRowsBeforeABadOne) {
  const HandArray x = string_array({"a", "b", "c", "d"}).named("x");
  const io::ArrowTable good = table_of({labels_of({0, 1, 0}), x}), bad = table_of({labels_of({0, 1, 1, 5}), x}, {1});
  const models::TrainOptions options{.schema = {.label = "y"}, .batch_size = 1, .stream = true, .max_bad_share = 0};
  write_file("bad.csv", "y,x\n0,a\n1,b\n1,c\n5,d\n");
  EXPECT_ERROR(trained_bytes(options, {good.path(), "bad.csv"}), "bad.csv:5");
  const std::string from_file = read_file("model");
  std::filesystem::remove("model");
  EXPECT_ERROR(trained_bytes(options, {good.path(), bad.path()}), R"(<table 2>, row 4: column "y": "5")");
  EXPECT_TRUE(!from_file.empty() && read_file("model") == from_file);
}

TEST_F(ArrowTables, AMapColumnIsReadAsLibsvm) {
  write_file("t.svm", "1 3:0.5 0:40\n0\n0 7:0 3:nan 12345678901:-2\n");
  const HandArray matrix = sparse_array({0, 2, 2, 5}, {9, 3, 0, 7, 3, 12'345'678'901}, {9, 0.5, 40, 0, NAN, -2});
  const HandArray labels = labels_of({1, 0, 0}), weights = fixed_array<float>("f", {1, 2, 3}).named("w");
  const std::string from_table = trained_bytes({.schema = {.label = "y"}}, table_of({matrix, labels}, {1}));
  EXPECT_TRUE(from_table == trained_bytes({}, {"t.svm"}));
  EXPECT_EQ(predictions_for(table_of({matrix})), predictions_for({"t.svm"}));

  const io::ArrowTable table = table_of({weights, matrix, labels});
  const io::Schema weighted = saved_and_loaded(io::Dataset(table, {.label = "y", .weight = "w"}).schema());
  EXPECT_THAT(all_of(io::Dataset(table, weighted)).weights, ElementsAre(1, 2, 3));
  EXPECT_THAT(all_of(io::Dataset(table, weighted)).labels, ElementsAre(1, 0, 0));
  EXPECT_ERROR(io::Dataset({"t.svm"}, weighted), R"(needs the weight column "w")");
  EXPECT_ERROR(io::Dataset(table, io::Dataset({"t.svm"}, {}).schema()), R"(the label; the table has "w", "y")");
  EXPECT_ERROR(io::Dataset(table, {.label = "y"}), R"(column "matrix" is a sparse matrix)");
  EXPECT_ERROR(io::Dataset(table_of({labels}), weighted, {.labels = false}), "map<integer, number>");
  EXPECT_ERROR(io::Dataset(table_of({sparse_array({0, 0, 1}, {0, -1}, {0, 2})}), {.task = io::Task::NONE}),
               R"(row 2: column "matrix": "-1:2.0" is not an index)");
}

TEST_F(ArrowTables, NullRowsAreRefusedThoughNobodyCountedThem) {
  const HandArray rows = struct_array({string_array({"a", "b", "c", "d"}).named("x")}).valid("0110");
  const auto count_rows = [](const HandArray& batch) {
    ArrowArrayStream stream = std::make_shared<HandStream>(std::vector{batch})->exported();
    return io::ArrowTable(&stream).rows();
  };
  EXPECT_EQ(count_rows(rows.sliced(1, 2)), 2);
  EXPECT_ERROR(count_rows(rows.sliced(1, 3)), "batch 1 has whole rows that are null");
}

TEST_F(ArrowTables, AHandleKeepsItsBatchesAndItsPath) {
  const std::vector batches{struct_array({labels_of({0, 1}), string_array({"a", "b"}).named("x")})};
  const auto source = std::make_shared<HandStream>(batches);
  ArrowArrayStream stream = source->exported();
  std::optional<io::ArrowTable> copy = io::ArrowTable(&stream, "clicks");
  EXPECT_EQ(copy->path(), "<clicks>");
  EXPECT_ERROR(io::ArrowTable{&stream}, "has been read and released");
  EXPECT_EQ(source.use_count(), 2);
  const io::Dataset data({"<clicks>", "<clicks>"}, {.label = "y"});
  copy.reset();
  EXPECT_EQ(source.use_count(), 1);
  EXPECT_THAT(all_of(data).labels, ElementsAre(0, 1, 0, 1));
  EXPECT_ERROR(io::Dataset({"<clicks>"}, {.label = "y"}), "<clicks>: cannot open");

  const auto failing = std::make_shared<HandStream>(batches);
  failing->failure = "the disk is gone";
  stream = failing->exported();
  EXPECT_ERROR(io::ArrowTable{&stream}, "<table>: the Arrow stream failed: the disk is gone");
  EXPECT_EQ(failing.use_count(), 1);
  stream = std::make_shared<HandStream>(std::vector{labels_of({0})})->exported();
  EXPECT_ERROR(io::ArrowTable{&stream}, "a single column, and not a table");
}

}  // namespace
}  // namespace lacuna::test
