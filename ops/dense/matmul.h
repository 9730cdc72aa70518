// What matmul, the dense layer and their fused forms have in common.
#pragma once

#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>

#include <memory>
#include <optional>

#include "graph/builtin.h"

namespace lacuna::detail {

/// activation(scale a b + addend). The inputs are a, b, the addend if there is one, and the packed b if there is one.
/// The addend is one row, or has the output's shape.
struct ProductForm {
  MatmulOptions transposes{};
  Activation activation = Activation::NONE;
  float scale = 1;
  bool has_addend = false;
  /// False if the rows are better copied together than multiplied as many small matrices.
  bool reads_views = true;
  bool has_packed = false;
  bool may_round = false;
};

struct ProductOp : Builtin {
  explicit ProductOp(const ProductForm& own) : form(own) {}
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override;
  void run(Kernel& kernel) const override;
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override;

  ProductForm form;
};

/// The op that lays out input 0 as the b of products with `rows` rows in all. It does nothing if those are few.
std::shared_ptr<const Op> pack_op(bool transposed, Dim rows, bool may_round);

/// Fuses a multiplication or a division by a constant into the product before it.
std::optional<Node> fuse_scaled_product(Fusion& fusion, const Node& node);
/// Where only a few wide slices of a product's columns are read, as in the gradient of a layer over a concat, makes
/// each by a product of its own.
std::optional<Node> fuse_sliced_product(Fusion& fusion, const Node& slice);
/// Sums the rows of a product's first operand in place of the product's own, over one axis that is not the first.
std::optional<Node> fuse_reduced_product(Fusion& fusion, const Node& sum, size_t axis);
/// Fuses a sum with those of its terms that are products. Each product then adds the terms before it to its own.
std::optional<Node> fuse_summed_products(Fusion& fusion, const Node& sum);

}  // namespace lacuna::detail
