#include "tests/ops/op_cases.h"

#include <algorithm>

#include "graph/dim_algebra.h"
#include "tests/support/simd_targets.h"

namespace lacuna::test {
namespace {

/// Enough examples that the kernels split their work, and reductions take two passes.
constexpr int64_t kLargeBatch = 770;

void expect_reference_values(const OpCase& op, int64_t batch) {
  const OpInstance instance(op, batch);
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
  const OpInstance small(GetParam(), 3);
  const GradientCheck check = check_gradients(small.output, small.variables, small.feeds, {.tolerance = 3e-3});
  EXPECT_TRUE(check) << check.message;
  if (GetParam().has_kinks) return;
  const OpInstance large(GetParam(), kLargeBatch);
  const GradientCheck split = check_gradients(large.output, large.variables, large.feeds, {.max_elements = 4});
  EXPECT_TRUE(split) << split.message;
}

TEST_P(EveryOp, TakesAnEmptyBatch) {
  expect_reference_values(GetParam(), 0);
  const OpInstance instance(GetParam(), 0);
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

/// The output, and then the gradients of its squares. The roots are the two feeds, the output and the variables.
std::vector<Floats> output_and_gradients(const std::vector<Value>& roots, const OpInstance& data) {
  const auto output = roots[2].as<Dense>();
  std::vector<Value> fetches{output};
  for (const Value& gradient : gradients(sum(square(output)), {roots.begin() + 3, roots.end()}))
    fetches.push_back(gradient.is<Dense>() ? gradient : to_dense(gradient.as<IndexedSlices>(), data.numeric.batch));
  const Result result =
      Runtime(output.graph())
          .compile(fetches)({{roots[0].as<Ids>(), data.examples}, {roots[1].as<Ids>(), data.id_values}});
  std::vector<Floats> values;
  values.reserve(fetches.size());
  for (const Value& fetch : fetches) values.push_back(result.tensor(fetch.as<Dense>()).values);
  return values;
}

TEST_P(EveryOp, SurvivesSavingAndLoading) {
  const OpInstance instance(GetParam(), 3);
  std::vector<Value> roots{instance.example, instance.id, instance.output};
  roots.insert(roots.end(), instance.variables.begin(), instance.variables.end());
  const std::string bytes = save_graph(roots);
  const LoadedGraph loaded = load_graph(bytes);
  EXPECT_EQ(save_graph(loaded.roots), bytes);
  EXPECT_EQ(output_and_gradients(loaded.roots, instance), output_and_gradients(roots, instance));
}

INSTANTIATE_TEST_SUITE_P(Ops, EveryOp, testing::ValuesIn(op_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace lacuna::test
