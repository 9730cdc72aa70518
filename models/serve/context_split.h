// Splitting a model's graph into what a request's context decides, and what is left to do for each candidate.
#pragma once

#include <lacuna/models/model.h>

#include <array>
#include <span>
#include <vector>

namespace lacuna::models {

/// Two computations on one new graph, which shares the model's variables. The context's runs first, on one example.
struct ContextSplit {
  enum Side { CANDIDATES, CONTEXT };

  struct Part {
    /// Those of the model's inputs that it reads.
    std::vector<Model::Input> inputs;
    /// A feed for some slots of the joint ids, or null.
    Ids ids;
    std::vector<int64_t> slots;
    std::vector<Value> fetches;
  };

  /// `in_context` is that of a ParsedBlock. The candidates' fetches equal `outputs`, to rounding.
  ContextSplit(const Model& model, const io::Schema& schema, std::span<const Value> outputs,
               std::span<const char> in_context);

  Graph graph;
  std::array<Part, 2> parts;
  /// For each of the context's fetches, the candidates' feed that takes it.
  std::vector<Dense> passed;
  /// True if the candidates' inputs hold lists of the context, which must then be repeated in every row.
  bool repeats_context = false;
};

}  // namespace lacuna::models
