// The rules for the ops of ops/dense/.
#include <limits>
#include <numbers>
#include <numeric>

#include "graph/dim_algebra.h"
#include "graph/settings.h"
#include "graph/sources.h"
#include "interop/onnx/translation.h"
#include "ops/dense/window.h"

namespace lacuna::interop {
namespace {

using Rule = Rules::mapped_type;

/// ONNX has an operator that takes the same inputs.
Rule same_as(const char* type) {
  return [type](const Site& at) { return at.onnx.add(type, at.all()); };
}

Rule comparison(const char* type) {
  return [type](const Site& at) { return at.onnx.cast(at.onnx.add(type, at.all()), Element::FLOAT32); };
}

Parts unchanged(const Site& at) { return at[0]; }

Parts constant_rule(const Site& at) {
  const auto& constant = *at.node.op_as<detail::Constant>();
  const Integers shape = detail::evaluate(at.node.type.shape, {});
  return at.node.type.kind == Kind::IDS ? at.onnx.constant(constant.ids, shape)
                                        : at.onnx.constant(constant.floats, shape);
}

/// x times a factor. The result is zero where the factor is, even for an infinite x.
Name gated(OnnxGraph& onnx, const Name& x, const Name& factor) {
  return onnx.where(onnx.cast(factor, Element::BOOL), onnx.add("Mul", {x, factor}), onnx.number(0));
}

Name normal_distribution(OnnxGraph& onnx, const Name& x) {
  const Name error_function = onnx.add("Erf", {onnx.add("Div", {x, onnx.number(std::numbers::sqrt2_v<float>)})});
  return onnx.add("Mul", {onnx.add("Add", {error_function, onnx.number(1)}), onnx.number(0.5)});
}

Parts gelu_slope_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name bell = onnx.add("Exp", {onnx.add("Mul", {onnx.add("Mul", {at[0], at[0]}), onnx.number(-0.5)})});
  const Name density = onnx.add("Mul", {bell, onnx.number(std::numbers::inv_sqrtpi / std::numbers::sqrt2)});
  return onnx.add("Add", {normal_distribution(onnx, at[0]), gated(onnx, at[0], density)});
}

/// Div rounds towards zero, and Mod takes the divisor's sign.
Parts divide_ids_rule(const Site& at) {
  return at.onnx.add("Div", {at.onnx.add("Sub", {at[0], at.onnx.add("Mod", at.all())}), at[1]});
}

Integers axes_reduced(const Site& at) {
  const auto begin = static_cast<int64_t>(detail::setting<size_t>(*at.node.op, "axis"));
  Integers axes(detail::setting<std::optional<int64_t>>(*at.node.op, "last_axis").value_or(begin) + 1 - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Parts count_rule(const Site& at) {
  const Name count = at.scalar(detail::setting<Dim>(*at.node.op, "elements"));
  return at.onnx.add("Max", {at.onnx.cast(count, Element::FLOAT32), at.onnx.number(1)});
}

Parts norm_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name x = onnx.cast(at[0], Element::FLOAT64);
  return onnx.cast(onnx.add("Sqrt", {onnx.sum(onnx.add("Mul", {x, x}), {at.rank(0) - 1})}), Element::FLOAT32);
}

/// Makes all the axes but the last into one.
Name stack_rows(const Site& at, const Name& x, const Shape& shape) {
  return at.reshape(x, {detail::element_count(std::span(shape).first(shape.size() - 1)), shape.back()});
}

Parts matmul_rule(const Site& at) {
  const auto transposed = [&](const Name& x, int64_t rank) {
    Integers axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    std::swap(axes[rank - 1], axes[rank - 2]);
    return at.onnx.add("Transpose", {x}, {{"perm", axes}});
  };
  const auto operand = [&](size_t input, bool flips) {
    return flips ? transposed(at[input], at.rank(input)) : at[input];
  };
  const bool flips_a = detail::setting<bool>(*at.node.op, "transpose_a");
  const bool flips_b = detail::setting<bool>(*at.node.op, "transpose_b");
  if (at.rank(0) == at.rank(1)) return at.onnx.add("MatMul", {operand(0, flips_a), operand(1, flips_b)});

  // ONNX Runtime cannot broadcast a matrix over an empty batch, so the batch's matrices are stacked into one. If they
  // are the right operand, that gives the transpose of the product.
  const bool swaps = at.rank(0) == 2;
  Shape product = at.node.type.shape;
  if (swaps) std::swap(product.back(), product[product.size() - 2]);
  Shape batched = product;
  batched.back() = at.type(0).shape[at.rank(0) - (flips_a ? 2 : 1)];
  const Name left = stack_rows(at, swaps ? operand(1, !flips_b) : operand(0, flips_a), batched);
  const Name right = swaps ? operand(0, !flips_a) : operand(1, flips_b);
  const Name result = at.reshape(at.onnx.add("MatMul", {left, right}), product);
  return swaps ? transposed(result, std::ssize(product)) : result;
}

Parts dense_layer_rule(const Site& at) {
  Site activated = at;
  activated.inputs = {at.onnx.add("Add", {at.onnx.add("MatMul", {at[0], at[1]}), at[2]})};
  const std::string_view activation =
      std::get<OpSetting::Choice>(detail::find_setting(*at.node.op, "activation").field).name();
  return activation.empty() ? activated[0] : all_rules().at(activation)(activated);
}

Parts transpose_rule(const Site& at) {
  const auto& axes = detail::setting<Integers>(*at.node.op, "axes");
  return axes.empty() ? at[0] : at.onnx.add("Transpose", {at[0]}, {{"perm", axes}});
}

/// Where the part of a slice, or of its gradient, starts and ends in the whole.
std::pair<Name, Name> window_bounds(const Site& at, const Shape& part, const Shape& whole) {
  const auto& window = *at.node.op_as<detail::Window>();
  Name first = at.lengths({window.begin});
  if (window.begin.is_constant() && window.begin.value() < 0)
    first = at.onnx.add("Add", {first, at.lengths({whole[window.axis]})});
  return {first, at.onnx.add("Add", {first, at.lengths({part[window.axis]})})};
}

int64_t axis_of(const Site& at) { return static_cast<int64_t>(at.node.op_as<detail::AlongAxis>()->axis); }

Parts slice_rule(const Site& at) {
  const auto [first, end] = window_bounds(at, at.node.type.shape, at.type(0).shape);
  return at.onnx.add("Slice", {at[0], first, end, at.onnx.integers({axis_of(at)})});
}

Parts pad_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const auto [first, end] = window_bounds(at, at.type(0).shape, at.node.type.shape);
  std::vector<Name> pads(2 * at.rank(0), onnx.integers({0}));
  pads[axis_of(at)] = first;
  pads[at.rank(0) + axis_of(at)] = onnx.add("Sub", {at.lengths({at.node.type.shape[axis_of(at)]}), end});
  return onnx.add("Pad", {at[0], onnx.concat(pads, 0)});
}

/// A row of nothing but -infinity gives zeros.
Name masked_softmax(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name largest = onnx.add("ReduceMax", {at[0]}, {{"axes", Integers{at.rank(0) - 1}}});
  const Name is_masked = onnx.add("Equal", {largest, onnx.number(-std::numeric_limits<float>::infinity())});
  return onnx.where(is_masked, onnx.number(0), onnx.add("Softmax", {at[0]}));
}

Parts cross_entropy_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name labels = onnx.unsqueeze(checked_ids(onnx, at[1], at.scalar(at.type(0).shape.back())), -1);
  const Name picked = onnx.add("GatherElements", {onnx.add("LogSoftmax", {at[0]}), labels}, {{"axis", -1}});
  return onnx.add("Neg", {at.reshape(picked, at.node.type.shape)});
}

Parts cross_entropy_gradient_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name is_label =
      onnx.add("Equal", {onnx.unsqueeze(at[1], -1), onnx.range(at.lengths({at.type(0).shape.back()}))});
  const Name errors = onnx.add("Sub", {masked_softmax(at), onnx.cast(is_label, Element::FLOAT32)});
  return onnx.add("Mul", {errors, onnx.unsqueeze(at[2], -1)});
}

Parts logistic_loss_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name hinge = onnx.add("Sub", {onnx.add("Relu", {at[0]}), onnx.add("Mul", {at[0], at[1]})});
  return onnx.add("Add", {hinge, onnx.add("Softplus", {onnx.add("Neg", {onnx.add("Abs", {at[0]})})})});
}

Parts top_k_rule(const Site& at) {
  const Shape& shape = at.node.type.shape;
  return at.reshape(at.onnx.top_k(stack_rows(at, at[0], at.type(0).shape), shape.back().value()).second, shape);
}

Parts top_k_gradient_rule(const Site& at) {
  return at.onnx.add("ScatterElements", {at.onnx.zeros(at.lengths(at.node.type.shape)), at[1], at[0]}, {{"axis", -1}});
}

}  // namespace

Rules dense_rules() {
  using At = const Site&;
  // clang-format off
  return {
      {"constant", constant_rule},

      {"add", same_as("Add")},
      {"subtract", same_as("Sub")},
      {"multiply", same_as("Mul")},
      {"divide", same_as("Div")},
      {"pow", same_as("Pow")},
      {"less", comparison("Less")},
      {"equal", comparison("Equal")},
      {"where", [](At at) { return at.onnx.where(at.onnx.cast(at[0], Element::BOOL), at[1], at[2]); }},

      {"add_ids", same_as("Add")},
      {"subtract_ids", same_as("Sub")},
      {"multiply_ids", same_as("Mul")},
      {"divide_ids", divide_ids_rule},
      {"remainder_of_ids", same_as("Mod")},
      {"maximum_of_ids", [](At at) { return at.onnx.where(at.onnx.add("Less", at.all()), at[1], at[0]); }},
      {"minimum_of_ids", [](At at) { return at.onnx.where(at.onnx.add("Less", at.all()), at[0], at[1]); }},
      {"to_floats", [](At at) { return at.onnx.cast(at[0], Element::FLOAT32); }},
      {"to_ids", [](At at) { return at.onnx.cast(at.onnx.add("Floor", {at[0]}), Element::INT64); }},

      {"negate", same_as("Neg")},
      {"abs", same_as("Abs")},
      {"square", [](At at) { return at.onnx.add("Mul", {at[0], at[0]}); }},
      {"sqrt", same_as("Sqrt")},
      {"exp", same_as("Exp")},
      {"log", same_as("Log")},
      {"sin", same_as("Sin")},
      {"cos", same_as("Cos")},
      {"relu", same_as("Relu")},
      {"sigmoid", [](At at) { return at.onnx.sigmoid(at[0]); }},
      {"tanh", same_as("Tanh")},
      {"softplus", same_as("Softplus")},
      {"silu", [](At at) { return gated(at.onnx, at[0], at.onnx.sigmoid(at[0])); }},
      {"gelu", [](At at) { return gated(at.onnx, at[0], normal_distribution(at.onnx, at[0])); }},
      {"gelu_slope", gelu_slope_rule},

      {"sum", [](At at) { return at.onnx.sum(at[0], axes_reduced(at)); }},
      {"reduce_max", [](At at) { return at.onnx.add("ReduceMax", {at[0]}, {{"axes", axes_reduced(at)}, {"keepdims", 0}}); }},
      {"count", count_rule},
      {"dot", [](At at) { return at.onnx.sum(at.onnx.add("Mul", at.all()), {at.rank(0) - 1}); }},
      {"norm", norm_rule},
      {"matmul", matmul_rule},
      {"dense", dense_layer_rule},
      {"top_k", top_k_rule},
      {"top_k_values", [](At at) { return at.onnx.add("GatherElements", at.all(), {{"axis", -1}}); }},
      {"top_k_gradient", top_k_gradient_rule},

      {"reshape", [](At at) { return at.reshape(at[0], at.node.type.shape); }},
      {"broadcast", [](At at) { return at.onnx.add("Expand", {at[0], at.lengths(at.node.type.shape)}); }},
      {"transpose", transpose_rule},
      {"concat", [](At at) { return at.onnx.concat(at.all(), axis_of(at)); }},
      {"slice", slice_rule},
      {"pad", pad_rule},
      {"positions", [](At at) { return at.onnx.range(at.lengths(at.node.type.shape)); }},

      {"softmax", masked_softmax},
      {"log_softmax", same_as("LogSoftmax")},
      {"softmax_cross_entropy", cross_entropy_rule},
      {"softmax_cross_entropy_gradient", cross_entropy_gradient_rule},
      {"logistic_loss", logistic_loss_rule},
      {"check_weights", unchanged},
      {"check_probabilities", unchanged},
  };
  // clang-format on
}

}  // namespace lacuna::interop
