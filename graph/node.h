// The graph as it is stored: nodes in the order they were added, each after its inputs.
#pragma once

#include <lacuna/graph/graph.h>
#include <lacuna/graph/op.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lacuna::detail {

using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

/// AGGREGATION is the part of the backward pass that sums the terms of one gradient.
enum class Phase { FORWARD, BACKWARD, AGGREGATION, COMMUNICATION, UPDATE };

/// The names of the NameScopes around a node, outermost first. Null outside any scope.
using Scope = std::shared_ptr<const std::vector<std::string>>;

struct Node {
  /// The op as a `ConcreteOp`, or null if the op has another type.
  template <class ConcreteOp>
  const ConcreteOp* op_as() const {
    return dynamic_cast<const ConcreteOp*>(op.get());
  }

  /// The node's name without the "subset_1/" prefix of a coded step. All copies of a node have the same written name,
  /// so random streams and error messages use it.
  std::string_view written_name() const { return std::string_view(name).substr(subset == 0 ? 0 : name.find('/') + 1); }

  std::shared_ptr<const Op> op{};
  std::vector<NodeId> inputs{};
  Type type{};
  std::string name{};
  SourceLocation where{};
  /// If the node is one of several that a library function added, the name of that function, such as "layer_norm".
  /// Error messages use this name.
  std::string_view part_of{};
  Phase phase = Phase::FORWARD;
  /// The scope in which the user added the node. A gradient node has the scope of the node that it differentiates, and
  /// an update has the scope of its variable.
  Scope scope{};
  /// The length of the longest path to this node from a node with no inputs. It estimates how soon the value is ready.
  int32_t depth = 0;
  /// Which copy of the graph the node belongs to in a coded step. A worker has one copy for each subset of the batch
  /// that it holds. The copies are numbered from 1, and their nodes are named "subset_1/..." and so on. Any other node
  /// has subset 0.
  int32_t subset = 0;
  /// For a node of the backward pass, the node in the user's graph whose gradient rule added it. A pass that makes new
  /// nodes may leave it unset.
  NodeId differentiates = kNoNode;

  struct Region {
    /// Regions are numbered from 1. A node that is in no region has 0.
    int32_t number = 0;
    int32_t examples_in_tile = 0;
    /// A small batch gets smaller tiles, down to this size, so that there are enough for many cores.
    int32_t least_in_tile = 0;
  };
  /// The region that the node runs in, tile by tile. See passes/regions.h.
  Region region{};
};

/// What new nodes inherit from the code that is adding them.
struct Context {
  /// The prefix of the new nodes' names. It is empty or ends in a slash.
  std::string prefix{};
  Scope scope{};
  Phase phase = Phase::FORWARD;
  /// If set, new nodes get this location instead of the one that is passed to `Nodes::add`.
  std::optional<SourceLocation> where{};
  std::string_view part_of{};
  NodeId differentiates = kNoNode;
  /// Inside a shared NameScope, the names of the variables that have been asked for since the scope began.
  std::shared_ptr<std::set<std::string>> shared_names{};
};

class Nodes {
 public:
  /// References stay valid as nodes are added.
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  /// Infers the node's type and adds the node. If `name` is taken, a number is appended to it.
  NodeId add(std::shared_ptr<const Op> op, std::vector<NodeId> inputs, const std::string& name, SourceLocation where);
  /// Adds a node whose type is already set. Passes use this to copy a node from another graph.
  NodeId append(Node node);
  bool has_name(const std::string& name) const { return names_.contains(name); }
  /// The name must be taken.
  NodeId named(const std::string& name) const { return names_.at(name).node; }

  /// Throws "file:line: function: problem", for a node about to be added at `where`.
  [[noreturn]] void fail(SourceLocation where, std::string_view function, std::string_view problem) const;

  /// A new graph with the same nodes. Adding nodes to the copy does not affect `graph`.
  static Graph copy(const Graph& graph);

  Context context;
  /// The graph that this one was copied from, if any.
  std::optional<Graph> original;

 private:
  struct NameUse {
    NodeId node;
    /// The last number that was appended to the name for another node.
    int64_t repeats = 0;
  };

  std::deque<Node> nodes_;
  std::unordered_map<std::string, NameUse> names_;
};

/// "file:line"
std::string file_and_line(SourceLocation where);
/// "file:line: function: problem"
std::string located(SourceLocation where, std::string_view function, std::string_view problem);
std::string located(const Node& node, std::string_view problem);
/// "users/lookup is f32[batch, 32]"
std::string describe(const Node& node);

/// Gives the library access to the private members of the public classes.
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
  /// Throws if the handle refers to no node.
  static const Node& node(const Value& value);
  static Graph graph(const Value& value);
  static const std::vector<Value>& writes(const Update& update) { return update.writes_; }
  static Update update(std::vector<Value> writes) {
    Update update;
    update.writes_ = std::move(writes);
    return update;
  }
  /// The node that is being checked, and one of its inputs.
  static const Node& checked_node(const Inference& in) { return in.node_; }
  static const Node& input(const Inference& in, size_t index) { return in.nodes_[in.node_.inputs[index]]; }
  static const Frame& frame(const Kernel& kernel) { return kernel.frame_; }
  static const Sweep& sweep(const Backward& back) { return back.sweep_; }
};

/// Adds a node whose full name is `name`. The current scope's prefix is not added.
Value add_named(const Graph& graph, std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                const std::string& name, SourceLocation where);

/// Replaces a graph's Context, and restores the old Context when the guard is destroyed.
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

/// Create a Composite at the start of a function that is built from other ops. While the Composite exists, new nodes
/// and errors get the function's name and its caller's line.
class [[nodiscard]] Composite : public ContextGuard {
 public:
  /// `function` must be a string literal. All the inputs must belong to one graph.
  Composite(std::string_view function, const std::vector<Value>& inputs, SourceLocation where);

  /// Throws an Error that names the function and its inputs, as `Inference::fail` does.
  [[noreturn]] void fail(std::string_view problem) const;
  /// Converts an axis of the first input, which may be negative, to an index from the front. Fails if there is no such
  /// axis.
  size_t axis(int axis) const;

 private:
  std::vector<Value> inputs_;
};

}  // namespace lacuna::detail
