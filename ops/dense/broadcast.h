// Broadcasting: its type rule, its walk over memory, and its gradient.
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

/// A stretch of the output, seen as rows, and where each operand has those elements.
struct Block {
  struct Operand {
    int64_t at(int64_t row) const { return offset + row * row_step; }

    int64_t offset = 0;
    int64_t row_step = 0;
    /// When broadcasting, 0 or 1.
    int64_t column_step = 0;
  };

  int64_t offset = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  std::array<Operand, kMostOperands> operands{};
};

/// For each axis of the output, how far an operand's position moves with it.
using Steps = std::array<int64_t, kMaxRank>;

/// Covers the output with blocks, in parallel.
void for_each_block(const Kernel& kernel, std::span<const Steps> operands,
                    const std::function<void(const Block&)>& body);

/// The same, with the node's inputs broadcast to its output.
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

/// One that can join its neighbours in a chain.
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
