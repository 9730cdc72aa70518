// matmul and the dense layer.
#include "ops/dense/matmul.h"

#include <fmt/format.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <array>

#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/gemm.h"
#include "ops/dense/reduce.h"
#include "ops/simd/onednn.h"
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

/// The first cache line of the output says whether it is filled, and in which precision.
struct Pack final : Builtin {
  enum class Contents : uint8_t { NOTHING, FLOAT32, BFLOAT16 };
  static constexpr int64_t kHeadFloats = kCacheLine / sizeof(float);

  static PackedMatrix read(const Slot& packed) {
    const auto contents = *reinterpret_cast<const Contents*>(packed.floats);
    return {contents == Contents::NOTHING ? nullptr : packed.floats + kHeadFloats, contents == Contents::BFLOAT16};
  }

  Pack(bool is_transposed, Dim product_rows, bool rounds)
      : transposed(is_transposed), rows(std::move(product_rows)), may_round(rounds) {}
  std::string_view name() const override { return "pack"; }
  std::string attributes() const override {
    return fmt::format("{}for {} rows", transposed ? "transposed, " : "", to_string(rows));
  }
  Shape dims_read() const override { return {rows}; }
  Type infer(Inference& in) const override {
    const Shape& b = in.dense(0).shape;
    return Type::dense(
        {(matrix_side(b, transposed, 0) + 32) * (matrix_side(b, transposed, 1) + kProductColumnUnit) + kHeadFloats});
  }
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override { return std::nullopt; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const int64_t depth = matrix_side(frame.input(0).shape, transposed, 0),
                  columns = matrix_side(frame.input(0).shape, transposed, 1);
    // The copy must serve more than one tile.
    constexpr int64_t kFewestRows = 192;
    const int64_t all_rows = evaluate(rows, frame.environment->bindings);
    *reinterpret_cast<Contents*>(frame.output->floats) =
        all_rows < kFewestRows || depth == 0                                               ? Contents::NOTHING
        : may_round && pays_to_round(all_rows, columns, depth) && uses_bfloat16_products() ? Contents::BFLOAT16
                                                                                           : Contents::FLOAT32;
    const PackedMatrix packed = read(*frame.output);
    if (packed.data == nullptr) return;
    const MatrixView b = operand_of(frame.input(0), transposed, 2).matrix;
    const int64_t panels = ceil_div(columns, kProductColumnUnit);
    kernel.parallel_for(panels * packed.padded(depth), kPackedRowUnit * 8,
                        [&](int64_t begin, int64_t end) { pack_rows(b, depth, columns, begin, end, packed); });
  }

  bool transposed;
  Dim rows;
  bool may_round;
};

struct Matmul final : ProductOp {
  explicit Matmul(MatmulOptions transposes) : ProductOp({transposes}) {}
  std::string_view name() const override { return "matmul"; }
  OpSettings settings() override {
    return {{"transpose_a", &form.transposes.transpose_a}, {"transpose_b", &form.transposes.transpose_b}};
  }

  Type infer(Inference& in) const override {
    const Shape& a = in.dense(0).shape;
    const Shape& b = in.dense(1).shape;
    if (a.size() < 2 || b.size() < 2) in.fail("each operand needs at least two axes; for a vector, use dot");
    if (matrix_side(a, form.transposes.transpose_a, 1) != matrix_side(b, form.transposes.transpose_b, 0))
      in.fail("inner dimensions differ");
    if (a.size() > 2 && b.size() > 2 && batch_axes(a) != batch_axes(b)) in.fail("the axes before the last two differ");
    Shape shape = batch_axes(a.size() > 2 ? a : b);
    shape.push_back(matrix_side(a, form.transposes.transpose_a, 0));
    shape.push_back(matrix_side(b, form.transposes.transpose_b, 1));
    return Type::dense(shape);
  }

  bool separates_examples(Inference& in) const override {
    const Type output = infer(in);
    const bool sums_examples = depends_on_batch(matrix_side(in.type(0).shape, form.transposes.transpose_a, 1));
    return examples_lead(in, output) && !(sums_examples && depends_on_batch(output.shape));
  }

  void gradient(Backward& back) const override {
    const Dense a = back.input(0);
    const Dense b = back.input(1);
    const Dense g = back.output_gradient();
    const bool ta = form.transposes.transpose_a;
    const bool tb = form.transposes.transpose_b;
    if (back.needs(0)) back.add(0, sum_to(ta ? matmul(b, g, {tb, true}) : matmul(g, b, {false, !tb}), a.shape()));
    if (!back.needs(1)) return;
    // One tall product in place of a sum of many small ones.
    const bool stacks = b.shape().size() == 2 && !ta;
    const Dense rows = stacks ? as_matrix(a) : a;
    const Dense row_gradients = stacks ? as_matrix(g) : g;
    back.add(
        1, sum_to(tb ? matmul(row_gradients, rows, {true, ta}) : matmul(rows, row_gradients, {!ta, false}), b.shape()));
  }
};

struct DenseLayer final : ProductOp {
  explicit DenseLayer(Activation applied)
      : ProductOp({.activation = applied, .has_addend = true, .reads_views = false}) {}
  std::string_view name() const override { return "dense"; }
  OpSettings settings() override {
    static constexpr std::array<std::string_view, 4> kNames{"", "relu", "sigmoid", "tanh"};
    return {{"activation", OpSetting::Choice(&form.activation, kNames)}};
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

  void gradient(Backward& back) const override {
    const Dense x = back.input(0);
    Dense g = back.output_gradient();
    if (const UnaryFunction* applied = activation_function(form.activation))
      g = applied->gradient(g, {}, back.output());
    g = as_matrix(g);
    if (back.needs(0)) back.add(0, reshape(matmul(g, back.input(1), {.transpose_b = true}), x.shape()));
    if (back.needs(1)) back.add(1, matmul(as_matrix(x), g, {.transpose_a = true}));
    if (back.needs(2)) back.add(2, sum(g, 0));
  }
};

}  // namespace

std::optional<TileRule> ProductOp::tile_rule(Inference& in, const Type& output) const {
  if (output.shape.size() > 2) return cut_like_output(in, output, 3);
  if (output.shape.size() < 2) return std::nullopt;
  if (form.transposes.transpose_a)
    return form.transposes.transpose_b || form.has_packed ? std::nullopt : std::optional(TileRule{{true, true}, true});
  TileRule rule{{true, false}};
  for (size_t i = 2; i < in.input_count(); ++i) rule.cuts.push_back(in.type(i).shape.size() == 2);
  return rule;
}

void ProductOp::run(Kernel& kernel) const {
  const Frame& frame = frame_of(kernel);
  const Slot &a = frame.input(0), &b = frame.input(1), &out = *frame.output;
  const auto [transpose_a, transpose_b] = form.transposes;
  const size_t rank = std::max<size_t>(2, out.shape.size());
  Gemm gemm{.rows = out.rows(),
            .columns = out.width(),
            .depth = matrix_side(b.shape, transpose_b, 0),
            .b = operand_of(b, transpose_b, rank),
            .packed = form.has_packed ? Pack::read(*frame.inputs.back()) : PackedMatrix(),
            .may_round = form.may_round,
            .scale = form.scale,
            .addend = form.has_addend ? frame.input(2).floats : nullptr,
            .addend_is_row = form.has_addend && frame.input(2).shape.size() == 1,
            .activation = activation_function(form.activation),
            .out = out.floats};
  if (b.shape.size() == 2 && !transpose_a && !a.steps) {
    // One tall product in place of many small ones.
    gemm.a = {{a.floats, gemm.depth, 1}};
  } else {
    gemm.batch_axes = out.shape.first(rank - 2);
    gemm.rows = out.shape[rank - 2];
    gemm.a = operand_of(a, transpose_a, rank);
  }
  run_gemm(kernel, gemm);
}

std::shared_ptr<const Op> pack_op(bool transposed, Dim rows, bool may_round) {
  return std::make_shared<Pack>(transposed, std::move(rows), may_round);
}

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
