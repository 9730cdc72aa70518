#include "autodiff/aggregation.h"

#include <algorithm>
#include <functional>
#include <span>

#include "graph/dim_algebra.h"
#include "graph/node.h"
#include "ops/embedding/slices.h"

namespace lacuna::detail {
namespace {

/// ADD_N is the least work for slices, and sums a few dense terms, or small ones, in one pass. For many large dense
/// terms a running sum is better, because it adds each term while the term is still in cache.
AggregationMethod best_method(const std::vector<Value>& terms) {
  constexpr int64_t kFewTerms = 4;
  constexpr int64_t kSmallTerm = 4096;
  const auto is_large_and_dense = [](const Value& term) {
    if (!term.is<Dense>()) return false;
    const Dim size = element_count(term.shape());
    return !size.is_constant() || size.value() > kSmallTerm;
  };
  const bool many = std::ranges::count_if(terms, is_large_and_dense) > kFewTerms;
  return many ? AggregationMethod::EXPERIMENTAL_TREE : AggregationMethod::ADD_N;
}

Value balanced_sum(std::span<const Value> terms) {
  if (terms.size() == 1) return terms.front();
  const size_t half = (terms.size() + 1) / 2;
  return sum_terms({balanced_sum(terms.first(half)), balanced_sum(terms.subspan(half))}, false);
}

Value running_sum(std::vector<Value> terms) {
  std::ranges::stable_sort(terms, {}, [](const Value& term) { return Access::node(term).depth; });
  Value total = terms.front();
  for (const Value& term : std::span(terms).subspan(1)) total = sum_terms({total, term}, true);
  return total;
}

}  // namespace

Value aggregate(std::vector<Value> terms, AggregationMethod method) {
  if (terms.size() == 1) return terms.front();
  const ContextGuard phase(terms.front().graph(), Phase::AGGREGATION);
  if (method == AggregationMethod::DEFAULT) method = best_method(terms);
  if (method == AggregationMethod::EXPERIMENTAL_TREE) return running_sum(std::move(terms));
  if (method == AggregationMethod::ADD_N) return sum_terms(std::move(terms), false);
  // Put the dense terms first. Slices then merge with other slices, and are scattered into a dense sum only near the
  // root of the tree.
  std::stable_partition(terms.begin(), terms.end(), std::mem_fn(&Value::is<Dense>));
  return balanced_sum(terms);
}

}  // namespace lacuna::detail
