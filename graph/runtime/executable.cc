#include "graph/runtime/executable.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/dim_algebra.h"
#include "graph/runtime/region.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

std::vector<Executable::VariableUse> variables_used(const Nodes& nodes, const Nodes& source) {
  std::unordered_map<const Op*, NodeId> used;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (nodes[id].op_as<Variable>() != nullptr) used.emplace(nodes[id].op.get(), id);
  }
  std::vector<Executable::VariableUse> variables;
  for (NodeId id = 0; id < source.size(); ++id) {
    if (const auto found = used.find(source[id].op.get()); found != used.end())
      variables.push_back({found->second, id});
  }
  return variables;
}

std::vector<Executable::ShapeGroup> group_shapes(const Nodes& nodes) {
  std::vector<Executable::ShapeGroup> groups;
  std::unordered_map<std::string, size_t> positions;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    if (node.op_as<Variable>() != nullptr) continue;
    const auto [position, is_new] =
        positions.emplace(std::to_string(node.subset) + to_string(node.type.shape), groups.size());
    if (is_new) groups.push_back({.shape = &node.type.shape, .subset = node.subset});
    groups[position->second].members.push_back(id);
  }
  return groups;
}

std::vector<std::string> symbols_used(const Nodes& nodes, const std::vector<Executable::ShapeGroup>& groups) {
  std::set<std::string> symbols;
  const auto add = [&](const Shape& dims) {
    for (const Dim& dim : dims) {
      for (std::string& symbol : symbols_in(dim)) symbols.insert(std::move(symbol));
    }
  };
  for (const Executable::ShapeGroup& group : groups) add(*group.shape);
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (const auto* builtin = nodes[id].op_as<Builtin>()) add(builtin->dims_read());
  }
  return {symbols.begin(), symbols.end()};
}

}  // namespace

Executable::Executable(Program compiled, const Graph& source, bool serial)
    : shown(std::move(compiled)),
      is_serial(serial),
      feed_nodes(1),
      symbols(symbols_used(shown.nodes(), group_shapes(shown.nodes()))) {
  CollapsedProgram collapsed = collapse_regions(shown);
  program = std::move(collapsed.program);
  shown_nodes = std::move(collapsed.originals);
  variables = variables_used(program.nodes(), Access::nodes(source));
  shape_groups = group_shapes(program.nodes());
  for (NodeId id = 0; id < program.nodes().size(); ++id) {
    const Node& node = program.nodes()[id];
    feed_nodes.resize(std::max<size_t>(feed_nodes.size(), node.subset + 1));
    if (node.op_as<Placeholder>() == nullptr) continue;
    feed_nodes[node.subset].emplace(node.op.get(), id);
    required_feeds.push_back(id);
  }
}

}  // namespace lacuna::detail
