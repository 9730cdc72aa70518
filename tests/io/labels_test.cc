// Data sets with no label or several, and columns of ids.
#include "io/rows/reading.h"
#include "tests/io/datasets.h"

namespace lacuna::test {
namespace {

using Unlabelled = InScratchFolder;
using SeveralLabels = InScratchFolder;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsNan;

io::Dataset log_of(const std::string& text, io::SchemaOptions options = {}) {
  write_file("t.csv", text);
  options.task = io::Task::NONE;
  return {{"t.csv"}, options};
}

TEST_F(Unlabelled, RowsHaveWeightsAndLaterFilesSkipEmptyRows) {
  const io::Dataset data = log_of("user,w,item\na,2,x\n,,\nb,0.5,x\n", {.weight = "w"});
  EXPECT_THAT(all_of(data).ids, ElementsAre(0, 2, 1, 2));
  EXPECT_THAT(all_of(data).labels, IsEmpty());
  EXPECT_THAT(all_of(data).weights, ElementsAre(2, 0.5));
  EXPECT_THAT(all_of(log_of("user\na\nb\n")).weights, ElementsAre(1, 1));
  EXPECT_THAT(data.schema().describe(), ::testing::Not(HasSubstr("label")));

  write_file("u.csv", "Exported on Monday\nitem|user|w\ny|b|3\n||\nx|c|1\n");
  const io::Dataset more({"u.csv"}, saved_and_loaded(data.schema()), {.extend = true});
  EXPECT_EQ(more.schema().task(), io::Task::NONE);
  EXPECT_THAT(all_of(more).ids, ElementsAre(1, 4, 2, 3));
  EXPECT_THAT(all_of(more).weights, ElementsAre(3, 1));
  EXPECT_THAT(all_of(read_like(data, "user,item\nb,x\n")).weights, IsEmpty());
  EXPECT_THAT(all_of(log_of("1 3:2\n\n4:1\n")).bag_offsets, ElementsAre(0, 1, 2));
  EXPECT_ERROR(log_of("y,x\n1,a\n", {.label = "y"}), "has no label");
  EXPECT_ERROR(read_like(log_of("a,b,c\n", {.header = false}), "a,b\n"), "the training file's had 3");
}

TEST_F(Unlabelled, TheHeaderIsFoundWithOrWithoutAName) {
  for (const std::string delimiter : {",", "\t", "::", "|", " "}) {
    std::string text = "Visits\nuser,item,page\na,x,p\nb,y,p\n";
    for (size_t at = 0; (at = text.find(',', at)) != text.npos; at += delimiter.size()) text.replace(at, 1, delimiter);
    for (const io::SchemaOptions& options : {io::SchemaOptions{}, {.categorical = {"page"}}, {.ids = {"ITEM"}}})
      EXPECT_THAT(all_of(log_of(text, options)).ids, ElementsAre(0, 2, 4, 1, 3, 4)) << text;
  }
  for (const char* const top : {"Visits,,\n,,\nuser,item,page", "sep=,\nuser,item,page"})
    EXPECT_EQ(log_of(std::string(top) + "\na,x,p\n").schema().columns().at(2).name, "page");
  // A title may be the name of a column.
  const std::string titled = "User\nuser,item,page\na,x,p\n";
  EXPECT_EQ(read_like(log_of(titled), titled, {}).size(), 1);
  EXPECT_EQ(log_of(",,page\na,x,p\nb,y,q\n").size(), 2);
}

TEST_F(Unlabelled, WholeNumbersAndDatesGetValuesAndBuckets) {
  const io::Schema schema = log_of("n,day,id\n1,2024-01-05,1\n2,2024-02-05,2\n", {.ids = {"id"}}).schema();
  EXPECT_EQ(schema.columns()[0].kind, io::ColumnKind::ORDERED);
  EXPECT_EQ(schema.columns()[1].kind, io::ColumnKind::ORDERED);
  EXPECT_EQ(schema.columns()[2].kind, io::ColumnKind::CATEGORICAL);
  EXPECT_EQ(schema.ids_per_example(), 5);
}

TEST_F(Unlabelled, EveryIdHasOneRowAndAnEmptyCellHasNone) {
  const io::Dataset data = log_of("id,x,z\n95.0,a,z\n95,a,z\n,a,z\n095,b,z\nNA,a,z\n1.5,a,z\n",
                                  {.columns = {"x"}, .min_count = 2, .ids = {"id"}});
  EXPECT_THAT(all_of(data).ids, ElementsAre(0, 4, 0, 4, -1, 4, 1, -1, 2, 4, 3, 4));
  EXPECT_THAT(data.notes(), AllOf(Contains(HasSubstr("left out 1 id as empty: 1 in \"id\"")),
                                  Contains(HasSubstr("\"NA\" is taken as an id"))));
  write_file("u.csv", "id,x\n7.0,a\n,a\n9.5e+01,a\n");
  const io::Dataset more({"u.csv"}, saved_and_loaded(data.schema()), {.extend = true});
  EXPECT_THAT(all_of(more).ids, ElementsAre(4, 5, -1, 5, 0, 5));
  EXPECT_EQ(more.schema().row("id", "7"), 4);
  EXPECT_THAT(all_of(read_like(data, "id,x\n,a\n95.00,a\n")).ids, ElementsAre(-1, 4, 0, 4));

  const io::Dataset hashed = log_of("id,x\n,a\n", {.hash_rows = 8, .ids = {"id"}});
  EXPECT_EQ(all_of(hashed).ids[0], io::kUnseen);
  EXPECT_EQ(hashed.schema().row("id", ""), io::kUnseen);
  EXPECT_ERROR(log_of("id,x\n1,a\n", {.numeric = {"id"}, .ids = {"id"}}), "two kinds");
  EXPECT_ERROR(log_of("id,x\n1,a\n", {.ignore = {"id"}, .ids = {"id"}}), "is not learnt from");
}

TEST_F(Unlabelled, OneSetOfOptionsCanServeFilesWithOtherColumns) {
  write_file("t.csv", "id,Tags,age\n1,a|b,3\n");
  io::SchemaOptions options{.task = io::Task::RANKING, .ignore = {"title"}, .multi = {"tags", "cast"}, .ids = {"id"}};
  std::set<std::string> found;
  const auto schema = [&] {
    return detail::DatasetAccess::dataset(io::read_with_new_schema({"t.csv"}, options, &found)).schema();
  };
  EXPECT_TRUE(schema().has_bags());
  EXPECT_THAT(found, ElementsAre("tags"));
  options.multi = {};
  options.columns = {"year"};
  EXPECT_EQ(schema().columns().size(), 1);
  options.ids = {"user"};
  EXPECT_ERROR(schema(), "no column \"user\"");
}

TEST_F(SeveralLabels, EachHasItsOwnTaskAndTheFurtherOnesMayBeMissing) {
  const io::Dataset data = dataset_of(
      "seconds;y;x;liked;mood\n1,5;1;a;up;none\nNA;0;b;;\n7;1;a;down;glad\n",
      {.more_labels = {
           {"seconds", io::Task::REGRESSION}, {"LIKED", io::Task::BINARY, "down"}, {"mood", io::Task::MULTICLASS}}});
  EXPECT_THAT(all_of(data).ids, ElementsAre(0, 1, 0));
  EXPECT_THAT(all_of(data).labels, ElementsAre(1, 0, 1));
  EXPECT_THAT(all_of(data).more_labels,
              ElementsAre(ElementsAre(1.5, IsNan(), 7), ElementsAre(0, IsNan(), 1), ElementsAre(1, IsNan(), 0)));
  EXPECT_THAT(data.notes(), Contains(HasSubstr("\"seconds\": the label is missing in 1 row")));

  const io::Schema schema = saved_and_loaded(data.schema());
  EXPECT_EQ(schema.more_labels()[1].label + schema.more_labels()[1].positive_label, "likeddown");
  EXPECT_THAT(schema.more_labels()[2].classes, ElementsAre("glad", "none"));
  write_file("u.csv", "mood,liked,x,y,seconds\nnone,down,c,0,2\n");
  EXPECT_THAT(all_of(io::Dataset({"u.csv"}, schema, {.extend = true})).more_labels,
              ElementsAre(ElementsAre(2), ElementsAre(1), ElementsAre(1)));
  EXPECT_THAT(all_of(read_like(data, "x\nb\n")).more_labels, IsEmpty());
  EXPECT_ERROR(read_like(data, "mood,liked,x,y,seconds\nsad,up,a,0,2\n", {}), "u.csv:2: column \"mood\": \"sad\"");
  EXPECT_ERROR(read_like(data, "mood,liked,x,y,seconds\nglad,up,a,0,\"1,234\"\n", {}), "column \"seconds\"");
}

TEST_F(SeveralLabels, AFileWithNoHeaderHasAllTheLabelsOrNone) {
  const io::Dataset data = dataset_of("a|1|0|p\nb|0|1|q\n", {.label = "3", .header = false, .more_labels = {{"2"}}});
  EXPECT_THAT(all_of(read_like(data, "b|p\n")).ids, ElementsAre(1, 2));
  EXPECT_THAT(all_of(read_like(data, "b|0|0|p\n")).ids, ElementsAre(1, 2));
  EXPECT_ERROR(read_like(data, "b|0|p\n"), "the training file's had 4");
}

TEST_F(SeveralLabels, AnyLabelCanShowThatNumbersAreAmounts) {
  std::mt19937 random(1);
  std::string text = "y,seconds,length\n";
  for (int row = 0; row < 2000; ++row) {
    const auto length = random() % 100, clicked = random() % 2;
    text += std::to_string(clicked) + ',' + (clicked != 0 ? std::to_string(length + random() % 50) : "") + ',' +
            std::to_string(length) + '\n';
  }
  const auto kind = [&](const io::SchemaOptions& options) {
    return dataset_of(text, options).schema().columns()[0].kind;
  };
  EXPECT_EQ(kind({.ignore = {"seconds"}}), io::ColumnKind::CATEGORICAL);
  EXPECT_EQ(kind({.more_labels = {{"seconds", io::Task::REGRESSION}}}), io::ColumnKind::ORDERED);
}

TEST_F(SeveralLabels, BadLabelsAreRefused) {
  const std::string text = "y,z,x\n1,,a\n0,,b\n";
  EXPECT_ERROR(dataset_of(text, {.more_labels = {{"z"}}}), "column \"z\" has no label in any row");
  EXPECT_ERROR(dataset_of(text, {.more_labels = {{"Y"}}}), "as a label twice");
  EXPECT_ERROR(dataset_of(text, {.weight = "z", .more_labels = {{"z"}}}), "cannot be the weight");
  EXPECT_ERROR(dataset_of(text, {.more_labels = {{"z", io::Task::NONE}}}), "must be binary");
  EXPECT_ERROR(dataset_of(text, {.more_labels = {{"x", io::Task::REGRESSION}}}), "t.csv:2: column \"x\"");
  EXPECT_ERROR(log_of(text, {.more_labels = {{"y"}}}), "has no label");
}

}  // namespace
}  // namespace lacuna::test
