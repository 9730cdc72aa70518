#include "tests/ops/op_cases.h"

#include <algorithm>
#include <numeric>

#include "graph/dim_algebra.h"
#include "tests/support/simd_targets.h"

namespace lacuna::test {
namespace {

/// Enough examples that the kernels split their work, and reductions take two passes.
constexpr int64_t kLargeBatch = 770;

/// Distinct, evenly spaced in magnitude from 0.3 to 2, and shuffled.
Floats spread_values(int64_t count, std::mt19937& random) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = (0.3F + 1.7F * static_cast<float>(i) / static_cast<float>(count)) * (i % 2 == 0 ? 1.0F : -1.0F);
  }
  std::shuffle(values.begin(), values.end(), random);
  return values;
}

/// A case in a graph. An input with a batch axis is looked up from a table, so that it can be varied like the others.
struct Instance {
  Instance(const OpCase& op, int64_t batch) : examples(batch), id_values(batch) {
    std::mt19937 random(1);
    std::iota(examples.begin(), examples.end(), 0);
    std::ranges::transform(examples, id_values.begin(), id_at);
    const Ids example = graph.ids("example");
    Symbolic symbolic{.a = {}, .b = {}, .c = {}, .ids = graph.ids("id")};
    feeds = {{example, examples}, {symbolic.ids, id_values}};
    numeric.batch = batch;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const Shape& shape = op.inputs[i];
      const std::string name(1, "abc"[i]);
      Array& array = *std::array{&numeric.a, &numeric.b, &numeric.c}[i];
      Dense& value = *std::array{&symbolic.a, &symbolic.b, &symbolic.c}[i];
      std::ranges::copy(lengths(shape), array.lengths.begin());
      array.values = spread_values(detail::element_count(array.lengths), random);
      if (detail::is_constant(shape)) {
        value = variables.emplace_back(graph.parameter(name, shape, init::values(array.values))).as<Dense>();
      } else {
        const Table table = graph.table(name, batch, array.lengths[1] * array.lengths[2] * array.lengths[3],
                                        init::values(array.values));
        variables.push_back(table);
        value = reshape(lookup(table, example), shape);
      }
    }
    output = op.build(symbolic);
  }

  Ints lengths(const Shape& shape) const { return detail::evaluate(shape, {{"batch", numeric.batch}}); }

  Graph graph;
  Ints examples, id_values;
  std::vector<Feed> feeds;
  std::vector<Value> variables;
  Numeric numeric{};
  Dense output;
};

void expect_reference_values(const OpCase& op, int64_t batch) {
  const Instance instance(op, batch);
  ASSERT_EQ(to_string(instance.output.shape()), to_string(op.output));
  Ints n = instance.lengths(op.output);
  std::vector<double> expected(detail::element_count(n));
  n.resize(4, 1);
  for (int64_t e = 0; e < std::ssize(expected); ++e) {
    expected[e] =
        op.reference(instance.numeric, {e / n[3] / n[2] / n[1], e / n[3] / n[2] % n[1], e / n[3] % n[2], e % n[3]});
  }
  // A sum over the examples cancels, and keeps the rounding of its larger terms.
  const double slack = 1e-5 + (detail::depends_on_batch(op.output) ? 0 : 1e-6 * static_cast<double>(batch));
  const Step step = Runtime(instance.graph).compile({instance.output});
  on_each_simd_target([&] {
    const Tensor<float> actual = step(instance.feeds).tensor(instance.output);
    ASSERT_EQ(actual.shape, instance.lengths(op.output));
    for (size_t e = 0; e < expected.size(); ++e) {
      if (actual.values[e] == expected[e] ||
          std::abs(actual.values[e] - expected[e]) <= slack + 1e-5 * std::abs(expected[e]))
        continue;
      FAIL() << "element " << e << " of a batch of " << batch << " is " << actual.values[e] << ", not " << expected[e];
    }
  });
}

class EveryOp : public testing::TestWithParam<OpCase> {};

TEST_P(EveryOp, MatchesItsDefinition) {
  for (const int64_t batch : {int64_t{1}, int64_t{3}, kLargeBatch}) expect_reference_values(GetParam(), batch);
}

TEST_P(EveryOp, PassesTheGradientCheck) {
  const Instance small(GetParam(), 3);
  const GradientCheck check = check_gradients(small.output, small.variables, small.feeds, {.tolerance = 3e-3});
  EXPECT_TRUE(check) << check.message;
  if (GetParam().has_kinks) return;
  const Instance large(GetParam(), kLargeBatch);
  const GradientCheck split = check_gradients(large.output, large.variables, large.feeds, {.max_elements = 4});
  EXPECT_TRUE(split) << split.message;
}

TEST_P(EveryOp, TakesAnEmptyBatch) {
  expect_reference_values(GetParam(), 0);
  const Instance instance(GetParam(), 0);
  const std::vector<Value> found = gradients(sum(instance.output), instance.variables);
  const Result result = Runtime(instance.graph).compile(found)(instance.feeds);
  // The one case whose output holds a parameter even when there are no examples.
  const float expected = GetParam().name == "concat_examples" ? 1 : 0;
  for (const Value& gradient : found) {
    if (gradient.is<Dense>()) {
      EXPECT_THAT(result.tensor(gradient.as<Dense>()).values, testing::Each(expected));
    } else {
      EXPECT_THAT(result.tensor(gradient.as<IndexedSlices>()).indices, testing::IsEmpty());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, EveryOp, testing::ValuesIn(op_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace lacuna::test
