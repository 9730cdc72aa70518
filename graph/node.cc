#include "graph/node.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"

namespace lacuna::detail {
namespace {

/// Refuses what no op may return, so that the planner can trust every type.
void check_inferred_type(const Node& node) {
  const auto fail = [&](std::string_view problem) { throw Error(located(node, problem)); };
  if (node.op_as<Builtin>() == nullptr && node.type.kind != Kind::DENSE && node.type.kind != Kind::IDS) {
    fail("an op of your own must make a Dense or an Ids value");
  }
  const Shape& shape = node.type.shape;
  if (shape.size() > kMaxRank) fail(fmt::format("{} has more than {} axes", to_string(shape), kMaxRank));
  double elements = 1;
  for (const Dim& dim : shape) {
    if (!dim.is_constant()) continue;
    if (dim.value() < 0) fail(fmt::format("{} has a negative length", to_string(shape)));
    elements *= static_cast<double>(dim.value());
  }
  if (elements > static_cast<double>(kMaxElements)) {
    fail(fmt::format("{} is past the limit of 2^40 elements", to_string(shape)));
  }
}

Context composite_context(const Graph& graph, std::string_view function, SourceLocation where) {
  Context context = Access::nodes(graph).context;
  if (!context.where) context.where = where;
  if (context.part_of.empty()) context.part_of = function;
  return context;
}

}  // namespace

NodeId Nodes::add(std::shared_ptr<const Op> op, std::vector<NodeId> inputs, const std::string& name,
                  SourceLocation where) {
  Node node{.op = std::move(op),
            .inputs = std::move(inputs),
            .name = name,
            .where = context.where.value_or(where),
            .part_of = context.part_of,
            .phase = context.phase,
            .scope = context.scope,
            .differentiates = context.differentiates};
  Inference inference(*this, node);
  node.type = node.op->infer(inference);
  check_inferred_type(node);
  return append(std::move(node));
}

NodeId Nodes::append(Node node) {
  if (size() == std::numeric_limits<NodeId>::max()) throw Error("a graph holds fewer than 2^31 nodes");
  if (const auto taken = names_.find(node.name); taken != names_.end()) {
    while (has_name(node.name)) node.name = fmt::format("{}_{}", taken->first, ++taken->second.repeats);
  }
  names_.emplace(node.name, NameUse{size()});
  node.depth = 0;
  for (const NodeId input : node.inputs) node.depth = std::max(node.depth, nodes_[input].depth + 1);
  nodes_.push_back(std::move(node));
  return size() - 1;
}

Graph Nodes::copy(const Graph& graph) {
  Graph copy;
  Access::nodes(copy) = Access::nodes(graph);
  Access::nodes(copy).original = graph;
  return copy;
}

void Nodes::fail(SourceLocation where, std::string_view function, std::string_view problem) const {
  throw Error(located(context.where.value_or(where), context.part_of.empty() ? function : context.part_of, problem));
}

std::string file_and_line(SourceLocation where) {
  const std::string_view path = where.file;
  return fmt::format("{}:{}", path.substr(path.find_last_of('/') + 1), where.line);
}

std::string located(SourceLocation where, std::string_view function, std::string_view problem) {
  return fmt::format("{}: {}: {}", file_and_line(where), function, problem);
}

std::string located(const Node& node, std::string_view problem) {
  return located(node.where, node.part_of.empty() ? node.op->name() : node.part_of, problem);
}

std::string describe(const Node& node) { return fmt::format("{} is {}", node.name, to_string(node.type)); }

const Node& Access::node(const Value& value) {
  if (!value) throw Error("a handle that was never assigned was used");
  return (*value.nodes_)[value.index_];
}

Graph Access::graph(const Value& value) {
  node(value);
  return Graph(value.nodes_);
}

Graph graph_of(const std::vector<Value>& inputs, std::string_view op, SourceLocation where) {
  if (inputs.empty()) throw Error(located(where, op, "needs at least one input"));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) throw Error(located(where, op, fmt::format("input {} is a handle that was never assigned", i)));
  }
  Graph graph = inputs.front().graph();
  for (const Value& input : inputs) {
    if (Access::belongs(input, graph)) continue;
    Access::nodes(graph).fail(where, op,
                              fmt::format("{} and {} belong to different graphs", inputs.front().name(), input.name()));
  }
  return graph;
}

Value add_named(const Graph& graph, std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                const std::string& name, SourceLocation where) {
  Nodes& nodes = Access::nodes(graph);
  if (!inputs.empty() && &Access::nodes(graph_of(inputs, op->name(), where)) != &nodes) {
    nodes.fail(where, op->name(), fmt::format("{} belongs to another graph", inputs.front().name()));
  }
  std::vector<NodeId> ids(inputs.size());
  std::ranges::transform(inputs, ids.begin(), Access::id);
  return Access::value(graph, nodes.add(std::move(op), std::move(ids), name, where));
}

ContextGuard::ContextGuard(const Graph& graph, Context context)
    : graph_(graph), outer_(std::exchange(Access::nodes(graph).context, std::move(context))) {}

ContextGuard::ContextGuard(const Graph& graph, Phase phase) : ContextGuard(graph, Access::nodes(graph).context) {
  Access::nodes(graph).context.phase = phase;
}

Composite::Composite(std::string_view function, const std::vector<Value>& inputs, SourceLocation where)
    : ContextGuard(graph_of(inputs, function, where),
                   composite_context(graph_of(inputs, function, where), function, where)),
      inputs_(inputs) {}

size_t Composite::axis(int axis) const {
  const auto rank = static_cast<int>(inputs_.front().shape().size());
  if (axis < -rank || axis >= rank) fail(fmt::format("there is no axis {}", axis));
  return axis < 0 ? axis + rank : axis;
}

void Composite::fail(std::string_view problem) const {
  std::vector<std::string> inputs;
  for (const Value& input : inputs_) inputs.push_back(describe(Access::node(input)));
  Access::nodes(graph()).fail({}, {}, fmt::format("{}: {}", problem, fmt::join(inputs, ", ")));
}

}  // namespace lacuna::detail
