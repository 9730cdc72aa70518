// A click model in the style of DLRM: a vector for each column, one more from the numbers, the dot products of all
// pairs, and a perceptron on top. It trains on four rows in five, tests on the others, and draws itself.
//
//   dlrm [FILE.csv LABEL [NUMERIC_COLUMN...]]      alone or under mpirun
#include <lacuna/lacuna.h>

#include <iostream>
#include <vector>

#include "click_log.h"

using namespace lacuna;

namespace {

constexpr int64_t kWidth = 16;

Dense perceptron(const std::string& name, Dense x, const std::vector<int64_t>& units) {
  const NameScope scope(x.graph(), name);
  for (size_t i = 0; i < units.size(); ++i)
    x = dense("layer_" + std::to_string(i + 1), x, units[i], {Activation::RELU});
  return x;
}

/// Amounts have long tails, and a missing one is NaN.
Dense tamed(Dense numbers) {
  const NameScope scope(numbers.graph(), "tame");
  Dense x = where(equal(numbers, numbers), numbers, 0);
  return log(1 + relu(x)) - log(1 + relu(-x));
}

/// [batch, fields, width] to [batch, fields * fields].
Dense interactions(Dense fields) {
  const NameScope scope(fields.graph(), "interactions");
  return reshape(matmul(fields, fields, {.transpose_b = true}), {Dim::batch(), -1});
}

bool is_test_row(int64_t row) { return row % 5 == 4; }

}  // namespace

int main(int argc, char** argv) try {
  const distributed::World world;
  const io::Dataset data = read_clicks(argc, argv);
  const io::Schema& schema = data.schema();

  Graph graph;
  Ids ids = graph.ids("ids", {schema.ids_per_example()});
  Dense numbers = graph.input("numbers", {schema.numbers_per_example()});
  Dense clicked = graph.input("clicked");
  Table table = graph.table("embeddings", schema.table_rows(), kWidth, init::normal(0.05));

  Dense bottom = perceptron("bottom", tamed(numbers), {32, kWidth});
  Dense fields = concat({expand_dims(bottom, 1), lookup(table, ids, {.padding_id = io::kUnseen})}, 1);
  Dense top = perceptron("top", concat({bottom, interactions(fields)}, 1), {64, 32});
  Dense logits = squeeze(dense("output", top, 1), 1);
  Dense loss = logistic_loss(logits, clicked);

  Runtime runtime(graph, {.seed = 1});
  runtime.use(distributed::allreduce(world));
  Step train = runtime.compile({}, optim::Adagrad({.learning_rate = 0.03}).minimize(loss));
  io::Batch batch;
  for (int pass = 0; pass < 2; ++pass) {
    for (io::Epoch epoch(data.size(), {.batch_size = 128, .epoch = pass, .keep = std::not_fn(is_test_row)});
         epoch.next();) {
      data.gather(epoch.rows(), batch);
      train({{ids, batch.ids}, {numbers, batch.numbers}, {clicked, batch.labels}});
    }
  }
  if (world.rank() != 0) return 0;

  Step predict = runtime.compile({logits});
  std::vector<float> scores, labels;
  for (io::Epoch epoch(data.size(), {.shuffle = false, .keep = is_test_row}); epoch.next();) {
    data.gather(epoch.rows(), batch);
    const Tensor<float> out = predict({{ids, batch.ids}, {numbers, batch.numbers}}).tensor(logits);
    scores.insert(scores.end(), out.values.begin(), out.values.end());
    labels.insert(labels.end(), batch.labels.begin(), batch.labels.end());
  }
  io::save_picture(train.graph(), "dlrm.svg", {.collapse = {"*"}});
  std::cout << schema.describe() << "auc " << metrics::auc(scores, labels) << " on the test rows\ndrew dlrm.svg\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
