// Timed saves and deltas in a run with epochs.
#include <lacuna/models/embeddings.h>
#include <lacuna/models/training.h>

#include <thread>

#include "tests/models/library.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

class EpochCheckpoints : public InScratchFolder {
 protected:
  static std::vector<double> answers(const std::string& model) {
    return models::Predictor::load(model).predict_batch(rows_of(new_visits()));
  }
};

TEST_F(EpochCheckpoints, AChainOfDeltasIsTheModelOfOneSaveAndGoesOnWithNewValues) {
  models::TrainOptions options = shop_training();
  models::train(options);
  options.out = "chain";
  options.checkpoint_every = 12;
  options.deltas = true;
  models::train(options);
  EXPECT_THAT(files_here(), ElementsAre("chain", "chain.delta-1", "chain.delta-2", "model", "shop.csv"));
  EXPECT_EQ(answers("chain"), answers("model"));
  models::ModelFile("chain").pack("packed");
  EXPECT_EQ(answers("packed"), answers("model"));

  const models::Embeddings of_chain("chain", {.column = "color"}), of_model("model", {.column = "color"});
  EXPECT_EQ(of_chain.read(1, 3), of_model.read(1, 3));
  EXPECT_EQ(of_chain.key(2).value, of_model.key(2).value);
  std::filesystem::copy_file("chain", "served");
  const models::Predictor serving = models::Predictor::load("served");
  for (const char* delta : {"chain.delta-1", "chain.delta-2"}) serving.apply_delta(delta);
  EXPECT_EQ(serving.predict_batch(rows_of(new_visits())), answers("model"));

  write_file("next.csv", kShopHeader + lines_of(new_visits()));
  models::train({.data = {"next.csv"}, .out = "model", .resume = "model"});
  models::train({.data = {"next.csv"}, .out = "chain", .resume = "chain", .deltas = true});
  EXPECT_TRUE(read_file("chain") == read_file("model"));
  EXPECT_FALSE(std::filesystem::exists("chain.delta-1"));
}

TEST_F(EpochCheckpoints, TheTrialsDeltasAreNoPartOfTheFinalModelAndThoseBesideAnotherModelGo) {
  models::TrainOptions options = shop_training();
  options.epochs.reset();
  models::train(options);
  const std::string plain = read_file("model");
  options.checkpoint_every = 3;
  options.deltas = true;
  bool had_deltas = false;
  models::train(options, {.on_progress = [&](const models::Progress& /*progress*/) {
                  had_deltas |= std::filesystem::exists("model.unfinished.delta-2");
                }});
  EXPECT_TRUE(had_deltas);
  EXPECT_THAT(files_here(), ElementsAre("model", "shop.csv"));
  EXPECT_TRUE(read_file("model") == plain);
  options.out = "chain";
  models::train(options);
  EXPECT_EQ(answers("chain"), answers("model"));
}

TEST_F(EpochCheckpoints, ARankingGoesOnFromItsTimedSaves) {
  write_file("loans.csv", loans(400, 1));
  models::TrainOptions options{.data = {"loans.csv"},
                               .schema = {.task = io::Task::RANKING},
                               .epochs = 2,
                               .out = "model",
                               .user = "reader",
                               .item = "book"};
  models::train(options);
  options.out = "timed";
  options.checkpoint_seconds = 1e-9;
  options.deltas = true;
  models::train(options, {.on_progress = [](const models::Progress& progress) {
                  if (progress.epoch != 2 || progress.rows_done > 0) return;
                  while (!std::filesystem::exists("timed")) std::this_thread::yield();
                  models::ModelFile("timed").save("halfway");
                }});
  EXPECT_FALSE(models::ModelFile("halfway").is_finished());
  models::train({.data = options.data, .out = "halfway", .resume = "halfway"});
  EXPECT_TRUE(read_file("halfway") == read_file("model"));
}

}  // namespace
}  // namespace lacuna::test
