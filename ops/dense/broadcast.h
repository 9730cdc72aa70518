// Broadcasting: the type rule, the loop over the operands' memory, and the gradient.
#pragma once

#include <lacuna/graph/op.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"
#include "ops/dense/chain.h"

namespace lacuna::detail {

/// The shape that all the inputs broadcast to.
Shape broadcast_shape(Inference& in);

inline constexpr size_t kMostOperands = 3;

/// A contiguous part of the output, seen as `rows` rows of `columns` elements. For each operand, the block also says
/// where the matching elements are.
struct Block {
  struct Operand {
    int64_t at(int64_t row) const { return offset + row * row_step; }

    int64_t offset = 0;
    int64_t row_step = 0;
    /// The distance between the operand's elements within a row. In broadcasting it is 1, or 0 if one element is
    /// repeated.
    int64_t column_step = 0;
  };

  int64_t offset = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  std::array<Operand, kMostOperands> operands{};
};

/// For each axis of the output, how many elements an operand's position advances for one step along that axis.
using Steps = std::array<int64_t, kMaxRank>;

/// Divides the output into blocks, and calls `body` on each block, in parallel.
void for_each_block(const Kernel& kernel, std::span<const Steps> operands,
                    const std::function<void(const Block&)>& body);

/// Like `for_each_block`, where the operands are the node's inputs, broadcast to the output's shape.
void for_each_broadcast_block(const Kernel& kernel, const std::function<void(const Block&)>& body);

/// An op whose output element depends on the same element of each input, after broadcasting.
class Elementwise : public Builtin {
 public:
  Type infer(Inference& in) const override;
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }
  bool is_elementwise() const override { return true; }
  Overwrite overwrites(size_t /*input*/, const Type& input_type, const Type& output_type) const override {
    return input_type == output_type ? Overwrite::IF_FREE : Overwrite::NEVER;
  }
};

/// An elementwise op that fusion can join with its neighbours into a chain. See chain.h.
class Chainable : public Elementwise, public ChainLink {
 public:
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override { return extend_chain(fusion, node); }
};

struct BroadcastTo final : Builtin, ChainLink {
  explicit BroadcastTo(Shape target) : shape(std::move(target)) {}
  std::string_view name() const override { return "broadcast"; }
  std::string attributes() const override { return to_string(shape); }
  Type infer(Inference& /*in*/) const override { return Type::dense(shape); }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }
  void run(Kernel& kernel) const override;
  void run_link(std::span<const LinkOperand> operands, int64_t count, float* out) const override;
  void gradient(Backward& back) const override;

  Shape shape;
};

/// True if broadcasting can take the first shape to the second.
bool broadcasts_to(const Shape& from, const Shape& to);

/// Undoes broadcasting in a gradient: sums `x` down to `shape`.
Dense sum_to(Dense x, const Shape& shape);

}  // namespace lacuna::detail
