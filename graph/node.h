// The graph as it is stored: nodes in the order they were added, each after its inputs.
#pragma once

#include <lacuna/graph/graph.h>
#include <lacuna/graph/op.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lacuna::detail {

using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

/// AGGREGATION is the part of the backward pass that sums the terms of one gradient.
enum class Phase { FORWARD, BACKWARD, AGGREGATION, COMMUNICATION, UPDATE };

/// The names of some NameScopes, outermost first; null for none.
using Scope = std::shared_ptr<const std::vector<std::string>>;

struct Node {
  /// The op as a `ConcreteOp`, or null if it is another.
  template <class ConcreteOp>
  const ConcreteOp* op_as() const {
    return dynamic_cast<const ConcreteOp*>(op.get());
  }

  /// The same for all the copies of a node, so that random numbers and errors can go by it.
  std::string_view written_name() const { return std::string_view(name).substr(subset == 0 ? 0 : name.find('/') + 1); }

  std::shared_ptr<const Op> op{};
  std::vector<NodeId> inputs{};
  Type type{};
  std::string name{};
  SourceLocation where{};
  /// The function that the user called, if this node is only a part of it. Errors name it.
  std::string_view part_of{};
  Phase phase = Phase::FORWARD;
  /// Where the user wrote it, or wrote the node that it differentiates or the variable that it updates.
  Scope scope{};
  /// The longest path from a node with no inputs: how soon the value can be ready.
  int32_t depth = 0;
  /// Which of a step's shares of the batch it works on. A coded step has a copy of the node for each subset that the
  /// worker holds, counted from 1 and named "subset_1/...".
  int32_t subset = 0;
  /// For a part of a gradient, the node of the user's graph that it comes from. Passes that make new nodes may drop it.
  NodeId differentiates = kNoNode;
};

/// What new nodes inherit from the code that is adding them.
struct Context {
  /// Of their names. Empty, or ends in a slash.
  std::string prefix{};
  Scope scope{};
  Phase phase = Phase::FORWARD;
  /// If set, it replaces the location that a node is added with.
  std::optional<SourceLocation> where{};
  std::string_view part_of{};
  NodeId differentiates = kNoNode;
};

class Nodes {
 public:
  /// References stay valid as nodes are added.
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  /// Infers the node's type and adds it, under `name` or, if that is taken, `name` with a number.
  NodeId add(std::shared_ptr<const Op> op, std::vector<NodeId> inputs, const std::string& name, SourceLocation where);
  /// Adds a node that has its type already: a pass's copy of a node of another graph.
  NodeId append(Node node);
  bool has_name(const std::string& name) const { return name_uses_.contains(name); }

  /// Throws "file:line: function: problem", for a node about to be added at `where`.
  [[noreturn]] void fail(SourceLocation where, std::string_view function, std::string_view problem) const;

  /// The same nodes, in a graph that can grow without affecting this one.
  static Graph copy(const Graph& graph);

  Context context;
  /// The graph that this is a copy of, if it is one.
  std::optional<Graph> original;

 private:
  std::deque<Node> nodes_;
  std::unordered_map<std::string, int64_t> name_uses_;
};

/// "file:line"
std::string file_and_line(SourceLocation where);
/// "file:line: function: problem"
std::string located(SourceLocation where, std::string_view function, std::string_view problem);
std::string located(const Node& node, std::string_view problem);
/// "users/lookup is f32[batch, 32]"
std::string describe(const Node& node);

/// The library's way into the private parts of the public classes.
struct Access {
  static Nodes& nodes(const Graph& graph) { return *graph.nodes_; }
  static NodeId id(const Value& value) { return value.index_; }
  static Value value(const Graph& graph, NodeId id) {
    Value value;
    value.nodes_ = graph.nodes_;
    value.index_ = id;
    return value;
  }
  static bool belongs(const Value& value, const Graph& graph) { return value.nodes_ == graph.nodes_; }
  /// Throws for a handle that names nothing.
  static const Node& node(const Value& value);
  static Graph graph(const Value& value);
  static const std::vector<Value>& writes(const Update& update) { return update.writes_; }
  static Update update(std::vector<Value> writes) {
    Update update;
    update.writes_ = std::move(writes);
    return update;
  }
  static const Frame& frame(const Kernel& kernel) { return kernel.frame_; }
  static const Sweep& sweep(const Backward& back) { return back.sweep_; }
};

/// Adds a node named `name` in full, whatever the scope.
Value add_named(const Graph& graph, std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                const std::string& name, SourceLocation where);

/// Gives a graph another Context until it is destroyed.
class [[nodiscard]] ContextGuard {
 public:
  ContextGuard(const Graph& graph, Context context);
  /// Changes only the phase.
  ContextGuard(const Graph& graph, Phase phase);
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() { Access::nodes(graph_).context = std::move(outer_); }

  const Graph& graph() const { return graph_; }

 private:
  Graph graph_;
  Context outer_;
};

/// Starts a function that is made of other ops, so that their nodes and errors point at its caller.
class [[nodiscard]] Composite : public ContextGuard {
 public:
  /// `function` is a string literal. The inputs must be of one graph.
  Composite(std::string_view function, const std::vector<Value>& inputs, SourceLocation where);

  /// As `Inference::fail`.
  [[noreturn]] void fail(std::string_view problem) const;
  /// An axis of the first input, counted from the front. Fails if there is no such axis.
  size_t axis(int axis) const;

 private:
  std::vector<Value> inputs_;
};

}  // namespace lacuna::detail
