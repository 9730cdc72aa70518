// The files of tables in bfloat16 and int8: checkpoints, models and packed models.
#include <lacuna/models/model_file.h>

#include "graph/runtime/state.h"
#include "io/checkpoint/archive.h"
#include "tests/models/library.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

using NarrowFiles = InScratchFolder;
using Precision = Table::Precision;
using testing::DoubleNear;
using testing::Pointwise;

std::string type_in(const std::string& path, const std::string& tensor) {
  return describe(io::Archive(path).type_of(tensor));
}

/// The kernel's line on the mapping that holds the address. It ends in the file's path, if there is a file.
std::string mapping_at(const void* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (reinterpret_cast<uintptr_t>(address) < std::stoull(line.substr(line.find('-') + 1), nullptr, 16)) return line;
  }
  return "";
}

struct FrozenTable {
  FrozenTable(int64_t rows, int64_t width, Precision precision, const Initializer& initializer = init::zeros())
      : table(graph.table("table", rows, width, initializer, {.trainable = false, .precision = precision})) {}
  Floats values() const { return runtime.read_rows(table).values; }

  Graph graph;
  Table table;
  Runtime runtime{graph, {.threads = 1}};
};

TEST_F(NarrowFiles, ACheckpointOfAnyPrecisionLoadsIntoAnyOtherAndIntoALargerTable) {
  // Every precision holds these exactly.
  const Floats values{1, -2, 0.5, 0, 3, 48, 16, 32, 100, -20};
  for (const auto& [saved, type] : {std::pair{Precision::FLOAT32, "F32[2, 5]"},
                                    {Precision::BFLOAT16, "BF16[2, 5]"},
                                    {Precision::INT8, "U8[2, 9]"}}) {
    io::save_checkpoint(FrozenTable(2, 5, saved, init::values(values)).runtime, "saved");
    EXPECT_EQ(type_in("saved", "table"), type);
    for (const Precision loaded : {Precision::FLOAT32, Precision::BFLOAT16, Precision::INT8}) {
      FrozenTable larger(3, 5, loaded, init::constant(7));
      io::load_checkpoint(larger.runtime, "saved", {.grow_tables = true});
      Floats expected = values;
      expected.resize(15, 7);
      EXPECT_EQ(larger.values(), expected) << type;
    }
    FrozenTable wider(2, 9, saved);
    EXPECT_ERROR(io::load_checkpoint(wider.runtime, "saved"), "[2, 9] is needed");
  }
  FrozenTable turned(5, 2, Precision::FLOAT32);
  EXPECT_ERROR(io::load_checkpoint(turned.runtime, "saved", {.stored_as = {{"table", {.transposed = true}}}}),
               "is int8, so it cannot be transposed");
}

TEST_F(NarrowFiles, AnInt8TableRefusesAStoredValueThatItCannotHoldAndStaysAsItWas) {
  for (const float bad : {-std::numeric_limits<float>::infinity(), 3e38F}) {
    const Floats spoilt{0, 0, 0, 0, 0, 1, 1, bad, 1, 1};
    io::save_checkpoint(FrozenTable(2, 5, Precision::FLOAT32, init::values(spoilt)).runtime, "saved");
    FrozenTable target(2, 5, Precision::INT8, init::constant(7));
    EXPECT_ERROR(io::load_checkpoint(target.runtime, "saved"), R"(row 1 of int8 table "table" cannot hold)");
    EXPECT_EQ(target.values(), Floats(10, 7));

    Graph plain, narrow;
    const Table keyed = plain.keyed_table("keyed", 5, init::zeros(), {.trainable = false});
    narrow.keyed_table("keyed", 5, init::zeros(), {.trainable = false, .precision = Precision::INT8});
    Runtime saving(plain, {.threads = 1}), loading(narrow, {.threads = 1});
    saving.write_rows(keyed, Ints{4, -9}, spoilt);
    io::save_checkpoint(saving, "keyed");
    EXPECT_ERROR(io::load_checkpoint(loading, "keyed"), R"(row -9 of int8 table "keyed" cannot hold)");
    for (const char* path : {"saved", "keyed"}) std::filesystem::remove(path);
  }
}

TEST_F(NarrowFiles, ATableOfSeveralChunksKeepsItsRows) {
  // The Store's chunks are 16 MiB, which is no whole number of these rows.
  constexpr int64_t kRows = 4300, kWidth = 1001;
  const FrozenTable saved(kRows, kWidth, Precision::BFLOAT16, init::uniform(1, 2));
  io::save_checkpoint(saved.runtime, "saved");
  FrozenTable loaded(kRows, kWidth, Precision::BFLOAT16), plain(kRows, kWidth, Precision::FLOAT32, init::uniform(1, 2));
  io::load_checkpoint(loaded.runtime, "saved");
  const Ints rows{0, 523, 524, 4190, 4191, kRows - 1};
  EXPECT_THAT(loaded.runtime.read_rows(loaded.table, rows).values,
              near(plain.runtime.read_rows(plain.table, rows).values, 0x1p-8F));
}

TEST_F(NarrowFiles, BytesFromAnotherProgramAreNotTakenForInt8Rows) {
  write_file("foreign", framed(R"({"table":{"dtype":"U8","shape":[1,9],"data_offsets":[0,9]}})", "123456789"));
  FrozenTable target(1, 5, Precision::INT8);
  EXPECT_ERROR(io::load_checkpoint(target.runtime, "foreign", {.weights_only = true}), "is U8[1, 9], but F32");
}

TEST_F(NarrowFiles, TrainingInBfloat16ResumesToTheSameBytesOrInAnotherPrecision) {
  models::TrainOptions options = shop_training();
  const std::vector<double> in_float32 = trained(options).predict_batch(rows_of(new_visits()));
  options.table_precision = Precision::BFLOAT16;
  EXPECT_THAT(trained(options).predict_batch(rows_of(new_visits())), Pointwise(DoubleNear(0.02), in_float32));
  EXPECT_THAT(type_in("model", "factors"), HasSubstr("BF16"));

  options.epochs = 1;
  options.out = "begun";
  models::train(options);
  models::TrainOptions rest{.data = options.data, .epochs = 3, .threads = 2, .out = "resumed", .resume = "begun"};
  models::train(rest);
  EXPECT_TRUE(read_file("resumed") == read_file("model"));
  rest.table_precision = Precision::FLOAT32;
  EXPECT_EQ(trained(rest).file().spec().table_precision, Precision::FLOAT32);
  EXPECT_THAT(type_in("resumed", "factors"), HasSubstr("F32"));
  rest.table_precision = Precision::INT8;
  EXPECT_THAT(error_of<models::OptionError>([&] { models::train(rest); }), HasSubstr("cannot be int8 in training"));
}

TEST_F(NarrowFiles, PackingMovesPredictionsALittleAndUnpackingNotAtAll) {
  const std::vector<models::Row> rows = rows_of(new_visits());
  const std::vector<double> original = trained(shop_training(models::ModelType::DEEPFM)).predict_batch(rows);
  for (const auto& [precision, type] : {std::pair{Precision::BFLOAT16, "BF16"}, {Precision::INT8, "U8"}}) {
    models::ModelFile("model").pack("packed", {.precision = precision});
    EXPECT_THAT(type_in("packed", "factors"), HasSubstr(type));
    EXPECT_THAT(type_in("packed", "weights"), HasSubstr("BF16"));
    EXPECT_THAT(type_in("packed", "hidden_1/weights"), HasSubstr("F32"));
    const models::Predictor predictor = models::Predictor::load("packed");
    const std::vector<double> narrow = predictor.predict_batch(rows);
    EXPECT_THAT(narrow, Pointwise(DoubleNear(0.02), original));
    predictor.file().pack("again");
    EXPECT_THAT(type_in("again", "factors"), HasSubstr(type));
    predictor.file().pack("wide", {.precision = Precision::FLOAT32});
    for (const char* const path : {"again", "wide"})
      EXPECT_EQ(models::Predictor::load(path).predict_batch(rows), narrow);
  }
}

TEST_F(NarrowFiles, PackedTablesAreMappedAndCanBeReadFromTheFile) {
  models::train(shop_training());
  models::ModelFile("model").pack("packed", {.precision = Precision::INT8});
  const models::ModelFile file("packed");
  const models::Model model(file.spec(), file.schema());
  Runtime runtime(model.graph, {.threads = 1});
  file.load_weights(runtime);
  EXPECT_EQ(file.read_row_range(model.find<Table>("factors"), 3, 2).values,
            runtime.read_rows(model.find<Table>("factors"), Ints{3, 4}).values);
  const detail::Store::Reader store(detail::state_of(runtime).store);
  for (const Table& table : {model.find<Table>("factors"), model.find<Table>("weights")})
    EXPECT_THAT(mapping_at(store.view(detail::Access::id(table)).data), testing::EndsWith("/packed")) << table.name();
}

TEST_F(NarrowFiles, ARankingTrainsInBfloat16AndRecommendsInInt8) {
  write_file("loans.csv", loans(320, 1));
  models::train({.data = {"loans.csv"},
                 .schema = {.task = io::Task::RANKING},
                 .dim = 8,
                 .epochs = 6,
                 .threads = 1,
                 .out = "model",
                 .user = "reader",
                 .item = "book",
                 .table_precision = Precision::BFLOAT16});
  models::ModelFile("model").pack("packed", {.precision = Precision::INT8});
  const models::Predictor predictor = models::Predictor::load("packed");
  for (int shelf = 0; shelf < kShelves; ++shelf) {
    const std::vector<models::Recommendation> books = predictor.recommend('r' + std::to_string(shelf), {.top = 5});
    ASSERT_EQ(books.size(), 5);
    for (const models::Recommendation& book : books) EXPECT_EQ(std::stoi(book.item) % kShelves, shelf);
  }
}

// The fixtures are never made again. They came from made-up rows, by
//   lacuna train shop.csv --label bought --model fm --dim 6 --table-precision bfloat16 ... --out bfloat16.safetensors
//   lacuna pack bfloat16.safetensors --precision int8 --out int8.safetensors
// and the numbers from their tensors, by Python.
TEST_F(NarrowFiles, StoredModelsStillGiveTheirNumbers) {
  const auto predictions = [](const std::string& name) {
    const models::Predictor predictor = models::Predictor::load(LACUNA_MODEL_FIXTURES "/" + name + ".safetensors");
    return predictor.predict_lines(predictor.layout("color,size"), "red,s\ngreen,l\nblue,l\n");
  };
  EXPECT_THAT(predictions("bfloat16"), Pointwise(DoubleNear(1e-6), {0.7495624, 0.2182037, 0.8744638}));
  EXPECT_THAT(predictions("int8"), Pointwise(DoubleNear(1e-6), {0.7502312, 0.2167139, 0.8750472}));
}

}  // namespace
}  // namespace lacuna::test
