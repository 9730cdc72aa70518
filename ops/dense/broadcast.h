// Broadcasting: the type rule, the base of the elementwise ops, and the gradient.
#pragma once

#include <lacuna/graph/op.h>

#include <optional>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"
#include "ops/dense/strides.h"

namespace lacuna::detail {

/// The shape that all the inputs broadcast to.
Shape broadcast_shape(Inference& in);

/// An op whose output element depends on the same element of each input, after broadcasting.
class Elementwise : public Builtin {
 public:
  Type infer(Inference& in) const override;
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    return cut_like_output(in, output, output.shape.size());
  }
  bool is_elementwise() const override { return true; }
  Overwrite overwrites(size_t /*input*/, const Type& input_type, const Type& output_type) const override {
    return input_type == output_type ? Overwrite::IF_FREE : Overwrite::NEVER;
  }
};

/// An elementwise op that is a function of its inputs alone, and whose kernel uses `for_each_block`. Fusion moves it in
/// front of the broadcasts that it reads, so f(broadcast(a), b) becomes f(a, b) or broadcast(f(a, b)).
class Pointwise : public Elementwise {
 public:
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override;
};

struct BroadcastTo final : Builtin, Rearrangement {
  explicit BroadcastTo(Shape target) : shape(std::move(target)) {}
  std::string_view name() const override { return "broadcast"; }
  OpSettings settings() override { return {{"shape", &shape}}; }
  Type infer(Inference& in) const override;
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    return cut_like_output(in, output, shape.size());
  }
  std::shared_ptr<const Op> resized(const Shape& output) const override {
    return std::make_shared<BroadcastTo>(output);
  }
  Located locate(const Kernel& kernel) const override;
  std::optional<size_t> adjacent_axis(size_t /*rank*/) const override { return std::nullopt; }
  void run(Kernel& kernel) const override { copy_to_output(kernel, locate(kernel)); }
  void gradient(Backward& back) const override;

  Shape shape;
};

/// True if broadcasting can take the first shape to the second.
bool broadcasts_to(const Shape& from, const Shape& to);

/// Undoes broadcasting in a gradient: sums `x` down to `shape`.
Dense sum_to(Dense x, const Shape& shape);

}  // namespace lacuna::detail
