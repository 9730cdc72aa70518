// Ranks that read files together must get the rows, the schema, the notes and the errors of one process.
#include <numeric>

#include "io/rows/stored_rows.h"
#include "tests/distributed/ranks.h"
#include "tests/io/arrow_tables.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using SplitReading = InScratchFolder;
using Paths = std::vector<std::string>;

constexpr const char* kLogHeader = "label,user,price,tags,shown,text\n";

/// About 100 bytes a row. New users and tags turn up all the way through.
std::string log_rows(int count, uint32_t seed) {
  std::mt19937 random(seed);
  std::ostringstream text;
  for (int i = 0; i < count; ++i) {
    text << (random() % 3 == 0 ? "Yes" : i < count / 2 ? "no" : "NO") << ",u" << random() % (20 + i / 4) << ',';
    if (random() % 50 != 0) text << random() % 900 << '.' << random() % 100;
    text << ',';
    for (uint32_t tags = random() % 4; tags > 0; --tags) text << 't' << random() % (5 + i / 9) << '|';
    text << ',' << 1 + random() % 3 << ',' << std::string(70 + random() % 3, 'x') << '\n';
  }
  return text.str();
}

std::vector<std::string> keys_of(const io::Schema& schema) {
  std::vector<std::string> keys{schema.describe()};
  for (int64_t row = 0; row < schema.table_rows(); ++row)
    keys.push_back(schema.key(row).feature + "=" + schema.key(row).value);
  return keys;
}

/// `read` is given the ranks to read with. Returns whether they split the rows.
bool expect_as_one_process(int ranks, const std::function<io::Dataset(const distributed::Team&)>& read) {
  const io::Dataset whole = read({});
  const detail::StoredRows& all = detail::DatasetAccess::rows(whole);
  Ints rows(whole.size());
  std::iota(rows.begin(), rows.end(), 0);
  io::Batch expected;
  whole.gather(rows, expected);
  std::vector<io::Batch> shares(ranks);
  std::atomic<bool> is_split = false;
  on_ranks(ranks, [&](const World& world) {
    const distributed::Team team = world;
    const io::Dataset part = read(team);
    const detail::StoredRows& own = detail::DatasetAccess::rows(part);
    is_split = own.is_split();
    EXPECT_EQ(part.size(), whole.size());
    EXPECT_EQ(part.notes(), whole.notes());
    EXPECT_TRUE(keys_of(part.schema()) == keys_of(whole.schema()));
    EXPECT_EQ(own.fingerprint(detail::Ranks::of(team)), all.fingerprint(nullptr));
    EXPECT_NEAR(own.squared_bag_weights(detail::Ranks::of(team)), all.squared_bag_weights(nullptr), 1e-6);
    part.gather(rows, shares[world.rank()]);
    EXPECT_LT(std::ssize(shares[world.rank()].weights), 1.4 * static_cast<double>(whole.size()) / ranks);
  });
  const auto expect_joined = [&](auto field) {
    auto joined = shares[0].*field;
    for (const io::Batch& share : std::span(shares).subspan(1))
      std::ranges::copy(share.*field, std::back_inserter(joined));
    EXPECT_TRUE(joined == expected.*field);
  };
  for (const auto field : {&io::Batch::ids, &io::Batch::bag_ids}) expect_joined(field);
  for (const auto field : {&io::Batch::labels, &io::Batch::weights, &io::Batch::bag_weights}) expect_joined(field);
  for (size_t label = 0; label < expected.more_labels.size(); ++label) {
    std::vector<float> joined;
    for (const io::Batch& share : shares) std::ranges::copy(share.more_labels[label], std::back_inserter(joined));
    EXPECT_THAT(joined, testing::Pointwise(testing::NanSensitiveFloatEq(), expected.more_labels[label]));
  }
  for (size_t column = 0; column < expected.vectors.size(); ++column) {
    std::vector<float> joined;
    for (const io::Batch& share : shares) std::ranges::copy(share.vectors.at(column), std::back_inserter(joined));
    EXPECT_TRUE(joined == expected.vectors[column]);
  }
  for (size_t bag = 0; bag < expected.separate_bags.size(); ++bag) {
    Ints joined;
    for (const io::Batch& share : shares)
      std::ranges::copy(share.separate_bags.at(bag).ids, std::back_inserter(joined));
    EXPECT_TRUE(joined == expected.separate_bags[bag].ids);
  }
  return is_split;
}

bool expect_as_one_process(int ranks, const Paths& paths, const io::SchemaOptions& given) {
  return expect_as_one_process(ranks, [&](const distributed::Team& team) {
    io::SchemaOptions options = given;
    options.threads = 1;
    options.split_among = team;
    return io::Dataset(paths, options);
  });
}

TEST_F(SplitReading, PartsOfOneFileGiveOneProcessesSchema) {
  write_file("log.csv", kLogHeader + log_rows(3000, 1));
  for (const io::SchemaOptions& options : {io::SchemaOptions{.label = "label", .weight = "shown", .multi = {"tags"}},
                                           {.label = "label", .multi = {"tags", "text"}, .cross = true, .min_count = 3},
                                           {.label = "label", .cross = true, .hash_rows = 101, .keep_numbers = true},
                                           {.label = "shown", .task = io::Task::REGRESSION}})
    EXPECT_TRUE(expect_as_one_process(3, {"log.csv"}, options));
}

TEST_F(SplitReading, LabelsMayBeNoneOrSeveralAndVocabulariesShared) {
  std::string text = kLogHeader + log_rows(3000, 1);
  // Users and tags then have values in common.
  std::replace(text.begin() + std::ssize(std::string(kLogHeader)), text.end(), 't', 'u');
  write_file("log.csv", text);
  for (const io::SchemaOptions& options :
       {io::SchemaOptions{.task = io::Task::NONE, .weight = "shown", .ids = {"user"}},
        {.label = "label", .more_labels = {{"price", io::Task::REGRESSION}, {"shown", io::Task::MULTICLASS}}},
        {.label = "label",
        .multi = {"tags", "text"},
        .cross = true,
        .min_count = 3,
        .separate_bags = true,
        .shared_vocabularies = {{"user", "tags"}}}})
    EXPECT_TRUE(expect_as_one_process(3, {"log.csv"}, options));
}

TEST_F(SplitReading, EachRankHoldsItsOwnVectorsAndNumbers) {
  std::ostringstream text("y,v,x\n", std::ios::ate);
  for (int i = 0; i < 9000; ++i) text << i % 2 << ',' << i << '|' << -i << ',' << i % 13 << ".5\n";
  write_file("rows.csv", text.str());
  EXPECT_TRUE(expect_as_one_process(2, {"rows.csv"}, {.label = "y", .keep_numbers = true, .vectors = {{"v", 2}}}));
  EXPECT_TRUE(expect_as_one_process(2, {"rows.csv"}, {.label = "y", .columns = {"v"}, .vectors = {{"v", 2}}}));
}

TEST_F(SplitReading, FieldsAreFoundInEveryPart) {
  std::ostringstream text;
  for (int i = 0; i < 9000; ++i) text << i % 2 << " 50:" << i % 7 << ":0.5 " << 9 - i / 1000 << ':' << i / 5 << ":1\n";
  write_file("rows.ffm", text.str());
  EXPECT_TRUE(expect_as_one_process(2, {"rows.ffm"}, {.separate_bags = true}));
}

TEST_F(SplitReading, SeveralFilesMayBeCutAnywhereButInsideGzip) {
  write_file("a.csv", "\xEF\xBB\xBFLog of Monday\n" + (kLogHeader + log_rows(700, 1)) + ",,,,,\n");
  write_file("b.csv", kLogHeader);
  write_file("c.csv", kLogHeader + (",,,,,\n" + log_rows(2600, 2)) + ",,,,,\nno,u,1,,1,\"a,b,c,d,e,f\ng\"");
  EXPECT_TRUE(expect_as_one_process(4, {"a.csv", "b.csv", "c.csv", "b.csv"}, {.label = "label"}));

  write_file("d.csv", kLogHeader + log_rows(9000, 3));
  ASSERT_EQ(std::system("gzip -1 d.csv"), 0);  // NOLINT(bugprone-command-processor): a fixed command.
  EXPECT_TRUE(expect_as_one_process(2, {"d.csv.gz", "d.csv.gz"}, {.label = "label"}));
  EXPECT_FALSE(expect_as_one_process(2, {"d.csv.gz", "d.csv.gz", "d.csv.gz"}, {.label = "label"}));
}

TEST_F(SplitReading, AKnownSchemaIsUsedOrExtended) {
  write_file("old.csv", kLogHeader + log_rows(200, 1));
  write_file("new.csv", kLogHeader + log_rows(2500, 2));
  const io::Schema schema =
      io::Dataset({"old.csv"}, {.label = "label", .multi = {"tags"}, .cross = true, .min_count = 2}).schema();
  for (const bool extend : {false, true}) {
    EXPECT_TRUE(expect_as_one_process(3, [&](const distributed::Team& team) {
      return io::Dataset({"new.csv"}, schema, {.extend = extend, .threads = 1, .split_among = team});
    }));
  }
}

TEST_F(SplitReading, TablesAreCutAtAnyRow) {
  const TwinRows rows(2000);
  write_file("log.csv", rows.csv);
  const io::ArrowTable table = table_of(rows.columns, {10, 0, 1500});
  EXPECT_TRUE(expect_as_one_process(3, {table.path(), "log.csv", table.path()}, {.label = "y", .multi = {"tags"}}));
}

TEST_F(SplitReading, MembersOfAGroupMayNameAndBatchATableDifferently) {
  std::vector<double> labels(3000, 1);
  labels.back() = 500;
  const std::vector columns{fixed_array("g", labels).named("y"), fixed_array("l", Ints(3000)).named("x")};
  on_ranks(4, [&](const World& world) {
    const World groups = world.grouped({.stragglers = 1});
    const io::ArrowTable table = table_of(columns, {100 * int64_t{world.rank()}});
    const io::Dataset data(table, {.label = "y", .task = io::Task::REGRESSION, .threads = 1, .split_among = groups});
    EXPECT_TRUE(detail::DatasetAccess::rows(data).is_split());
    EXPECT_THAT(data.notes(), ElementsAre(testing::StartsWith(table.path() + ", row 3000: the label 500 is far")));
  });
}

TEST_F(SplitReading, SparseRowsAreSplitToo) {
  std::ostringstream text;
  for (int i = 0; i < 9000; ++i) text << (i % 3 == 0 ? "+1 " : "-1 ") << i % 7 << ":0.5 " << 10 + i / 5 << ":2\r\n";
  write_file("rows.svm", text.str());
  EXPECT_TRUE(expect_as_one_process(2, {"rows.svm"}, {}));
}

TEST_F(SplitReading, ACutInsideQuotesCannotChangeTheRows) {
  // The middle of the file lies in a quoted cell, among what would be good rows. Its other lines show it to be a text.
  std::string cell;
  for (int line = 0; line < 50; ++line) cell += "prose\n";
  cell += log_rows(300, 2);
  write_file("log.csv", kLogHeader + log_rows(700, 1) + "no,u,1,,1,\"" + cell + "\"\n" + log_rows(700, 3));
  EXPECT_FALSE(expect_as_one_process(2, {"log.csv"}, {.label = "label"}));
}

TEST_F(SplitReading, AnErrorNamesTheLineThatOneProcessNames) {
  for (const std::string bad_row : {"no,u,1\n", "maybe,u,1,,1,x\n", "no,u,\"1,5\",,1,x\n"}) {
    write_file("log.csv", kLogHeader + log_rows(2500, 1) + bad_row);
    const auto read = [](const distributed::Team& team) {
      const io::Dataset data({"log.csv"}, {.label = "label", .threads = 1, .split_among = team});
    };
    const std::string alone = error_of([&] { read({}); });
    EXPECT_THAT(alone, HasSubstr("log.csv:2502:"));
    on_ranks(3, [&](const World& world) { EXPECT_EQ(error_of([&] { read(world); }), alone); });
  }
}

TEST_F(SplitReading, ADecimalMarkIsDecidedByTheWholeFile) {
  std::string text = "label,price,text\n";
  for (int i = 0; i < 2000; ++i) text += (i % 2 == 0 ? "0,\"1,250\"," : "1,\"2,500\",") + std::string(70, 'x') + '\n';
  write_file("log.csv", text + "1,\"0,5\",x\n");
  EXPECT_TRUE(expect_as_one_process(2, {"log.csv"}, {.label = "label"}));
}

}  // namespace
}  // namespace lacuna::test
