// The base class of the library's own ops. It adds to `Op` the questions that passes and the memory planner ask.
#pragma once

#include <lacuna/graph/op.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <typeinfo>
#include <vector>

#include "graph/node.h"
#include "graph/settings.h"

namespace lacuna::detail {

class Fusion;

/// The concrete shapes of a node's inputs and output.
struct Extents {
  std::vector<std::span<const int64_t>> inputs;
  std::span<const int64_t> output;
};

/// Whether a node's output may reuse the memory of one of its inputs.
enum class Overwrite {
  NEVER,
  /// Reuse the input's memory only if its other readers are sure to have run already.
  IF_FREE,
  /// Reuse the input's memory even if the node must then wait for the input's other readers.
  ALWAYS
};

/// How a node runs on a tile, which is some consecutive examples of the batch. A value is cut into tiles along its
/// first axis, which may be ragged. A rank's share of the batch is cut by the same rule.
struct TileRule {
  /// For each input, true if the node needs only the tile's part of it.
  std::vector<bool> cuts{};
  /// True if the output is the sum of the outputs for all the tiles. Otherwise each tile makes its part of the output.
  bool sums = false;
};

/// How an op reads a keyed table. See `resolve_keys`.
struct SlotReader {
  /// The same op, with -1 as its padding id if it has one. Null for an op that finds the slots by itself.
  std::shared_ptr<const Op> op{};
  std::optional<int64_t> padding{};
};

/// By default, a built-in op's output depends only on its inputs. Two ops with the same class, name, settings and
/// attributes count as equal, so `settings` must list every field. An op that only a pass makes may show its fields in
/// `attributes` instead. A random op overrides `equals` to say whether two ops draw the same numbers.
class Builtin : public Op {
 public:
  bool is_random() const override { return false; }
  bool equals(const Op& other) const override { return typeid(*this) == typeid(other) && same_settings(*this, other); }

  /// Called on an op from a stored graph, after its settings are read and before `infer`. It works out the fields that
  /// are not settings, and makes the checks that need to know which ops the inputs come from.
  virtual void restore(Inference& /*in*/) {}

  /// The input that the output equals for these input types and this mode, if there is one. Compiling then removes the
  /// node. Dropout in evaluation is an example.
  virtual std::optional<size_t> equal_input(Inference& /*in*/, bool /*training*/) const { return std::nullopt; }
  /// If an evaluation can use a simpler op in this one's place, that op.
  virtual std::shared_ptr<const Op> in_evaluation() const { return nullptr; }
  /// For an op whose settings give lengths of its output: the same op, with an output of this shape.
  virtual std::shared_ptr<const Op> resized(const Shape& /*output*/) const { return nullptr; }
  /// True if the output uses the memory of input 0, as a reshape does. `run` is still called, and may check the values.
  virtual bool is_view() const { return false; }
  /// True for a view that sets `Slot::steps`. Only the ops that asked for such a view in their `fused` read it.
  virtual bool is_strided() const { return false; }
  /// Nothing if the node cannot run on tiles. By default, a node can if it separates examples and the batch size
  /// decides only the first axis of its values.
  virtual std::optional<TileRule> tile_rule(Inference& in, const Type& output) const;
  /// Whether the output may reuse this input's memory. The kernel must also work when the output has memory of its own.
  virtual Overwrite overwrites(size_t /*input*/, const Type& /*input_type*/, const Type& /*output_type*/) const {
    return Overwrite::NEVER;
  }
  /// True if op(a) + op(b) = op(a + b), where a and b are the inputs on two ranks. The sum over ranks can then be taken
  /// after the op instead of before it.
  virtual bool is_additive() const { return false; }
  /// True if each element of the output depends only on the inputs' elements at the same place, after broadcasting.
  virtual bool is_elementwise() const { return false; }
  /// True for `where`: each output element comes from input 1 if input 0 is not zero there, and otherwise from input 2.
  virtual bool is_selection() const { return false; }
  /// True if, given IndexedSlices, the op makes each row of its result from the rows with the same row number
  /// alone. The op can then run on each owner's part of a sharded table's gradient.
  virtual bool is_row_wise() const { return false; }
  /// True if the op communicates with other ranks. Such an op runs on the communication thread, and must not use
  /// `parallel_for`.
  virtual bool is_collective() const { return false; }
  /// If the output depends on the inputs only through the L2 norm of all their elements, returns an op that computes
  /// that norm. A sharded step can then replace some inputs with the norms of the ranks' parts of them.
  virtual std::shared_ptr<const Op> joint_norm() const { return nullptr; }
  /// For an update op, the learning rate in this step. All ranks must have the same rate.
  virtual float rate_at(int64_t /*step*/) const { return 0; }
  /// Advice for the error message when this op, or its gradient, turns finite numbers into NaN or infinity.
  virtual std::string_view remedy() const { return {}; }
  /// The dimensions that the kernel evaluates, other than the shapes of its inputs and output.
  virtual Shape dims_read() const { return {}; }
  /// Returns a faster replacement for `node` that also does the work of some earlier nodes, or nothing if no pattern
  /// matches. See passes/fusion.h.
  virtual std::optional<Node> fused(Fusion& /*fusion*/, const Node& /*node*/) const { return std::nullopt; }
  /// Set for an op whose input 0 may be a keyed table. Input 1 then has the ids of the rows that it reads.
  virtual std::optional<SlotReader> on_slots() const { return std::nullopt; }
  /// The bytes of working memory that one run needs. The result must not shrink when a shape grows.
  virtual int64_t scratch_bytes(const Extents& /*extents*/) const { return 0; }
};

/// An op whose output is input 0, unchanged. Compiling removes its nodes.
class Identity : public Builtin {
 public:
  Type infer(Inference& in) const override { return in.type(0); }
  void run(Kernel& /*kernel*/) const override {}
  std::optional<size_t> equal_input(Inference& /*in*/, bool /*training*/) const override { return 0; }
  bool is_view() const override { return true; }
  bool is_row_wise() const override { return true; }
};

/// The type of an input. Fails unless it has one of the kinds.
const Type& input_of_kind(const Inference& in, size_t input, std::initializer_list<Kind> kinds);

/// True if, in every input and in the output, only the first axis can depend on the batch size.
/// `working_axes` is the number of trailing axes of input 0 that the op works along. The example axis must not be one
/// of them. For example, softmax passes 1, which accepts [batch, 10] and refuses [batch].
bool examples_lead(Inference& in, const Type& output, size_t working_axes = 0);

/// The rule of an op that makes each position of the output's first axis from the same position of its inputs. Any
/// other axis may depend on the batch size. An input is read whole if it has fewer than `least_rank` axes, or if its
/// first axis is broadcast.
TileRule cut_like_output(Inference& in, const Type& output, size_t least_rank = 1);

/// Whether `node` may write its output over its input number `index`, which is `input`.
Overwrite overwrite_policy(const Node& node, size_t index, const Node& input);

}  // namespace lacuna::detail
