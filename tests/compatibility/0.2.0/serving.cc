// Serves the models that `commands save` left in stored/, and trains from C++. `serving save` made the unfinished runs.
#include <lacuna/io/interrupt.h>
#include <lacuna/models/drawing.h>
#include <lacuna/models/embeddings.h>
#include <lacuna/models/predictor.h>
#include <lacuna/models/training.h>

#include <filesystem>

#include "../0.1.0/print.h"

using namespace lacuna;
using models::Predictor;

namespace {

models::TrainOptions on_amounts(std::optional<int64_t> epochs, const std::string& out) {
  return {.data = {"data/amounts.csv"},
          .schema = {.label = "paid", .guess_by_value = true},
          .model = models::ModelType::FM,
          .dim = 2,
          .optimizer = models::OptimizerType::ADAGRAD,
          .learning_rate = 0.2,
          .epochs = epochs,
          .batch_size = 64,
          .out = out};
}

/// Stops the run in the middle of an epoch.
void interrupt(const models::TrainOptions& options) try {
  bool is_time = false;
  models::train(options,
                {.on_progress = [&](const models::Progress& now) { is_time = now.epoch > 1 && now.rows_done > 30; },
                 .stop_reason = [&] { return is_time ? std::optional<std::string>("SIGINT") : std::nullopt; }});
} catch (const models::RunError&) {
  print("finished", models::ModelFile(options.out).is_finished());
}

void print_best(const std::vector<models::Recommendation>& best) {
  for (const auto& [item, score] : best) print(item, score);
}

void serve_rows() {
  const Predictor predictor = Predictor::load("stored/int8.packed");
  print("one", predictor.predict({{"user", 3}, {"item", "a"}, {"price", 3.5}, {"tags", "red;eco"}}));
  const std::vector<models::Row> rows{{{"USER", "2"}, {"item", "c"}, {"price", ""}, {"tags", ""}}};
  print("batch", predictor.predict_batch(rows));
  const models::LineLayout layout = predictor.layout("tags,price,item,user");
  print("lines", predictor.predict_lines(layout, "red,3.5,a,3\nnew;eco,,b,77\n"));
  std::vector<double> all;
  const io::InterruptCheck check([] {});
  predictor.predict_files({"data/later.csv"},
                          [&](std::span<const double> more) { all.insert(all.end(), more.begin(), more.end()); },
                          {.threads = 2});
  print("files", all);
  const models::Scores scores = predictor.evaluate({"data/clicks.csv"}, "item");
  print("scores", std::vector{scores.loss, scores.auc.value(), scores.group_auc.value()});
  std::cout << predictor.schema().label() << ' ' << predictor.schema().positive_label() << ' '
            << predictor.file().spec().dim << ' ' << predictor.file().is_packed() << ' ' << layout.has_header() << '\n';

  const Predictor classes = Predictor::load("stored/multiclass.model");
  for (const std::string& name : classes.schema().classes()) std::cout << name << ' ';
  print("classes", classes.predict_batch(std::vector<models::Row>{{{"user", 1}, {"age", 40}}}));
  print("fields", Predictor::load("stored/libffm.model").predict({{"0:1", 1}, {"1:5", 300}, {"2:20", 0.5}}));
}

void serve_deltas() {
  const models::Row row{{"user", 4}, {"item", "a"}, {"price", 3.5}, {"age", 30}, {"tags", "red|eco"}};
  const Predictor packed = Predictor::load("stored/stream.packed");
  for (const std::string delta : {"stored/stream.model.delta-1", "stored/stream.model.delta-2"}) {
    print("before a delta", packed.predict(row));
    packed.apply_delta(delta);
  }
  const Predictor whole = Predictor::load("stored/stream.model");
  print("after both", std::vector{packed.predict(row), whole.predict(row)});
  print("more deltas", std::filesystem::exists(whole.next_delta()));
}

void recommend() {
  const Predictor predictor = Predictor::load("stored/ranking.model", {.items = {"data/new_items.csv"}});
  print_best(predictor.recommend("u1", {.top = 3, .exclude = {"15", "16"}}));
  print_best(predictor.similar_items("10", {.among = {"11", "30"}}));
  predictor.recommend_each(
      {.ids = {"u2"}, .top = 1},
      [](std::string_view user, std::span<const models::Recommendation> best) { print(user, best[0].score); });
  print("user", predictor.user_vector("u0"));
  print("item", predictor.item_vector("31"));
}

void train_and_pack() {
  interrupt(on_amounts(3, "stopped"));
  const models::Report report = models::train({.data = {"data/amounts.csv"}, .out = "model", .resume = "stopped"},
                                              {.on_message = [](const models::Message&) {}});
  models::ModelFile("model").pack("packed", {.precision = Table::Precision::BFLOAT16});
  const models::Scores scores = models::evaluate({.model = "packed", .data = {"data/amounts.csv"}});
  print("trained", std::vector<int64_t>{report.epochs, report.train->examples, scores.auc.value() > 0.7});
  print("drawn", models::draw({.training = {.resume = "model"}}).starts_with("digraph"));
  try {
    models::train(on_amounts(-1, "refused"));
  } catch (const models::OptionError&) {
    std::cout << "refused\n";
  }
  const models::Embeddings rows("stored/guessed.model", {.table = "factors", .column = "item"});
  print(rows.key(0).value, rows.read(0, rows.size()));
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): an exception fails the test.
int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    interrupt(on_amounts(3, "stored/unfinished.model"));
    interrupt(on_amounts(std::nullopt, "stored/trial.model"));
    return 0;
  }
  serve_rows();
  serve_deltas();
  recommend();
  train_and_pack();
}
