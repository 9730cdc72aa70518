// Fusing matrix products with the ops around them.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "graph/passes/fusion.h"
#include "ops/dense/arithmetic.h"
#include "ops/dense/matmul.h"
#include "ops/dense/reduce.h"
#include "ops/dense/reshape.h"
#include "ops/dense/window.h"
#include "ops/simd/product.h"

namespace lacuna::detail {
namespace {

/// It shows the name and the settings of the op as it was written.
struct FusedProduct final : ProductOp {
  FusedProduct(const ProductForm& own, const Node& like, Type result)
      : ProductOp(own),
        written(like.op_as<FusedProduct>() != nullptr ? like.op_as<FusedProduct>()->written : like.op),
        type(std::move(result)) {}
  std::string_view name() const override { return written->name(); }
  std::string attributes() const override {
    std::string text = written->attributes();
    const auto add = [&](bool applies, const std::string& more) {
      text += !applies ? "" : text.empty() ? more : ", " + more;
    };
    add(form.activation != dynamic_cast<const ProductOp&>(*written).form.activation, "before that");
    add(form.scale != 1, fmt::format("times {}", form.scale));
    add(form.may_round, "bfloat16");
    return text;
  }
  Type infer(Inference& /*in*/) const override { return type; }

  std::shared_ptr<const Op> written;
  Type type;
};

/// Adds the nodes of one pattern, which are named after the node that it replaces.
class ProductBuilder {
 public:
  ProductBuilder(Fusion& fusion, const Node& node) : fusion_(fusion), node_(node) {}

  const Shape& shape_of(NodeId id) const { return fusion_[id].type.shape; }
  NodeId add(std::shared_ptr<const Op> op, std::vector<NodeId> inputs) const {
    return fusion_.add(node_, std::move(op), std::move(inputs));
  }
  NodeId reshaped(NodeId id, const Shape& shape) const {
    return shape_of(id) == shape ? id : add(std::make_shared<Reshape>(shape), {id});
  }
  NodeId joined(const std::vector<NodeId>& parts, size_t axis) const {
    return parts.size() == 1 ? parts[0] : add(concat_op(axis), parts);
  }
  NodeId rows_of(NodeId matrix, const Dim& first, const Dim& count) const {
    return add(std::make_shared<Slice>(0, first, count), {matrix});
  }
  NodeId as_matrix(NodeId id) const {
    const Shape& shape = shape_of(id);
    return reshaped(id, {element_count(std::span(shape).first(shape.size() - 1)), shape.back()});
  }
  NodeId product(const ProductForm& form, const Shape& shape, std::vector<NodeId> inputs) const {
    return add(std::make_shared<FusedProduct>(form, node_, Type::dense(shape)), std::move(inputs));
  }

 private:
  Fusion& fusion_;
  const Node& node_;
};

Node as_product(Fusion& fusion, const Node& node, const Node& like, const ProductForm& form,
                std::vector<NodeId> inputs) {
  return fusion.replaced(node, std::make_shared<FusedProduct>(form, like, node.type), std::move(inputs));
}

/// A concat along the last axis, some of whose parts are repeated along the axis before it. A candidate that is set
/// beside each item of a history is an example. A layer need multiply those parts only once.
class RepeatedParts {
 public:
  RepeatedParts(Fusion& fusion, const Node& product, NodeId operand) : build_(fusion, product) {
    const Node& concat = fusion[operand];
    const Shape& shape = concat.type.shape;
    if (shape.size() < 3 || concat_axis(concat) != shape.size() - 1 || concat.subset != product.subset) return;
    Dim first = 0;
    for (const NodeId id : concat.inputs) {
      Shape once = fusion[id].type.shape;
      if (!once.back().is_constant()) return;
      once[once.size() - 2] = 1;
      const bool repeats = fusion[id].op_as<BroadcastTo>() != nullptr && build_.shape_of(fusion[id].inputs[0]) == once;
      parts_.push_back({repeats ? fusion[id].inputs[0] : id, repeats, first, once.back()});
      first = first + once.back();
      widths_[repeats ? 1 : 0] += once.back().value();
    }
    shape_ = shape;
  }

  bool pays() const { return !shape_.empty() && widths_[0] > 0 && 8 * widths_[1] >= widths_[0] + widths_[1]; }

  /// The inputs of a product that equals the layer's, and leaves out the repeated parts.
  std::vector<NodeId> layer_inputs(const Node& layer, const ProductForm& form) const {
    std::vector inputs = layer.inputs;
    inputs[0] = columns(true);
    inputs[1] = weights(layer.inputs[1], true);
    Shape shape = layer.type.shape;
    shape[shape.size() - 2] = 1;
    const NodeId once = build_.product({.has_addend = form.has_addend}, shape, inputs);
    return {columns(false), weights(layer.inputs[1], false),
            build_.add(std::make_shared<BroadcastTo>(layer.type.shape), {once})};
  }

  /// The rows of the weights' gradient, part by part. `gradient` has a row for each row of the concat.
  std::vector<NodeId> weight_gradients(NodeId gradient, const ProductForm& form) const {
    Shape shape = shape_;
    shape.back() = build_.shape_of(gradient)[1];
    const NodeId summed = build_.add(sum_op(shape.size() - 2), {build_.reshaped(gradient, shape)});
    std::array<NodeId, 2> products{gradient, build_.as_matrix(summed)};
    for (const size_t repeats : {0, 1}) {
      products[repeats] = build_.product(form, {widths_[repeats], shape.back()},
                                         {build_.as_matrix(columns(repeats == 1)), products[repeats]});
    }
    std::vector<NodeId> rows;
    std::array<Dim, 2> taken{0, 0};
    for (const Part& part : parts_) {
      Dim& first = taken[part.repeats ? 1 : 0];
      rows.push_back(build_.rows_of(products[part.repeats ? 1 : 0], first, part.width));
      first = first + part.width;
    }
    return rows;
  }

 private:
  struct Part {
    /// Before it is repeated.
    NodeId value;
    bool repeats;
    Dim first;
    Dim width;
  };

  NodeId columns(bool repeated) const {
    std::vector<NodeId> values;
    for (const Part& part : parts_) {
      if (part.repeats == repeated) values.push_back(part.value);
    }
    return build_.joined(values, shape_.size() - 1);
  }

  NodeId weights(NodeId all, bool repeated) const {
    std::vector<NodeId> rows;
    for (const Part& part : parts_) {
      if (part.repeats == repeated) rows.push_back(build_.rows_of(all, part.first, part.width));
    }
    return build_.joined(rows, 0);
  }

  ProductBuilder build_;
  std::vector<Part> parts_;
  /// Of the other parts, and of the repeated ones.
  std::array<int64_t, 2> widths_{};
  Shape shape_;
};

std::optional<Node> without_repeats(Fusion& fusion, const Node& node, ProductForm form) {
  if (form.transposes.transpose_b || fusion[node.inputs[1]].type.shape.size() != 2) return std::nullopt;
  const Node& a = fusion[node.inputs[0]];
  if (!form.transposes.transpose_a) {
    const RepeatedParts parts(fusion, node, node.inputs[0]);
    if (!parts.pays()) return std::nullopt;
    const std::vector<NodeId> inputs = parts.layer_inputs(node, form);
    form.has_addend = true;
    return as_product(fusion, node, node, form, inputs);
  }
  if (a.op_as<Reshape>() == nullptr || a.type.shape.size() != 2) return std::nullopt;
  const RepeatedParts parts(fusion, node, a.inputs[0]);
  if (!parts.pays() || fusion[a.inputs[0]].type.shape.back() != a.type.shape[1]) return std::nullopt;
  return fusion.replaced(node, concat_op(0), parts.weight_gradients(node.inputs[1], form));
}

/// Factors far from 1 could leave float32's range when they are joined.
bool is_moderate(float scale) { return std::abs(scale) >= 0x1p-20F && std::abs(scale) <= 0x1p20F; }

/// Tiles would each copy, transpose or round b for themselves. In bfloat16, so would the parts of a weights' gradient.
bool pays_to_pack(const Dim& rows, const Dim& columns, const Dim& depth, const ProductForm& form) {
  const auto typical = [](const Dim& length) { return length.is_constant() ? length.value() : 1024; };
  constexpr int64_t kFewestFloats = 1024, kMostFloats = 16 << 20, kWide = 2 * kProductColumnUnit;
  if (form.transposes.transpose_a) return form.may_round && typical(rows) >= kWide && typical(columns) >= kWide;
  const int64_t floats = typical(columns) * typical(depth);
  return (form.transposes.transpose_b || typical(columns) > kProductColumnUnit || form.may_round) &&
         std::min(typical(columns), typical(depth)) >= 16 && floats >= kFewestFloats && floats <= kMostFloats;
}

Node with_views_and_packing(Fusion& fusion, const Node& node, ProductForm form) {
  Node operands = node;
  operands.inputs.resize(2);
  std::vector inputs =
      form.reads_views ? read_through_views(fusion, operands, Views::MATRICES).inputs : operands.inputs;
  if (form.has_addend) inputs.push_back(node.inputs[2]);
  form.may_round = fusion.bfloat16_products;
  const Shape& b = fusion[node.inputs[1]].type.shape;
  const Shape& out = node.type.shape;
  const Dim rows = element_count(std::span(out).first(out.size() - 1));
  const bool is_one_product =
      b.size() == 2 && (out.size() <= 2 || (!form.transposes.transpose_a && inputs[0] == node.inputs[0]));
  if (is_one_product && pays_to_pack(rows, out.back(), b[form.transposes.transpose_b ? 1 : 0], form)) {
    form.has_packed = true;
    inputs.push_back(fusion.add(node, pack_op(form.transposes.transpose_b, rows, form.may_round), {inputs[1]}));
  }
  return as_product(fusion, node, node, form, inputs);
}

/// True for a product to which nothing has been added or applied, and whose work the reader may take over.
bool is_bare(const Node& node, const Node& reader) {
  const auto* const op = node.op_as<ProductOp>();
  return op != nullptr && !op->form.has_addend && op->form.activation == Activation::NONE &&
         node.subset == reader.subset;
}

/// The bare product that a value is, or is a reshape of, if nothing else reads it.
const Node* bare_product(const Fusion& fusion, NodeId id, const Node& reader) {
  while (fusion.has_one_reader(id) && fusion[id].op_as<Reshape>() != nullptr) id = fusion[id].inputs[0];
  return fusion.has_one_reader(id) && is_bare(fusion[id], reader) ? &fusion[id] : nullptr;
}

/// A bare product [rows, columns], if the value is that or only divides its rows into several axes.
const Node* product_by_rows(const Fusion& fusion, NodeId id, const Node& reader) {
  const Node& value = fusion[id];
  const bool is_reshaped = value.op_as<Reshape>() != nullptr;
  const Node* const product = is_reshaped ? bare_product(fusion, value.inputs[0], reader) : &value;
  if (product == nullptr || !is_bare(*product, reader) || product->type.shape.size() != 2 || value.type.shape.empty())
    return nullptr;
  const bool keeps_columns = product->type.shape[1] == value.type.shape.back();
  return keeps_columns && !product->op_as<ProductOp>()->form.transposes.transpose_a ? product : nullptr;
}

}  // namespace

std::optional<Node> ProductOp::fused(Fusion& fusion, const Node& node) const {
  switch (fusion.stage) {
    case Fusion::Stage::BROADCASTS: return without_repeats(fusion, node, form);
    case Fusion::Stage::ROWS: return std::nullopt;
    default: return with_views_and_packing(fusion, node, form);
  }
}

std::optional<Node> fuse_scaled_product(Fusion& fusion, const Node& node) {
  const std::optional<Scaling> scaling = as_scaling(fusion.nodes(), node);
  if (fusion.stage != Fusion::Stage::ROWS || !scaling) return std::nullopt;
  const Node* const product = bare_product(fusion, scaling->value, node);
  if (product != &fusion[scaling->value]) return std::nullopt;
  ProductForm form = product->op_as<ProductOp>()->form;
  form.scale *= scaling->factor;
  return is_moderate(form.scale) ? std::optional(as_product(fusion, node, *product, form, product->inputs))
                                 : std::nullopt;
}

std::optional<Node> fuse_sliced_product(Fusion& fusion, const Node& slice) {
  if (fusion.stage != Fusion::Stage::BROADCASTS) return std::nullopt;
  const auto is_wide_slice = [&](const Node* reader) {
    const auto* const op = reader != nullptr ? reader->op_as<Slice>() : nullptr;
    return op != nullptr && op->axis + 1 == slice.type.shape.size() && is_constant({op->begin, op->length}) &&
           op->length.value() >= 32;
  };
  const std::span readers = fusion.readers_of(slice.inputs[0]);
  const Node* const product = product_by_rows(fusion, slice.inputs[0], slice);
  if (product == nullptr || readers.empty() || readers.size() > 4 || !std::ranges::all_of(readers, is_wide_slice))
    return std::nullopt;
  Dim taken = 0;
  for (const Node* reader : readers) taken = taken + reader->type.shape.back();
  // Slices that overlap would repeat work.
  if (!product->type.shape[1].is_constant() || taken.value() > product->type.shape[1].value()) return std::nullopt;
  const ProductBuilder build(fusion, *product);
  const Slice& window = *slice.op_as<Slice>();
  const ProductForm& form = product->op_as<ProductOp>()->form;
  const NodeId b = build.add(std::make_shared<Slice>(form.transposes.transpose_b ? 0 : 1, window.begin, window.length),
                             {product->inputs[1]});
  return fusion.replaced(slice, std::make_shared<Reshape>(slice.type.shape),
                         {build.product(form, {product->type.shape[0], window.length}, {product->inputs[0], b})});
}

std::optional<Node> fuse_reduced_product(Fusion& fusion, const Node& sum, size_t axis) {
  const Node* const product =
      fusion.has_one_reader(sum.inputs[0]) ? product_by_rows(fusion, sum.inputs[0], sum) : nullptr;
  Shape shape = fusion[sum.inputs[0]].type.shape;
  if (product == nullptr || axis == 0 || axis + 1 == shape.size()) return std::nullopt;
  const ProductBuilder build(fusion, *product);
  shape.back() = build.shape_of(product->inputs[0])[1];
  const NodeId rows = build.as_matrix(build.add(sum.op, {build.reshaped(product->inputs[0], shape)}));
  const NodeId summed = build.product(product->op_as<ProductOp>()->form,
                                      {build.shape_of(rows)[0], product->type.shape[1]}, {rows, product->inputs[1]});
  return fusion.replaced(sum, std::make_shared<Reshape>(sum.type.shape), {summed});
}

std::optional<Node> fuse_summed_products(Fusion& fusion, const Node& sum) {
  if (fusion.stage != Fusion::Stage::ROWS) return std::nullopt;
  std::vector<const Node*> products;
  std::vector<NodeId> others;
  for (const NodeId term : sum.inputs) {
    if (fusion[term].type != sum.type) return std::nullopt;
    const Node* const product = bare_product(fusion, term, sum);
    // A sum over examples has no part for a tile to add to. The last term starts the sum if no other does.
    const bool can_add = product != nullptr &&
                         (product->type.shape.size() > 2 || !product->op_as<ProductOp>()->form.transposes.transpose_a);
    if (can_add && products.size() + 1 < sum.inputs.size()) {
      products.push_back(product);
    } else {
      others.push_back(term);
    }
  }
  if (products.empty()) return std::nullopt;
  NodeId total = others.size() == 1 ? others[0] : fusion.add(sum, sum.op, others);
  for (const Node* product : products) {
    const ProductBuilder build(fusion, *product);
    ProductForm form = product->op_as<ProductOp>()->form;
    form.has_addend = true;
    total = build.product(form, product->type.shape,
                          {product->inputs[0], product->inputs[1], build.reshaped(total, product->type.shape)});
  }
  return fusion.replaced(sum, std::make_shared<Reshape>(sum.type.shape), {total});
}

}  // namespace lacuna::detail
