#include "tests/ops/layer_cases.h"

#include <fmt/format.h>

#include <fstream>

#include "tests/support/simd_targets.h"

namespace lacuna::test {
namespace {

using Tensors = std::map<std::string, Floats>;

/// The output, and each variable's gradient, in a training step that changes nothing.
Tensors results_of(const Dense& output, const Dense& loss, const Ints& lengths, const RuntimeOptions& options = {}) {
  const Graph graph = loss.graph();
  std::map<std::string, Dense> wanted{{"output", output}};
  const std::vector<Value> variables = graph.variables(), found = gradients(loss, variables);
  for (size_t i = 0; i < found.size(); ++i) {
    wanted[variables[i].name()] = found[i].is<Dense>()
                                      ? found[i].as<Dense>()
                                      : to_dense(found[i].as<IndexedSlices>(), variables[i].as<Table>().rows());
  }
  std::vector<Value> fetches;
  for (const auto& [name, value] : wanted) fetches.push_back(value);
  Runtime runtime(graph, options);
  const Step step = runtime.compile(fetches, optim::Sgd().minimize(loss));
  write_formulas(runtime, graph);
  const Result result = step(LayerBatch(lengths).feeds(graph));
  Tensors tensors;
  for (const auto& [name, value] : wanted) tensors[name] = result.tensor(value).values;
  return tensors;
}

Tensors results_of(const LayerCase& layer, const Ints& lengths, const RuntimeOptions& options = {}) {
  const LayerInstance instance(layer);
  return results_of(instance.output, instance.loss, lengths, options);
}

/// The tensor's length, and its dot products with three fixed vectors.
std::array<double, 4> summary_of(const Floats& values) {
  std::array<double, 4> summary{};
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    summary[0] += double{values[i]} * values[i];
    for (size_t probe = 0; probe < 3; ++probe)
      summary[1 + probe] += double{values[i]} * formula(std::string_view("abc").substr(probe, 1), i);
  }
  summary[0] = std::sqrt(summary[0]);
  return summary;
}

void expect_alike(const std::array<double, 4>& actual, const std::array<double, 4>& expected, const std::string& name) {
  for (size_t i = 0; i < 4; ++i) EXPECT_NEAR(actual[i], expected[i], 1e-5 * (1 + expected[0])) << name;
}

class EveryLayer : public testing::TestWithParam<LayerCase> {};

TEST_P(EveryLayer, HasTheValuesAndGradientsOfPyTorch) {
  for (const std::string batch : {"few", "many"}) {
    std::map<std::string, std::array<double, 4>> expected;
    std::ifstream file(LACUNA_OPS_FIXTURES "/layer_cases.tsv");
    std::array<double, 4> numbers{};
    for (std::string name, size, tensor;
         file >> name >> size >> tensor >> numbers[0] >> numbers[1] >> numbers[2] >> numbers[3];) {
      if (name == GetParam().name && size == batch) expected[tensor] = numbers;
    }
    ASSERT_EQ(expected.empty(), GetParam().is_random);
    if (expected.empty()) return;
    on_each_simd_target([&] {
      const Tensors actual =
          results_of(GetParam(), batch == "few" ? LayerBatch::few_lengths() : LayerBatch::many_lengths());
      for (const auto& [name, values] : actual)
        expect_alike(summary_of(values), expected[name], fmt::format("{} {}", batch, name));
      EXPECT_EQ(expected.size(), actual.size());
    });
  }
}

TEST_P(EveryLayer, IsTheSameOnTilesAndOnAnyThreads) {
  const Ints lengths = LayerBatch::many_lengths();
  const Tensors tiled = results_of(GetParam(), lengths, {.threads = 1});
  EXPECT_EQ(results_of(GetParam(), lengths, {.threads = 5}), tiled);
  for (const auto& [name, values] : results_of(GetParam(), lengths, {.simplify = false, .fuse = false}))
    expect_alike(summary_of(tiled.at(name)), summary_of(values), name);
}

TEST_P(EveryLayer, TakesEmptySequencesAndAnEmptyBatch) {
  for (const Ints& lengths : {Ints{}, Ints{0, 0}}) {
    const Tensors results = results_of(GetParam(), lengths);
    EXPECT_EQ(summary_of(results.at("x"))[0], 0);
    EXPECT_TRUE(std::isfinite(summary_of(results.at("output"))[0]));
  }
}

TEST_P(EveryLayer, SurvivesSavingAndLoading) {
  const LayerInstance instance(GetParam());
  const LayerInputs& in = instance.inputs;
  const LoadedGraph loaded = load_graph(
      save_graph({instance.output, instance.loss, in.history, in.position, in.neighbours, in.items, in.x, in.row}));
  EXPECT_EQ(results_of(loaded.roots[0].as<Dense>(), loaded.roots[1].as<Dense>(), LayerBatch::few_lengths()),
            results_of(GetParam(), LayerBatch::few_lengths()));
}

INSTANTIATE_TEST_SUITE_P(Layers, EveryLayer, testing::ValuesIn(layer_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace lacuna::test
