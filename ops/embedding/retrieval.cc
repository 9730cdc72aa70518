// `top_k` over the rows of a table or a matrix. Input 0 of both ops is the items, and input 1 is the queries.
#include "ops/embedding/retrieval.h"

#include <fmt/format.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/shape.h>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"
#include "graph/store/keyed_rows.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/lookup.h"
#include "ops/embedding/top_rows.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

struct ForEachQuery : Builtin {
  bool separates_examples(Inference& in) const override {
    return !depends_on_batch(in.type(0).shape) && examples_lead(in, infer(in));
  }
  std::optional<SlotReader> on_slots() const override { return SlotReader(); }
};

/// Input 2, if there is one, is the bags of excluded rows.
struct TopRowNumbers final : ForEachQuery {
  explicit TopRowNumbers(int64_t count) : k(count) {}
  std::string_view name() const override { return "top_rows"; }
  OpSettings settings() override { return {{"k", &k}}; }
  Type infer(Inference& in) const override {
    const Type& items = input_of_kind(in, 0, {Kind::TABLE, Kind::DENSE});
    const Shape& queries = in.dense(1).shape;
    if (k < 1) in.fail(fmt::format("k must be at least 1, not {}", k));
    if (queries.size() != 2) in.fail("the queries must be a matrix, with a row for each query");
    if (items.kind == Kind::DENSE && items.shape.size() != 2) in.fail("the items must be a table or a matrix");
    if (queries[1] != items.shape.back()) in.fail("the queries must be as wide as the items");
    if (in.input_count() > 2 && input_of_kind(in, 2, {Kind::BAGS}).shape[0] != queries[0])
      in.fail("exclude must have one bag for each query");
    return Type::ids({queries[0], k});
  }
  /// The kernel cuts the queries into blocks of its own, which are larger than tiles.
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override { return std::nullopt; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    TopRows problem{.queries = kernel.input(1).values, .k = k, .rows = kernel.output_ids().values};
    if (frame.inputs.size() > 2) {
      const Slot& bags = frame.input(2);
      if (frame.input(0).keys == nullptr) check_rows(kernel, bags, frame.input(0), -1);
      problem.offsets = std::span(bags.offsets, bags.shape[0] + 1);
      problem.excluded = ids_of(bags);
    }
    top_rows_of(problem, frame.input(0), kernel);
  }

  int64_t k;
};

/// Input 2 is the row numbers that `TopRowNumbers` found.
struct TopRowScores final : ForEachQuery {
  std::string_view name() const override { return "top_row_scores"; }
  /// The kernel trusts the row numbers.
  void restore(Inference& in) override {
    const Node& rows = Access::input(in, 2);
    if (rows.op_as<TopRowNumbers>() == nullptr ||
        !std::equal(rows.inputs.begin(), rows.inputs.begin() + 2, Access::checked_node(in).inputs.begin()))
      in.fail("input 2 must be the top_rows of the other inputs");
  }
  Type infer(Inference& in) const override { return Type::dense(in.ids(2).shape); }

  void run(Kernel& kernel) const override {
    const RowView items = frame_of(kernel).input(0).row_view();
    const std::span<const float> queries = kernel.input(1).values;
    TensorView<const int64_t> rows = kernel.input_ids(2);
    std::vector<int64_t> slots;
    if (KeyedRows* const keys = frame_of(kernel).input(0).keys) {
      slots.resize(rows.values.size());
      keys->resolve(rows.values, -1, false, slots.data());
      rows.values = slots;
    }
    const std::span<float> out = kernel.output().values;
    const int64_t k = rows.shape[1];
    kernel.parallel_for(rows.shape[0], row_grain(k * items.width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        score_rows(queries.subspan(i * items.width, items.width), items, rows.values.subspan(i * k, k),
                   out.subspan(i * k, k));
      }
    });
  }

  void gradient(Backward& back) const override {
    const auto items = back.input<Value>(0);
    const auto rows = back.input<Ids>(2);
    // A score of -infinity may well have a gradient that is not finite.
    const Dense g = expand_dims(where(equal(rows, -1), 0, back.output_gradient()), 2);
    if (back.needs(0)) back.add(0, gradient_of_rows(items, rows, -1, g * expand_dims(back.input(1), 1)));
    if (back.needs(1)) back.add(1, sum(g * make_node(Lookup(-1), {items, rows}), 1));
  }
};

TopK top_k_of_rows(Dense queries, const Value& items, int64_t k, const Bags& exclude, SourceLocation where) {
  std::vector<Value> inputs{items, queries};
  if (exclude) inputs.push_back(exclude);
  const Composite call("top_k", inputs, where);
  const Ids rows = make_node<Ids>(TopRowNumbers(k), inputs);
  return {make_node(TopRowScores(), {items, queries, rows}), rows};
}

}  // namespace

bool finds_top_rows(const Node& node) { return node.op_as<TopRowNumbers>() != nullptr; }
bool scores_top_rows(const Node& node) { return node.op_as<TopRowScores>() != nullptr; }

StoredOps retrieval_ops() { return {stored(TopRowNumbers(1), {2, 3}), stored(TopRowScores(), 3)}; }

}  // namespace detail

TopK nn::top_k(Dense queries, Table items, int64_t k, const TopKOptions& options, SourceLocation where) {
  return detail::top_k_of_rows(queries, items, k, options.exclude, where);
}

TopK nn::top_k(Dense queries, Dense items, int64_t k, const TopKOptions& options, SourceLocation where) {
  return detail::top_k_of_rows(queries, items, k, options.exclude, where);
}

}  // namespace lacuna
