#include <lacuna/io/stream_reader.h>

#include "tests/io/row_paths.h"

#include <sys/stat.h>

#include <thread>

namespace lacuna::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;

class RowPaths : public InScratchFolder {
 protected:
  static io::Dataset revised(const std::string& text, const io::SchemaOptions& options,
                             const io::ReviseOptions& revise) {
    write_file("t.csv", text);
    return detail::DatasetAccess::dataset(io::read_with_new_schema({"t.csv"}, options, nullptr, revise));
  }
};

TEST_F(RowPaths, AllGiveTheNumbersThatASchemaKeeps) {
  const std::string text = "y,price,shop,age\n1,2.5,a,30\n0,,b,41\n1,-7.5,a,\n";
  const auto expected = ElementsAre(2.5, 30, IsNan(), 41, -7.5, IsNan());
  const io::Schema schema = saved_and_loaded(dataset_of(text, {.keep_numbers = true}).schema());
  EXPECT_THAT(all_of(io::Dataset({"t.csv"}, schema)).numbers, expected);
  EXPECT_THAT(all_of(io::Dataset({"t.csv"}, schema, {.extend = true})).numbers, expected);
  EXPECT_THAT(streamed("t.csv", schema, 1).numbers, ElementsAre(IsNan(), 41, -7.5, IsNan()));
  io::RowStream rows({"t.csv"}, {.label = "y", .keep_numbers = true}, never_stop);
  EXPECT_THAT(rows.first_rows().numbers, expected);
  EXPECT_THAT(rest_of(rows, 2).numbers, ElementsAre(-7.5, IsNan()));
  io::RowStream resumed({"t.csv"}, saved_and_loaded(rows.schema()), 1);
  EXPECT_THAT(rest_of(resumed).numbers, expected);

  EXPECT_THAT(streamed("t.csv", dataset_of(text).schema()).numbers, IsEmpty());
  io::RowStream plain({"t.csv"}, {.label = "y"}, never_stop);
  EXPECT_THAT(rest_of(plain).numbers, IsEmpty());
}

TEST_F(RowPaths, AFingerprintCoversKeptNumbersAndFurtherLabels) {
  const auto differ = [](const std::string& other_cells, const io::SchemaOptions& options) {
    const io::Dataset data = dataset_of("y,x,z\n1,1.5,3\n0,2.5,4\n", options);
    return fingerprint_of(data) != fingerprint_of(read_like(data, "y,x,z\n1,1.5,3\n0," + other_cells + "\n", {}));
  };
  EXPECT_FALSE(differ("2.75,4", {}));
  EXPECT_FALSE(differ("2.5,4", {.keep_numbers = true}));
  EXPECT_TRUE(differ("2.75,4", {.keep_numbers = true}));
  EXPECT_TRUE(differ("2.5,5", {.more_labels = {{"z", io::Task::REGRESSION}}}));
}

TEST_F(RowPaths, OptionsCanBeRevisedOnceTheColumnsAreKnown) {
  const std::string text = "y,price,tags,age,shop\nup,2.5,[a],30,x\ndown,3.5,[b],41,z\n";
  const io::Dataset data =
      revised(text, {.categorical = {"shop"}}, [](const io::Schema& guessed, io::SchemaOptions& options) {
        std::map<std::string, io::ColumnKind> kinds;
        for (const io::Schema::Column& column : guessed.columns()) kinds[column.name] = column.kind;
        using enum io::ColumnKind;
        EXPECT_EQ(
            kinds,
            (decltype(kinds){
                {"y", CATEGORICAL}, {"price", NUMERIC}, {"tags", MULTI}, {"age", ORDERED}, {"shop", CATEGORICAL}}));
        EXPECT_EQ(guessed.row("shop", "x"), io::kUnseen);
        EXPECT_EQ(guessed.key(guessed.row("price", "2.5")).feature, "price");
        EXPECT_EQ(guessed.key(guessed.bucket_row("age", "30")).feature, "age:bucket");
        EXPECT_THAT(guessed.describe(), HasSubstr("tags"));
        options.label = "y";
        options.positive = "down";
        options.columns = {"age"};
        options.keep_numbers = true;
      });
  EXPECT_EQ(data.schema().columns().size(), 1);
  EXPECT_THAT(all_of(data).labels, ElementsAre(0, 1));
  EXPECT_THAT(all_of(data).numbers, ElementsAre(30, 41));
  EXPECT_THAT(data.notes(), IsEmpty());

  EXPECT_THROW(revised(text, {}, [](auto&, auto&) {}), io::MissingLabelError);
  EXPECT_ERROR(revised(text, {.label = "y"}, [](auto&, auto& options) { options.min_count = 0; }), "min_count");
  const auto choose_all = [](const io::Schema& guessed, io::SchemaOptions& options) {
    EXPECT_THAT(guessed.describe(), HasSubstr("sparse"));
    options.columns = {guessed.columns()[0].name};
  };
  EXPECT_EQ(revised("1 3:1\n0 4:1\n", {.task = io::Task::MULTICLASS}, choose_all).schema().table_rows(), 2);
}

TEST_F(RowPaths, APipesOptionsAreRevisedOnTheCallersThread) {
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  const std::jthread writer([] { std::ofstream("pipe") << "x,y,z\na,1,2.5\nb,0,3.5\n"; });
  io::RowStream rows({"pipe"}, {}, never_stop, [caller = std::this_thread::get_id()](auto&, auto& options) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    options.label = "y";
    options.more_labels = {{"z", io::Task::REGRESSION}};
  });
  const io::Batch batch = rest_of(rows);
  EXPECT_THAT(batch.labels, ElementsAre(1, 0));
  EXPECT_THAT(batch.more_labels, ElementsAre(ElementsAre(2.5, 3.5)));
}

TEST_F(RowPaths, AStreamCarriesFurtherLabels) {
  const std::string head = "x,y,liked,mood,bought,seconds\n";
  write_file("a.csv", head + "a,1,yes,sad,0,3\nb,0,NA,glad,0,\nc,0,no,,,5\nd,1,oops,sad,0,1\n");
  write_file("b.csv", head + "a,1,no,angry,0,1\nb,0,yes,glad,1,2\nc,1,maybe,sad,0,1\nd,0,no,sad,0,soon\n");
  io::RowStream rows(
      {"a.csv", "b.csv"},
      {.label = "y",
       .more_labels = {{"liked"}, {"mood", io::Task::MULTICLASS}, {"bought"}, {"seconds", io::Task::REGRESSION}}},
      never_stop);
  EXPECT_THAT(rows.schema().more_labels()[1].classes, ElementsAre("glad", "sad"));
  EXPECT_THAT(rows.first_rows().more_labels[0], ElementsAre(1, IsNan(), 0));
  EXPECT_THAT(rest_of(rows, 1).more_labels, ElementsAre(ElementsAre(IsNan(), 0, 1), ElementsAre(0, IsNan(), 0),
                                                        ElementsAre(0, IsNan(), 1), ElementsAre(IsNan(), 5, 2)));
  EXPECT_THAT(
      bad_rows_of(rows),
      ElementsAre(HasSubstr("a.csv:5: column \"liked\": \"oops\""), HasSubstr("b.csv:2: column \"mood\": \"angry\""),
                  HasSubstr("b.csv:4: column \"liked\""), HasSubstr("b.csv:5: column \"seconds\"")));
}

TEST_F(RowPaths, StreamedFilesGiveFurtherLabelsTheirClasses) {
  const io::Dataset data = dataset_of("y,x,z\n1,a,yes\n0,b,no\n1,c,\n", {.more_labels = {{"z"}}});
  std::vector<float> labels;
  io::stream_files({"t.csv"}, data.schema(),
                   {.extras = {.labels = true}, .use = [&](const auto& block) { labels = block.labels[1].values; }});
  EXPECT_THAT(labels, ElementsAre(1, 0, IsNan()));
}

TEST_F(RowPaths, AStreamSharesKeysAndSeparatesBags) {
  write_file("t.csv", "y,n,item,tags,history\n1,1,7,p|q,8|9\n0,2,8,,7\n1,3,,7,9|7.0\n");
  io::RowStream rows(
      {"t.csv"},
      {.label = "y", .multi = {"tags", "history"}, .separate_bags = true, .shared_vocabularies = {{"item", "history"}}},
      never_stop);
  const io::Schema& schema = rows.schema();
  const auto item = [&](const char* id) { return schema.row("item", id); };
  const io::Batch batch = rest_of(rows, 1);
  EXPECT_EQ(batch.ids[1], item("8"));
  EXPECT_EQ(batch.ids[schema.ids_per_example() + 1], io::kUnseen);
  EXPECT_THAT(batch.separate_bags[1].ids, ElementsAre(item("7"), item("9"), item("7")));
  EXPECT_THAT(batch.separate_bags[1].offsets, ElementsAre(0, 1, 3));
  EXPECT_THAT(batch.separate_bags[0].ids, ElementsAre(testing::Ne(item("7"))));
}

TEST_F(RowPaths, AStreamReaderGivesEachGoodRowOnceAndNamesEachBadOne) {
  write_file("t.csv", "y,user\n1,ann\n0,bo\n1\n0,cy,9\n0,ann\n1,di\n0,bo\n");
  io::StreamReader first({"t.csv"}, {.label = "y"});
  for (io::StreamReader rows : {first, io::StreamReader({"t.csv"}, first.schema())}) {
    io::Batch batch;
    ASSERT_TRUE(rows.next(2, batch));
    EXPECT_THAT(batch.ids, ElementsAre(rows.schema().row("user", "ann"), rows.schema().row("user", "bo")));
    EXPECT_ERROR(rows.next(2, batch), "t.csv:4:");
    EXPECT_ERROR(rows.next(2, batch), "t.csv:5:");
    ASSERT_TRUE(rows.next(2, batch));
    EXPECT_THAT(batch.labels, ElementsAre(0, 1));
    ASSERT_TRUE(rows.next(2, batch));
    EXPECT_THAT(batch.labels, ElementsAre(0));
    EXPECT_FALSE(rows.next(2, batch));
  }
}

}  // namespace
}  // namespace lacuna::test
