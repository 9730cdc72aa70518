// The fusion pass. The patterns are not here: each is in `Builtin::fused` of the pattern's last op. A pattern
// recognises the earlier ops by their C++ type, with `Node::op_as`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <tuple>
#include <typeindex>
#include <vector>

#include "graph/builtin.h"
#include "graph/passes/program.h"

namespace lacuna::detail {

/// Runs one stage of the pass, and lets patterns read and extend the new graph.
class Fusion {
 public:
  /// The stages run in this order, since each hides ops that the ones before it look for.
  enum class Stage {
    /// Moves broadcasts after the elementwise ops that read them. It also takes repeated parts out of a layer's input,
    /// and narrows a product to the slices of it that are read.
    BROADCASTS,
    /// Fuses lookups and their gradients.
    ROWS,
    /// Fuses products with what is around them, and turns slices, transposes and broadcasts into views.
    STRIDES
  };

  Fusion(const Program& program, Stage which, bool may_round)
      : stage(which), bfloat16_products(may_round), program_(program) {}
  Program run();

  const Node& operator[](NodeId id) const { return (*nodes_)[id]; }
  const Nodes& nodes() const { return *nodes_; }
  /// True if the node's value is read exactly once, so that fusing the node into its reader repeats no work. A fetch
  /// counts as a reader.
  bool has_one_reader(NodeId id) const { return readers_of(id).size() == 1; }

  /// The nodes that read the node's value, as they were before this stage. A fetch is null.
  std::span<const Node* const> readers_of(NodeId id) const {
    return id < std::ssize(readers_) ? std::span(readers_[id]) : std::span<const Node* const>();
  }

  /// Returns a copy of `node` with a new op and new inputs, and with its type inferred again.
  Node replaced(Node node, std::shared_ptr<const Op> op, std::vector<NodeId> inputs) const;
  /// Adds an extra node that a pattern needs, and names it after `node`. If an equal node has been added already,
  /// returns that node instead.
  NodeId add(const Node& node, std::shared_ptr<const Op> op, std::vector<NodeId> inputs);

  const Stage stage;
  /// As in RuntimeOptions.
  const bool bfloat16_products;

 private:
  const Program& program_;
  Nodes* nodes_ = nullptr;
  /// For each new node, the readers of the old node that it stands for. A fetch is null.
  std::vector<std::vector<const Node*>> readers_;
  std::map<std::tuple<std::type_index, std::string, std::vector<NodeId>>, NodeId> added_;
};

}  // namespace lacuna::detail
