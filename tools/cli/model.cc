#include "tools/cli/model.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include "io/vocabulary.h"

// The variables' names and shapes are part of the model file's format.

namespace lacuna::cli {
namespace {

constexpr LookupOptions kSkipUnseen{.padding_id = io::kUnseen};

Dense linear(Graph& graph, Ids ids, const ModelSpec& spec) {
  const Table weights = graph.table("weights", spec.table_rows, 1, init::zeros());
  const Parameter bias = graph.parameter("bias", {}, init::constant(spec.initial_bias));
  return sum(reshape(lookup(weights, ids, kSkipUnseen), ids.shape()), 1) + bias;
}

/// Adds the dot product of every pair of factors, in linear time: half of (the sum squared, less the squares' sum).
Dense factorization_machine(Graph& graph, Ids ids, const ModelSpec& spec) {
  const Table factors = graph.table("factors", spec.table_rows, spec.dim, init::normal(0.01));
  const Dense rows = lookup(factors, ids, kSkipUnseen);
  return linear(graph, ids, spec) + 0.5 * sum(square(sum(rows, 1)) - sum(square(rows), 1), 1);
}

}  // namespace

std::vector<std::string> model_names() { return {"linear", "fm"}; }

bool has_factors(const std::string& model_name) { return model_name == "fm"; }

Model::Model(const ModelSpec& spec)
    : ids(graph.ids("ids", {spec.feature_count})),
      logits(has_factors(spec.name) ? factorization_machine(graph, ids, spec) : linear(graph, ids, spec)) {}

}  // namespace lacuna::cli
