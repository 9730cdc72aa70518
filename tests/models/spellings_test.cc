// The same rows in every spelling and container give the same predictions, from every kind of model.
#include <fmt/chrono.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include "tests/io/arrow_tables.h"
#include "tests/models/made_up.h"

namespace lacuna::test {
namespace {

using models::Predictor;

struct Sale {
  int label;
  bool is_member;
  int64_t shop;
  int64_t age;
  /// In halves.
  int size;
  double price;
  /// Since 1970.
  int32_t day;
  int device;
  std::vector<int64_t> tags;
};

constexpr std::array kSaleColumns{"y", "member", "shop", "age", "size", "price", "day", "device", "tags"};

std::string uuid_of(int device) { return fmt::format("{:08x}-e89b-12d3-a456-42661417400f", 0xABCDEF00 + device); }

/// One way to write each column, which the seed picks.
class Dialect {
 public:
  explicit Dialect(uint64_t seed) : seed_(seed) {}

  std::vector<std::string> cells(const Sale& sale) const {
    const auto whole = [&](int64_t number, int column) {
      return pick<std::string>(column,
                               {fmt::format("{}", number), fmt::format("{}.0", number), fmt::format("{}.000", number),
                                fmt::format("{:e}", static_cast<double>(number)), fmt::format("\u00A0{} ", number)});
    };
    const auto truths = pick<std::array<const char*, 2>>(
        0, {{"false", "true"}, {"FALSE", "TRUE"}, {"False", "True"}, {"0", "1"}, {"0.0", "1.0"}});
    const auto form = pick<std::string>(4, {"%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%d %b %Y", "%B %d, %Y",
                                            "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S.000Z"});
    std::string device = uuid_of(sale.device);
    if (pick(5, {false, true}))
      std::ranges::transform(device, device.begin(), [](char letter) { return std::toupper(letter); });
    std::vector<std::string> tags;
    for (const int64_t tag : sale.tags) tags.push_back(whole(tag, 6));
    return {std::to_string(sale.label),
            truths.at(sale.is_member ? 1 : 0),
            whole(sale.shop, 1),
            sale.age < 0 ? pick<std::string>(7, {"", "NA", "NaN", "null"}) : whole(sale.age, 2),
            fmt::format(fmt::runtime(pick(3, {"{}", "{:.1f}", "{:.2f}", "{:e}"})), sale.size / 2.0),
            fmt::format(fmt::runtime(pick(8, {"{}", "{:.4f}", "{:e}"})), sale.price),
            fmt::format(fmt::runtime("{:" + form + "}"), fmt::gmtime(std::time_t{sale.day} * 86'400)),
            device,
            fmt::format(fmt::runtime(pick(9, {"{}", "[{}]"})), fmt::join(tags, "|"))};
  }

  /// Writes the rows as a file, which may be compressed.
  std::string write(const std::vector<Sale>& sales, const std::string& path) const {
    const auto delimiter = pick<std::string>(10, {",", ";", "\t"});
    std::string text = fmt::format("{}\n", fmt::join(kSaleColumns, delimiter));
    for (const Sale& sale : sales) text += fmt::format("\"{}\"\n", fmt::join(cells(sale), '"' + delimiter + '"'));
    gzFile out = gzopen(path.c_str(), pick(11, {"wT", "w"}));
    gzwrite(out, text.data(), static_cast<unsigned>(text.size()));
    gzclose(out);
    return path;
  }

  /// The rows with Arrow's types, or as its strings.
  io::ArrowTable table(const std::vector<Sale>& sales) const {
    const auto column = [&]<class Value>(const std::string& format, Value /*type*/, const auto& value_of) {
      std::vector<Value> values;
      for (const Sale& sale : sales) values.push_back(static_cast<Value>(std::invoke(value_of, sale)));
      return fixed_array(format, values);
    };
    const auto texts = [&](size_t place) {
      std::vector<std::string> all;
      for (const Sale& sale : sales) all.push_back(cells(sale)[place]);
      return string_array(all);
    };
    std::string members, ages;
    std::vector<int64_t> tags;
    std::vector<int32_t> tag_ends{0};
    for (const Sale& sale : sales) {
      members += sale.is_member ? '1' : '0';
      ages += sale.age < 0 ? '0' : '1';
      tags.insert(tags.end(), sale.tags.begin(), sale.tags.end());
      tag_ends.push_back(static_cast<int32_t>(tags.size()));
    }
    std::vector<HandArray> columns{
        column("c", int8_t{}, &Sale::label),
        pick(20, {HandArray{"b", std::ssize(sales), {"", bitmap_of(members)}}, column("g", double{}, &Sale::is_member),
                  texts(1)}),
        pick(21, {column("l", int64_t{}, &Sale::shop), column("f", float{}, &Sale::shop), texts(2),
                  column("d:9,2,64", int64_t{}, [](const Sale& sale) { return 100 * sale.shop; })}),
        pick(22,
             {column("i", int32_t{}, &Sale::age).valid(ages), column("g", double{}, &Sale::age).valid(ages), texts(3)}),
        pick(23, {column("f", float{}, [](const Sale& sale) { return sale.size / 2.0; }), texts(4),
                  column("d:9,3,32", int32_t{}, [](const Sale& sale) { return 500 * sale.size; })}),
        pick(24, {column("g", double{}, &Sale::price), column("f", float{}, &Sale::price), texts(5)}),
        pick(25, {column("tdD", int32_t{}, &Sale::day), texts(6),
                  column("tsu:UTC", int64_t{}, [](const Sale& sale) { return sale.day * int64_t{86'400'000'000}; })}),
        texts(7),
        pick(26, {list_array(tag_ends, fixed_array("l", tags)), texts(8)})};
    for (size_t i = 0; i < columns.size(); ++i) columns[i].name = kSaleColumns[i];
    return table_of(columns);
  }

 private:
  template <class T>
  T pick(int choice, std::initializer_list<T> ways) const {
    return ways.begin()[seed_ == 0 ? 0 : std::mt19937_64(100 * seed_ + choice)() % ways.size()];
  }

  uint64_t seed_;
};

std::vector<double> from_file(const Predictor& predictor, const std::string& path) {
  std::vector<double> all;
  predictor.predict_files(
      {path}, [&](std::span<const double> some) { all.insert(all.end(), some.begin(), some.end()); }, {.threads = 1});
  return all;
}

/// The parameter is the kind of model.
// NOLINTNEXTLINE(misc-multiple-inheritance): this is how GoogleTest gives a fixture a parameter.
class Spellings : public MadeUp, public testing::WithParamInterface<std::string> {
 protected:
  std::vector<Sale> sales(int count) {
    std::vector<Sale> all;
    for (int i = 0; i < count; ++i) {
      Sale sale{0,
                below(2) == 1,
                1 + below(i % 9 == 0 ? 400 : 12),
                below(20) == 0 ? -1 : 18 + below(50),
                below(9),
                below(4000) / 16.0,
                20'089 + below(60),
                below(6),
                std::vector<int64_t>(below(4))};
      for (int64_t& tag : sale.tags) tag = below(7);
      sale.label =
          coin((sale.is_member ? 1 : -1) + (static_cast<double>(sale.age) - 40 + 2.0 * (sale.day - 20'119)) / 20);
      all.push_back(sale);
    }
    return all;
  }

  Predictor trained_on(const std::string& path) {
    models::TrainOptions options{.data = {path},
                                 .schema = {.categorical = {"size"}, .multi = {"tags"}, .cross = true},
                                 .model = models::ModelType::FM,
                                 .dim = 2,
                                 .stream = GetParam() == "keyed"};
    if (GetParam() == "hashed") options.schema.hash_rows = 500'000;
    if (!options.stream) options.epochs = 1;
    train(options);
    return Predictor::load("model");
  }
};

TEST_P(Spellings, GiveTheSamePredictionsByEveryWayIn) {
  const std::vector<Sale> old = sales(600), later = sales(100);
  const Predictor plain = trained_on(Dialect(0).write(old, "old"));
  const std::vector<double> expected = from_file(plain, Dialect(0).write(later, "later"));
  ASSERT_EQ(std::set(expected.begin(), expected.end()).size(), later.size());
  for (uint64_t seed = 1; seed <= 12; ++seed) {
    const Dialect dialect(seed);
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, fmt::join(dialect.cells(later[0]), " ")));
    EXPECT_EQ(from_file(plain, dialect.write(later, "later")), expected);
    EXPECT_EQ(from_file(plain, dialect.table(later).path()), expected);

    const Predictor own = seed % 2 == 0 ? trained_on(dialect.write(old, "old")) : trained_on(dialect.table(old).path());
    EXPECT_EQ(from_file(own, Dialect(seed + 100).write(later, "later")), expected);
    for (size_t i = 0; i < 10; ++i) {
      const Sale& sale = later[i];
      const std::vector<std::string> cells = dialect.cells(sale);
      models::Row texts;
      for (size_t column = 1; column < cells.size(); ++column) texts.emplace_back(kSaleColumns[column], cells[column]);
      EXPECT_NEAR(own.predict(texts), expected[i], 1e-6);
      EXPECT_NEAR(own.predict({{"member", sale.is_member},
                               {"shop", sale.shop},
                               {"age", sale.age < 0 ? NAN : static_cast<float>(sale.age)},
                               {"size", sale.size / 2.0},
                               {"price", sale.price},
                               texts[5],
                               texts[6],
                               texts[7]}),
                  expected[i], 1e-6);
    }
  }
}

TEST_P(Spellings, ThatTheModelLacksAreCountedForFilesAndForRequests) {
  const Predictor predictor = trained_on(Dialect(0).write(sales(600), "old"));
  const std::string path = file("other", "member,shop,age,size,price,day,device,tags", 20, [](int row) {
    return fmt::format("true,{:03},30,1,2.5,2025-01-05,{},3|{}", 1 + row % 5, uuid_of(row < 5 ? 99 : 1),
                       row < 10 ? "x" : "2");
  });
  std::map<std::string, int64_t> unknown;
  const auto keep = [&](const std::vector<io::UnknownValues>& columns) {
    for (const io::UnknownValues& column : columns) unknown[column.column] = column.unknown;
  };
  predictor.predict_files({path}, [](std::span<const double>) {},
                          {.on_note = [&](const std::string& note) { said = note; }, .on_unknown = keep});
  const std::map<std::string, int64_t> expected{{"member", 0}, {"shop", 20}, {"age", 0},    {"size", 0},
                                                {"price", 0},  {"day", 0},   {"device", 5}, {"tags", 10}};
  EXPECT_EQ(unknown, expected);
  EXPECT_THAT(said, HasSubstr("column \"shop\": 20 of 20 values are unknown to the model, such as \"001\"; training "
                              "had values such as \""));

  keep(predictor.take_unknown_values());
  EXPECT_EQ(unknown, expected);
  predictor.predict({{"member", "maybe"},
                     {"shop", 1},
                     {"age", 30},
                     {"size", 1},
                     {"price", 1},
                     {"day", "2025-01-05"},
                     {"device", uuid_of(1)},
                     {"tags", ""}});
  EXPECT_THAT(predictor.take_unknown_values()[0].describe(),
              HasSubstr("\"member\": 1 of 1 values are unknown to the model, such as \"maybe\""));
}

INSTANTIATE_TEST_SUITE_P(Of, Spellings, testing::Values("vocabulary", "hashed", "keyed"),
                         [](const auto& test) { return test.param; });

using Types = MadeUp;

TEST_F(Types, OfCategoriesAndOfRoundedIdsAreHonoured) {
  HandArray codes = fixed_array<int8_t>("c", {0, 1, 1}).named("code");
  codes.dictionary = {fixed_array<double>("g", {250.1, 250.2})};
  const io::SchemaOptions unlabelled{.task = io::Task::NONE};
  EXPECT_EQ(io::Dataset(table_of({codes}), unlabelled).schema().columns()[0].kind, io::ColumnKind::CATEGORICAL);
  const io::SchemaOptions ids{.task = io::Task::NONE, .ids = {"user"}};
  EXPECT_ERROR(io::Dataset(table_of({fixed_array<float>("f", {7, 16'777'218}).named("user")}), ids),
               "row 2: column \"user\": \"16777218.0\" is an id that a float has rounded");
  EXPECT_ERROR(io::Dataset({file("log", "user", 2, [](int row) { return row == 0 ? "7" : "1.2e+18"; })}, ids),
               "log:3: column \"user\": \"1.2e+18\" is an id that a float has rounded");
}

}  // namespace
}  // namespace lacuna::test
