// An op is one class with a type rule, a kernel and a gradient. Your own ops can take and return Dense and Ids values.
#pragma once

#include <lacuna/graph/graph.h>
#include <lacuna/graph/op_settings.h>
#include <lacuna/graph/tensor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lacuna {

namespace detail {
struct Node;
struct Frame;
struct Sweep;
Graph graph_of(const std::vector<Value>& inputs, std::string_view op, SourceLocation where);
}  // namespace detail

/// The types of a node's inputs, as its op's type rule sees them.
class Inference {
 public:
  Inference(const detail::Nodes& nodes, const detail::Node& node) : nodes_(nodes), node_(node) {}

  size_t input_count() const;
  const Type& type(size_t input) const;
  /// These return the input's type. They call `fail` if the input is of another kind.
  const Type& dense(size_t input) const;
  const Type& ids(size_t input) const;

  /// Throws "file:line: op: problem: a is f32[...], b is f32[...]", naming each input and its type.
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  friend struct detail::Access;
  const detail::Nodes& nodes_;
  const detail::Node& node_;
};

/// Gives `Op::run` the inputs and the output of one node in one step. The views are valid until `Op::run` returns.
class Kernel {
 public:
  explicit Kernel(const detail::Frame& frame) : frame_(frame) {}

  TensorView<const float> input(size_t index) const;
  TensorView<const int64_t> input_ids(size_t index) const;
  /// The output starts uninitialised, so write every element. In an op of your own, the output never overlaps an input.
  TensorView<float> output() const;
  TensorView<int64_t> output_ids() const;

  /// Calls `body(begin, end)` on each piece [0, grain), [grain, 2 grain)... of [0, count), on any thread and in any
  /// order. The pieces do not depend on the number of threads.
  template <class Body>
  void parallel_for(int64_t count, int64_t grain, const Body& body) const {
    run_pieces(count, grain, &body,
               [](const void* erased, int64_t begin, int64_t end) { (*static_cast<const Body*>(erased))(begin, end); });
  }

  /// Sets each element of the output to `function` of that element of input 0, in parallel.
  template <class Function>
  void map(const Function& function) const {
    const std::span<const float> from = input(0).values;
    const std::span<float> to = output().values;
    if (from.size() != to.size()) fail("map needs an output of the size of input 0");
    parallel_for(std::ssize(to), kMapGrain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) to[i] = function(from[i]);
    });
  }

  // An op that calls `training` or `uniform` must return true from `Op::is_random`.
  /// True in a step that has an update.
  bool training() const;
  /// A uniform random number in [0, 1) for one element of the output. The number depends only on the seed, the node's
  /// name, the step and `element`.
  float uniform(int64_t element) const;

  /// Throws "file:line: op: problem". The step ends without changing any variable.
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  friend struct detail::Access;
  static constexpr int64_t kMapGrain = 8192;
  void run_pieces(int64_t count, int64_t grain, const void* body, void (*call)(const void*, int64_t, int64_t)) const;

  const detail::Frame& frame_;
};

/// Gives `Op::gradient` one node's inputs, output and output gradient, and collects the gradients of the inputs.
class Backward {
 public:
  explicit Backward(detail::Sweep& sweep) : sweep_(sweep) {}

  size_t input_count() const;
  template <class Handle = Dense>
  Handle input(size_t index) const {
    return input_value(index).as<Handle>();
  }
  Dense output() const;
  /// The gradient of the loss with respect to the output.
  Dense output_gradient() const;

  /// False if nothing uses this input's gradient, so the op need not build it. Calling `add` anyway is harmless.
  bool needs(size_t input) const;
  /// Adds a term to the input's gradient. The term must have the input's shape. An input that gets no term has a zero
  /// gradient.
  void add(size_t input, const Value& term);

 private:
  friend struct detail::Access;
  Value input_value(size_t index) const;

  detail::Sweep& sweep_;
};

/// The base class of all ops. An op must be immutable, because one op may serve many nodes and `run` may be called on
/// several threads at once.
class Op {
 public:
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  /// Lists the op's fields, as in `return {{"delta", &delta}};`, and changes nothing. Dumps and stored graphs show
  /// them. Only `load_graph` writes through the addresses, to a new op. It then calls `infer`, which should refuse
  /// values that the kernel cannot take.
  virtual OpSettings settings() { return {}; }
  /// How the op reads in a dump of the graph. By default it is the settings, such as "axis=1".
  virtual std::string attributes() const;

  /// The output's type. Calls `in.fail` for inputs that the op cannot take.
  virtual Type infer(Inference& in) const = 0;
  virtual void run(Kernel& kernel) const = 0;
  /// Builds the inputs' gradients out of other ops. By default, differentiating the op is an Error.
  virtual void gradient(Backward& back) const;

  // The functions below tell the compiler's passes what they may assume. With the defaults, passes assume nothing.

  /// Return false to promise that the output depends only on the inputs. The node may then be precomputed, or merged
  /// with an equal node.
  virtual bool is_random() const { return true; }
  /// Return true to promise that the batch may be split across ranks. One of these must hold:
  /// - Each example's part of the output depends on no other example, as in `relu(x)`.
  /// - The output has no example axis and is a sum of one term for each example, as in `sum(x)`.
  virtual bool separates_examples(Inference& /*in*/) const { return false; }
  /// True if `other` computes the same function. Called only when the two ops have the same name and attributes.
  virtual bool equals(const Op& /*other*/) const { return false; }
};

/// Adds a node to the graph that `inputs` belong to. There must be at least one input.
template <class Handle = Dense, class ConcreteOp>
Handle make_node(ConcreteOp op, const std::vector<Value>& inputs, SourceLocation where = {}) {
  Graph graph = detail::graph_of(inputs, op.name(), where);
  return graph.add(std::make_shared<const ConcreteOp>(std::move(op)), inputs, where).template as<Handle>(where);
}

}  // namespace lacuna
