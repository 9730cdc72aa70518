// The one value that a cell stands for, and what the first cells show of a column.
#include "io/schema/canonical.h"

#include <random>

#include "io/parse/column_guess.h"
#include "tests/io/datasets.h"

namespace lacuna::test {
namespace {

using Holds = io::ValueRules::Holds;
using Spellings = std::vector<std::pair<std::string, std::vector<std::string>>>;

std::string canonical_text(const std::string& text, const io::ValueRules& rules = {}) {
  std::forward_list<std::string> spare;
  return std::string(io::canonical(text, rules, spare));
}

void expect_values(const Spellings& values, const io::ValueRules& rules) {
  for (const auto& [value, texts] : values) {
    EXPECT_EQ(canonical_text(value, rules), value);
    for (const std::string& text : texts) EXPECT_EQ(canonical_text(text, rules), value) << text;
  }
}

TEST(Canonical, GivesEachSpellingOfAValueOneText) {
  const std::string uuid = "123e4567-e89b-12d3-a456-426614174000";
  expect_values({{"1", {"true", "TRUE", "True", "1.0", "+1", "1.000", "1,0", "1e+0", "10e-1", "\u2007 1", "1\u202F"}},
                 {"0", {"false", "FALSE", "-0", "-0.0", "0.000", ".0", "0e+5"}},
                 {"-3", {"-3.", "-0.3e+1"}},
                 {"100000", {"1e+05", "1.0E5"}},
                 {"0.5", {".5", "0.50", "0,5", "5e-1"}},
                 {"0.00001", {"1e-05", "1.0E-5"}},
                 {"12345678901234567891", {"12345678901234567891.0"}},
                 {uuid, {"123E4567-E89B-12D3-A456-426614174000", "{" + uuid + "}"}},
                 {"2025-01-31",
                  {"2025/1/31", "31.01.2025", "1/31/2025", "31 Jan 2025", "31-JAN-25", "31JAN2025", "January 31, 2025",
                   "2025-01-31 00:00:00", "20250131T000000", "20250130T230000-0100", "2025-01-31T01:00:00+01:00"}},
                 {"2025-02-01", {"01.02.2025", "Sat, 01 Feb 2025 00:00:00 GMT", "2025-Feb-01"}},
                 {"2025-01-31 14:30:00.250", {"2025-01-31T14:30:00.25Z", "31/Jan/2025:14:30:00.250000 +0000"}}},
                {});
}

TEST(Canonical, LeavesOtherTextsAsTheyAre) {
  for (const char* text : {"007", "12e4", "x.0", "1,000", "1.2.3", "10.0.0.1", "NA", "yes", "truer", "Paris", "-", "+",
                           "03/04/2025", "2025-02-30", "May 2025", "123E4567E89B12D3A456426614174000", "1e+9999"})
    EXPECT_EQ(canonical_text(text), text);
}

TEST(Canonical, TouchesOnlyTheWholeNumbersAndUuidsOfIds) {
  const io::ValueRules ids{Holds::IDS};
  expect_values({{"95", {"95.0", "95.000", "9.5e+01", "\u202F95", "\uFF19\uFF15"}}}, ids);
  for (const char* text : {"TRUE", "3.10", "+4915112345", "31.01.2025", "NA"})
    EXPECT_EQ(canonical_text(text, ids), text);
  EXPECT_ERROR(canonical_text("1.2e+18", ids), "a float has rounded");
}

TEST(Canonical, KnowsMoreAmongNumbersAndDates) {
  expect_values({{"", {"NA", "null", "\\N"}}, {"1", {"True"}}}, {Holds::NUMBERS});
  expect_values({{"", {"NaT"}}, {"2025-04-03", {"03/04/2025", "20250403"}}, {"14:30:00", {"2:30 PM", "14:30"}}},
                {.holds = Holds::DATES, .order = io::DateOrder::DAY_FIRST});
  EXPECT_ERROR(canonical_text("03/04/2025", {Holds::DATES}), "may have its day or its month first");
  EXPECT_ERROR(canonical_text("01/31/2025", {.holds = Holds::DATES, .order = io::DateOrder::DAY_FIRST}),
               "has its month first");
}

TEST(Canonical, HasAQuickTestThatNeverChangesTheResult) {
  std::mt19937 random(1);
  const auto pieces = std::to_array<std::string_view>({"0",
                                                       "1",
                                                       "9",
                                                       "31",
                                                       "2025",
                                                       "20250131",
                                                       "T143000",
                                                       "+",
                                                       "-",
                                                       ".",
                                                       ",",
                                                       ":",
                                                       "/",
                                                       " ",
                                                       "e",
                                                       "E",
                                                       "true",
                                                       "FALSE",
                                                       "NA",
                                                       "x",
                                                       "Jan",
                                                       "Dec 5 ",
                                                       "Sat, ",
                                                       " PM",
                                                       ".0",
                                                       "\xE2\x80\xAF",
                                                       "\xC2\xA0",
                                                       "ABCD4567",
                                                       "-E89B-12D3-A456-426614174000"});
  for (int round = 0; round < 200'000; ++round) {
    std::string text;
    for (uint32_t count = 1 + random() % 4; count > 0; --count) text += pieces[random() % pieces.size()];
    text = std::string(io::trim(text));
    for (const Holds holds : {Holds::ANYTHING, Holds::NUMBERS}) {
      std::forward_list<std::string> spare;
      const std::string value = canonical_text(text, {holds});
      ASSERT_EQ(value, io::rewritten(text, {holds}, spare)) << text;
      ASSERT_EQ(canonical_text(value, {holds}), value) << text;
    }
  }
}

TEST(Dates, AreReadAsTheDateCommandReadsThem) {
  using enum io::DateOrder;
  // From `date -u -d TEXT +%s`.
  for (const char* text : {"2024-02-29 13:05:09", "2024/2/29T13:05:09.123Z", "2024-02-29T15:35:09+02:30",
                           "2024-02-29 08:05:09-05", "29.02.2024 1:05:09 PM", "Thu, 29 Feb 2024 13:05:09 +0000",
                           "2024-02-29 08:05:09 EST", "29.02.24 15:05:09 CEST", "29/2/2024, 1:05:09 PM"})
    EXPECT_EQ(io::DateText(text).seconds(DAY_FIRST), 1709211909) << text;
  EXPECT_EQ(io::DateText("03/04/1969").seconds(MONTH_FIRST), -26179200);
  EXPECT_EQ(io::DateText("12:30 am").seconds(UNKNOWN), 1800);
  for (const char* text : {"", "2023-02-29", "2024-13-01", "03/04/2024", "2024-01-01x", "10.0.0.1", "12:60", "20240101",
                           "1:2", "3 Mayo 2024", "29/02/24", "2.29.24", "2/29/245"})
    EXPECT_EQ(io::DateText(text).seconds(UNKNOWN), std::nullopt) << text;
}

io::ColumnSample sample_of(const std::vector<std::string>& cells) {
  io::ColumnSample sample;
  for (const std::string& cell : cells) sample.see(cell);
  return sample;
}

TEST(ColumnSample, HoldsRealNumbersOnlyIfOneIsNotWhole) {
  using Cells = std::vector<std::vector<std::string>>;
  for (const auto& real : Cells{{"NA", "-0,5"}, {"1e-3"}, {"1.5", "2", "3", "oops"}, {"$1,200.50"}, {"1.2e+18"}})
    EXPECT_EQ(sample_of(real).content(), io::Content::REAL_NUMBERS) << real[0];
  for (const auto& text : Cells{{"a", "b", "1.5"}, {"10.0.0.1"}, {"12e45678", "0a1b2c3d"}, {"v1.2"}, {"inf"}})
    EXPECT_EQ(sample_of(text).content(), io::Content::TEXT) << text[0];
  EXPECT_EQ(sample_of({"117961", "-3", "?", "2.000", "True"}).content(), io::Content::WHOLE_NUMBERS);
  EXPECT_EQ(sample_of({"01.02.2024"}).content(), io::Content::DATES);
  EXPECT_EQ(sample_of({"01/02/2024"}).content(), io::Content::UNCLEAR_DATES);
}

TEST(ColumnSample, HoldsCodesIfTheirZerosMayMatter) {
  EXPECT_EQ(sample_of({"250.0", "250.00", "V45.1"}).code_with_decimals('\0'), "250.00");
  EXPECT_EQ(sample_of({"250.0", "250.00", "other"}).code_with_decimals('\0'), std::nullopt);
}

TEST(ColumnSample, HoldsListsOnlyIfTheItemsComeAgain) {
  using Cells = std::vector<std::vector<std::string>>;
  for (const auto& lists :
       Cells{{"a|b", "b|c", "a|c", "b|a"}, {"1|2|3", "3|4"}, {"[]", "['a']"}, {"a,b", "a", "b", "b,a"}})
    EXPECT_TRUE(sample_of(lists).holds_lists('|')) << lists[0];
  for (const auto& texts : Cells{{"Doe, John", "Doe, Jane", "Roe, Jane"},
                                 {"Home | Shop", "Cart | Shop"},
                                 {"Yes, I do", "No"},
                                 {"1 029", "2 029", "1", "2", "2 100", "1 100"}})
    EXPECT_FALSE(sample_of(texts).holds_lists('|')) << texts[0];
}

using ColumnValues = InScratchFolder;

TEST_F(ColumnValues, KeepTheDecimalsOfVersionsButNotOfAmounts) {
  const io::Dataset versions = dataset_of(with_labels({"3.1", "3.10", "3.9", "3.1"}), {.categorical = {"x"}});
  EXPECT_THAT(all_of(versions).ids, ElementsAre(0, 1, 2, 0));
  EXPECT_THAT(versions.notes(), ElementsAre(HasSubstr("has codes such as \"3.10\"")));
  EXPECT_EQ(saved_and_loaded(versions.schema()).row("x", "3.10"), 1);
  const io::Dataset prices = dataset_of(with_labels({"2.50", "3.00"}), {.categorical = {"x"}});
  EXPECT_THAT(all_of(read_like(prices, "x\n3\n2.5\n")).ids, ElementsAre(1, 0));
}

TEST_F(ColumnValues, OfDatesFollowTheOrderThatTheirOwnFileShows) {
  const auto days_in = [](const io::Dataset& data) {
    std::vector<int64_t> ids = all_of(data).ids;
    std::erase_if(ids, [&](int64_t id) { return data.schema().key(id).feature != "x"; });
    return ids;
  };
  const io::Dataset days = dataset_of(with_labels({"2025-01-02", "2025-02-01", "2025-01-31", "2025-01-02"}));
  EXPECT_THAT(days_in(read_like(days, "x\n01/02/2025\n31/01/2025\n")), ElementsAre(1, 2));
  EXPECT_THAT(days_in(read_like(days, "x\n01/02/2025\n01/31/2025\n")), ElementsAre(0, 2));
  EXPECT_ERROR(read_like(days, "x\n2025-01-02\n01/02/2025\n2025-01-02\n"),
               "u.csv:3: column \"x\": \"01/02/2025\" may have its day or its month first");
  EXPECT_ERROR(read_like(days, "x\n31/01/2025\n30/01/2025\n01/31/2025\n"),
               "u.csv:4: column \"x\": \"01/31/2025\" has its month first");
  const io::Dataset european = dataset_of(with_labels({"02/01/2025", "31/01/2025"}));
  EXPECT_EQ(saved_and_loaded(european.schema()).row("x", "2025-01-02"), 0);
  EXPECT_THAT(days_in(read_like(european, "x\n02/01/2025\n")), ElementsAre(0));
  EXPECT_THAT(dataset_of(with_labels({"02/01/2025", "03/01/2025"})).notes(),
              ElementsAre(HasSubstr("do not show which part is the day")));
}

TEST_F(ColumnValues, OfDatesMayHaveShortYearsIfTheYearCannotBeFirst) {
  const io::Dataset days = dataset_of(with_labels({"2025-01-02", "2025-01-30", "2025-01-31"}));
  for (const char* text : {"x\n1/2/25\n1/30/25\n1/31/25\n", "x\n02.01.25\n30.01.25\n31.01.25\n"})
    EXPECT_EQ(all_of(read_like(days, text)).ids, all_of(days).ids) << text;
  EXPECT_ERROR(read_like(days, "x\n25/01/02\n25/01/30\n25/01/31\n"), "write the year first, in four digits");
  EXPECT_THAT(dataset_of(with_labels({"25/01/02", "25/01/30"})).notes(),
              ElementsAre(HasSubstr("do not show which part is the day")));
  EXPECT_EQ(canonical_text("1/31/25", {}), "1/31/25");
}

TEST_F(ColumnValues, ThatAreNoDatesAreReportedInLaterRows) {
  std::vector<std::string> times, others(600, "soon");
  for (int row = 0; row < 600; ++row) times.push_back("2025-01-1" + std::to_string(row % 7) + " 12:30");
  const io::Dataset first = dataset_of(with_labels(times));
  EXPECT_THAT(read_like(first, with_labels(others)).notes(), testing::Contains(HasSubstr("600 of 600 values")));
  EXPECT_THAT(read_like(first, with_labels(others), {.extend = true}).notes(),
              testing::Contains(HasSubstr("600 cells cannot be read as dates")));
}

TEST_F(ColumnValues, AreAllCategoriesIfNothingIsGuessed) {
  const std::string text = "y,price,tags,age,list\n1,2.5,a|b,30,\"c,d\"\n0,3.5,b|a|a,31,e\n";
  const io::Dataset data = dataset_of(text, {.numeric = {"age"}, .multi = {"list"}, .guess_by_value = false});
  std::vector<io::ColumnKind> kinds;
  for (const io::Schema::Column& column : data.schema().columns()) kinds.push_back(column.kind);
  using enum io::ColumnKind;
  EXPECT_THAT(kinds, ElementsAre(CATEGORICAL, CATEGORICAL, NUMERIC, MULTI));
  EXPECT_NE(data.schema().row("list", "c,d"), io::kUnseen);
  EXPECT_EQ(data.schema().row("price", "2.50"), 0);
}

TEST_F(ColumnValues, ThatAreWholeNumbersAreKeptAsNumbersToo) {
  const io::Dataset data =
      dataset_of("y,count,site,price,id\n1,3,a,2.5,7\n0,,b,3.5,8\n", {.categorical = {"id"}, .keep_numbers = true});
  EXPECT_THAT(data.schema().number_columns(), ElementsAre("count", "price"));
  EXPECT_THAT(all_of(data).numbers, ElementsAre(3, 2.5, testing::IsNan(), 3.5));
}

TEST_F(ColumnValues, ThatAreEmptyItemsKeepTheirListsAligned) {
  const io::Dataset data =
      dataset_of("y,a,b\n1,a||c,1|2|3\n0,|c|,3|2|1\n", {.multi = {"a", "b"}, .separate_bags = true});
  const io::Batch batch = all_of(data);
  EXPECT_THAT(batch.bags_of("a").offsets, ElementsAre(0, 3, 6));
  EXPECT_THAT(batch.bags_of("b").offsets, ElementsAre(0, 3, 6));
  EXPECT_THAT(batch.bags_of("a").ids, ElementsAre(0, io::kUnseen, 1, io::kUnseen, 1, io::kUnseen));
  EXPECT_THAT(batch.bags_of("a").weights, ElementsAre(0.5, 0, 0.5, 0, 1, 0));
  EXPECT_THAT(data.notes(), testing::IsEmpty());
  EXPECT_THAT(read_like(data, "a,b\nc||a,1|2|3\n").notes(), testing::IsEmpty());
}

TEST_F(ColumnValues, ThatASchemaLacksAreCountedByColumn) {
  const io::Dataset first = dataset_of("y,shop,site\n1,7,a\n0,8,b\n");
  std::string text = "y,shop,site\n";
  for (int row = 0; row < 10; ++row) text += row < 2 ? "1,007,c\n" : "0,008,a\n";
  const io::Dataset later = read_like(first, text);
  const std::vector<io::UnknownValues>& columns = later.unknown_values();
  ASSERT_EQ(columns.size(), 2);
  EXPECT_EQ(
      columns[0].describe(),
      "column \"shop\": 10 of 10 values are unknown to the model, such as \"007\"; training had values such as \"7\"");
  EXPECT_EQ(columns[1].share(), 0.2);
  EXPECT_THAT(later.notes(), ElementsAre(HasSubstr("left out 12 values"), HasSubstr(columns[0].describe())));
  EXPECT_THAT(read_like(first, text, {.extend = true}).notes(),
              ElementsAre(HasSubstr("\"shop\": 10 of 10 values are new, such as \"007\"")));
}

}  // namespace
}  // namespace lacuna::test
