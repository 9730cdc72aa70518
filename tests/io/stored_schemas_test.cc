// Schemas that an earlier build saved, in fixtures/schemas/. Together they have every encoding and field that came
// after release 0.1.0. Never write them again: they stand for users' files.
#include "tests/io/datasets.h"

namespace lacuna::test {
namespace {

using StoredSchemas = InScratchFolder;

io::Dataset read_with(const std::string& schema, const std::string& text) {
  write_file("u.txt", text);
  return {{"u.txt"}, io::load_schema(LACUNA_IO_FIXTURES "/schemas/" + schema + ".safetensors")};
}

// user~n~iso~day_first~month_first~item~seen~w
// 1~10~2024-01-01~13/01/2024~01/13/2024~7~[7, 8]~1
// 2~20~2024-03-01~01/03/2024~03/01/2024~8~[9]~2
TEST_F(StoredSchemas, ALogWithIdsDatesAndASharedList) {
  const io::Dataset data = read_with("log",
                                     "user~n~iso~day_first~month_first~item~seen~w\n"
                                     "2.0~15~2024-03-01~04/02/2024~04/02/2024~9~['8', 7.0]~3\n");
  EXPECT_EQ(data.schema().task(), io::Task::RANKING);
  const io::Batch batch = all_of(data);
  // Each of the first five columns has 2 rows, the items have 3, and then each ordered column has 2 buckets.
  EXPECT_THAT(batch.ids, ElementsAre(1, -1, 5, -1, -1, 12, 13, 16, 17, 20));
  EXPECT_THAT(batch.separate_bags.at(0).ids, ElementsAre(11, 10));
  EXPECT_THAT(batch.weights, ElementsAre(3));
}

// kind,bought,seconds,grade,x
// cat,yes,1.5,b,p
// ant,no,,a,q
// bee,no,2,c
TEST_F(StoredSchemas, ClassesFurtherLabelsAndPaddedRows) {
  const io::Batch batch = all_of(read_with("labels", "kind,bought,seconds,grade,x\nbee,yes,4,c,q\ncat,no\n"));
  EXPECT_THAT(batch.ids, ElementsAre(1, 2));
  EXPECT_THAT(batch.labels, ElementsAre(1, 2));
  const auto missing = ::testing::IsNan();
  EXPECT_THAT(batch.more_labels, ElementsAre(ElementsAre(1, 0), ElementsAre(4, missing), ElementsAre(2, missing)));
}

// 3:5:1 7:6:1024
TEST_F(StoredSchemas, ScaledValuesInFieldsWithNoLabel) {
  const io::Batch batch = all_of(read_with("fields", "7:5:3 3:6:512\n"));
  EXPECT_THAT(batch.bag_ids, ElementsAre(0, 1));
  EXPECT_THAT(batch.bag_weights, ElementsAre(3, 0.5));
  EXPECT_EQ(batch.bags_of("3").ids[0], 1);
}

}  // namespace
}  // namespace lacuna::test
