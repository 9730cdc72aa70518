// Loads the checkpoints in stored/, one for each optimizer and one with a schema, and trains on. `checkpoints save`
// made them.
#include <lacuna/io/checkpoint.h>
#include <lacuna/io/dataset.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>
#include <lacuna/optim/optimizers.h>

#include <utility>

#include "print.h"

using namespace lacuna;

namespace {

void with_optimizer(const std::string& name, optim::Optimizer optimizer, bool saves) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.table("table", 6, 3, init::normal(0.5));
  const Dense output = dense("layer", dropout(lookup(table, ids), 0.25), 2);
  const Update update = optimizer.minimize(mean(square(output - 1)));
  Runtime runtime(graph, {.seed = saves ? 3U : 0U});
  const Step train = runtime.compile({}, update);
  const Step predict = runtime.compile({output});
  const std::vector<int64_t> batch{5, 1, 1, 3};
  const std::string path = "stored/" + name + ".checkpoint";
  if (!saves) {
    io::load_checkpoint(runtime, path);
    print(name + " predicts", predict({{ids, batch}}).tensor(output).values);
  }
  for (int i = 0; i < 3; ++i) train({{ids, batch}});
  if (saves) return io::save_checkpoint(runtime, path);
  print(name + " resumes", runtime.read_rows(table).values);
  print("steps", static_cast<double>(runtime.step_count()));
}

void fine_tune() {
  Graph graph;
  const Parameter turned = graph.parameter("turned", {2, 3}, init::zeros());
  Runtime runtime(graph);
  io::load_checkpoint(runtime, "stored/sgd.checkpoint",
                      {.weights_only = true, .stored_as = {{"turned", {.name = "layer/weights", .transposed = true}}}});
  print("turned", runtime.read(turned).values);
}

void with_schema(bool saves) {
  const std::string path = "stored/schema.checkpoint";
  const io::SchemaOptions options{.label = "click",
                                  .task = io::Task::BINARY,
                                  .positive = "yes",
                                  .weight = "shown",
                                  .format = io::Format::CSV,
                                  .header = true,
                                  .columns = {},
                                  .ignore = {"stars"},
                                  .numeric = {"price"},
                                  .categorical = {"user"},
                                  .multi = {"tags"},
                                  .multi_separator = '|',
                                  .cross = true,
                                  .min_count = 2,
                                  .hash_rows = std::nullopt,
                                  .keep_numbers = true,
                                  .threads = 1};
  const io::Dataset data = saves ? io::Dataset({"data/clicks.csv"}, options)
                                 : io::Dataset({"data/later.csv"}, io::load_schema(path),
                                               {.labels = true, .extend = true, .keep_numbers = true, .threads = 1});
  const io::Schema& schema = data.schema();
  Graph graph;
  const Ids ids = graph.ids("ids", {schema.ids_per_example()});
  const Bags bags = graph.bags("bags", {.weighted = true});
  const Dense labels = graph.input("labels");
  const Table table = graph.table("table", schema.table_rows(), 1, init::zeros());
  const Dense sums = sum(lookup(table, ids, {io::kUnseen}), 1) + bag_lookup(table, bags, {.padding_id = io::kUnseen});
  const Dense loss = logistic_loss(sum(sums, 1), labels);
  Runtime runtime(graph);
  const Step step = runtime.compile({loss}, optim::Adagrad().minimize(loss));
  if (!saves) io::load_checkpoint(runtime, schema, path);

  io::Batch batch;
  const auto keep = [](int64_t row) { return row != 3; };
  for (io::Epoch epoch(data.size(), {8, 1, 2, 1, true, keep}); epoch.next();) {
    data.gather(epoch.rows(), batch);
    print("loss", step({{ids, batch.ids}, {bags, batch.bags()}, {labels, batch.labels}}).scalar(loss));
  }
  if (saves) return io::save_checkpoint(runtime, schema, path);
  print("numbers", batch.numbers);
  print("weights", batch.weights);
  const auto [feature, value] = schema.key(schema.row("user", "3"));
  std::cout << feature << ' ' << value << ' ' << schema.positive_label() << '\n';
  print("schema",
        std::vector<int64_t>{schema.table_rows(), schema.numbers_per_example(), schema.has_bags(),
                             schema.task() == io::Task::BINARY, !schema.describe().empty(), !data.notes().empty()});
}

}  // namespace

int main(int argc, char** /*argv*/) {
  const bool saves = argc > 1;
  // By position, so that a field can be added only at the end.
  const AggregationMethod method = AggregationMethod::DEFAULT;
  with_optimizer("sgd", optim::Sgd({0.1, 0.01, 5.0, method}), saves);
  with_optimizer("momentum", optim::Momentum({0.1, 0.8, true, 0.01, 5.0, method}), saves);
  with_optimizer("adagrad", optim::Adagrad({0.1, 0.01, 1e-8, 0.01, 5.0, method}), saves);
  with_optimizer("row_wise_adagrad", optim::RowWiseAdagrad({0.1, 0.01, 1e-8, 0.01, 5.0, method}), saves);
  with_optimizer("adam", optim::Adam({0.05, 0.8, 0.99, 1e-6, true, 0.01, 5.0, method}), saves);
  with_optimizer("lazy_adam", optim::LazyAdam({0.05, 0.8, 0.99, 1e-6, 0.01, 5.0, method}), saves);
  with_optimizer("ftrl", optim::Ftrl({0.1, 0.01, 0.001, 0.01, 0.01, 5.0, method}), saves);
  with_schema(saves);
  if (!saves) fine_tune();
}
