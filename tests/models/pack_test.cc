#include <lacuna/models/model_file.h>

#include <string>
#include <thread>
#include <vector>

#include "io/checkpoint/archive.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

using Packing = InScratchFolder;

models::Predictor packed(const std::string& model = "model", const std::string& out = "packed") {
  models::ModelFile(model).pack(out);
  return models::Predictor::load(out);
}

TEST_F(Packing, ChangesNoPrediction) {
  const std::vector<Visit> visits = new_visits();
  for (const models::TrainOptions& options : shop_trainings()) {
    const models::Predictor plain = trained(options);
    const models::Predictor predictor = packed();
    EXPECT_FALSE(plain.file().is_packed());
    EXPECT_TRUE(predictor.file().is_packed());
    EXPECT_EQ(predictor.predict_batch(rows_of(visits)), plain.predict_batch(rows_of(visits))) << plain.describe();
    packed("packed", "twice");
    EXPECT_TRUE(read_file("twice") == read_file("packed"));
  }
}

TEST_F(Packing, TakesLibsvmAndAColumnWithNoValues) {
  write_file("t.svm", "100 1:1 2:0.5\n900 2:2 7:1\n");
  write_file("t.csv", "y,a,b\n1,p,\n0,q,\n");
  for (const models::TrainOptions& options :
       {models::TrainOptions{.data = {"t.svm"}, .schema = {.task = io::Task::REGRESSION}, .out = "model"},
        models::TrainOptions{.data = {"t.csv"}, .schema = {.label = "y", .multi = {"b"}}, .out = "model"}}) {
    const std::vector<double> expected = predictions_for_files(trained(options), options.data);
    EXPECT_EQ(predictions_for_files(packed(), options.data), expected);
  }
}

TEST_F(Packing, KeepsTheFieldsThatRequestsMustName) {
  write_file("t.ffm", "1 0:1:1 1:2:0.5\n0 0:2:0.5 1:1:1\n");
  const std::vector<double> expected = predictions_for_files(
      trained({.data = {"t.ffm"}, .model = models::ModelType::DEEPFM, .epochs = 5, .out = "model"}), {"t.ffm"});
  EXPECT_NE(expected[0], expected[1]);
  const models::Predictor predictor = packed();
  EXPECT_NEAR(predictor.predict({{"1:2", 0.5}, {"0:1", 1}}), expected[0], 1e-6);
  EXPECT_NEAR(predictor.predict({{"0:2", 0.5}, {"1:1", 1}}), expected[1], 1e-6);
  EXPECT_ERROR(predictor.predict({{"2", 0.5}}), "is not field:index");
}

TEST_F(Packing, KeepsNoOptimizerStateSoTrainingCannotGoOn) {
  models::TrainOptions options = shop_training();
  options.optimizer = models::OptimizerType::ADAM;
  models::train(options);
  packed();
  const auto variables = [](const std::string& path) {
    std::set<std::string> names = io::Archive(path).tensor_names();
    std::erase_if(names, [](const std::string& name) { return name.starts_with("__lacuna__/"); });
    return names;
  };
  EXPECT_GT(variables("model").size(), 5);
  EXPECT_THAT(variables("packed"), ElementsAre("bias", "factors", "unknown/factors", "unknown/weights", "weights"));
  EXPECT_THAT(error_of<models::RunError>([] { models::train({.data = {"shop.csv"}, .resume = "packed"}); }),
              HasSubstr("packed: it is packed for serving"));
}

TEST_F(Packing, AFlippedBitInAnyTensorIsRefusedByName) {
  models::TrainOptions options = shop_training(models::ModelType::DEEPFM);
  options.schema.cross = true;
  models::train(options);
  packed();
  for (const std::string path : {"model", "packed"}) {
    for (const auto& [name, tensor] : io::read_safetensors_header(io::InputFile(path)).tensors) {
      if (tensor.size == 0) continue;
      for (const uint64_t at : {tensor.offset, tensor.offset + tensor.size - 1}) {
        std::string bytes = read_file(path);
        bytes[at] ^= 1;
        write_file("damaged", bytes);
        const auto refusal = AllOf(HasSubstr("damaged: the file is corrupted"), HasSubstr('"' + name + '"'));
        EXPECT_THAT(error_of([] { models::Predictor::load("damaged"); }), refusal) << path;
        EXPECT_THAT(error_of([] { models::ModelFile("damaged").pack("repacked"); }), refusal) << path;
      }
    }
  }
  EXPECT_FALSE(std::filesystem::exists("repacked"));
}

TEST_F(Packing, ALoadedModelOutlivesItsFile) {
  const std::vector<Visit> visits = new_visits();
  const std::vector<double> expected = trained(shop_training()).predict_batch(rows_of(visits));
  const models::Predictor predictor = packed();
  models::train(shop_training(models::ModelType::LINEAR));
  packed();
  std::filesystem::remove("packed");
  EXPECT_EQ(predictor.predict_batch(rows_of(visits)), expected);
}

TEST_F(Packing, EachLoadHasWeightsOfItsOwnOnAnyThread) {
  models::train(shop_training());
  const models::Predictor predictor = packed();
  const std::vector<models::Row> rows = rows_of(shop_visits(3, 2));
  const std::vector<double> expected = predictor.predict_batch(rows);
  const models::ModelFile file("packed");
  const auto load_and_change = [](const models::ModelFile& from) {
    const models::Model model(from.spec(), from.schema());
    Runtime runtime(model.graph, {.threads = 1});
    from.load_weights(runtime);
    EXPECT_NE(runtime.read(model.find<Parameter>("bias")).values[0], 5);
    runtime.write(model.find<Parameter>("bias"), Floats{5});
  };
  load_and_change(predictor.file());
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) thread = std::jthread(load_and_change, file);
  threads.clear();
  EXPECT_EQ(predictor.predict_batch(rows), expected);
  predictor.file().pack("again");
  EXPECT_TRUE(read_file("again") == read_file("packed"));
}

TEST_F(Packing, OverwritesNeitherTheModelNorADataFile) {
  models::train(shop_training());
  EXPECT_THAT(error_of<models::OptionError>([] { packed("model", "./model"); }),
              HasSubstr("would overwrite the model"));
  EXPECT_THAT(error_of<models::OptionError>([] { packed("model", "shop.csv"); }), HasSubstr("looks like a data file"));
}

// A packed file must open for ever, so the fixture is never made again. It came from made-up rows, by
//   lacuna train shop.csv --label bought --multi tags --cross --model fm --dim 2 --epochs 5 --out model
//   lacuna pack model --out packed.safetensors
// and the numbers from its tensors, by Python.
TEST_F(Packing, AStoredPackedModelStillGivesItsNumbers) {
  const models::Predictor predictor = models::Predictor::load(LACUNA_MODEL_FIXTURES "/packed.safetensors");
  EXPECT_THAT(predictor.predict_lines(predictor.layout("color,price,tags"),
                                      "red,1.5,new\na rather long name,8.5,gift|sale\n,,eco\nmauve,4.5,rare|new\n"),
              testing::Pointwise(testing::DoubleNear(1e-6), {0.4680080, 0.2184306, 0.2000977, 0.2280316}));
}

}  // namespace
}  // namespace lacuna::test
