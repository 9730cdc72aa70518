// A click model that attends to what the user saw before. It trains on four rows in five, and tests on the others.
//
//   attention [FILE.csv]      with the columns clicked, item and history, as in the row 1,40,12|7|31
#include <lacuna/lacuna.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <vector>

using namespace lacuna;

namespace {

io::Dataset read_log(const std::string& path) {
  return {{path},
          {.label = "clicked",
           .columns = {"item", "history"},
           .multi = {"history"},
           .min_count = 2,
           .separate_bags = true,
           .shared_vocabularies = {{"item", "history"}}}};
}

/// There are 60 items of 10 kinds. A user mostly clicks an item if the history has one of its kind.
io::Dataset generated_log() {
  const std::string path = std::filesystem::temp_directory_path() / ("history_" + std::to_string(getpid()) + ".csv");
  std::mt19937 random(1);
  std::ofstream file(path);
  file << "item,history,clicked\n";
  for (int row = 0; row < 30'000; ++row) {
    const auto item = random() % 60;
    bool has_seen_kind = false;
    file << item << ',';
    for (auto left = 4 + random() % 5; left > 0; --left) {
      const auto seen = random() % 60;
      has_seen_kind = has_seen_kind || seen % 10 == item % 10;
      file << seen << (left > 1 ? '|' : ',');
    }
    file << (has_seen_kind != (random() % 20 == 0)) << '\n';
  }
  file.close();
  io::Dataset data = read_log(path);
  std::filesystem::remove(path);
  return data;
}

bool is_test_row(int64_t row) { return row % 5 == 4; }

}  // namespace

int main(int argc, char** argv) try {
  const io::Dataset data = argc > 1 ? read_log(argv[1]) : generated_log();
  for (const std::string& note : data.notes()) std::cerr << note << '\n';

  Graph graph;
  Ids item = graph.ids("item");
  Bags history = graph.bags("history", {.weighted = true});
  Dense clicked = graph.input("clicked");
  Table items = graph.table("items", data.schema().table_rows(), 16, init::normal(0.1));

  Ids recent = last_ids(history, 30);
  Dense seen = lookup(items, recent, {.padding_id = io::kUnseen});
  Dense target = lookup(items, item, {.padding_id = io::kUnseen});
  Dense query = broadcast_to(expand_dims(target, 1), seen.shape());
  Dense hidden = dense("hidden", concat({seen, query, seen * query}, -1), 32, {.activation = Activation::RELU});
  Dense weights = softmax(squeeze(dense("score", hidden, 1), -1), {.mask = not_equal(recent, io::kUnseen)});
  Dense interest = sum(expand_dims(weights, -1) * seen, 1);
  Dense top = dense("top", concat({interest, target, interest * target}, 1), 32, {.activation = Activation::RELU});
  Dense logits = squeeze(dense("output", top, 1), 1);

  Runtime runtime(graph, {.seed = 1});
  Step train = runtime.compile({}, optim::LazyAdam({.learning_rate = 0.01}).minimize(logistic_loss(logits, clicked)));
  io::Batch batch;
  for (int pass = 0; pass < 5; ++pass) {
    for (io::Epoch epoch(data.size(), {.batch_size = 128, .epoch = pass, .keep = std::not_fn(is_test_row)});
         epoch.next();) {
      data.gather(epoch.rows(), batch);
      train({{item, batch.ids}, {history, batch.bags_of("history")}, {clicked, batch.labels}});
    }
  }

  Step predict = runtime.compile({logits});
  std::vector<float> scores, labels;
  for (io::Epoch epoch(data.size(), {.shuffle = false, .keep = is_test_row}); epoch.next();) {
    data.gather(epoch.rows(), batch);
    const Tensor<float> out = predict({{item, batch.ids}, {history, batch.bags_of("history")}}).tensor(logits);
    scores.insert(scores.end(), out.values.begin(), out.values.end());
    labels.insert(labels.end(), batch.labels.begin(), batch.labels.end());
  }
  std::cout << data.schema().describe() << "auc " << metrics::auc(scores, labels) << " on the test rows\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
