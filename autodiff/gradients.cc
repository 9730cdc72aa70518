#include <lacuna/autodiff/gradients.h>
#include <lacuna/ops/shape.h>

#include <algorithm>

#include "autodiff/aggregation.h"
#include "autodiff/sweep_gradients.h"
#include "graph/dim_algebra.h"
#include "graph/node.h"
#include "graph/sweep.h"
#include "ops/embedding/slices.h"

namespace lacuna {
namespace detail {
namespace {

void check_arguments(const Dense& loss, const std::vector<Value>& wrt) {
  if (element_count(loss.shape()) != 1)
    Composite("gradients", {loss}, {}).fail("the loss must be a scalar; take its mean or sum");
  for (const Value& value : wrt) {
    const Composite call("gradients", {loss, value}, {});
    if (!value.is<Dense>() && !value.is<Table>()) call.fail("only a Dense or a Table has a gradient");
  }
}

/// For each node, whether it depends on a value in `wrt`. Paths through Ids do not count, since ids have no gradient.
std::vector<bool> dependents(const Nodes& nodes, const std::vector<Value>& wrt) {
  std::vector<bool> depends(nodes.size());
  for (const Value& value : wrt) depends[Access::id(value)] = true;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (nodes[id].type.kind == Kind::IDS) continue;
    for (const NodeId input : nodes[id].inputs) depends[id] = depends[id] || depends[input];
  }
  return depends;
}

/// Backward nodes are named after, and report errors at the line of, the node that they come from.
Context backward_context(const Nodes& nodes, NodeId id) {
  const Node& origin = nodes[id];
  return {.prefix = "gradients/" + origin.name + "/",
          .scope = origin.scope,
          .phase = Phase::BACKWARD,
          .where = origin.where,
          .differentiates = id};
}

}  // namespace

std::vector<Value> sweep_gradients(const Dense& loss, const std::vector<Value>& wrt, AggregationMethod method) {
  check_arguments(loss, wrt);
  Graph graph = loss.graph();
  const Nodes& nodes = Access::nodes(graph);
  Sweep sweep{.needed = dependents(nodes, wrt), .terms = std::vector<std::vector<Value>>(nodes.size())};
  std::vector<Value> totals(nodes.size());

  for (NodeId id = Access::id(loss); id >= 0; --id) {
    const bool is_loss = id == Access::id(loss);
    if (is_loss ? !sweep.needed[id] : sweep.terms[id].empty()) continue;
    const Node& node = nodes[id];
    const ContextGuard context(graph, backward_context(nodes, id));
    totals[id] = is_loss ? graph.constant(loss.shape(), {1}) : aggregate(std::move(sweep.terms[id]), method);
    if (std::ranges::none_of(node.inputs, [&](NodeId input) { return sweep.needed[input]; })) continue;
    sweep.output = Access::value(graph, id);
    sweep.output_gradient = totals[id].as<Dense>();
    Backward back(sweep);
    node.op->gradient(back);
  }

  std::vector<Value> found(wrt.size());
  std::ranges::transform(wrt, found.begin(), [&](const Value& value) { return totals[Access::id(value)]; });
  return found;
}

}  // namespace detail

std::vector<Value> gradients(Dense loss, const std::vector<Value>& wrt, AggregationMethod aggregation_method,
                             SourceLocation where) {
  const detail::Composite call("gradients", {loss}, where);
  std::vector<Value> found = detail::sweep_gradients(loss, wrt, aggregation_method);
  for (size_t i = 0; i < wrt.size(); ++i) {
    if (found[i]) continue;
    const detail::ContextGuard context(
        call.graph(), detail::backward_context(detail::Access::nodes(call.graph()), detail::Access::id(wrt[i])));
    found[i] = wrt[i].is<Table>() ? Value(detail::empty_slices(call.graph(), wrt[i].as<Table>().row_width()))
                                  : broadcast_to(loss.graph().constant(0), wrt[i].shape());
  }
  return found;
}

}  // namespace lacuna
