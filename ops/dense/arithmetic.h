// The base of the arithmetic ops, and the multiplication that fusion patterns look for.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ops/dense/broadcast.h"

namespace lacuna::detail {

using BinaryKernel = void (*)(const Block& block, const float* a, const float* b, float* out);

/// An elementwise op with two Dense inputs.
struct Binary : Pointwise {
  /// The op's kernel for the chosen SIMD target.
  virtual BinaryKernel function() const = 0;

  void run(Kernel& kernel) const override;
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override;
};

struct Multiply final : Binary {
  std::string_view name() const override { return "multiply"; }
  BinaryKernel function() const override;
  void gradient(Backward& back) const override;
};

Ids constant_id(Graph graph, int64_t id, SourceLocation where = {});

/// A value times a constant.
struct Scaling {
  NodeId value;
  float factor;
};

/// Set if the node multiplies or divides by a constant scalar.
std::optional<Scaling> as_scaling(const Nodes& nodes, const Node& node);

/// Sets the output to the sum of two or more terms of its shape. The output may be the memory of one of the first two.
void add_terms(const Kernel& kernel, std::span<const Slot* const> terms);

}  // namespace lacuna::detail
