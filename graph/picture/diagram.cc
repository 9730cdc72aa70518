#include "graph/picture/diagram.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "graph/profile/timeline.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

/// Longer settings, such as an optimizer's, are left to the hint.
constexpr size_t kLongestDetail = 48;

bool is_number(const Node& node) { return node.op_as<Constant>() != nullptr && node.type.shape.empty(); }

bool ends_stage(const Node& node) {
  const auto* builtin = node.op_as<Builtin>();
  return node.phase == Phase::COMMUNICATION || (builtin != nullptr && builtin->joint_norm() != nullptr);
}

Look look_of(const Node& node) {
  if (node.op_as<Placeholder>() != nullptr) return Look::FEED;
  if (node.op_as<Variable>() != nullptr) return Look::VARIABLE;
  if (node.op_as<Constant>() != nullptr && node.phase == Phase::FORWARD) return Look::CONSTANT;
  constexpr std::array kLooks{Look::FORWARD, Look::BACKWARD, Look::AGGREGATION, Look::COMMUNICATION, Look::UPDATE};
  return kLooks[static_cast<size_t>(node.phase)];
}

std::string name_in_scope(const Node& node) {
  const size_t prefix = node.scope ? fmt::formatted_size("{}/", fmt::join(*node.scope, "/")) : 0;
  return std::string(node.written_name().substr(prefix));
}

std::string operands_of(const Nodes& nodes, const Node& node) {
  if (std::ranges::none_of(node.inputs, [&](NodeId input) { return is_number(nodes[input]); })) return {};
  std::vector<std::string> operands(node.inputs.size());
  std::ranges::transform(node.inputs, operands.begin(),
                         [&](NodeId input) { return is_number(nodes[input]) ? nodes[input].op->attributes() : "x"; });
  return fmt::format("({})", fmt::join(operands, ", "));
}

Box box_of(const Nodes& nodes, const Node& node) {
  Box box{.name = node.name, .look = look_of(node), .title = std::string(node.op->name())};
  const std::string attributes = node.op->attributes();
  box.hint = attributes.empty() ? node.name : fmt::format("{} {{{}}}", node.name, attributes);
  if (node.region.number != 0) box.hint += fmt::format(" in region {}", node.region.number);
  box.operands = operands_of(nodes, node);
  box.source = file_and_line(node.where);
  if (node.scope && box.look != Look::COMMUNICATION) box.scope = *node.scope;
  if (node.subset > 0) box.scope.insert(box.scope.begin(), fmt::format("subset_{}", node.subset));
  box.scope_repeats.assign(box.scope.size(), 1);

  if (const auto* variable = node.op_as<Variable>()) {
    box.title = name_in_scope(node);
    box.is_frozen = variable->role == Role::FROZEN;
    box.detail = variable->keys ? fmt::format("keys × {}", variable->shape[1])
                                : fmt::to_string(fmt::join(variable->shape, " × "));
    if (box.is_frozen) box.detail += " frozen";
  } else if (box.look == Look::FEED) {
    box.title = name_in_scope(node);
  } else if (node.type.kind == Kind::UPDATE) {
    box.detail = name_in_scope(nodes[node.inputs[0]]);
  } else if (box.look == Look::AGGREGATION && attributes.empty()) {
    box.detail = fmt::format("{} terms", node.inputs.size());
  } else if (attributes != to_string(node.type.shape)) {
    box.detail = attributes.size() <= kLongestDetail
                     ? attributes
                     : attributes.substr(0, attributes.rfind(' ', kLongestDetail)) + " …";
  }
  return box;
}

void mark_collapsed(std::vector<Box>& boxes, const std::vector<std::string>& patterns) {
  std::set<std::string> scopes;
  std::vector<bool> has_matched(patterns.size());
  // "*" is allowed even if the graph has no scopes.
  for (size_t i = 0; i < patterns.size(); ++i) has_matched[i] = patterns[i] == "*";
  for (Box& box : boxes) {
    std::string path;
    for (size_t depth = 1; depth <= box.scope.size(); ++depth) {
      const std::string& name = box.scope[depth - 1];
      scopes.insert(path += (depth == 1 ? "" : "/") + name);
      for (size_t i = 0; i < patterns.size(); ++i) {
        const auto matches = [&](const std::string& text, int flags) {
          return text == patterns[i] || fnmatch(patterns[i].c_str(), text.c_str(), flags) == 0;
        };
        if (!matches(name, 0) && !matches(path, FNM_PATHNAME)) continue;
        has_matched[i] = true;
        if (box.collapse_depth == 0) box.collapse_depth = depth;
      }
    }
  }
  const auto unmatched = std::ranges::find(has_matched, false);
  if (unmatched == has_matched.end()) return;
  constexpr int64_t kMostListed = 20;
  const auto last = std::next(scopes.begin(), std::min(kMostListed, std::ssize(scopes)));
  throw Error(fmt::format("there is no scope {:?} to collapse; the graph has {}{:?}{}",
                          patterns[unmatched - has_matched.begin()], scopes.empty() ? "none" : "",
                          fmt::join(scopes.begin(), last, ", "), last == scopes.end() ? "" : "..."));
}

}  // namespace

Diagram diagram_of(const Graph& graph, const PictureOptions& options) {
  const Nodes& nodes = Access::nodes(graph);
  const std::vector<double> seconds =
      options.profile ? Timeline::of(*options.profile).seconds_of_nodes(graph) : std::vector<double>();
  Diagram diagram;
  std::vector<size_t> box_of_node(nodes.size());
  for (NodeId id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    const auto* variable = node.op_as<Variable>();
    if (is_number(node) || (variable != nullptr && variable->role == Role::OPTIMIZER_STATE)) continue;
    if (node.phase == Phase::COMMUNICATION && memory_owner(nodes, id) != id) {
      box_of_node[id] = box_of_node[node.inputs[0]];
      continue;
    }
    box_of_node[id] = diagram.boxes.size();
    Box& box = diagram.boxes.emplace_back(box_of(nodes, node));
    if (!seconds.empty() && !std::isnan(seconds[id])) box.seconds = seconds[id];
    std::set<NodeId> drawn;
    for (const NodeId input : node.inputs) {
      const Node& from = nodes[input];
      if (is_number(from) || (node.phase == Phase::UPDATE && from.op_as<Variable>() != nullptr) ||
          !drawn.insert(input).second)
        continue;
      box.stage = std::max(box.stage, diagram.boxes[box_of_node[input]].stage + (ends_stage(from) ? 1 : 0));
      const bool is_order = from.phase == Phase::COMMUNICATION && from.type == Type::dense({0});
      diagram.arrows.push_back(
          {box_of_node[input], box_of_node[id], from.type.kind, is_order ? "" : to_string(from.type)});
    }
  }
  if (!options.collapse.empty()) mark_collapsed(diagram.boxes, options.collapse);
  return diagram;
}

std::vector<int64_t> rows_of_boxes(const Diagram& diagram) {
  const size_t count = diagram.boxes.size();
  std::vector<std::vector<size_t>> readers(count);
  std::vector<int64_t> rows(count), unplaced_inputs(count);
  for (const Arrow& arrow : diagram.arrows) {
    readers[arrow.from].push_back(arrow.to);
    ++unplaced_inputs[arrow.to];
  }
  // The boxes that are ready come first.
  std::set<std::pair<bool, size_t>> unplaced;
  for (size_t box = 0; box < count; ++box) unplaced.emplace(unplaced_inputs[box] > 0, box);
  while (!unplaced.empty()) {
    const size_t box = unplaced.extract(unplaced.begin()).value().second;
    for (const size_t reader : readers[box]) {
      if (unplaced.erase({true, reader}) == 0) continue;
      rows[reader] = std::max(rows[reader], rows[box] + 1);
      unplaced.emplace(--unplaced_inputs[reader] > 0, reader);
    }
  }
  return rows;
}

int64_t length_of_arrows(const Diagram& diagram) {
  const std::vector<Arrow>& arrows = diagram.arrows;
  const std::vector<int64_t> rows = rows_of_boxes(diagram);
  // A box with no inputs is drawn just above its first reader.
  std::vector<int64_t> drawn_at(rows.size(), std::numeric_limits<int64_t>::max());
  for (const Arrow& arrow : arrows)
    drawn_at[arrow.from] = rows[arrow.from] > 0 ? rows[arrow.from] : std::min(drawn_at[arrow.from], rows[arrow.to] - 1);
  int64_t length = 0;
  for (const Arrow& arrow : arrows) length += std::abs(rows[arrow.to] - drawn_at[arrow.from]);
  return length;
}

}  // namespace lacuna::detail
