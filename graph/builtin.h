// The base of the library's own ops: what the passes and the planner may ask of them beyond the public interface.
#pragma once

#include <lacuna/graph/op.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <typeinfo>
#include <vector>

#include "graph/node.h"

namespace lacuna::detail {

class Fusion;

/// The concrete shapes of a node's inputs and output.
struct Extents {
  std::vector<std::span<const int64_t>> inputs;
  std::span<const int64_t> output;
};

enum class Overwrite {
  NEVER,
  /// If no reader of the input has to be waited for on that account.
  IF_FREE,
  /// Even at the price of waiting for the input's other readers.
  ALWAYS
};

/// Pure unless it says otherwise. Its `attributes` spell out all its settings, which is what makes two ops equal;
/// a random one overrides `equals` to say whether two draw the same numbers.
class Builtin : public Op {
 public:
  bool is_random() const override { return false; }
  bool equals(const Op& other) const override { return typeid(*this) == typeid(other); }

  /// True if, for these types and in this mode, the output is input 0, so that compiling drops the node.
  virtual bool is_identity(Inference& /*in*/, bool /*training*/) const { return false; }
  /// True if the output is the memory of input 0. `run` is still called, and may check it.
  virtual bool is_view() const { return false; }
  /// Whether the output may take the memory of this input. The kernel must also work when it does not.
  virtual Overwrite overwrites(size_t /*input*/, const Type& /*input_type*/, const Type& /*output_type*/) const {
    return Overwrite::NEVER;
  }
  /// True if summing each input over the ranks and then applying the op is applying it and then summing.
  virtual bool is_additive() const { return false; }
  /// True if each element of the output depends only on the inputs' elements at the same place, after broadcasting.
  virtual bool is_elementwise() const { return false; }
  /// True if each element is that of input 1 where input 0 is not zero, and that of input 2 elsewhere.
  virtual bool is_selection() const { return false; }
  /// True if it talks to other ranks. It then runs on the communication thread, and must not use `parallel_for`.
  virtual bool is_collective() const { return false; }
  /// An update's learning rate in this step, which ranks must agree on.
  virtual float rate_at(int64_t /*step*/) const { return 0; }
  /// What to tell a user for whom the op, or its gradient, has turned finite numbers into NaN or infinity.
  virtual std::string_view remedy() const { return {}; }
  /// The dimensions that the kernel evaluates, beyond the shapes of its inputs and output.
  virtual Shape dims_read() const { return {}; }
  /// A quicker node to take this one's place, by doing the work of some that lead up to it. See passes/fusion.h.
  virtual std::optional<Node> fused(Fusion& /*fusion*/, const Node& /*node*/) const { return std::nullopt; }
  /// Working memory for one run. It must not shrink when a shape grows.
  virtual int64_t scratch_bytes(const Extents& /*extents*/) const { return 0; }
};

/// An op that changes no value and is gone from the compiled graph.
class Identity : public Builtin {
 public:
  Type infer(Inference& in) const override { return in.type(0); }
  void run(Kernel& /*kernel*/) const override {}
  bool is_identity(Inference& /*in*/, bool /*training*/) const override { return true; }
  bool is_view() const override { return true; }
};

/// True if every input and the output have the examples, if at all, along their first axis only. An op that works
/// along its last `working_axes` axes needs those to be other axes.
bool examples_lead(Inference& in, const Type& output, size_t working_axes = 0);

}  // namespace lacuna::detail
