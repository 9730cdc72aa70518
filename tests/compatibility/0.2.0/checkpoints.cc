// Loads the checkpoints in stored/, with their keyed and narrow tables, deltas, user data and schemas, and trains on.
// `checkpoints save` made them. Then it runs the layers that the release added.
#include <lacuna/lacuna.h>

#include "../0.1.0/print.h"

using namespace lacuna;

namespace {

using Keys = std::vector<int64_t>;

void with_keys_and_deltas(bool saves) {
  Graph graph;
  const Ids keys = graph.ids("keys"), rows = graph.ids("rows");
  const Table keyed = graph.keyed_table("keyed", 2, init::normal(0.5),
                                        {.admit_after = 2, .forget_after = 6, .max_rows = 5, .max_waiting = 3});
  const Table fixed = graph.table("fixed", 9, 2, init::normal(0.5));
  const Dense output = nn::batch_norm("norm", lookup(keyed, keys) + lookup(fixed, rows), {.decay = 0.8});
  const Dense loss = mean(square(nn::silu(output) - 1));
  optim::Adagrad optimizer({.learning_rate = 0.1, .initial_accumulator = 0.1});
  const Update update = optimizer.minimize(loss);
  const Update without_keys = optimizer.apply_gradients(optimizer.compute_gradients(loss, {fixed}));
  Runtime runtime(graph, {.seed = 3});
  const Step train = runtime.compile({}, update), predict = runtime.compile({output});
  const auto run_day = [&](int64_t day) {
    for (int64_t i = 2 * day; i < 2 * day + 2; ++i)
      train({{keys, Keys{-7, int64_t{1} << 60, 10 + day, 20 + i / 3, 100 + i}}, {rows, Keys{0, 1, day, day, 8}}});
  };
  const auto show = [&] {
    print("keys", runtime.keys(keyed));
    print("rows", runtime.read_rows(keyed).values);
    print("predicts", predict({{keys, Keys{-7, 11, 5}}, {rows, Keys{0, 2, 7}}}).tensor(output).values);
  };
  if (saves) {
    run_day(0);
    runtime.compile({}, without_keys)({{keys, Keys{-7, 10}}, {rows, Keys{3, 4}}});
    io::save_checkpoint(runtime, "stored/keyed.checkpoint");
  } else {
    io::load_checkpoint(runtime, "stored/keyed.checkpoint");
  }
  for (const int day : {1, 2}) {
    const std::string delta = "stored/keyed.day_" + std::to_string(day);
    show();
    if (saves) run_day(day);
    saves ? io::save_delta(runtime, delta) : io::load_delta(runtime, delta);
  }
  show();
  run_day(3);
  runtime.write_rows(keyed, Keys{42}, std::vector<float>{1, 2});
  show();
  print("counts", Keys{runtime.row_count(keyed), runtime.step_count()});
}

void with_narrow_tables(bool saves) {
  const std::string path = "stored/narrow.checkpoint";
  Graph graph;
  const Table half = graph.table("half", 3, 2, init::normal(0.5), {.precision = Table::Precision::BFLOAT16});
  const Table bytes =
      graph.table("bytes", 2, 6, init::normal(0.5), {.trainable = false, .precision = Table::Precision::INT8});
  const Table words = graph.table("__words", saves ? 2 : 3, 2, saves ? init::normal(0.5) : init::constant(7));
  Runtime runtime(graph);
  if (saves)
    return io::save_checkpoint(runtime, path,
                               {.metadata = {{"corpus", "news"}}, .vocabularies = {{"words", {"a", "bc"}}}});
  const io::UserData saved = io::load_user_data(path);
  std::cout << saved.metadata.at("corpus") << ' ' << saved.vocabularies.at("words").at(1) << '\n';
  io::load_checkpoint(runtime, path, {.grow_tables = true});
  for (const Table& table : {half, bytes, words}) print("narrow", runtime.read_rows(table).values);
}

void with_schema(const std::string& name, const io::SchemaOptions& options, bool saves) {
  const std::string path = "stored/" + name + ".checkpoint";
  const io::Dataset fresh({"data/histories.csv"}, options);
  const io::Dataset data = saves ? fresh : io::Dataset({"data/histories.csv"}, io::load_schema(path));
  const io::Schema& schema = data.schema();
  Graph graph;
  const Ids ids = graph.ids("ids", {schema.ids_per_example()});
  const Bags bags = graph.bags("bags", {.weighted = true});
  const Table table = graph.table("table", schema.table_rows(), 1, init::normal(0.5));
  const Dense sums = sum(lookup(table, ids, {.padding_id = io::kUnseen}), 1) +
                     sum(lookup(table, last_ids(bags, 2), {.padding_id = -1}), 1);
  Runtime runtime(graph);
  if (saves) return io::save_checkpoint(runtime, schema, path, {.metadata = {{"name", name}}});
  io::load_checkpoint(runtime, schema, path);
  io::Batch batch;
  data.gather(Keys{1, 3, 5}, batch);
  print(name, runtime.compile({sums})({{ids, batch.ids}, {bags, batch.bags_of("history")}}).tensor(sums).values);
  print("first label", batch.labels);
  for (const std::vector<float>& labels : batch.more_labels) print("more labels", labels);
  for (const io::Schema& one : {schema, fresh.schema()}) {
    print("schema", Keys{one.row("item", "3") == one.row("history", "3"), std::ssize(one.separate_bags()),
                         std::ssize(one.more_labels()), one.is_hashed(), one.is_keyed()});
  }
}

void run_layers() {
  Graph graph;
  const Dense x = graph.input("x", {3});
  const Bags seen = graph.bags("seen");
  const Table items = graph.table("items", 3, 3, init::values({1, 0, 0, 0, 2, 0, 1, 1, 1}));
  const TopK best = nn::top_k(x, items, 2, {.exclude = seen});
  const Ids positives = graph.ids("positives", {2});
  // The positives leave one id to draw.
  const Ids negatives = NegativeSampler(std::vector<int64_t>{1, 1, 1}).sample(positives, 2);
  const std::vector<Value> outputs{nn::gelu(x),
                                   nn::abs(x),
                                   nn::clip(x, -1, 1),
                                   nn::norm(x),
                                   nn::log_sigmoid(x),
                                   nn::log_softmax(x),
                                   nn::softmax_cross_entropy(x, nn::softmax(-x)),
                                   best.values};
  const std::vector<float> values{-2, 0.5, 3, 1, 0, -1.5};
  const Keys ids{2}, offsets{0, 1, 1};
  Runtime runtime(graph, {.bfloat16_products = true});
  const auto run = [&](const Value& fetch) { return runtime.compile({fetch})({{x, values}, {seen, {ids, offsets}}}); };
  for (const Value& output : outputs) print("layer", run(output).tensor(output.as<Dense>()).values);
  print("best", run(best.indices).tensor(best.indices).values);
  print("negatives", runtime.compile({negatives})({{positives, Keys{0, 1, 2, 0}}}).tensor(negatives).values);
}

}  // namespace

int main(int argc, char** /*argv*/) {
  const bool saves = argc > 1;
  with_keys_and_deltas(saves);
  with_narrow_tables(saves);
  with_schema("labels",
              {.label = "clicked",
               .multi = {"history", "tags"},
               .guess_by_value = true,
               .more_labels = {{.label = "seconds", .task = io::Task::REGRESSION},
                               {.label = "kind", .task = io::Task::MULTICLASS}},
               .separate_bags = true,
               .shared_vocabularies = {{"item", "history"}}},
              saves);
  with_schema("no_label",
              {.task = io::Task::NONE,
               .columns = {"item", "history"},
               .multi = {"history"},
               .guess_by_value = true,
               .ids = {"item"},
               .separate_bags = true},
              saves);
  run_layers();
}
