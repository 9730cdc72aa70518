// Sum, mean and max over axes, and the dot product of rows.
#include "ops/dense/reduce.h"

#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include <algorithm>

#include "graph/passes/fusion.h"
#include "ops/dense/arithmetic.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/matmul.h"
#include "ops/dense/reduce_kernels.h"
#include "ops/dense/unary.h"
#include "ops/embedding/fused_lookups.h"
#include "ops/embedding/slices.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

/// Over the axes [begin, end).
struct Reduce : Builtin {
  Reduce(size_t first_axis, size_t past_last_axis) : begin(first_axis) {
    if (past_last_axis > begin + 1) last = past_last_axis - 1;
  }

  OpSettings settings() override { return {{"axis", &begin}, {"last_axis", &last}}; }

  Type infer(Inference& in) const override {
    Shape shape = in.input_count() > 1 ? broadcast_shape(in) : in.dense(0).shape;
    if (begin >= end() || end() > shape.size()) in.fail("there are no such axes");
    shape.erase(shape.begin() + begin, shape.begin() + end());
    return Type::dense(shape);
  }

  int64_t scratch_bytes(const Extents& extents) const override {
    return reduction_scratch_bytes(extents, begin, end());
  }

  size_t end() const { return (last ? static_cast<size_t>(*last) : begin) + 1; }

  /// `reduced` with the axes put back, at length 1.
  Dense keep_axes(Dense reduced) const {
    Shape shape = reduced.shape();
    shape.insert(shape.begin() + begin, end() - begin, 1);
    return reshape(reduced, shape);
  }

  /// Like `keep_axes`, but leaves a scalar as it is, since a scalar broadcasts to any shape.
  Dense line_up(Dense reduced) const { return reduced.shape().empty() ? reduced : keep_axes(reduced); }

  size_t begin;
  /// Set if there are several axes.
  std::optional<int64_t> last;
};

/// With two inputs it sums their product, which is never stored. Only fusion gives it two.
struct Sum final : Reduce {
  Sum(size_t first_axis, size_t past_last_axis, bool of_products = false)
      : Reduce(first_axis, past_last_axis), multiplies(of_products) {}
  std::string_view name() const override { return multiplies ? "sum_of_products" : "sum"; }
  bool is_additive() const override { return !multiplies; }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    TileRule rule = cut_like_output(in, Type::dense(broadcast_shape(in)), output.shape.size() + end() - begin);
    rule.sums = begin == 0;
    return rule;
  }
  void run(Kernel& kernel) const override { reduce_axes(kernel, Reducer::SUM, begin, end()); }

  /// True if the kernel can step through the summed axes of this operand as through one axis.
  bool can_step_through(const Node& operand, const Shape& whole) const {
    if (end() == begin + 1) return true;
    Shape shape = operand.type.shape;
    shape.insert(shape.begin(), whole.size() - shape.size(), 1);
    const std::span<const Dim> summed(shape.begin() + begin, end() - begin);
    const bool is_strided = operand.op_as<Builtin>() != nullptr && operand.op_as<Builtin>()->is_strided();
    return !is_strided &&
           (element_count(summed) == 1 || std::ranges::equal(summed, std::span(whole).subspan(begin, end() - begin)));
  }

  /// The gradient of a broadcast is a sum of a sum of terms. If a term is a product or a negation, each term is summed
  /// by itself, so that neither has to be stored. A user's own terms may be meant to cancel, so they are left alone.
  std::optional<Node> term_by_term(Fusion& fusion, const Node& node) const {
    const Node& terms = fusion[node.inputs[0]];
    const auto is_negation = [&](NodeId id) {
      const auto* const op = fusion[id].op_as<Pointwise>();
      return op != nullptr && op->is_additive();
    };
    const auto gains = [&](NodeId id) {
      return fusion.has_one_reader(id) && (is_negation(id) || fusion[id].op_as<Multiply>() != nullptr);
    };
    if (node.phase == Phase::FORWARD || begin == 0 || !is_dense_sum(fusion.nodes(), terms) ||
        !fusion.has_one_reader(node.inputs[0]) || std::ranges::none_of(terms.inputs, gains))
      return std::nullopt;
    std::vector<NodeId> sums;
    for (const NodeId term : terms.inputs) {
      const NodeId summed = fusion.add(node, node.op, is_negation(term) ? fusion[term].inputs : std::vector{term});
      sums.push_back(is_negation(term) ? fusion.add(node, fusion[term].op, {summed}) : summed);
    }
    return fusion.replaced(node, terms.op, sums);
  }

  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    if (fusion.stage == Fusion::Stage::BROADCASTS) return term_by_term(fusion, node);
    if (fusion.stage == Fusion::Stage::ROWS) {
      const std::optional<Node> product = last ? std::nullopt : fuse_reduced_product(fusion, node, begin);
      return product ? product : fuse_sum(fusion, node, begin, end());
    }
    const Node& terms = fusion[node.inputs[0]];
    const auto is_readable = [&](NodeId id) { return can_step_through(fusion[id], terms.type.shape); };
    if (fusion.has_one_reader(node.inputs[0]) && (terms.op_as<Multiply>() != nullptr || is_square(terms)) &&
        std::ranges::all_of(terms.inputs, is_readable))
      return fusion.replaced(node, std::make_shared<Sum>(begin, end(), true),
                             {terms.inputs.front(), terms.inputs.back()});
    return end() == begin + 1 ? read_through_views(fusion, node, Views::ROWS_OR_REPEATS) : node;
  }

  void gradient(Backward& back) const override {
    back.add(0, broadcast_to(line_up(back.output_gradient()), back.input(0).shape()));
  }

  bool multiplies;
};

struct Max final : Reduce {
  using Reduce::Reduce;
  std::string_view name() const override { return "reduce_max"; }
  bool separates_examples(Inference& in) const override {
    return examples_lead(in, infer(in), in.type(0).shape.size() - begin);
  }
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    return begin > 0 ? std::optional(cut_like_output(in, output)) : std::nullopt;
  }
  void run(Kernel& kernel) const override { reduce_axes(kernel, Reducer::MAX, begin, end()); }
  void gradient(Backward& back) const override {
    const Dense winners = equal(back.input(0), line_up(back.output()));
    back.add(0, winners * line_up(back.output_gradient() / sum_axes(winners, begin, end())));
  }
};

/// The divisor of a mean over a symbolic number of elements. It counts the elements of the whole batch, on all ranks.
/// It is 1 if there are no elements.
struct Count final : Builtin {
  explicit Count(Dim elements) : dim(std::move(elements)) {}
  std::string_view name() const override { return "count"; }
  OpSettings settings() override { return {{"elements", &dim}}; }
  Type infer(Inference& /*in*/) const override { return Type::dense({}); }
  Shape dims_read() const override { return {dim}; }
  void run(Kernel& kernel) const override {
    const int64_t count = frame_of(kernel).environment->value_of(dim);
    kernel.output().values[0] = static_cast<float>(std::max<int64_t>(1, count));
  }

  Dim dim;
};

struct Dot final : Builtin {
  std::string_view name() const override { return "dot"; }
  Type infer(Inference& in) const override {
    if (in.dense(0) != in.dense(1) || in.type(0).shape.empty()) in.fail("the inputs must be rows of one shape");
    const Shape& shape = in.dense(0).shape;
    return Type::dense(Shape(shape.begin(), shape.end() - 1));
  }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }

  int64_t scratch_bytes(const Extents& extents) const override {
    return reduction_scratch_bytes(extents, extents.output.size(), extents.output.size() + 1);
  }
  void run(Kernel& kernel) const override {
    const size_t axis = frame_of(kernel).output->shape.size();
    reduce_axes(kernel, Reducer::SUM, axis, axis + 1);
  }
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    return read_through_views(fusion, node, Views::ROWS_OR_REPEATS);
  }

  void gradient(Backward& back) const override {
    Shape column = back.output().shape();
    column.emplace_back(1);
    const Dense g = reshape(back.output_gradient(), column);
    for (const size_t input : {0, 1}) {
      if (back.needs(input)) back.add(input, g * back.input(1 - input));
    }
  }
};

template <class Reduction>
Dense over_all(Dense x) {
  return x.shape().empty() ? x : make_node(Reduction(0, x.shape().size()), {x});
}

template <class Reduction>
Dense over_axis(Dense x, size_t axis, ReduceOptions options) {
  const Reduction op(axis, axis + 1);
  const Dense reduced = make_node(op, {x});
  return options.keep_axis ? op.keep_axes(reduced) : reduced;
}

Dense divide_by_count(Dense total, const Dim& count) {
  if (count.is_constant()) return total / static_cast<double>(std::max<int64_t>(1, count.value()));
  return total / total.graph().add(std::make_shared<Count>(count), {}).as<Dense>();
}

}  // namespace

std::optional<std::pair<size_t, size_t>> summed_axes(const Node& node) {
  const auto* sum = node.op_as<Sum>();
  return sum != nullptr ? std::optional(std::pair(sum->begin, sum->end())) : std::nullopt;
}

std::shared_ptr<const Op> sum_op(size_t axis) { return std::make_shared<Sum>(axis, axis + 1); }

Dense sum_axes(Dense x, size_t begin, size_t end) { return begin == end ? x : make_node(Sum(begin, end), {x}); }

StoredOps reduce_ops() { return {stored(Sum(0, 1), 1), stored(Max(0, 1), 1), stored(Count(0), 0), stored(Dot(), 2)}; }

}  // namespace detail

Dense sum(Dense x, SourceLocation where) {
  const detail::Composite call("sum", {x}, where);
  return detail::over_all<detail::Sum>(x);
}

Dense sum(Dense x, int axis, ReduceOptions options, SourceLocation where) {
  const detail::Composite call("sum", {x}, where);
  return detail::over_axis<detail::Sum>(x, call.axis(axis), options);
}

Dense mean(Dense x, SourceLocation where) {
  const detail::Composite call("mean", {x}, where);
  return detail::divide_by_count(sum(x), detail::element_count(x.shape()));
}

Dense mean(Dense x, int axis, ReduceOptions options, SourceLocation where) {
  const detail::Composite call("mean", {x}, where);
  return detail::divide_by_count(sum(x, axis, options), x.shape()[call.axis(axis)]);
}

Dense reduce_max(Dense x, SourceLocation where) {
  const detail::Composite call("reduce_max", {x}, where);
  return detail::over_all<detail::Max>(x);
}

Dense reduce_max(Dense x, int axis, ReduceOptions options, SourceLocation where) {
  const detail::Composite call("reduce_max", {x}, where);
  return detail::over_axis<detail::Max>(x, call.axis(axis), options);
}

Dense dot(Dense a, Dense b, SourceLocation where) {
  const detail::Composite call("dot", {a, b}, where);
  if (a.shape().empty() || b.shape().empty()) call.fail("a scalar has no rows");
  if (a.shape().back() != b.shape().back()) call.fail("widths differ");
  return a.shape() == b.shape() ? make_node(detail::Dot(), {a, b}) : sum(a * b, -1);
}

}  // namespace lacuna
