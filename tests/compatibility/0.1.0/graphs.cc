// Every op, option and accessor for one process, through the headers that declare them.
#include <lacuna/autodiff/gradient_check.h>
#include <lacuna/autodiff/gradients.h>
#include <lacuna/graph/error.h>
#include <lacuna/graph/graph.h>
#include <lacuna/graph/init.h>
#include <lacuna/graph/op.h>
#include <lacuna/graph/picture/picture.h>
#include <lacuna/graph/profile/profile.h>
#include <lacuna/graph/runtime/runtime.h>
#include <lacuna/graph/tensor.h>
#include <lacuna/graph/type.h>
#include <lacuna/io/picture.h>
#include <lacuna/io/trace.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/sampling.h>
#include <lacuna/ops/shape.h>
#include <lacuna/optim/metrics.h>
#include <lacuna/optim/optimizers.h>
#include <lacuna/optim/schedule.h>

#include <filesystem>
#include <limits>

#include "print.h"

using namespace lacuna;

namespace {

using Floats = std::vector<float>;
using Ints = std::vector<int64_t>;

struct Cube final : Op {
  std::string_view name() const override { return "cube"; }
  std::string attributes() const override { return "power=3"; }
  Type infer(Inference& in) const override {
    if (in.input_count() != 1 || in.type(0).kind != Kind::DENSE) in.fail("it takes one Dense");
    return in.dense(0);
  }
  void run(Kernel& kernel) const override {
    kernel.map([](float x) { return x * x * x; });
  }
  void gradient(Backward& back) const override {
    if (back.needs(back.input_count() - 1)) back.add(0, back.output_gradient() * 3 * back.output() / back.input(0));
  }
  bool is_random() const override { return false; }
  bool separates_examples(Inference& /*in*/) const override { return true; }
  bool equals(const Op& /*other*/) const override { return true; }
};

/// In training, adds 1 to about half of the ids.
struct Jitter final : Op {
  std::string_view name() const override { return "jitter"; }
  Type infer(Inference& in) const override { return Type::ids(in.ids(0).shape); }
  void run(Kernel& kernel) const override {
    const TensorView<const int64_t> ids = kernel.input_ids(0);
    if (ids.shape.size() != 1) kernel.fail("it takes a vector");
    kernel.parallel_for(std::ssize(ids.values), 2, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        kernel.output_ids().values[i] = ids.values[i] + (kernel.training() && kernel.uniform(i) < 0.5 ? 1 : 0);
    });
  }
};

struct Inputs {
  Graph graph;
  Dense x = graph.input("x", {3});
  Dense label = graph.input("label");
  Dense factor = graph.shared_input("factor");
  Ids id = graph.ids("id");
  Ids recent = graph.ids("recent", {Dim::symbol("length")});
  Ids picks = graph.shared_ids("picks", {2});
  Bags words = graph.bags("words", {.weighted = true});
  Table table = graph.table("table", 5, 3, init::normal(0.5));
  Parameter matrix = graph.parameter("matrix", {3, 3}, init::glorot_uniform());
  Parameter bias = graph.parameter("bias", {3}, init::uniform(-1, 1));
  Parameter gain = graph.parameter("gain", {3}, init::values({1, 2, 3}), {.trainable = false});

  Ints word_ids{0, 4, 2}, offsets{0, 1, 3};
  Floats word_weights{1, 0.5, 2};
  std::vector<Feed> feeds{{x, Floats{0.3F, -1.2F, 2, 1.5F, 0.7F, -0.4F}},
                          {label, Floats{1, 0}, {2}},
                          {factor, Floats{2}},
                          {id, Ints{2, 0}},
                          {recent, Ints{1, -1, 3, 4}, {2, 2}},
                          {picks, Ints{4, 1}},
                          {words, BagsView{word_ids, offsets, word_weights}}};
};

std::vector<Dense> every_op(Inputs& in) {
  const Dense x = in.x;
  const Dense row = lookup(in.table, in.id);
  const Dense score = dot(x, row);
  const IndexedSlices slices = indexed_slices(in.id, x);
  const NegativeSampler sampler({5, 1, 0, 3, 2}, {.power = 0.5});
  const NameScope scope(in.graph, "ops");
  return {-x + 1 - x * row / 2,
          add_n({x, row, x}),
          less(x, row) + 2 * greater(x, 0) + 4 * equal(x, 2),
          equal(in.id, in.id) + equal(in.id, 2) + not_equal(in.id, 2),
          where(greater(x, 0), maximum(x, row), minimum(x, -1)),
          relu(x) + sigmoid(x) + tanh(x) + softplus(x),
          exp(x) + log(square(x)) + sqrt(square(stop_gradient(x))),
          sum(x) + mean(x) + reduce_max(x) * in.factor,
          sum(x, 0) + mean(x, 1, {.keep_axis = true}) + reduce_max(x, -1, {true}),
          matmul(x, in.matrix, {.transpose_a = false, .transpose_b = true}),
          top_k(x, 2).values + lookup(in.graph.table("ones", 3, 2, init::constant(1)), squeeze(top_k(x, 1).indices, 1)),
          reshape(transpose(x), {-1}),
          transpose(broadcast_to(expand_dims(x, 1), {Dim::batch(), 2, 3}), {0, 2, 1}),
          concat({slice(x, 1, -2, 2), expand_dims(unstack(x, 1)[0], 1)}, 1),
          squeeze(gather(x, expand_dims(positions(x, 0), 1)), 1),
          lookup(in.table, reshape(slice(in.recent, 1, 0, 1), {-1})),
          lookup(in.table, unstack(last_ids(in.words, 2, {.padding_id = -1}), 1)[1], {.padding_id = -1}),
          bag_lookup(in.table, in.words) + bag_lookup(in.table, in.words, {.combiner = Combiner::MEAN}),
          bag_lookup(in.table, in.words, {Combiner::SQRT_N, 4}) +
              bag_lookup(in.table, in.words, {Combiner::SUM_OF_SQUARES}),
          gather(as_dense(in.table), in.picks),
          to_dense(scale(scale(coalesce(slices), 0.5), in.factor), 3),
          dense(x, in.matrix, in.bias, {.activation = Activation::TANH}),
          dense("a", dense("b", x, 4, {Activation::RELU}), 2, {Activation::SIGMOID}),
          softmax(x, {.mask = greater(x, -1)}),
          l2_normalize(x, {.epsilon = 1e-6}),
          layer_norm(x, in.gain, in.bias, {.epsilon = 1e-3}) + layer_norm("normal", x),
          dropout(x, 0.5),
          logistic_loss(score, in.label, {.weights = in.label + 1, .reduction = Reduction::SUM}),
          softmax_cross_entropy(x, in.id, {.reduction = Reduction::NONE}),
          squared_loss(score, in.label, {.reduction = Reduction::MEAN}),
          sampler.log_probability(sampler.sample(in.graph, {Dim::batch(), 2})),
          make_node(Cube(), {x}) + in.graph.constant({3}, {1, 2, 3}) + in.graph.constant(1),
          lookup(in.table, make_node<Ids>(Jitter(), {in.id}))};
}

void ops() {
  Inputs in;
  const std::vector<Dense> outputs = every_op(in);
  const Step step = Runtime(in.graph, {.seed = 7}).compile({outputs.begin(), outputs.end()}, Update());
  const Result result = step(in.feeds);
  for (const Dense& output : outputs) print("op", result.tensor(output).values);
  print("handles",
        Ints{in.table.rows(), in.table.row_width(), in.x.is<Dense>(), in.x.same_node(Value(in.x).as<Dense>()),
             std::ssize(in.graph.variables()), in.x.graph().size() > 0, step.planned_bytes() > 0, result.skipped(),
             in.x.type().example_axis() == 0, in.x.shape()[1].value()});
  std::cout << in.table.name() << ' ' << to_string(in.recent.type()) << ' ' << to_string(2 * Dim::batch() + 1) << '\n';
}

void training() {
  Inputs in;
  const Dense logits = dot(dense(in.x, in.matrix, in.bias), lookup(in.table, in.id) + bag_lookup(in.table, in.words));
  const Dense loss = logistic_loss(logits, in.label);
  const Value rows = gradients(loss, {in.table}, AggregationMethod::TREE)[0];
  const Dense gradient = to_dense(rows.as<IndexedSlices>(), 5);
  optim::Optimizer sparse = optim::Adagrad({.learning_rate = optim::warmup(2, optim::cosine_decay(0.1, 0.01, 5)),
                                            .initial_accumulator = 0.1,
                                            .aggregation_method = AggregationMethod::EXPERIMENTAL_TREE});
  optim::Sgd layer({.learning_rate = 0.1, .aggregation_method = AggregationMethod::ADD_N});
  const std::vector<optim::Gradient> found = layer.compute_gradients(loss, {in.matrix, in.bias});
  const Dense length = optim::global_norm(found);
  const Update update{sparse.minimize(loss, {in.table}), layer.apply_gradients(optim::clip_by_global_norm(found, 0.1))};

  int passes = 0;
  Runtime runtime(in.graph, {1, 2, true, true, false, [&](std::string_view, const Graph&) { ++passes; }});
  runtime.write(in.bias, Floats{0.1F, 0.2F, 0.3F});
  runtime.write_rows(in.table, {2}, Floats{1, -1, 0.5});
  const Step step = runtime.compile({loss, length, gradient, rows, in.id}, update);
  const Profile profile(runtime, {.steps = 2});
  for (int i = 0; i < 3; ++i) {
    const Result result = step(in.feeds);
    print("step", Floats{result.scalar(loss), result.scalar(length)});
    print("gradient", result.tensor(gradient).values);
    print("shapes", Ints{result.tensor(rows.as<IndexedSlices>()).values.shape[1], result.tensor(in.id).shape[0]});
  }
  runtime.write_rows(in.table, runtime.read_rows(in.table).values);
  print("rows", runtime.read_rows(in.table, {0, 2}).values);
  print("matrix", runtime.read(in.matrix).values);

  in.feeds[0] = {in.x, Floats(6, std::numeric_limits<float>::quiet_NaN())};
  try {
    step(in.feeds);
  } catch (const NonFiniteError&) {
    print("refused after", static_cast<double>(runtime.step_count()));
  }
  try {
    dot(in.x, in.label, SourceLocation({}, "mine.cc", 7));
  } catch (const Error& error) {
    print("located", std::string_view(error.what()).starts_with("mine.cc:7: dot"));
  }

  io::save_picture(step.graph(), "step.svg", {.collapse = {"*"}, .abridge = false, .profile = profile});
  io::save_trace(profile, "trace.json");
  print("views", Ints{passes > 1, to_text(in.graph).find("lookup") != std::string::npos,
                      to_dot(step.graph()).starts_with("digraph"), std::filesystem::file_size("step.svg") > 0,
                      std::filesystem::file_size("trace.json") > 0});
}

void measures() {
  Inputs in;
  const GradientCheck check = check_gradients(make_node(Cube(), {lookup(in.table, in.id) + 3}), {in.table}, in.feeds,
                                              {.step = 1e-2, .tolerance = 1e-2, .max_elements = 16, .seed = 1});
  print("check", check && check.passed);
  const Floats scores{0.2F, 0.9F, 0.6F, 0.4F}, labels{0, 1, 0, 1}, weights{1, 2, 1, 1};
  const Ints ranked{3, 1, 2}, relevant{1, 7};
  print("metrics", std::vector{metrics::auc(scores, labels, weights), metrics::log_loss(scores, labels),
                               metrics::rmse(scores, labels), metrics::recall_at_k(ranked, relevant, 2),
                               metrics::ndcg_at_k(ranked, relevant, 3, Floats{1, 2})});
  const optim::Schedule own("own", [](int64_t step) { return 1.0 / static_cast<double>(step); });
  print(own.description(),
        std::vector{own(4), optim::exponential_decay(1, 0.5, 2)(3), optim::linear_decay(1, 0, 8)(3)});
}

}  // namespace

int main() {
  ops();
  training();
  measures();
}
