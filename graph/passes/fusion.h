// Fusion. The pass is here, and each pattern is with the op that ends it, in `Builtin::fused`.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <typeindex>
#include <vector>

#include "graph/builtin.h"
#include "graph/passes/program.h"

namespace lacuna::detail {

/// What a pattern sees of the graph that is being built.
class Fusion {
 public:
  /// Chains come last, or they would swallow the products and broadcasts that the patterns on rows look for.
  enum class Stage { ROWS, CHAINS };

  Fusion(const Program& program, Stage which) : stage(which), program_(program) {}
  Program run();

  const Node& operator[](NodeId id) const { return (*nodes_)[id]; }
  const Nodes& nodes() const { return *nodes_; }
  /// If so, folding the node into its reader does no work twice. A fetch is a reader.
  bool has_one_reader(NodeId id) const { return id < std::ssize(readers_) && readers_[id] == 1; }

  /// `node` with another op and inputs, and the type that they give.
  Node replaced(Node node, std::shared_ptr<const Op> op, std::vector<NodeId> inputs) const;
  /// Adds a node in support of `node`, unless an equal one has been added.
  NodeId add(const Node& node, std::shared_ptr<const Op> op, std::vector<NodeId> inputs);

  const Stage stage;

 private:
  const Program& program_;
  Nodes* nodes_ = nullptr;
  std::vector<int32_t> readers_;
  std::map<std::tuple<std::type_index, std::string, std::vector<NodeId>>, NodeId> added_;
};

}  // namespace lacuna::detail
