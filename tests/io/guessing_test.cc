// Schemas that are guessed from the values, and labels that are fractions or have many classes.
#include "tests/io/datasets.h"

namespace lacuna::test {
namespace {

using Guessing = InScratchFolder;

io::Dataset guessed(const std::vector<std::string>& cells, io::SchemaOptions options = {}) {
  return dataset_of(with_labels(cells), options);
}

/// The keys of the ids that a file of one cell gets, under a schema that has been saved and loaded.
std::vector<std::string> keys_of(const io::Dataset& data, const std::string& cell) {
  Graph graph;
  io::save_checkpoint(Runtime(graph), data.schema(), "model");
  write_file("u.csv", "x;z\n" + cell + ";0\n");
  const io::Batch batch = all_of(io::Dataset({"u.csv"}, io::load_schema("model"), {.labels = false}));
  std::vector<std::string> keys;
  for (const Ints& ids : {batch.ids, batch.bag_ids}) {
    for (const int64_t id : ids) keys.push_back(id == io::kUnseen ? "unseen" : key_of(data, id));
  }
  return keys;
}

/// A regression on some rows for each of the numbers from 10 to 49.
io::Dataset guessed_numbers(int rows_for_each, const std::function<int(int)>& label_of,
                            const std::string& fraction = "") {
  std::mt19937 random(1);
  std::string text = "y;x\n0;NA\n";
  for (int row = 0; row < 40 * rows_for_each; ++row) {
    const int number = 10 + row % 40;
    text += std::to_string(label_of(number) + static_cast<int>(random() % 100)) + ';' + std::to_string(number) +
            fraction + '\n';
  }
  return dataset_of(text, {.task = io::Task::REGRESSION});
}

TEST_F(Guessing, AWholeNumberMayBeACategoryAndAnAmountHoweverItIsSpelled) {
  for (const std::string fraction : {"", ".0", ",00"}) {
    const io::Dataset data = guessed_numbers(
        1, [](int number) { return 100 * number; }, fraction);
    EXPECT_THAT(keys_of(data, "20"), ElementsAre("x=20", "x:bucket=[20,30)"));
    EXPECT_EQ(keys_of(data, "20.0"), keys_of(data, "2e+01"));
    EXPECT_THAT(keys_of(data, "35.5"), ElementsAre("unseen", "x:bucket=[30,40)"));
    EXPECT_THAT(keys_of(data, "null"), ElementsAre("x=", "x:bucket=missing"));
    EXPECT_THAT(keys_of(data, "1,234"), ElementsAre("unseen", "x:bucket=missing"));
    const io::Schema& schema = data.schema();
    EXPECT_EQ(key_of(data, schema.row("x", "40.0")) + key_of(data, schema.bucket_row("x", "99")),
              "x=40x:bucket=[40,inf)");
    ASSERT_EQ(schema.columns().size(), 1);
    EXPECT_EQ(schema.columns()[0].kind, io::ColumnKind::ORDERED);
  }
}

TEST_F(Guessing, TheLabelsShowWhetherTheOrderOfNumbersMatters) {
  const auto kind = [](const std::function<int(int)>& label_of) {
    return guessed_numbers(30, label_of).schema().columns()[0].kind;
  };
  EXPECT_EQ(kind([](int number) { return number; }), io::ColumnKind::ORDERED);
  EXPECT_EQ(kind([](int number) { return 5 * std::abs(number - 30); }), io::ColumnKind::ORDERED);
  EXPECT_EQ(kind([](int number) { return number * 7 % 5 * 50; }), io::ColumnKind::CATEGORICAL);
  EXPECT_EQ(kind([](int) { return 0; }), io::ColumnKind::CATEGORICAL);
}

TEST_F(Guessing, SmoothAmountsHaveOnlyBucketsUnlessSeveralWordsStandAmongThem) {
  const auto with_words = [](const std::string& one, const std::string& other) {
    std::mt19937 random(1);
    std::string text = "y;x\n";
    for (int row = 0; row < 1200; ++row)
      text += std::to_string(row % 40 + random() % 100) + ';' + std::to_string(row % 40) + '\n';
    for (int row = 0; row < 100; ++row) text += "0;" + (row % 2 == 0 ? one : other) + '\n';
    return dataset_of(text, {.task = io::Task::REGRESSION});
  };
  const io::Dataset plain = with_words("NA", "?");
  EXPECT_THAT(keys_of(plain, "20"), ElementsAre("unseen", HasSubstr("x:bucket=[")));
  EXPECT_THAT(keys_of(plain, "NA"), ElementsAre("unseen", "x:bucket=missing"));
  EXPECT_THAT(plain.notes(), ElementsAre());
  EXPECT_THAT(keys_of(with_words("NA", "refused"), "refused"), ElementsAre("x=refused", "x:bucket=missing"));
}

TEST_F(Guessing, IdsGetNoBucketsForATrendThatIsSmallBesideTheirOwnEffects) {
  const auto kind = [](int trend) {
    std::mt19937 random(1);
    std::string text = "y,x\n";
    for (int id = 0; id < 1000; ++id) {
      // The ids' own effects span 1,000, so the trend's share of the variance is 8% or 50%.
      const int effect = static_cast<int>(random() % 1000) + id * trend / 1000;
      for (int row = 0; row < 5; ++row)
        text += std::to_string(effect + random() % 100) + ',' + std::to_string(id) + '\n';
    }
    return dataset_of(text, {.task = io::Task::REGRESSION}).schema().columns()[0].kind;
  };
  EXPECT_EQ(kind(300), io::ColumnKind::CATEGORICAL);
  EXPECT_EQ(kind(1000), io::ColumnKind::ORDERED);
}

TEST_F(Guessing, TheOrderMayMatterForAnyOneClass) {
  // The mean position of the classes is 1 for every number.
  std::string text = "y,x\n";
  for (int row = 0; row < 400; ++row)
    text += std::to_string(row % 40 < 20 ? 1 : row / 40 % 2 * 2) + ',' + std::to_string(row % 40) + '\n';
  EXPECT_EQ(dataset_of(text, {.task = io::Task::MULTICLASS}).schema().columns()[0].kind, io::ColumnKind::ORDERED);
}

TEST_F(Guessing, FractionsBelowTheFirstRowsStillGetBuckets) {
  std::vector<std::string> cells(10'000, "0.0");
  for (int i = 0; i < 2000; ++i) cells.push_back(std::to_string(i) + ".5");
  EXPECT_THAT(keys_of(guessed(cells), "5000.25"), ElementsAre("unseen", HasSubstr(",inf)")));
}

TEST_F(Guessing, AColumnThatIsEmptyAtTheTopIsGuessedAsIfItsValuesCameFirst) {
  const std::vector<std::function<std::string(const std::string&)>> kinds{
      [](const std::string& n) { return "2025-01-" + n + " 10:00"; },
      [](const std::string& n) { return "a|b" + n.substr(0, 1) + "|c" + n.substr(1); },
      [](const std::string& n) { return "this is sentence " + n; }};
  for (const auto& cell_of : kinds) {
    std::vector<std::string> cells(10'000);
    for (int n = 10; n < 30; ++n) cells.push_back(cell_of(std::to_string(n)));
    const io::Schema late = guessed(cells).schema();
    std::rotate(cells.begin(), cells.begin() + 10'000, cells.end());
    const io::Schema early = guessed(cells).schema();
    EXPECT_EQ(late.describe(), early.describe());
    EXPECT_NE(late.columns()[0].kind, io::ColumnKind::CATEGORICAL);
  }
}

TEST_F(Guessing, LongSentencesMayRepeatOrStandAmongDefaultAnswers) {
  const auto kind_of = [](const std::string& start) {
    std::vector<std::string> cells(600, "none");
    for (int row = 0; row < 400; ++row) cells.push_back(start + std::to_string(row / 2));
    return guessed(cells).schema().columns()[0].kind;
  };
  EXPECT_EQ(kind_of("we had to wait for minutes: "), io::ColumnKind::TEXT);
  EXPECT_EQ(kind_of("The Long Wait "), io::ColumnKind::CATEGORICAL);
}

TEST_F(Guessing, AnExtendedSchemaScalesItsNewIndicesAndThoseThatHaveGrownLarge) {
  const io::Dataset data = dataset_of("1 1:1 3:1\n0 1:1\n");
  EXPECT_THAT(all_of(read_like(data, "1 1:4 2:4 3:64\n", {.extend = true})).bag_weights, ElementsAre(4, 1, 1));
  const io::Dataset hashed = dataset_of("1 1:1\n0 1:1\n", {.hash_rows = 100});
  EXPECT_THAT(all_of(read_like(hashed, "1 1:4 2:64\n", {.extend = true})).bag_weights, ElementsAre(4, 1));
}

TEST_F(Guessing, AColumnOfIdsLeavesTheOtherFeaturesInPlace) {
  const io::Dataset data =
      dataset_of("y,x,z,tags,more\n0,11.0,a,p|q,r\n1,12,b,q,r\n", {.multi = {"tags", "more"}, .cross = true});
  // x: 0, 1.  z: 2, 3.  tags: 4, 5.  more: 6.  Pairs: 7, 8.
  EXPECT_THAT(all_of(data).ids, ElementsAre(0, 2, 7, 1, 3, 8));
  EXPECT_THAT(all_of(data).bag_ids, ElementsAre(4, 5, 6, 5, 6));
  EXPECT_EQ(key_of(data, 7), "x*z=11*a");
}

TEST_F(Guessing, DigitsFractionsAndToldKindsHaveOneFeature) {
  EXPECT_THAT(keys_of(guessed({"1.0", "2", "9"}), "1"), ElementsAre("x=1"));
  EXPECT_THAT(keys_of(guessed({"10.5", "20", "30", "40"}), "20"), ElementsAre("x=[20,30)"));
  EXPECT_THAT(keys_of(guessed({"10.0", "20"}, {.categorical = {"x"}}), "10"), ElementsAre("x=10"));
  EXPECT_THAT(keys_of(guessed({"10", "20"}, {.numeric = {"x"}}), "20"), ElementsAre("x=[20,inf)"));
}

TEST_F(Guessing, AmountsThatSeldomRepeatKeepOnlyTheirCommonValuesAndAreCrossedByBucket) {
  std::string text = "y;x;z\n";
  for (int row = 0; row < 800; ++row)
    text += std::to_string(row / 400) + ';' + std::to_string(row % 8 == 0 ? 0 : 1000 + row) + ";0\n";
  const io::Dataset data = dataset_of(text, {.categorical = {"z"}, .cross = true});
  EXPECT_THAT(keys_of(data, "0"), ElementsAre("x=0", "z=0", HasSubstr("x:bucket=[-inf,"), HasSubstr("x*z=[-inf,")));
  EXPECT_THAT(keys_of(data, "1799"), ElementsAre("unseen", "z=0", HasSubstr(",inf)"), HasSubstr(",inf)*0")));
  EXPECT_THAT(data.notes(), ElementsAre());
  EXPECT_EQ(read_like(data, text, {.extend = true}).schema().table_rows(), data.schema().table_rows());
}

TEST_F(Guessing, DatesAreOrderedIfTheyShowWhichPartIsTheDay) {
  const auto bucket_of = [](const std::vector<std::string>& cells, const std::string& cell) {
    std::string text = "y;x\n";
    for (int i = 0; i < 24; ++i)
      text += std::to_string(i) + ';' + cells[i / 8] + " 00:" + std::to_string(10 + i % 8 * 5) + '\n';
    const auto keys = keys_of(dataset_of(text, {.task = io::Task::REGRESSION}), cell);
    return keys.at(keys.size() > 1 ? 1 : 0);
  };
  // The last bucket starts on the third date, 1 March 2021, whose midnight is second 1614556800.
  const auto from_march = testing::MatchesRegex("x:bucket=.16145[56][0-9]{4},inf.");
  EXPECT_THAT(bucket_of({"2021-01-31", "2021-02-05", "2021-03-01"}, "2022-01-01 10:00"), from_march);
  EXPECT_THAT(bucket_of({"31/01/2021", "05/02/2021", "01/03/2021"}, "02/04/2021"), from_march);
  EXPECT_THAT(bucket_of({"01/31/2021", "02/05/2021", "03/01/2021"}, "04/02/2021"), from_march);
  EXPECT_EQ(bucket_of({"01/02/2021", "02/03/2021", "03/04/2021"}, "05/05/2021"), "unseen");
}

TEST_F(Guessing, ListsAreSplitAsTheyAreWritten) {
  for (const std::string cell : {"a|b", "a, b", "[a, b]", "['a', 'b']", "{a,b}", "[a b]"}) {
    const io::Dataset data = guessed({cell, "a"}, {.multi = {"x"}});
    EXPECT_THAT(keys_of(data, cell), ElementsAre("x=a", "x=b")) << cell;
    EXPECT_EQ(data.notes().size(), cell == "a|b" ? 0 : 1);
  }
  EXPECT_THAT(keys_of(guessed({"1 2", "1"}, {.multi = {"x"}}), "2 1"), ElementsAre("x=2", "x=1"));
  EXPECT_THAT(guessed({"New York", "Rome"}, {.multi = {"x"}}).notes(), ElementsAre(HasSubstr("so none is split")));
  EXPECT_THAT(keys_of(guessed({"New York|Rome", "a"}, {.multi = {"x"}}), "New York"), ElementsAre("x=New York"));
  EXPECT_THAT(keys_of(guessed({"a b", "a"}, {.multi = {"x"}, .multi_separator = '+'}), "a b"), ElementsAre("x=a b"));
}

TEST_F(Guessing, LargeSparseValuesAreScaledAndSmallOnesKept) {
  for (const std::optional<int64_t> hash_rows : {std::optional<int64_t>(), {1000}}) {
    const io::Dataset data = dataset_of("1 1:0.5 2:1024 3:nan\n0 1:-1 2:4096\n", {.hash_rows = hash_rows});
    EXPECT_THAT(all_of(data).bag_weights, near({0.5, 0.5, -1, 2}));
    io::save_checkpoint(Runtime(Graph()), data.schema(), "model");
    write_file("u.svm", "1:2 2:-512\n");
    EXPECT_THAT(all_of(io::Dataset({"u.svm"}, io::load_schema("model"), {.labels = false})).bag_weights,
                near({2, -0.25}));
  }
  EXPECT_ERROR(dataset_of("1,3 1:1\n", {.task = io::Task::REGRESSION}), "multi-label");
}

TEST_F(Guessing, ManyClassesAreInOrderAndKeepTheirLetters) {
  const io::SchemaOptions options{.task = io::Task::MULTICLASS};
  const io::Dataset data = dataset_of("y,x\nT,a\n10,a\nY,a\n9,a\n10.0,a\n", options);
  EXPECT_THAT(data.schema().classes(), ElementsAre("9", "10", "T", "Y"));
  EXPECT_THAT(all_of(data).labels, ElementsAre(2, 1, 3, 0, 1));
  EXPECT_THAT(all_of(read_like(data, "y,x\ny,a\n9.0,a\n", {})).labels, ElementsAre(3, 0));
  EXPECT_ERROR(read_like(data, "y,x\nZ,a\n", {}), "u.csv:2: column \"y\": \"Z\" is a label that training has not seen");
  EXPECT_THAT(dataset_of("y,x\ncat,a\nCat,a\n", options).notes(), ElementsAre(HasSubstr("taken as two classes")));
  EXPECT_ERROR(dataset_of("y,x\ncat,a\n", options), "at least two classes");
  std::string many = "y,x\n";
  for (int row = 0; row <= 4096; ++row) many += std::to_string(row) + ",a\n";
  EXPECT_ERROR(dataset_of(many, options), "t.csv:4098: column \"y\": \"4096\" is past the limit of 4096 classes");
}

TEST_F(Guessing, MoreThanTwoNumbersFrom0To1AreProbabilities) {
  std::string text = "y,x\n";
  Floats labels;
  for (int row = 0; row <= 200; ++row) {
    labels.push_back(static_cast<float>(200 - row) / 200);
    text += std::to_string(labels.back()) + ",a\n";
  }
  const io::Dataset data = dataset_of(text);
  EXPECT_THAT(all_of(data).labels, near(labels));
  EXPECT_THAT(data.notes(), ElementsAre(HasSubstr("taken as probabilities")));
  EXPECT_ERROR(dataset_of(text + "2,a\n"), "t.csv:203: column \"y\": \"2\" is no probability");
  EXPECT_THAT(all_of(dataset_of("y,x\n0.25,a\n0.75,a\n")).labels, ElementsAre(0, 1));
}

TEST_F(Guessing, NotesWhatMayNotBeMeant) {
  EXPECT_THAT(dataset_of("0|Doe, J|5\n1|Doe, K|4\n", {.label = "1", .header = false}).notes(),
              ElementsAre(HasSubstr("{.delimiter}")));
  EXPECT_THAT(dataset_of("y,x\na,a\nNA,a\n", {.task = io::Task::MULTICLASS}).notes(),
              ElementsAre(HasSubstr("\"NA\" is taken as a class")));
  EXPECT_ERROR(dataset_of("y,x\n0,a\nx,y\nb,1\n"),
               "t.csv:3: the header appears again, with its columns in another order");
  EXPECT_THAT(dataset_of("y,x\n5,a\n3,b\n874,Total\n", {.task = io::Task::REGRESSION}).notes(),
              ElementsAre(HasSubstr("t.csv:4: the label 874 is far beyond all the others, which reach 5")));
  EXPECT_THAT(dataset_of("196,242,3\n1,2,4\n", {.label = "3", .task = io::Task::REGRESSION}).notes(),
              ElementsAre(HasSubstr("{.header = false}")));
  EXPECT_THAT(read_like(dataset_of("y,x\n0,a\n1,b\n"), "y,x,new\n0,a,c\n", {.extend = true}).notes(),
              ElementsAre(HasSubstr("left out 1 column that the model was not made with: \"new\"")));
}

}  // namespace
}  // namespace lacuna::test
