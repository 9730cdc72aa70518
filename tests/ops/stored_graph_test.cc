#include <fmt/format.h>

#include <bit>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>

#include "graph/node.h"
#include "ops/stored/registry.h"
#include "tests/io/scratch.h"
#include "tests/support/batch_norm_model.h"
#include "tests/support/stored_graphs.h"

namespace lacuna::test {
namespace {

std::string sample_graph(const std::filesystem::path& name = "format_1.jsonl") {
  std::ostringstream bytes;
  bytes << std::ifstream(LACUNA_GRAPH_SAMPLES / name).rdbuf();
  return bytes.str();
}

/// The graph that format_1.jsonl was saved from.
std::vector<Value> roots_of_sample() {
  Graph graph;
  const Dense x = graph.input("x", {3}), y = graph.input("y"),
              common = graph.shared_input("common", {Dim::symbol("n")});
  const Ids ids = graph.ids("ids"), negatives = graph.shared_ids("negatives", {2});
  const Bags bags = graph.bags("bags", {.weighted = true});
  const Table table = graph.table("table", 4, 3, init::normal(0.1));
  const Table narrow = graph.table("narrow", 4, 3, init::uniform(-1, 2), {false, Table::Precision::INT8});
  const Table keyed =
      graph.keyed_table("keyed", 3, init::values({1, 2, 3}),
                        {.forget_after = 9, .max_rows = 50, .max_waiting = 7, .precision = Table::Precision::BFLOAT16});
  std::vector<Value> roots{x, table};
  const auto keep = [&](const Value& value) { roots.push_back(value); };

  const Dense h = dense("layer", x, 3, {Activation::TANH});
  Dense chain = h;
  for (const auto function : {relu, sigmoid, tanh, softplus, square, sqrt, exp, log, nn::abs, nn::silu, nn::gelu})
    chain = function(chain, {});
  keep(-chain);
  keep(gradients(sum(nn::gelu(common)), {common})[0]);
  const Dense less_than = less(h, 0.25);
  keep(where(less_than, h, stop_gradient(x)));
  keep(equal(h, 0));
  keep(not_equal(ids, 1));
  keep(nn::batch_norm("norm", dropout(h, 0.25)));
  keep(matmul(h, x, {.transpose_a = true}));
  keep(matmul(h, as_dense(table), {.transpose_b = true}));
  keep(mean(nn::norm(h)));
  keep(reduce_max(h));
  keep(dot(h, add_n({h, x, h})));
  keep(transpose(slice(concat({h, graph.constant({1, 3}, {0.1F, -2, 1e-8F})}, 0), 0, -2, 2)));
  keep(reshape(concat({y, common, y}, 0), {1, -1}));
  keep(gather(h, positions(h, 0)));
  keep(top_k(softmax(h), 2).values);
  keep(logistic_loss(sum(h, 1), y, {.weights = y}));
  keep(softmax_cross_entropy(h, ids));
  keep(nn::softmax_cross_entropy(h, x));

  keep(lookup(narrow, last_ids(bags, 2), {.padding_id = -1}));
  keep(lookup(keyed, negatives));
  for (const Combiner combiner : {Combiner::SUM, Combiner::MEAN, Combiner::SQRT_N, Combiner::SUM_OF_SQUARES})
    keep(bag_lookup(table, bags, {combiner}));
  keep(to_dense(scale(coalesce(indexed_slices(ids, h)), 2), 4));
  keep(nn::top_k(h, table, 2, {.exclude = bags}).values);
  const NegativeSampler sampler({5, 1, 2, 9}, {.power = 0.5});
  keep(sampler.log_probability(sampler.sample(graph, {Dim::batch(), 2})));
  keep(lookup(table, sampler.sample(bags, 2)));
  return roots;
}

/// A stored graph from lines of the form "op [inputs] settings". The last node is the root.
std::string graph_from(const std::vector<std::string>& nodes) {
  std::string bytes =
      fmt::format("{{\"lacuna_graph\":1,\"nodes\":{},\"roots\":[{}]}}\n", nodes.size(), nodes.size() - 1);
  for (size_t i = 0; i < nodes.size(); ++i) {
    std::string op, inputs, settings;
    std::istringstream(nodes[i]) >> op >> inputs >> settings;
    std::ranges::replace(settings, '\'', '"');
    bytes += fmt::format(R"({{"name":"n{}","op":"{}","inputs":{},"file":"a.cc","line":9,"settings":{{{}}}}})", i, op,
                         inputs, settings) +
             "\n";
  }
  return bytes;
}

std::string with_replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST(StoredGraph, TheSamplesHaveEveryOpAndSaveToTheSameBytes) {
  std::string all;
  for (const auto& file : std::filesystem::directory_iterator(LACUNA_GRAPH_SAMPLES)) {
    const std::string bytes = sample_graph(file.path());
    EXPECT_EQ(save_graph(load_graph(bytes).roots), bytes) << file;
    all += bytes;
  }
  for (const detail::StoredOp& op : detail::builtin_stored_ops())
    EXPECT_GT(occurrences(all, "\"op\":\"" + op.name + "\""), 0) << op.name;
}

TEST(StoredGraph, TheSampleTrainsLikeTheProgramThatWroteIt) {
  EXPECT_THAT(evaluate_and_train(load_graph(sample_graph()).roots), near(evaluate_and_train(roots_of_sample())));
}

TEST(StoredGraph, KeepsNamesScopesLinesAndOptions) {
  const BatchNormModel model;
  const LoadedGraph loaded = load_graph(save_graph({model.loss}));
  EXPECT_EQ(to_text(loaded.graph), to_text(model.graph));
  EXPECT_EQ(to_dot(loaded.graph), to_dot(model.graph));
  const std::string sample = to_text(load_graph(sample_graph()).graph);
  EXPECT_THAT(sample, HasSubstr("{4 x 3, init=uniform(-1, 2), int8, frozen}"));
  EXPECT_THAT(sample, HasSubstr("{keys x 3, init=values, forget_after=9, max_rows=50, bfloat16}"));

  Graph graph;
  const Dense x = graph.input("x");
  const std::string place = fmt::format("stored_graph_test.cc:{}: logistic_loss: weight -1", __LINE__ + 1);
  const Dense loss = logistic_loss(x, x * x, {.weights = x});
  const std::vector<Value> roots = load_graph(save_graph({x, loss})).roots;
  EXPECT_ERROR(evaluate(roots[1].as<Dense>(), {{roots[0].as<Dense>(), Floats{-1}}}), place);
}

TEST(StoredGraph, AGraphThatAPassMadeKeepsItsLinesWhenTheLoadedOneIsGone) {
  Graph graph, compiled;
  const std::string place = fmt::format("stored_graph_test.cc:{}", __LINE__ + 1);
  const Dense y = tanh(graph.input("x"));
  {
    const LoadedGraph loaded = load_graph(save_graph({y}));
    Runtime runtime(loaded.graph, {.after_pass = [&](std::string_view, const Graph& made) { compiled = made; }});
    runtime.compile(loaded.roots);
  }
  EXPECT_EQ(detail::file_and_line(detail::Access::nodes(compiled)[0].where), place);
}

TEST(StoredGraph, KeepsOnlyWhatTheRootsNeedAndCanGrow) {
  Graph graph;
  const Dense x = graph.input("x \"\n\\ é"), y = exp(x);
  graph.input("unused");
  const LoadedGraph loaded = load_graph(save_graph({y, x, y}));
  EXPECT_EQ(loaded.graph.size(), 2);
  EXPECT_TRUE(loaded.roots[0].same_node(loaded.roots[2]));
  EXPECT_EQ(loaded.roots[1].name(), x.name());
  const Dense twice = exp(loaded.roots[0].as<Dense>());
  EXPECT_EQ(twice.name(), "exp_1");
  EXPECT_THAT(evaluate(twice, {{loaded.roots[1].as<Dense>(), Floats{0}}}), near({2.7182818F}));
}

TEST(StoredGraph, KeepsEveryBitOfANumber) {
  std::mt19937 random(1);
  // The last one changes if its shortest digits are read as a double and then rounded.
  Floats numbers{
      -0.0F, kInf, -kInf, kNan, 1e-45F, 3.4028235e38F, 1e19F, 7.038531e-26F, std::bit_cast<float>(0x15ae43fdU)};
  while (numbers.size() < 2000) {
    if (const auto any = std::bit_cast<float>(static_cast<uint32_t>(random())); !std::isnan(any))
      numbers.push_back(any);
  }
  const LoadedGraph loaded = load_graph(save_graph({Graph().constant({2000}, numbers)}));
  const Floats read = evaluate(loaded.roots[0].as<Dense>());
  for (size_t i = 0; i < numbers.size(); ++i)
    ASSERT_EQ(std::bit_cast<uint32_t>(read[i]), std::bit_cast<uint32_t>(numbers[i])) << numbers[i];
}

using StoredGraphAndCheckpoint = InScratchFolder;

TEST_F(StoredGraphAndCheckpoint, ManyInitialValuesAreLeftToTheCheckpoint) {
  Graph graph;
  const Floats ones(65'537, 1);
  const std::string bytes = save_graph({graph.table("pretrained", 65'537, 1, init::values(ones)),
                                        graph.parameter("layer", {65'537}, init::values(ones))});
  EXPECT_LT(bytes.size(), 1000);
  const LoadedGraph loaded = load_graph(bytes);
  EXPECT_EQ(save_graph(loaded.roots), bytes);
  Runtime runtime(loaded.graph);
  for (int tries = 0; tries < 2; ++tries) {
    EXPECT_ERROR(runtime.read_rows(loaded.roots[0].as<Table>()), "values of \"pretrained\" were too many to store");
    EXPECT_ERROR(runtime.read(loaded.roots[1].as<Parameter>()), "values of \"layer\" were too many to store");
  }
  io::save_checkpoint(Runtime(graph), "weights");
  io::load_checkpoint(runtime, "weights");
  EXPECT_TRUE(all_weights(runtime, loaded.graph) == Floats(2 * ones.size(), 1));
}

TEST(StoredGraph, RevisesTables) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.table("table", 3, 2, init::normal(1));
  const std::string bytes =
      save_graph({ids, table, lookup(table, ids), graph.table("given", 1, 2, init::values({1, 2}))});
  const auto revised = [](const std::string& stored, const auto& revise) {
    return load_graph(stored, {[&](const std::string& /*name*/, int64_t /*width*/, TableForm& form) { revise(form); }});
  };

  const LoadedGraph longer = revised(bytes, [](TableForm& form) { form.rows += 2; });
  Graph expected;
  expected.table("table", 5, 2, init::normal(1));
  expected.table("given", 3, 2, init::zeros());
  EXPECT_EQ(all_weights(Runtime(longer.graph), longer.graph), all_weights(Runtime(expected), expected));

  const LoadedGraph narrow = revised(bytes, [](TableForm& form) { form.options = {false, Table::Precision::INT8}; });
  EXPECT_EQ(narrow.roots[1].as<Table>().precision(), Table::Precision::INT8);
  EXPECT_TRUE(narrow.graph.trainable_variables().empty());
  EXPECT_THAT(Runtime(narrow.graph).read_rows(narrow.roots[3].as<Table>()).values, near({1, 2}, 0.01F));
  EXPECT_ERROR(revised(bytes, [](TableForm& form) { form.options.precision = Table::Precision::INT8; }),
               "an int8 table cannot be trained");

  // As in any keyed table, -1 becomes the padding.
  const auto make_keyed = [](TableForm& form) { form.keys = Table::KeyOptions(); };
  const LoadedGraph keyed = revised(bytes, make_keyed);
  Runtime runtime(keyed.graph);
  runtime.compile({},
                  optim::Sgd().minimize(sum(keyed.roots[2].as<Dense>())))({{keyed.roots[0].as<Ids>(), Ints{-1, 77}}});
  EXPECT_EQ(runtime.keys(keyed.roots[1].as<Table>()), Ints{77});
  EXPECT_ERROR(revised(save_graph({as_dense(table)}), make_keyed), "a keyed table is not a matrix");
}

/// x times a factor. Each number makes a class of its own, since registering lasts as long as the program.
template <int kClass>
struct Times final : Op {
  explicit Times(float by) : factor(by) {}
  std::string_view name() const override { return kClass == 0 ? "never_registered" : "multiply"; }
  OpSettings settings() override { return {{"factor", &factor}}; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override {
    kernel.map([this](float x) { return factor * x; });
  }

  float factor;
};

TEST(StoredGraph, HoldsAnOpOfYourOwnOnceItIsRegistered) {
  const Dense two = Graph().constant(2);
  EXPECT_ERROR(save_graph({make_node(Times<0>(3), {two})}),
               R"(op "never_registered" of node "never_registered" cannot be stored; call register_op)");
  register_op(Times<1>(0));
  register_op(Times<1>(0));
  EXPECT_ERROR(register_op(Times<2>(0)), "another class has the name \"multiply\"");
  const std::string bytes = save_graph({make_node(Times<1>(3), {two}) * two});
  const LoadedGraph loaded = load_graph(bytes);
  EXPECT_EQ(evaluate(loaded.roots[0].as<Dense>()), Floats{12});
  EXPECT_THAT(to_text(loaded.graph), HasSubstr("{factor=3}"));
  EXPECT_ERROR(load_graph(with_replaced(bytes, "custom:multiply", "custom:huber")),
               "this program lacks the op \"huber\"");
}

TEST(StoredGraph, RefusesToSaveWhatItCouldNotLoad) {
  Graph graph;
  const Dense x = graph.input("x", {3});
  EXPECT_ERROR(save_graph(gradients(sum(slice(x, 1, 0, 2)), {x})), "op \"pad\"");
  EXPECT_ERROR(save_graph({}), "save_graph: needs at least one input");
  EXPECT_ERROR(save_graph({x, Graph().input("y")}), "different graphs");
  EXPECT_ERROR(save_graph({graph.input("caf\xe9")}), "is not UTF-8");
  EXPECT_ERROR(save_graph({graph.input(std::string(4097, 'x'))}), "past the limit of 4096 bytes");
}

TEST(StoredGraph, RefusesDamagedAndForeignBytes) {
  const std::string sound = graph_from({"feed [] 'kind':'dense','shape':['batch',3]", "sum [0] 'axis':1"});
  EXPECT_EQ(to_string(load_graph(sound).roots[0].type()), "f32[batch]");
  for (size_t size = 0; size < sound.size(); ++size) EXPECT_ERROR(load_graph(sound.substr(0, size)), "stored graph");
  const std::vector<std::array<std::string, 3>> damages{
      {"{", "[", "line 1 of the stored graph: it is not a JSON object"},
      {"}\n", std::string("}\0x\n", 4), "not a JSON object"},
      {"lacuna_graph", "model", "\"lacuna_graph\": is missing"},
      {"graph\":1", "graph\":2", "it has format 2"},
      {"nodes\":2", "nodes\":1", "announces 1 nodes, but more follow"},
      {"nodes\":2", "nodes\":1000001", "past the limit of 1000000"},
      {"[1]", "[2]", "no node has the number 2"},
      {"[0]", "[1]", "line 3 of the stored graph: no node has the number 1"},
      {"[0]", "[0,0]", "sum cannot take 2 inputs"},
      {"[0]", "[0],\"update\":0", "sum cannot have an update"},
      {"[0]", std::string(100'000, '['), "nested too deeply"},
      {"\"sum\"", "\"convolve\"", "the op \"convolve\" is not known"},
      {"axis\":1", R"(axis":1,"stride":2)", "\"stride\" is not known"},
      {"axis\":1", "axis\":1.5", "\"axis\": must be a whole number"},
      {"axis\":1", "axis\":-1", "\"axis\": cannot be -1"},
      {"dense", "complex", R"("kind": must be one of "dense", "ids", "bags")"},
      {"[0]", R"([0],"phase":"communication")", "cannot have that phase"},
      {"n1", "n0", "the name \"n0\" is empty or taken"},
      {"\"n0\"", R"("n0","scope":["tower"])", "does not start with its scope"},
      {"\"batch\",3",
       R"([[1],[1,"a"],[1,"b"]],[[1],[1,"c"],[1,"d"]],[[1],[1,"e"],[1,"f"]],[[1],[1,"g"],[1,"h"]],)"
       R"([[1],[1,"i"],[1,"j"]],[[1],[1,"k"],[1,"l"]])",
       "past the limit of 256 terms"}};
  for (const auto& damage : damages) EXPECT_ERROR(load_graph(with_replaced(sound, damage[0], damage[1])), damage[2]);
  EXPECT_ERROR(load_graph(std::string((256 << 20) + 1, ' ')), "past the limit of 256 MiB");
}

TEST(StoredGraph, RefusesANodeThatItsKernelCouldNotTake) {
  const std::vector<std::string> sources{
      "feed [] 'kind':'dense','shape':['batch',3]", "feed [] 'kind':'ids','shape':['batch',3]",
      "feed [] 'kind':'bags','shape':['batch','n2.ids']",
      "variable [] 'kind':'table','shape':[4,3],'precision':'float32','init':'glorot_uniform'",
      "constant [] 'shape':[],'floats':[1],'ids':[]"};
  const std::vector<std::array<std::string, 2>> nodes{
      {"add [0,1]", "a.cc:9: add: input 1 must be Dense"},
      {"equal_ids [1,2]", "input 1 must be Ids"},
      {"stop_gradient [3]", "input 0 must be Dense"},
      {"constant [] 'shape':[2],'floats':[1],'ids':[]", "the values do not fit"},
      {"feed [] 'kind':'bags','shape':[]", "no feed has such a type"},
      {"variable [] 'kind':'table','shape':[4],'precision':'float32','init':'glorot_uniform'",
       "no table has the shape"},
      {"variable [] 'kind':'parameter','shape':[2],'precision':'float32','init':'values','values':[1]",
       "not the 1 given"},
      {"sum [0] 'axis':2", "no such axes"},
      {"reduce_max [0] 'axis':1,'last_axis':0", "no such axes"},
      {"dot [0,4]", "rows of one shape"},
      {"norm [4]", "a scalar has no rows"},
      {"logistic_loss [0,4]", "shapes differ"},
      {"broadcast [0] 'shape':['batch',4]", "does not broadcast"},
      {"reshape [3] 'shape':[3]", "input 0 must be Dense or Ids"},
      {"transpose [0] 'axes':[0,2]", "not each axis once"},
      {"concat [0,0] 'axis':2", "no axis 2"},
      {"slice [0] 'axis':1,'begin':2,'length':2", "do not fit"},
      {"dropout [0] 'rate':1", "the rate must be"},
      {"top_k [0] 'k':0", "k must be"},
      {"top_k_values [0,1]", "must be the top_k of input 0"},
      {"top_rows [3,0,1] 'k':1", "input 2 must be Bags"},
      {"top_row_scores [3,0,1]", "must be the top_rows"},
      {"bag_lookup [4,2] 'combiner':'sum'", "rows are taken from a matrix"},
      {"bag_squares [3,2] 'combiner':'mean'", "does not have that combiner"},
      {"as_dense [0]", "input 0 must be a Table"},
      {"last_ids [2] 'count':2", "must be a padding id"},
      {"to_dense [0] 'rows':4", "input 0 must be IndexedSlices"},
      {"sample [] 'shape':[2],'power':1,'counts':[]", "no id has a count"},
      {"assign [4,4]", "a frozen parameter"},
      {"by_mode [0,0]", "one constant shape"}};
  for (const auto& node : nodes) {
    std::vector<std::string> lines = sources;
    lines.push_back(node[0]);
    EXPECT_ERROR(load_graph(graph_from(lines)), node[1]) << node[0];
  }
}

/// Each trial takes what one root needs, and puts another number or op in one place. A crash, or an exception that is
/// not an Error, fails the test.
TEST(StoredGraph, EitherRefusesOrRunsAMutatedGraph) {
  struct Part {
    std::string bytes;
    std::vector<std::pair<size_t, size_t>> places{};
  };
  const std::regex place(R"re("op":"(\w+)"|"line":\d+|[\[,:](-?[\d.]+))re");
  std::vector<Part> parts;
  for (const Value& root : load_graph(sample_graph()).roots) {
    Part& part = parts.emplace_back(Part{save_graph({root})});
    for (std::sregex_iterator at(part.bytes.begin(), part.bytes.end(), place), end; at != end; ++at) {
      for (const int group : {1, 2}) {
        if ((*at)[group].matched) part.places.emplace_back(at->position(group), at->length(group));
      }
    }
  }
  const detail::StoredOps ops = detail::builtin_stored_ops();
  const std::array numbers{"-1",
                           "0",
                           "1",
                           "2",
                           "3",
                           "4",
                           "5",
                           "6",
                           "7",
                           "\"batch\"",
                           "4294967296",
                           "9223372036854775807",
                           "-9223372036854775808"};
  int refused = 0, trained = 0;
  for (uint32_t seed = 0; seed < seeds_to_try(2000); ++seed) {
    std::mt19937 random(seed);
    const Part& part = parts[random() % parts.size()];
    const auto [at, length] = part.places[random() % part.places.size()];
    std::string bytes = part.bytes;
    bytes.replace(at, length,
                  bytes[at - 1] == '"' ? ops[random() % ops.size()].name : numbers[random() % numbers.size()]);
    SCOPED_TRACE(bytes);
    try {
      const LoadedGraph loaded = load_graph(bytes);
      if (!is_small(loaded.graph)) continue;
      evaluate_and_train(loaded.roots);
      ++trained;
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_GT(trained, 0);
}

}  // namespace
}  // namespace lacuna::test
