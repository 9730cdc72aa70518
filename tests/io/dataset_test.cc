#include <numeric>

#include "tests/io/datasets.h"

namespace lacuna::test {
namespace {

using Datasets = InScratchFolder;
using Faults = std::vector<std::pair<std::string, std::string>>;

TEST_F(Datasets, GiveEachValueAndPairItsOwnRowAndPadTheUnseen) {
  const io::Dataset data = dataset_of("y,a,b\n1,x,x\n0,y,7\n1,x,07\n", {.cross = true});
  // a: x 0, y 1.  b: x 2, 7 3, 07 4.  Pairs: (x, x) 5, (y, 7) 6, (x, 07) 7.
  EXPECT_EQ(data.schema().table_rows(), 8);
  EXPECT_EQ(key_of(data, 4) + ' ' + key_of(data, 6), "b=07 a*b=y*7");
  const io::Dataset other = read_like(data, "b,a\n07,x\nx,y\n7,z\n");
  EXPECT_THAT(all_of(other).ids, ElementsAre(0, 4, 7, 1, 2, -1, -1, 3, -1));
  EXPECT_THAT(other.notes(), ElementsAre("u.csv: left out 1 value not seen in training: 1 in \"a\""));
}

TEST_F(Datasets, KeepTextsOfEveryLengthApartAndWhole) {
  std::vector<std::string> cells;
  for (size_t length = 1; length <= 10; ++length) {
    cells.emplace_back(length, '\xFF');
    for (size_t at = 0; at < length; ++at) cells.push_back(std::string(length, 'a').replace(at, 1, "b"));
  }
  const io::Dataset data = dataset_of(with_labels(cells));
  Ints rows(cells.size());
  std::iota(rows.begin(), rows.end(), 0);
  EXPECT_EQ(all_of(data).ids, rows);
  EXPECT_EQ(all_of(read_like(data, with_labels(cells))).ids, rows);
  for (const int64_t row : rows) EXPECT_EQ(data.schema().key(row).value, cells[row]);
}

TEST_F(Datasets, CutRealNumbersAtQuantilesAndKeepCommonAndMissingOnesApart) {
  const io::Dataset data = dataset_of(with_labels({"64", "1.5", "2", "4", "8", "16", "32", "128"}));
  EXPECT_EQ(key_of(data, 0) + ' ' + key_of(data, 2), "x=[-inf,4) x=[16,64)");
  EXPECT_THAT(all_of(read_like(data, "x\n-5\n3.9\n4\n20\n1e90\nNA\n")).ids, ElementsAre(0, 0, 1, 2, 3, -1));
  const io::Dataset zeros = dataset_of(with_labels({"-1.5", "0", "0.0", "0", "0", "0", "0", "5", "?"}));
  EXPECT_THAT(all_of(read_like(zeros, "x\n-1\n0\n5\nnull\n")).ids, ElementsAre(0, 1, 2, 3));
  const io::Dataset told = dataset_of("y,a,b\n0,1,1.1\n1,2,1.10\n", {.numeric = {"a"}, .categorical = {"B"}});
  EXPECT_EQ(key_of(told, 1) + ' ' + key_of(told, 3), "a=[2,inf) b=1.10");
}

TEST_F(Datasets, TheSchemaGivesACellTheRowThatAFileWould) {
  const std::string text = "y,a,x,tags\n1,p,0.5,t|u\n0,q,,u\n1,p,7.5,v\n";
  const io::Schema plain = dataset_of(text, {.multi = {"tags"}}).schema();
  // a: p 0, q 1.  x: two buckets 2 and 3, missing 4.  tags: t 5, u 6, v 7.
  EXPECT_THAT((Ints{plain.row("a", " q"), plain.row("x", "-3"), plain.row("x", "9"), plain.row("x", "NA"),
                    plain.row("tags", "v"), plain.row("a", "new")}),
              ElementsAre(1, 2, 3, 4, 7, io::kUnseen));
  EXPECT_ERROR(plain.row("y", "1"), R"(no column "y"; it has "a", "x", "tags")");
  EXPECT_ERROR(plain.row("x", "1,234"), "not a plain number");

  const io::Dataset hashed = dataset_of(text, {.multi = {"tags"}, .hash_rows = 100'000});
  const io::Batch batch = all_of(hashed);
  EXPECT_EQ(hashed.schema().row("a", "q"), batch.ids[2]);
  EXPECT_EQ(hashed.schema().row("x", "7.5"), batch.ids[5]);
  EXPECT_EQ(hashed.schema().row("tags", "u"), batch.bag_ids[1]);
}

TEST_F(Datasets, NoteTimesThatAreTooLongForAFloatOrNeverRepeat) {
  std::vector<std::string> times(500);
  for (size_t i = 0; i < times.size(); ++i) times[i] = std::to_string(964'982'703 + i);
  EXPECT_THAT(dataset_of(with_labels(times), {.categorical = {"x"}}).notes(),
              ElementsAre(HasSubstr("500 different values in 500 rows")));
  EXPECT_THAT(dataset_of(with_labels(times), {.numeric = {"x"}, .keep_numbers = true}).notes(),
              ElementsAre(HasSubstr("above 2^24")));
}

TEST_F(Datasets, KeepNumbersIfAskedHashedOrNot) {
  write_file("a.csv", "y,price,shop,age\n1,2.5,a,30\n0,,b,41\n1,-1000,a,7\n");
  write_file("b.csv", "age,shop,price\n9,c,0.25\n");
  for (const std::optional<int64_t> hash_rows : {std::optional<int64_t>(), {64}}) {
    io::SchemaOptions options{.label = "y", .numeric = {"age"}, .cross = true, .hash_rows = hash_rows};
    io::Batch batch;
    io::Dataset({"a.csv"}, options).gather(Ints{2, 1}, batch);
    EXPECT_THAT(batch.numbers, ElementsAre());
    EXPECT_THAT(batch.bag_offsets, ElementsAre(0, 0, 0));

    options.keep_numbers = true;
    const io::Dataset data({"a.csv"}, options);
    EXPECT_EQ(data.schema().numbers_per_example(), 2);
    data.gather(Ints{2, 1, 0}, batch);
    EXPECT_THAT(batch.numbers, near({-1000, 7, kNan, 41, 2.5, 30}));
    io::Dataset({"b.csv"}, data.schema(), {.labels = false, .keep_numbers = true}).gather(Ints{0}, batch);
    EXPECT_THAT(batch.numbers, ElementsAre(0.25, 9));
  }
}

TEST_F(Datasets, ReadDecimalCommasWhereTheyCanMeanNothingElse) {
  const io::SchemaOptions regression{.label = "x", .task = io::Task::REGRESSION};
  const io::Dataset guessed = dataset_of(with_labels({"1,250", "-2"}), regression);
  EXPECT_THAT(all_of(guessed).labels, ElementsAre(1.25, -2));
  EXPECT_THAT(guessed.notes(), ElementsAre(HasSubstr("took the comma in \"1,250\" for a decimal mark")));
  EXPECT_THAT(all_of(dataset_of(with_labels({"\"1,250\"", "\"+0,5\"", "1e2"}, ','), regression)).labels,
              ElementsAre(1.25, 0.5, 100));
  EXPECT_ERROR(dataset_of(with_labels({"7", "\"1,250\""}, ',')),
               R"(t.csv:3: column "x": "1,250" may have a decimal comma or a thousands)");
  EXPECT_ERROR(dataset_of(with_labels({"1.250", "0,5"})),
               R"(t.csv:3: column "x": "0,5" has a comma, but "1.250" has a point)");
  EXPECT_ERROR(dataset_of(with_labels({"1.5", "2", "3", "2.5 kg"})),
               R"(t.csv:5: column "x": "2.5 kg" is not a plain number)");
  EXPECT_ERROR(dataset_of(with_labels({"1", "NA"}), regression), R"(t.csv:3: column "x": "NA" is not a label)");
  EXPECT_ERROR(dataset_of("y,x,w\n1,a,1\n0,a,-1\n", {.weight = "w"}), R"(t.csv:3: column "w": "-1" is not a weight)");
}

TEST_F(Datasets, TakeAnyTwoLabels) {
  for (const char* cells : {"N,\nY,\nY,", "f,\nt,\nt,", "never,\nyes,\nyes,"})
    EXPECT_THAT(all_of(dataset_of(std::string("y,x\n") + cells)).labels, ElementsAre(0, 1, 1)) << cells;
  for (const char* cells : {"1,\n0,\n0,", "+1,\n-1,\n-1.0,", "TRUE,\nFalse,\nfalse,", "Yes,\nno,\n0,", "2,\n1,\n1,",
                            "spam,\nham,\nHam.,"}) {
    EXPECT_THAT(all_of(dataset_of(std::string("y,x\n") + cells)).labels, ElementsAre(1, 0, 0)) << cells;
  }
  const io::Dataset told = dataset_of("y,x\nspam,\nham,\nham,", {.positive = "ham"});
  EXPECT_THAT(all_of(told).labels, ElementsAre(0, 1, 1));
  EXPECT_THAT(told.schema().describe(), HasSubstr("\"ham\" is positive"));
  EXPECT_ERROR(read_like(told, "y,x\nham,\neggs,", {}),
               R"(u.csv:3: column "y": "eggs" is a label that training has not seen)");
  EXPECT_ERROR(dataset_of("y,x\na,\nb,", {.positive = "c"}), "\"c\" cannot be the positive one");
  for (const auto& fault : Faults{{"1,\n0,\n2,", R"(t.csv:4: column "y": "2" is a third label)"},
                                  {"1,\n0,\n,a", R"(t.csv:4: column "y": "" is not a label)"},
                                  {"1,\nNA,", "looks like a missing label"},
                                  {"yes,\nYES,", "both classes must occur"},
                                  {"", "t.csv: there are no rows"}}) {
    EXPECT_ERROR(dataset_of("y,x\n" + fault.first), fault.second);
  }
}

TEST_F(Datasets, LeaveOutRareValuesOrHashThemAll) {
  const std::string text = "y,a,b,tags\n1,p,u,k|l\n0,q,u,l\n1,p,v,\n0,p,u,m\n";
  const io::Batch common = all_of(dataset_of(text, {.multi = {"tags"}, .cross = true, .min_count = 2}));
  // p 0, u 1, l 2, (p, u) 3.
  EXPECT_THAT(common.ids, ElementsAre(0, 1, 3, -1, 1, -1, 0, -1, -1, 0, 1, 3));
  EXPECT_THAT(common.bag_ids, ElementsAre(-1, 2, 2, -1));
  EXPECT_THAT(common.bag_offsets, ElementsAre(0, 2, 3, 3, 4));
  EXPECT_THAT(common.bag_weights, ElementsAre(0.5, 0.5, 1, 1));

  const io::Dataset hashed = dataset_of("y,a,b\n1,p,p\n0,q,p\n", {.cross = true, .hash_rows = 1'000'000});
  const Ints ids = all_of(hashed).ids;
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 5);
  EXPECT_THAT(all_of(read_like(hashed, "a,b\nq,p\nnew,p\n")).ids,
              ElementsAre(ids[3], ids[4], ids[5], testing::Ge(0), ids[4], testing::Lt(1'000'000)));
}

TEST_F(Datasets, ReadLibsvmAndLibffm) {
  for (const char* text : {"+1 3:0.5 18446744073709551617:2\n-1\n-1 qid:4 03:1 9:0 # a remark\n",
                           "# top\r\n1 0:3:0.5\t7:1:2 \r\n\r\n0\r\n0 0:3:1"}) {
    const io::Batch batch = all_of(dataset_of(text, {.guess_by_value = false}));
    EXPECT_THAT(batch.labels, ElementsAre(1, 0, 0));
    EXPECT_THAT(batch.bag_ids, ElementsAre(0, 1, 0));
    EXPECT_THAT(batch.bag_offsets, ElementsAre(0, 2, 2, 3));
    EXPECT_THAT(batch.bag_weights, ElementsAre(0.5, 2, 1));
  }
  for (const char* ending : {"", "\n", "\r\n", "\n\n\n"})
    EXPECT_EQ(dataset_of(std::string("1 1:1") + ending, {.task = io::Task::REGRESSION}).size(), 1);
  for (const std::string token : {"3:", "3:abc", "3", ":1", "-3:1", "3:inf", "3:1e99", "3:1,5", "1:3:1"})
    EXPECT_ERROR(dataset_of("0 1:1\n1 " + token), "t.csv:2: \"" + token + "\" is not index:value");
  EXPECT_ERROR(dataset_of("0 1:1\n1 2:1", {.format = io::Format::LIBFFM}), "is not field:index:value");
  write_file("t.svm", "");
  EXPECT_ERROR(io::Dataset({"t.svm"}, io::SchemaOptions()), "t.svm: the file is empty");
  EXPECT_ERROR(dataset_of("0 1:1\n2:1"), "t.csv:2: \"\" is not a label");
  EXPECT_ERROR(dataset_of("0 1:1\n1 2:1", {.cross = true}), "has no columns");
}

TEST_F(Datasets, WithoutAHeaderAFileMayLackTheLabel) {
  const io::Dataset data = dataset_of("p\t1\tu\nq\t0\tv\n", {.label = "2", .header = false});
  EXPECT_THAT(all_of(read_like(data, "q,u\n")).ids, ElementsAre(1, 2));
  EXPECT_THAT(all_of(read_like(data, "q,?,u\n")).ids, ElementsAre(1, 2));
  EXPECT_ERROR(read_like(data, "q,u\n", {}), "u.csv:1: the row has 2 cells, but the training file's had 3");
}

TEST_F(Datasets, NeverLoseOrShiftARowToPredictOn) {
  const io::Dataset named = dataset_of("y,a,b\n1,p,u\n0,q,v\n");
  write_file("ends_empty", "a,b\np,u\n,\n");
  EXPECT_ERROR(io::Dataset({"ends_empty", "ends_empty"}, named.schema(), {.labels = false}),
               "ends_empty:3: an empty row");
  const io::Dataset unnamed = dataset_of("1,p,u\n0,q,v\n", {.label = "1", .header = false});
  EXPECT_ERROR(read_like(unnamed, ",\np,u\n"), "u.csv:1: an empty row");
  EXPECT_THAT(read_like(unnamed, "a,b\np,u\n").notes(), testing::Contains(HasSubstr("looks like a header")));
  const io::Dataset sparse = dataset_of("1 1:1\n0 2:1\n");
  EXPECT_ERROR(read_like(sparse, "1:1\n\n2:1\n"), "u.csv:2: an empty row");
  EXPECT_ERROR(read_like(sparse, "a,b\n1,2\n"), "\"a,b\" is neither a label nor a feature");
}

TEST_F(Datasets, NoteWhatMayHaveBeenMeantOtherwise) {
  EXPECT_THAT(dataset_of("0,0.52,1\n1,0.1,0\n0,0.3,1\n", {.label = "1"}).notes(),
              ElementsAre(HasSubstr("use {.header = false}")));
  EXPECT_THAT(dataset_of(with_labels({"950", "1.200"})).notes(), ElementsAre(HasSubstr("took the point in \"1.200\"")));
}

TEST_F(Datasets, AreTheSameFromSeveralFilesGzipAndAnyNumberOfThreads) {
  std::array<std::string, 2> halves{"y,id,x,tags\n", "tags;x;id;y\n"};
  std::string whole = halves[0];
  for (int i = 0; i < 30'000; ++i) {
    const std::array cells{std::to_string(i % 2), "user" + std::to_string(i * 7 % 9001), std::to_string(i % 97) + ".5",
                           "t|u" + std::to_string(i % 5)};
    const std::string row = cells[0] + ',' + cells[1] + ',' + cells[2] + ',' + cells[3] + '\n';
    whole += row;
    halves[i / 15'000] += i < 15'000 ? row : cells[3] + ';' + cells[2] + ';' + cells[1] + ';' + cells[0] + '\n';
  }
  const io::Batch expected = all_of(dataset_of(whole, {.multi = {"tags"}, .cross = true, .threads = 1}));
  // The 9,001 users come first, each numbered as it first appears.
  for (int64_t i = 0; i < 30'000; i += 997) EXPECT_EQ(expected.ids[3 * i], i % 9001);
  write_file("first", halves[0]);
  write_file("second", halves[1]);
  // NOLINTNEXTLINE(bugprone-command-processor): the test writes the whole command.
  ASSERT_EQ(std::system("gzip second && head -c 9000 second.gz > cut.gz"), 0);
  const io::Batch joined =
      all_of(io::Dataset({"first", "second.gz"}, {.label = "y", .multi = {"tags"}, .cross = true, .threads = 4}));
  EXPECT_TRUE(joined.ids == expected.ids && joined.bag_ids == expected.bag_ids &&
              joined.bag_offsets == expected.bag_offsets && joined.labels == expected.labels);
  EXPECT_ERROR(io::Dataset({"cut.gz"}, {.label = "y"}), "cut.gz: the gzip file is truncated");
  EXPECT_ERROR(dataset_of(whole + "1,a,oops,t\n1,b\n", {.threads = 4}), "t.csv:30002: column \"x\": \"oops\"");
}

TEST_F(Datasets, RefuseTooManyCrosses) {
  std::string header = "y";
  for (int i = 0; i < 129; ++i) header += ",c" + std::to_string(i);
  EXPECT_ERROR(dataset_of(header, {.cross = true}), "129 columns are more than the 128");
}

TEST_F(Datasets, ASavedSchemaGrowsAndItsRowsMoveWithTheirOptimizerState) {
  struct Model {
    explicit Model(const io::Schema& schema) : table(graph.table("table", schema.table_rows(), 1, init::zeros())) {}
    Graph graph;
    Table table;
    Ids ids = graph.ids("ids");
    Runtime runtime{graph};
    Step step =
        runtime.compile({}, optim::Momentum({.learning_rate = 1, .momentum = 0.5}).minimize(sum(lookup(table, ids))));
  };
  const io::Dataset first = dataset_of("y,caf\xE9,b\n1,\xFF,u\n0,\xFF,v\n");
  const Model old(first.schema());
  old.step({{old.ids, all_of(first).ids}});
  io::save_checkpoint(old.runtime, first.schema(), "saved");

  write_file("more", "y,caf\xE9,b\n1,new,v\n");
  const io::Dataset more({"more"}, io::load_schema("saved"), {.extend = true});
  EXPECT_EQ(key_of(more, 0) + key_of(more, 1) + key_of(more, 3),
            "caf\xE9=\xFF"
            "caf\xE9=newb=v");
  Model grown(more.schema());
  io::load_checkpoint(grown.runtime, more.schema(), "saved");
  EXPECT_THAT(grown.runtime.read_rows(grown.table).values, ElementsAre(-2, 0, -1, -1));
  grown.step({{grown.ids, all_of(more).ids}});
  EXPECT_THAT(grown.runtime.read_rows(grown.table).values, ElementsAre(-2, -1, -1, -2.5));
  EXPECT_ERROR(io::load_checkpoint(grown.runtime, dataset_of("y,caf\xE9,b\n1,p,u\n0,q,v\n").schema(), "saved"),
               "stand for other values");
}

TEST(Epoch, VisitsEachKeptRowOnceInEvenBatchesAndItsOwnOrder) {
  constexpr int64_t kRows = 300'000;
  const auto order = [](const io::EpochOptions& options) {
    Ints rows;
    for (io::Epoch epoch(kRows, options); epoch.next();) {
      EXPECT_THAT(epoch.rows().size(), testing::AllOf(testing::Gt(4700), testing::Le(5000)));
      rows.insert(rows.end(), epoch.rows().begin(), epoch.rows().end());
    }
    return rows;
  };
  const auto keep = [](int64_t row) { return row % 3 != 0; };
  const Ints plain = order({.batch_size = 5000, .shuffle = false, .keep = keep});
  ASSERT_EQ(plain.size(), 200'000);
  EXPECT_TRUE(std::ranges::adjacent_find(plain, std::greater_equal()) == plain.end() &&
              std::ranges::all_of(plain, keep));
  Ints shuffled = order({.batch_size = 5000, .keep = keep});
  EXPECT_NE(order({.batch_size = 5000, .epoch = 1, .keep = keep}).front(), shuffled.front());
  // The first batch already draws on the whole file.
  EXPECT_NEAR(std::accumulate(shuffled.begin(), shuffled.begin() + 1000, 0.0) / 1000, kRows / 2.0, kRows / 10.0);
  std::sort(shuffled.begin(), shuffled.end());
  EXPECT_TRUE(shuffled == plain);
  EXPECT_FALSE(io::Epoch(0, {}).next());
}

}  // namespace
}  // namespace lacuna::test
