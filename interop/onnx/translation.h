// From the nodes of an evaluation step to ONNX operators. Each op has one rule.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/node.h"
#include "interop/onnx/onnx_graph.h"
#include "interop/onnx/tables.h"

namespace lacuna::interop {

/// The ONNX tensors that hold one of Lacuna's values.
struct Parts {
  Parts(Name tensor = {}, Name float_values = {}) : main(std::move(tensor)), floats(std::move(float_values)) {}
  /// `weights` may be empty.
  static Parts bags(OnnxGraph& onnx, const Name& ids, const Name& offsets, const Name& weights);

  /// A Dense or Ids value itself. For Bags and IndexedSlices, their ids.
  Name main;
  /// The weights of weighted Bags, or the rows of IndexedSlices.
  Name floats;
  /// For Bags: where each bag starts and, for each id, the number of its bag.
  Name offsets;
  Name bag_numbers;
  std::shared_ptr<const OnnxTable> table;
};

class Translation {
 public:
  /// The Runtime must last until the file is written.
  Translation(OnnxGraph& into, const Runtime& runtime);

  /// Has a feed take its value from these tensors. Any other feed that is needed becomes an input.
  void give(const Value& feed, const Parts& parts);
  std::vector<Parts> translate(const std::vector<Value>& fetches);
  /// The lengths, as a vector.
  Name lengths(const Shape& shape);

  OnnxGraph& onnx;

 private:
  const Parts& bind(const detail::Node& feed, const Parts& parts);
  const Parts& input_for(const detail::Node& feed);
  Parts variable(const detail::Node& node);
  Name symbol(const std::string& name);
  Name length(const Dim& dim);

  const Runtime& runtime_;
  Graph source_;
  /// The passes make new nodes, but feeds and variables keep their ops.
  std::map<const Op*, Parts> feeds_;
  std::map<const Op*, detail::NodeId> sources_;
  /// By the text of the Dim.
  std::map<std::string, Name> lengths_;
};

/// What a rule knows of the node that it translates.
struct Site {
  /// The main tensor of an input.
  const Name& operator[](size_t input) const { return inputs[input].main; }
  std::vector<Name> all() const;
  const Type& type(size_t input) const { return nodes[node.inputs[input]].type; }
  int64_t rank(size_t input) const { return std::ssize(type(input).shape); }
  Name lengths(const Shape& shape) const { return translation.lengths(shape); }
  /// The length as a scalar.
  Name scalar(const Dim& dim) const { return onnx.add("Squeeze", {lengths({dim})}); }
  Name reshape(const Name& x, const Shape& shape) const;

  Translation& translation;
  OnnxGraph& onnx;
  const detail::Nodes& nodes;
  const detail::Node& node;
  std::vector<Parts> inputs;
};

/// By the op's name.
using Rules = std::map<std::string_view, std::function<Parts(const Site&)>>;
Rules dense_rules();
Rules embedding_rules();
Rules ragged_rules();
/// A rule for every built-in op that an evaluation step can have, before fusion. The gradients of attention, of the GRU
/// and of the full softmax have none.
const Rules& all_rules();

/// The graph that `save_onnx` writes.
OnnxGraph onnx_graph_of(const Runtime& runtime, const std::vector<Value>& fetches, const Texts& output_names = {});

}  // namespace lacuna::interop
