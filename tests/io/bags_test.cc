// Separate bags, for list columns and for the fields of libffm, and columns that share a vocabulary.
#include "tests/io/datasets.h"

namespace lacuna::test {
namespace {

using SeparateBags = InScratchFolder;
using SharedVocabularies = InScratchFolder;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// Such as "0 1|2|", for two bags.
std::string text_of(const BagsView& bags) {
  std::string text;
  for (size_t bag = 0; bag + 1 < bags.offsets.size(); ++bag, text += '|') {
    for (int64_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i)
      text += (i > bags.offsets[bag] ? " " : "") + std::to_string(bags.ids[i]);
  }
  return text;
}

TEST_F(SeparateBags, EachListKeepsItsOwnItemsInOrder) {
  const std::string text = "y,tags,n,seen\n1,a|b,1,q|p|q\n0,,2,p\n1,b,3,\n";
  const io::Dataset data = dataset_of(text, {.multi = {"seen", "tags"}, .separate_bags = true});
  EXPECT_THAT(data.schema().separate_bags(), ElementsAre("tags", "seen"));
  io::Batch batch = all_of(data);
  EXPECT_EQ(text_of(batch.bags()), "3 4 5 6 5|6|4|");
  EXPECT_EQ(text_of(batch.bags_of("tags")), "3 4||4|");
  EXPECT_THAT(batch.separate_bags[0].weights, ElementsAre(0.5, 0.5, 1));
  data.gather(Ints{1, 0}, batch);
  EXPECT_EQ(text_of(batch.bags_of("seen")), "6|5 6 5|");
  EXPECT_ERROR(batch.bags_of("n"), "it has \"tags\", \"seen\"");

  write_file("u.csv", "seen,n,tags,y\nr|p,1,a,0\n");
  EXPECT_EQ(text_of(all_of(io::Dataset({"u.csv"}, saved_and_loaded(data.schema()))).bags_of("seen")), "-1 6|");
  EXPECT_EQ(text_of(all_of(io::Dataset({"u.csv"}, data.schema(), {.extend = true})).bags_of("seen")), "7 6|");
  dataset_of(text, {.multi = {"tags"}}).gather(Ints{0}, batch);
  EXPECT_ERROR(batch.bags_of("tags"), "set {.separate_bags}");
}

TEST_F(SeparateBags, AFieldHasItsBagsWhereverItStandsInTheLine) {
  const io::Dataset data = dataset_of("1 10:5:1 02:6:0.5 10:7:1\n0 2:5:1\n", {.separate_bags = true});
  EXPECT_THAT(data.schema().separate_bags(), ElementsAre("2", "10"));
  const io::Batch batch = all_of(data);
  EXPECT_EQ(text_of(batch.bags_of("2")), "1|0|");
  EXPECT_EQ(text_of(batch.bags_of("10")), "0 2||");
  EXPECT_THAT(batch.separate_bags[0].weights, ElementsAre(0.5, 1));

  write_file("u.ffm", "1 3:5:1 2:8:1\n");
  const io::Dataset later({"u.ffm"}, saved_and_loaded(data.schema()), {.extend = true});
  EXPECT_THAT(later.schema().separate_bags(), ElementsAre("2", "10"));
  const io::Batch more = all_of(later);
  EXPECT_EQ(text_of(more.bags()) + text_of(more.bags_of("2")) + text_of(more.bags_of("10")), "0 3|3||");
  EXPECT_THAT(later.notes(), Contains(HasSubstr("kept 1 feature without a field")));
}

TEST_F(SeparateBags, TooManyFieldsAreNotUsed) {
  std::string line = "0 1:1:1\n1";
  for (int field = 0; field < 128; ++field) line += " " + std::to_string(field) + ":1:1";
  EXPECT_EQ(dataset_of(line, {.separate_bags = true}).schema().separate_bags().size(), 128);
  for (const std::string& text : {line + " 128:1:1", std::string("0 1:1:1\n1 12345678901:1:1")}) {
    const io::Dataset data = dataset_of(text, {.separate_bags = true});
    EXPECT_THAT(all_of(data).separate_bags, IsEmpty());
    EXPECT_THAT(data.notes(), Contains(HasSubstr("the fields are not used")));
  }
  EXPECT_THAT(dataset_of("0 1:1\n1 2:1\n", {.separate_bags = true}).schema().separate_bags(), IsEmpty());
}

io::Dataset histories(io::SchemaOptions options = {}) {
  options.multi = {"history"};
  options.shared_vocabularies = {{"history", "item"}};
  return dataset_of("y,site,history,item\n1,s,7|8|9,8.0\n0,s,,5\n1,t,9.0|6,\n", options);
}

TEST_F(SharedVocabularies, AValueHasOneRowInEveryColumn) {
  const io::Dataset data = histories({.cross = true});
  // The table has s, t, then 8, 5, 7, 9, 6, and then the pairs.
  EXPECT_THAT(all_of(data).ids, ElementsAre(0, 2, 7, 0, 3, 8, 1, -1, -1));
  EXPECT_THAT(all_of(data).bag_ids, ElementsAre(4, 2, 5, 5, 6));
  const io::Schema schema = saved_and_loaded(data.schema());
  EXPECT_EQ(schema.table_rows(), 9);
  EXPECT_EQ(schema.row("history", "5.0"), 3);
  EXPECT_EQ(schema.row("item", "6"), 6);
  EXPECT_EQ(key_of(data, 6), "item=6");
  EXPECT_EQ(schema.columns()[2].first_row, 2);
  EXPECT_EQ(schema.columns()[2].rows, 5);
  write_file("u.csv", "y,site,history,item\n1,t,5|4,7\n");
  EXPECT_THAT(all_of(io::Dataset({"u.csv"}, schema)).ids, ElementsAre(1, 4, -1));
  EXPECT_THAT(all_of(io::Dataset({"u.csv"}, schema)).bag_ids, ElementsAre(3, -1));
}

TEST_F(SharedVocabularies, CountsAreAddedUpAndHashesAgree) {
  const io::Dataset common = histories({.min_count = 2});
  EXPECT_THAT(all_of(common).ids, ElementsAre(0, 1, 0, -1, -1, -1));
  EXPECT_THAT(all_of(common).bag_ids, ElementsAre(-1, 1, 2, 2, -1));
  write_file("u.csv", "y,site,history,item\n1,s,3|4,4\n");
  EXPECT_THAT(all_of(io::Dataset({"u.csv"}, saved_and_loaded(common.schema()), {.extend = true})).bag_ids,
              ElementsAre(-1, 3));
  EXPECT_THAT(all_of(histories({.min_count = 2, .ids = {"item"}})).bag_ids, ElementsAre(3, 1, 4, 4, 5));

  const io::Dataset hashed = histories({.hash_rows = 1 << 30});
  EXPECT_EQ(all_of(hashed).bag_ids[1], all_of(hashed).ids[1]);
  EXPECT_EQ(saved_and_loaded(hashed.schema()).row("history", "5"), all_of(hashed).ids[3]);
}

TEST_F(SharedVocabularies, SingleColumnsOrListsAloneCanShareAndKeepTheirWeightsAsTheyGrow) {
  // Column n loses its buckets, which moves the lists.
  const io::Dataset data =
      dataset_of("y,n,from,to,p,q\n1,1,a,b,x,z\n0,2,b,c,z,x|w\n",
                 {.multi = {"p", "q"}, .cross = true, .shared_vocabularies = {{"from", "to"}, {"p", "q"}}});
  EXPECT_THAT(all_of(data).bag_ids, ElementsAre(5, 6, 6, 5, 7));
  EXPECT_EQ(key_of(data, all_of(data).ids.back()), "from*to=b*c");

  Graph graph;
  graph.table("table", data.schema().table_rows(), 1, init::constant(1));
  io::save_checkpoint(Runtime(graph), data.schema(), "saved");
  write_file("u.csv", "y,n,from,to,p,q\n1,1,c,d,v,x\n");
  const io::Schema grown = io::Dataset({"u.csv"}, io::load_schema("saved"), {.extend = true}).schema();
  Graph larger;
  const Table table = larger.table("table", grown.table_rows(), 1, init::zeros());
  Runtime runtime(larger);
  io::load_checkpoint(runtime, grown, "saved");
  const Ints rows{grown.row("to", "c"), grown.row("from", "d"), grown.row("p", "w"), grown.row("q", "v")};
  EXPECT_THAT(runtime.read_rows(table, rows).values, ElementsAre(1, 0, 1, 0));
}

TEST_F(SharedVocabularies, BadGroupsAreRefused) {
  EXPECT_ERROR(histories({.numeric = {"item"}}), "two kinds");
  EXPECT_ERROR(histories({.ignore = {"item"}}), "is not learnt from");
  EXPECT_ERROR(dataset_of("y,a,b\n", {.shared_vocabularies = {{"a", "b"}, {"B"}}}), "names column \"B\" twice");
  EXPECT_ERROR(dataset_of("1 1:1\n", {.shared_vocabularies = {{"a", "b"}}}), "has no columns");
}

}  // namespace
}  // namespace lacuna::test
