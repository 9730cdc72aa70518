// Exports graphs, and has ONNX's checker read them. If LACUNA_ONNX_CASES names a folder, each model stays there with
// its feeds and Lacuna's results, and python/tests/test_onnx.py compares ONNX Runtime with those.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <onnx/checker.h>

#include "graph/runtime/feeds.h"
#include "graph/sources.h"
#include "interop/onnx/onnx_file.h"
#include "interop/onnx/translation.h"
#include "tests/distributed/ranks.h"
#include "tests/io/scratch.h"
#include "tests/ops/layer_cases.h"
#include "tests/ops/op_cases.h"
#include "tests/support/any_graph.h"

namespace lacuna::test {
namespace {

class Onnx : public InScratchFolder {
 protected:
  using Runs = std::vector<std::vector<Feed>>;

  std::string path_of(const std::string& name) const { return fmt::format("{}/{}", folder_, name); }

  /// One line for each tensor that is fed: "in", the name and the values, with tabs between them.
  static std::string lines_of(std::span<const Feed> feeds) {
    std::string text;
    const auto add = [&](const std::string& name, const auto& values) {
      text += fmt::format("in\t{}\t{}\n", name, fmt::join(values, " "));
    };
    for (const Feed& feed : feeds) {
      const Value& handle = detail::FeedAccess::handle(feed);
      const BagsView& data = detail::FeedAccess::data(feed);
      if (handle.is<Dense>()) add(handle.name(), data.weights);
      if (handle.is<Ids>()) add(handle.name(), data.ids);
      if (!handle.is<Bags>()) continue;
      add(handle.name() + ".ids", data.ids);
      add(handle.name() + ".offsets", data.offsets);
      add(handle.name() + ".weights", data.weights);
    }
    return text;
  }

  /// "out", the shape and the values.
  template <class T>
  static std::string line_of(const Tensor<T>& result) {
    return fmt::format("out\t{}\t{}\n", fmt::join(result.shape, " "), fmt::join(result.values, " "));
  }

  static std::string lines_of(const Result& result, const Value& fetch) {
    if (fetch.is<Dense>()) return line_of(result.tensor(fetch.as<Dense>()));
    if (fetch.is<Ids>()) return line_of(result.tensor(fetch.as<Ids>()));
    const SlicesTensor& slices = result.tensor(fetch.as<IndexedSlices>());
    return line_of(Tensor<int64_t>{{std::ssize(slices.indices)}, slices.indices}) + line_of(slices.values);
  }

  /// Writes NAME.onnx, and for each run NAME.NUMBER.txt. Returns the names of the step's ops.
  std::set<std::string> check(const std::string& name, Runtime& runtime, const std::vector<Value>& fetches,
                              const Runs& runs) const {
    interop::save_onnx(runtime, fetches, path_of(name + ".onnx"));
    EXPECT_NO_THROW(onnx::checker::check_model(path_of(name + ".onnx"))) << name;
    const Step step = runtime.compile(fetches);
    for (size_t i = 0; keeps_cases_ && i < runs.size(); ++i) {
      const Result result = step(runs[i]);
      std::string text = lines_of(runs[i]);
      for (const Value& fetch : fetches) text += lines_of(result, fetch);
      write_file(path_of(fmt::format("{}.{}.txt", name, i)), text);
    }
    const Graph compiled = step.graph();
    const detail::Nodes& nodes = detail::Access::nodes(compiled);
    std::set<std::string> ops;
    for (detail::NodeId id = 0; id < nodes.size(); ++id) ops.emplace(nodes[id].op->name());
    return ops;
  }

  std::set<std::string> check(const std::string& name, const std::vector<Value>& fetches, const Runs& runs) const {
    Runtime runtime(fetches[0].graph(), {.threads = 1, .simplify = false, .fuse = false});
    return check(name, runtime, fetches, runs);
  }

  /// The op's value and its gradients, on batches of several sizes.
  std::set<std::string> check(const OpCase& op) const {
    const OpInstance instance(op, 40);
    Runs runs;
    for (const size_t batch : {0, 1, 3, 40}) runs.push_back(instance.first_examples(batch));
    std::vector<Value> fetches = gradients(sum(softplus(instance.output)), instance.variables);
    fetches.insert(fetches.begin(), instance.output);
    return check("op_" + op.name, fetches, runs);
  }

  std::set<std::string> check(const LayerCase& layer) const {
    const LayerInstance instance(layer);
    const Graph& graph = instance.inputs.graph;
    Runtime runtime(graph, {.threads = 1, .simplify = false, .fuse = false});
    write_formulas(runtime, graph);
    const std::array batches{LayerBatch({}), LayerBatch({0, 0}), LayerBatch(LayerBatch::few_lengths()),
                             LayerBatch(LayerBatch::many_lengths())};
    Runs runs;
    for (const LayerBatch& batch : batches) runs.push_back(batch.feeds(graph));
    return check((layer.name == "sampled_softmax" ? "draws_" : "layer_") + layer.name, runtime, {instance.output},
                 runs);
  }

  /// The ops on tables and bags, which the table of ops cannot describe.
  std::set<std::string> check_tables(const std::string& name, Table::Precision precision) const {
    const bool is_trainable = precision != Table::Precision::INT8;
    Graph graph;
    const Table table =
        graph.table("table", 6, 5, init::normal(1), {.trainable = is_trainable, .precision = precision});
    const Table keyed =
        graph.keyed_table("keyed", 5, init::zeros(), {.trainable = is_trainable, .precision = precision});
    const Table unused = graph.keyed_table("unused", 2, init::zeros());
    const Ids ids = graph.ids("ids", {2});
    const Bags bags = graph.bags("bags"), weighted = graph.bags("weighted", {.weighted = true});
    const Dense rows = lookup(table, ids, {.padding_id = -1});
    const TopK best =
        nn::top_k(sum(rows, 1) + graph.parameter("query", {5}, init::normal(1)), table, 7, {.exclude = bags});
    const TopK best_keys = nn::top_k(sum(rows, 1), keyed, 3, {.exclude = bags});
    const NegativeSampler one_id({0, 0, 0, 9, 0, 0}), two_ids({0, 1, 0, 9, 0, 0});
    std::vector<Dense> values{rows, lookup(keyed, ids, {.padding_id = 3}), lookup(unused, ids),
                              where(equal(best.indices, -1), 0, best.values), nn::batch_norm("norm", rows)};
    for (const Combiner combiner : {Combiner::SUM, Combiner::MEAN, Combiner::SQRT_N, Combiner::SUM_OF_SQUARES}) {
      for (const Bags& each : {bags, weighted}) values.push_back(bag_lookup(table, each, {combiner, -1}));
      values.push_back(bag_lookup(keyed, weighted, {combiner}));
    }
    Dense loss = graph.constant(0);
    for (const Dense& value : values) loss = loss + sum(tanh(value));
    std::vector<Value> fetches(values.begin(), values.end());
    fetches.insert(fetches.end(), {best.indices, best.values, best_keys.indices, best_keys.values,
                                   last_ids(bags, 2, {.padding_id = 9}), as_dense(table), one_id.sample(bags, 2),
                                   one_id.sample(ids, 2), one_id.sample(graph, {Dim::batch(), 2}),
                                   two_ids.log_probability(positions(as_dense(table), 0)),
                                   softmax(rows, {.mask = expand_dims(not_equal(ids, -1), -1)})});
    for (const AggregationMethod method : {AggregationMethod::ADD_N, AggregationMethod::EXPERIMENTAL_TREE}) {
      if (!is_trainable) break;
      fetches.emplace_back(to_dense(gradients(loss, {table}, method)[0].as<IndexedSlices>(), 6));
      fetches.push_back(gradients(loss + sum(as_dense(table)), {table}, method)[0]);
      fetches.push_back(gradients(sum(rows), {table}, method)[0]);
      fetches.push_back(gradients(sum(stop_gradient(rows)), {table}, method)[0]);
    }

    Runtime runtime(graph, {.threads = 1, .simplify = false, .fuse = false});
    std::mt19937 random(1);
    runtime.write_rows(keyed, {5, INT64_MIN, 3, -1}, random_floats(20, random));
    const Ints words{3, -1, 0, 3, 5, -1, 1}, offsets{0, 0, 4, 5, 6, 7, 7}, none{0};
    const Floats weights{0.5, 2, -1, 3, 0, 1, 2};
    return check(name, runtime, fetches,
                 {{{ids, Ints{0, 1, -1, 5, 3, 3, -1, -1, 2, 4, 5, 0}},
                   {bags, {words, offsets}},
                   {weighted, {words, offsets, weights}}},
                  {{ids, Ints{}}, {bags, {{}, none}}, {weighted, {{}, none}}}});
  }

 private:
  const char* const kept_ = std::getenv("LACUNA_ONNX_CASES");
  const bool keeps_cases_ = kept_ != nullptr;
  const std::string folder_ = keeps_cases_ ? kept_ : ".";
};

TEST_F(Onnx, TheRulesAreThoseOfAllTheOps) {
  std::set<std::string> ops;
  for (const OpCase& op : op_cases()) ops.merge(check(op));
  for (const LayerCase& layer : layer_cases()) ops.merge(check(layer));
  for (size_t i = 0; i < Table::kPrecisionNames.size(); ++i)
    ops.merge(check_tables(fmt::format("tables_{}", Table::kPrecisionNames[i]), static_cast<Table::Precision>(i)));
  std::set<std::string> known{"feed", "variable", "resolve_keys"};
  for (const auto& rule : interop::all_rules()) known.emplace(rule.first);
  EXPECT_THAT(ops, testing::ContainerEq(known));
}

TEST_F(Onnx, RandomGraphsExport) {
  for (uint32_t seed = 0; seed < seeds_to_try(50); ++seed) {
    const AnyGraph any(seed);
    check(fmt::format("random_{}", seed), {any.loss, any.probe}, {any.feeds});
  }
}

TEST_F(Onnx, TheInputsAreTheFeedsThatAreNeeded) {
  Graph graph;
  graph.input("label");
  const Dense x = graph.input("x", {Dim::symbol("length")});
  const Dense y = bag_lookup(graph.table("t", 9, 2, init::zeros()), graph.bags("tags")) + sum(x);
  const Ids drawn = NegativeSampler({1, 0, 3, 4}, {.power = 1}).sample(graph, {Dim::batch(), 2});
  const Runtime runtime(graph);
  EXPECT_EQ(interop::save_onnx(runtime, {y, x}, "model.onnx", {.output_names = {"y", "x"}}).describe(),
            "inputs:\n"
            "  x             float32[batch, length]\n"
            "  tags.ids      int64[tags.ids]         one bag after another\n"
            "  tags.offsets  int64[1 + batch]        where each bag starts, then the number of ids\n"
            "outputs:\n"
            "  y             float32[batch, 2]\n"
            "  x_2           float32[batch, length]\n");
  // Only the batch size is needed, and the first feed that has it gives it.
  EXPECT_THAT(interop::save_onnx(runtime, {drawn}, path_of("sampler.onnx")).inputs,
              ElementsAre(testing::Field(&interop::OnnxSummary::Port::name, "label")));
}

TEST_F(Onnx, WhatCannotBeExportedIsRefusedByNameAndLeavesTheOldFile) {
  // A built-in op has this name too.
  struct OwnRelu final : Op {
    std::string_view name() const override { return "relu"; }
    Type infer(Inference& in) const override { return in.dense(0); }
    void run(Kernel& kernel) const override {
      kernel.map([](float x) { return x > 1 ? x : 0; });
    }
  };
  Graph graph;
  const Table table = graph.table("users", 3000, 2, init::zeros());
  const Dense rows = lookup(table, graph.ids("user")), own = make_node(OwnRelu(), {rows});
  const Dense unbound = broadcast_to(graph.constant(1), {Dim::symbol("width")});
  const Runtime runtime(graph);
  const auto save = [&](const std::vector<Value>& fetches) { interop::save_onnx(runtime, fetches, "model.onnx"); };
  write_file("model.onnx", "y,x\n");
  EXPECT_ERROR(save({rows}), "model.onnx would overwrite what looks like a data file");
  write_file("model.onnx", "");
  save({rows});
  const std::string old = read_file("model.onnx");
  EXPECT_THAT(error_of([&] { save({own}); }),
              AllOf(HasSubstr("onnx_test.cc:"), HasSubstr("op \"relu\""), HasSubstr("cannot be exported to ONNX")));
  EXPECT_ERROR(save({table}), "\"users\" is not Dense");
  EXPECT_ERROR(save({unbound}), "no feed has an axis of the length \"width\"");
  EXPECT_ERROR(save({}), "at least one fetch");
  EXPECT_ERROR(save({Graph().constant(1)}), "graph");
  EXPECT_ERROR(interop::save_onnx(runtime, {rows}, "model.onnx", {{"a", "b"}}), "2 output names for 1 fetches");
  {
    const FileSizeLimit full_disk(10'000);
    EXPECT_ERROR(save({rows}), "model.onnx");
    EXPECT_ERROR(interop::write_onnx(interop::onnx_graph_of(runtime, {rows}), "model.onnx", 0), "model.onnx");
  }
  EXPECT_THAT(files_here(), ElementsAre("model.onnx"));
  EXPECT_TRUE(read_file("model.onnx") == old);
}

TEST_F(Onnx, ALargeModelHasOneDataFileBesideIt) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Dense y = dense("layer", lookup(graph.table("t", 20'000, 17, init::normal(1)), ids), 31);
  Runtime runtime(graph);
  const auto save = [&](const std::string& path) {
    return interop::write_onnx(interop::onnx_graph_of(runtime, {y}), path, 100'000).data_file;
  };
  const std::string first = save("model.onnx"), second = save("model.onnx");
  EXPECT_NE(first, second);
  EXPECT_THAT(files_here(), ElementsAre("model.onnx", second));
  EXPECT_LT(std::filesystem::file_size("model.onnx"), 4096);
  interop::save_onnx(runtime, {y}, "model.onnx");
  EXPECT_THAT(files_here(), ElementsAre("model.onnx"));

  check("external", runtime, {y}, {{{ids, Ints{19'999, 0, 15'500}}}});
  EXPECT_THAT(save(path_of("external.onnx")), testing::EndsWith(".data"));
  EXPECT_NO_THROW(onnx::checker::check_model(path_of("external.onnx")));
}

TEST_F(Onnx, TheDataFileLiesBesideTheTargetOfALink) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Dense y = lookup(graph.table("t", 2'000, 4, init::normal(1)), ids);
  Runtime runtime(graph);
  check("linked", runtime, {y}, {{{ids, Ints{1'999, 0}}}});
  std::filesystem::create_directory("links");
  std::filesystem::create_symlink(std::filesystem::absolute(path_of("linked.onnx")), "links/latest.onnx");
  const auto save = [&](const std::string& path) {
    return std::filesystem::path(interop::write_onnx(interop::onnx_graph_of(runtime, {y}), path, 0).data_file);
  };
  const std::filesystem::path first = save("links/latest.onnx"), second = save("links/latest.onnx");
  EXPECT_FALSE(std::filesystem::exists(first) || std::filesystem::is_symlink("links" / first.filename()));
  EXPECT_TRUE(std::filesystem::equivalent("links" / second.filename(), path_of(second.filename())));
  EXPECT_NO_THROW(onnx::checker::check_model(path_of("linked.onnx")));
  EXPECT_THAT(save("caf\xE9.onnx").string(), testing::StartsWith("caf%E9.onnx."));
}

TEST_F(Onnx, NamesThatAreNotUtf8AreEscaped) {
  Graph graph;
  const Dense y = lookup(graph.table("caf\xE9", 3, 2, init::normal(1)), graph.ids("n\xB0", {Dim::symbol("\xE9t\xE9")}));
  const Runtime runtime(graph);
  const interop::OnnxSummary summary = interop::save_onnx(runtime, {y, y}, "model.onnx", {{"\xE0", "à"}});
  EXPECT_EQ(summary.inputs[0].name, "n%B0");
  EXPECT_EQ(summary.outputs[0].name + summary.outputs[1].name, "%E0à");
  EXPECT_THAT(read_file("model.onnx"),
              AllOf(HasSubstr("caf%E9"), HasSubstr("%E9t%E9"), testing::Not(HasSubstr("caf\xE9"))));
}

TEST_F(Onnx, AModelThatHashesTakesTheIdsOfABatch) {
  std::string rows = "y,user,price,tags\n";
  for (int i = 0; i < 300; ++i) rows += fmt::format("{},u{},{}.5,t{}|t{}\n", i % 3 / 2, i % 21, i % 13, i % 6, i % 5);
  write_file("train.csv", rows);
  write_file("new.csv", "y,user,price,tags\n1,u3,2.5,t1|t9\n0,other,,\n");
  models::TrainOptions options{.data = {"train.csv"}, .model = models::ModelType::FM, .epochs = 2, .out = "hashed"};
  options.schema = {.label = "y", .multi = {"tags"}, .hash_rows = 64};
  models::train(options);
  EXPECT_THAT(interop::save_model_as_onnx("hashed", path_of("hashed.onnx")).describe(), HasSubstr("cannot hash"));
  EXPECT_NO_THROW(onnx::checker::check_model(path_of("hashed.onnx")));

  const models::Predictor predictor = models::Predictor::load("hashed");
  io::Batch batch;
  io::Dataset({"new.csv"}, predictor.schema()).gather(Ints{0, 1}, batch);
  const Tensor<double> expected{{2},
                                predictor.predict_lines(predictor.layout("user,price,tags"), "u3,2.5,t1|t9\nother,,")};
  const models::Model model(predictor.file().spec(), predictor.schema());
  write_file(path_of("hashed.0.txt"),
             lines_of(models::Feeder(model, predictor.schema()).features(batch)) + line_of(expected));
}

TEST_F(Onnx, TheModelOfAStreamIsRefused) {
  write_file("train.csv", "y,user\n1,ann\n0,bo\n");
  models::train({.data = {"train.csv"}, .schema = {.label = "y"}, .out = "model", .stream = true});
  EXPECT_ERROR(interop::save_model_as_onnx("model", "model.onnx"), "its tables cannot be exported");
}

TEST_F(Onnx, AShardedRuntimeIsRefused) {
  on_ranks(2, [](const World& world) {
    Graph graph;
    const Dense rows = lookup(graph.table("users", 9, 2, init::zeros()), graph.ids("user"));
    Runtime runtime(graph);
    runtime.use(distributed::sharded(world));
    EXPECT_ERROR(interop::save_onnx(runtime, {rows}, "model.onnx"), "table \"users\" cannot be exported");
  });
}

TEST_F(Onnx, ExportsALoadedGraphAsItDoesTheOriginal) {
  const auto exported = [](const Value& output) {
    interop::save_onnx(Runtime(output.graph()), {output}, "stored.onnx");
    return read_file("stored.onnx");
  };
  for (const OpCase& op : op_cases()) {
    const OpInstance instance(op, 3);
    EXPECT_TRUE(exported(load_graph(save_graph({instance.output, instance.example, instance.id})).roots[0]) ==
                exported(instance.output))
        << op.name;
  }
}

}  // namespace
}  // namespace lacuna::test
