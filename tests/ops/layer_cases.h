// One table of the ops and layers on sequences, and of the losses for retrieval. It drives the comparisons with
// PyTorch, between tiles, ranks and stored graphs, and with ONNX Runtime.
#pragma once

#include <functional>
#include <ostream>

#include "tests/support/support.h"

namespace lacuna::test {

/// What a case may read. fixtures/layer_cases.py has the same values.
struct LayerInputs {
  static constexpr int64_t kWidth = 20, kItems = 150, kMostIds = 1000;

  Graph graph;
  Bags history = graph.bags("history", {.weighted = true});
  /// Each id's number in the batch, and each example's.
  Ids place = graph.ids_along("place", history), example = graph.ids("example");
  /// [batch]: a valid position in each sequence that has one, from the front or from the end.
  Ids position = graph.ids("position");
  /// A bag for each item.
  Bags neighbours = graph.shared_bags("neighbours", kItems, {.weighted = true});

  Table items = graph.table("items", kItems, kWidth, init::zeros());
  /// [ids, width] and [batch, width]
  Dense x = lookup(graph.table("x", kMostIds, kWidth, init::zeros()), place);
  Dense row = lookup(graph.table("row", kMostIds, kWidth, init::zeros()), example);
};

struct LayerCase {
  std::string name;
  std::function<Dense(LayerInputs&)> build;
  /// PyTorch cannot draw the same numbers.
  bool is_random = false;

  friend std::ostream& operator<<(std::ostream& out, const LayerCase& layer) { return out << layer.name; }
};

std::vector<LayerCase> layer_cases();

/// The feeds for sequences of these lengths.
class LayerBatch {
 public:
  /// The second has several tiles, several blocks of queries in one sequence, and several groups for a GRU.
  static Ints few_lengths() { return {3, 0, 1, 5, 0, 2}; }
  static Ints many_lengths();

  explicit LayerBatch(const Ints& lengths);
  /// The graph may be a loaded copy.
  std::vector<Feed> feeds(const Graph& graph) const;

 private:
  Ints offsets_{0}, ids_, positions_, neighbour_offsets_{0}, neighbours_;
  Floats weights_, neighbour_weights_;
};

/// A case in a graph. Its loss is the sum of the softplus of its output.
struct LayerInstance {
  explicit LayerInstance(const LayerCase& layer);

  LayerInputs inputs;
  Dense output, loss;
};

/// A number from -1 to 1 for each element of each named value.
float formula(std::string_view name, int64_t element);
/// Sets each variable to half its formula.
void write_formulas(Runtime& runtime, const Graph& graph);

}  // namespace lacuna::test
