// matmul and the dense layer.
#include <fmt/format.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <array>

#include "graph/runtime/frame.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/gemm.h"
#include "ops/dense/reduce.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

Shape batch_axes(const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); }

/// The rows (side 0) or the columns (side 1) of a matrix, after any transposition.
template <class Lengths>
auto matrix_side(const Lengths& shape, bool transposed, size_t side) {
  return shape[shape.size() - 2 + (transposed ? 1 - side : side)];
}

/// All axes but the last as one.
Dense as_matrix(Dense x) {
  const Shape& shape = x.shape();
  return reshape(x, {element_count(std::span(shape).first(shape.size() - 1)), shape.back()});
}

/// An operand of a product whose output has `rank` axes.
Gemm::Operand operand_of(const Slot& slot, bool transposed, size_t rank) {
  if (slot.size == 0) return {{slot.floats}};
  const Steps steps = steps_of(slot, rank);
  // Along an axis of length 1 any step will do, and the kernel is fastest with 1.
  const MatrixView matrix{slot.floats, std::max<int64_t>(1, steps[rank - 2]), std::max<int64_t>(1, steps[rank - 1])};
  return {transposed ? matrix.transposed() : matrix, steps};
}

struct Matmul final : Builtin {
  explicit Matmul(MatmulOptions transposes) : options(transposes) {}
  std::string_view name() const override { return "matmul"; }
  OpSettings settings() override {
    return {{"transpose_a", &options.transpose_a}, {"transpose_b", &options.transpose_b}};
  }

  Type infer(Inference& in) const override {
    const Shape& a = in.dense(0).shape;
    const Shape& b = in.dense(1).shape;
    if (a.size() < 2 || b.size() < 2) in.fail("each operand needs at least two axes; for a vector, use dot");
    if (matrix_side(a, options.transpose_a, 1) != matrix_side(b, options.transpose_b, 0))
      in.fail("inner dimensions differ");
    if (a.size() > 2 && b.size() > 2 && batch_axes(a) != batch_axes(b)) in.fail("the axes before the last two differ");
    Shape shape = batch_axes(a.size() > 2 ? a : b);
    shape.push_back(matrix_side(a, options.transpose_a, 0));
    shape.push_back(matrix_side(b, options.transpose_b, 1));
    return Type::dense(shape);
  }

  bool separates_examples(Inference& in) const override {
    const Type output = infer(in);
    const bool sums_examples = depends_on_batch(matrix_side(in.type(0).shape, options.transpose_a, 1));
    return examples_lead(in, output) && !(sums_examples && depends_on_batch(output.shape));
  }

  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    if (output.shape.size() > 2) return cut_like_output(in, output, 3);
    if (!options.transpose_a) return TileRule{{true, false}};
    return options.transpose_b ? std::nullopt : std::optional(TileRule{{true, true}, true});
  }

  void run(Kernel& kernel) const override {
    const Slot& a = frame_of(kernel).input(0);
    const Slot& b = frame_of(kernel).input(1);
    const Slot& out = *frame_of(kernel).output;
    const size_t rank = out.shape.size();
    Gemm gemm{.batch_axes = out.shape.first(rank - 2),
              .rows = out.shape[rank - 2],
              .columns = out.width(),
              .depth = matrix_side(a.shape, options.transpose_a, 1),
              .a = operand_of(a, options.transpose_a, rank),
              .b = operand_of(b, options.transpose_b, rank),
              .out = out.floats};
    // One tall product in place of many small ones.
    if (b.shape.size() == 2 && !options.transpose_a && !a.steps) {
      gemm.batch_axes = {};
      gemm.rows = out.rows();
      gemm.a = {{a.floats, gemm.depth, 1}};
    }
    run_gemm(kernel, gemm);
  }

  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    return read_through_views(fusion, node, Views::MATRICES);
  }

  void gradient(Backward& back) const override {
    const Dense a = back.input(0);
    const Dense b = back.input(1);
    const Dense g = back.output_gradient();
    const bool ta = options.transpose_a;
    const bool tb = options.transpose_b;
    if (back.needs(0)) back.add(0, sum_to(ta ? matmul(b, g, {tb, true}) : matmul(g, b, {false, !tb}), a.shape()));
    if (!back.needs(1)) return;
    // One tall product in place of a sum of many small ones.
    const bool stacks = b.shape().size() == 2 && !ta;
    const Dense rows = stacks ? as_matrix(a) : a;
    const Dense row_gradients = stacks ? as_matrix(g) : g;
    back.add(
        1, sum_to(tb ? matmul(row_gradients, rows, {true, ta}) : matmul(rows, row_gradients, {!ta, false}), b.shape()));
  }

  MatmulOptions options;
};

struct DenseLayer final : Builtin {
  explicit DenseLayer(Activation applied) : activation(applied) {}
  std::string_view name() const override { return "dense"; }
  OpSettings settings() override {
    static constexpr std::array<std::string_view, 4> kNames{"", "relu", "sigmoid", "tanh"};
    return {{"activation", OpSetting::Choice(&activation, kNames)}};
  }

  Type infer(Inference& in) const override {
    Shape shape = in.dense(0).shape;
    const Shape& weights = in.dense(1).shape;
    if (shape.empty() || weights.size() != 2 || weights[0] != shape.back()) {
      in.fail("the weights must be [inputs, units], with inputs the last axis of x");
    }
    if (in.dense(2).shape != Shape{weights[1]}) in.fail("the bias must be [units]");
    shape.back() = weights[1];
    return Type::dense(shape);
  }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in), 1); }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    run_gemm(kernel, {.rows = frame.output->rows(),
                      .columns = frame.output->width(),
                      .depth = frame.input(0).width(),
                      .a = {{frame.input(0).floats, frame.input(0).width(), 1}},
                      .b = operand_of(frame.input(1), false, 2),
                      .bias = frame.input(2).floats,
                      .activation = activation_function(activation),
                      .out = frame.output->floats});
  }

  void gradient(Backward& back) const override {
    const Dense x = back.input(0);
    Dense g = back.output_gradient();
    if (const UnaryFunction* applied = activation_function(activation)) g = applied->gradient(g, {}, back.output());
    g = as_matrix(g);
    if (back.needs(0)) back.add(0, reshape(matmul(g, back.input(1), {.transpose_b = true}), x.shape()));
    if (back.needs(1)) back.add(1, matmul(as_matrix(x), g, {.transpose_a = true}));
    if (back.needs(2)) back.add(2, sum(g, 0));
  }

  Activation activation;
};

}  // namespace

StoredOps matmul_ops() { return {stored(Matmul(MatmulOptions()), 2), stored(DenseLayer(Activation::NONE), 3)}; }

}  // namespace detail

Dense matmul(Dense a, Dense b, MatmulOptions options, SourceLocation where) {
  return make_node(detail::Matmul(options), {a, b}, where);
}

Dense dense(Dense x, Dense weights, Dense bias, DenseOptions options, SourceLocation where) {
  return make_node(detail::DenseLayer(options.activation), {x, weights, bias}, where);
}

Dense dense(std::string_view name, Dense x, int64_t units, DenseOptions options, SourceLocation where) {
  const detail::Composite call("dense", {x}, where);
  const Dim& inputs = x.shape()[call.axis(-1)];
  if (!inputs.is_constant()) call.fail("the last axis must have a constant length; reshape [batch] to [batch, 1]");
  Graph graph = x.graph();
  const NameScope scope(graph, name);
  const Parameter weights = graph.parameter("weights", {inputs, units}, init::glorot_uniform());
  return dense(x, weights, graph.parameter("bias", {units}, init::zeros()), options);
}

}  // namespace lacuna
