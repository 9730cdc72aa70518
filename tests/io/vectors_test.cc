// Columns whose cells are lists of floats.
#include <lacuna/models/predictor.h>

#include "models/serve/requests.h"
#include "tests/io/arrow_tables.h"
#include "tests/io/row_paths.h"

namespace lacuna::test {
namespace {

using VectorColumns = InScratchFolder;
using testing::HasSubstr;

io::SchemaOptions one_pair() { return {.label = "y", .vectors = {{"v", 2}}}; }

io::Dataset pair_in(const std::string& cell) { return dataset_of("y,v\n1,1|2\n0,\"" + cell + "\"\n", one_pair()); }

TEST_F(VectorColumns, TakeTheUsualSpellings) {
  for (const char* cell : {"0.5|-25", "[0.5, -25.0]", "[  0.5 -25. ]", "[ 5.0e-01\n -2.5e+01]", "0.5 -25", "+.5; -25",
                           "0.5,-25", "{0.5,-25}", "(0.5, -25)", "[[0.5, -25]]", "[0.5,\r\n -25]", "0.5\t-25"})
    EXPECT_THAT(all_of(pair_in(cell)).vectors, ElementsAre(ElementsAre(1, 2, 0.5, -25))) << cell;
  for (const char* cell : {"", "[]", "[ ]", "NaN", "None"})
    EXPECT_THAT(all_of(pair_in(cell)).vectors, ElementsAre(ElementsAre(1, 2, 0, 0))) << cell;
}

TEST_F(VectorColumns, BadCellsAreRefusedWithTheirPlaceAndCause) {
  EXPECT_ERROR(pair_in("1|2|3"), "t.csv:3: column \"v\": the vector has 3 numbers, but the column's width is 2");
  EXPECT_ERROR(pair_in("7"), "the vector has 1 number,");
  EXPECT_ERROR(pair_in("[1. ... 2.]"), "NumPy");
  EXPECT_ERROR(pair_in("[1, nan]"), "item 2 of the vector is \"nan\"");
  for (const char* cell : {"1|inf", "1|1e39", "1|", "1||2", "1|x", "[1, 2", "1,5;2,5", "[[1], [2]]"})
    EXPECT_ERROR(pair_in(cell), "not a finite number");
}

TEST_F(VectorColumns, BadOptionsAreRefused) {
  const std::string text = "y,v,w\n1,1,2\n0,3,4\n";
  EXPECT_ERROR(dataset_of(text, {.vectors = {{"v", 0}}}), "has the width 0");
  EXPECT_ERROR(dataset_of(text, {.vectors = {{"v", 16'384}, {"w", 1}}}), "all together may have 16384");
  EXPECT_ERROR(dataset_of(text, {.vectors = {{"v", 1}, {"V", 1}}}), "twice");
  EXPECT_ERROR(dataset_of(text, {.vectors = {{"y", 1}}}), "is not learnt from");
  EXPECT_ERROR(dataset_of(text, {.multi = {"v"}, .vectors = {{"v", 1}}}), "two kinds");
  EXPECT_ERROR(dataset_of("1 3:1\n0 4:1\n", {.vectors = {{"v", 1}}}), "no columns to choose");
}

TEST_F(VectorColumns, ComeLastAndAreStoredWithTheSchema) {
  const io::Dataset data = dataset_of("v,y,W,shop\n1|2,1,3,a\n4|5,0,6,b\n", {.vectors = {{"w", 1}, {"v", 2}}});
  const io::Schema schema = saved_and_loaded(data.schema());
  EXPECT_THAT(schema.vectors(), ElementsAre(io::VectorColumn{"W", 1}, io::VectorColumn{"v", 2}));
  ASSERT_EQ(schema.columns().size(), 3);
  EXPECT_EQ(schema.columns()[2].name, "v");
  EXPECT_EQ(schema.columns()[2].kind, io::ColumnKind::VECTOR);
  EXPECT_EQ(schema.table_rows(), 2);
  EXPECT_THAT(schema.describe(), HasSubstr("vector       2 numbers"));
  EXPECT_ERROR(schema.row("v", "1"), "no table rows");
  io::Batch batch;
  io::Dataset({"t.csv"}, schema, {.extend = true}).gather(Ints{1, 0}, batch);
  EXPECT_THAT(batch.vectors, ElementsAre(ElementsAre(6, 3), ElementsAre(4, 5, 1, 2)));
  EXPECT_NE(fingerprint_of(read_like(data, "v,y,W,shop\n1|2,1,3,a\n4|7,0,6,b\n", {})), fingerprint_of(data));
  EXPECT_ERROR(read_like(data, "shop,v\na,1|2\n"), "there is no column \"W\"");
}

TEST_F(VectorColumns, MayBeTheOnlyFeaturesOfFilesAndStreams) {
  const io::Schema schema = saved_and_loaded(pair_in("3|4").schema());
  EXPECT_EQ(schema.table_rows() + schema.ids_per_example(), 0);
  EXPECT_FALSE(schema.has_bags());
  EXPECT_THAT(streamed("t.csv", schema, 1).vectors, ElementsAre(ElementsAre(3, 4)));
  write_file("u.csv", "v\n\"[5.\n 6.]\"\n");
  EXPECT_THAT(all_of(io::Dataset({"u.csv"}, schema, {.labels = false})).vectors, ElementsAre(ElementsAre(5, 6)));

  write_file("t.csv", "y,v\n1,1|2\n0,3\n0,\n1,\"[5\n 6]\"\n0,\"[7\n inf]\"\n");
  io::RowStream rows({"t.csv"}, one_pair(), never_stop);
  EXPECT_THAT(rows.first_rows().vectors, ElementsAre(ElementsAre(1, 2, 0, 0, 5, 6)));
  EXPECT_THAT(rest_of(rows, 1).vectors, ElementsAre(ElementsAre(0, 0, 5, 6)));
  EXPECT_THAT(bad_rows_of(rows), ElementsAre(HasSubstr("t.csv:3: column \"v\""), HasSubstr("t.csv:7: column \"v\"")));
  EXPECT_EQ(saved_and_loaded(rows.schema()).vectors(), schema.vectors());
}

TEST_F(VectorColumns, AreReadFromArrowLists) {
  const auto read = [](const HandArray& lists) {
    const io::ArrowTable table = table_of({fixed_array<int8_t>("c", {1, 0, 1}).named("y"), lists.named("v")}, {1});
    return all_of(io::Dataset({table.path()}, one_pair())).vectors.at(0);
  };
  const auto expected = ElementsAre(0.1F, 2, 0, 0, 3, 4);
  const HandArray doubles = fixed_array<double>("g", {0.1, 2, 3, 4});
  EXPECT_THAT(read(list_array<int32_t>({0, 2, 2, 4}, doubles)), expected);
  EXPECT_THAT(read(HandArray{"+w:2", 3, {""}, {fixed_array<float>("f", {0.1F, 2, 9, 9, 3, 4})}}.valid("101")),
              expected);
  EXPECT_THAT(read(string_array({"[0.1, 2]", "", "3 4"})), expected);
  EXPECT_ERROR(read(list_array<int32_t>({0, 2, 3, 4}, doubles)), "row 2: column \"v\": the vector has 1 number");
  EXPECT_ERROR(read(list_array<int32_t>({0, 2, 2, 4}, doubles.valid("1110"))), "row 3: column \"v\": item 2");
  EXPECT_ERROR(read(list_array<int32_t>({0, 2, 2, 2}, string_array({"a", "b"}))), "not floats or integers");
}

TEST_F(VectorColumns, AndKeptNumbersAreReadFromRequests) {
  const io::Schema schema =
      dataset_of("y,v,x\n1,1|2,0.5\n0,,1.5\n", {.keep_numbers = true, .vectors = {{"v", 2}}}).schema();
  models::RequestReader reader(*detail::DatasetAccess::data(schema));
  const auto read = [&](const std::vector<models::Row>& rows) {
    io::ParsedBlock& block = reader.read_rows(rows);
    block.encode(schema);
    io::Batch batch;
    block.gather(schema, 0, block.size(), batch);
    return batch;
  };
  const std::vector<float> pair{3, 4}, none, three{1, 2, 3}, infinite{1, INFINITY};
  const io::Batch batch = read({{{"v", pair}, {"x", 7}}, {{"x", "8.5"}, {"V", "[5, 6]"}}, {{"v", none}, {"x", ""}}});
  EXPECT_THAT(batch.vectors, ElementsAre(ElementsAre(3, 4, 5, 6, 0, 0)));
  EXPECT_THAT(batch.numbers, ElementsAre(7, 8.5, testing::IsNan()));
  EXPECT_ERROR(read({{{"v", three}, {"x", 1}}}), "request:1: column \"v\": the vector has 3 numbers");
  EXPECT_ERROR(read({{{"v", infinite}, {"x", 1}}}), "item 2 of the vector is inf");
  EXPECT_ERROR(read({{{"v", pair}, {"x", pair}}}), "is not a vector column");
  EXPECT_ERROR(read({{{"x", 1}}}), "there is no column \"v\"");
}

}  // namespace
}  // namespace lacuna::test
