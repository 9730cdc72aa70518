#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/graph/picture/picture.h>

#include <algorithm>
#include <cctype>

#include "graph/node.h"

namespace lacuna {
namespace {

/// Keeps a node on one line.
std::string without_controls(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const bool is_control = std::iscntrl(static_cast<unsigned char>(letter)) != 0;
    escaped += is_control ? fmt::format("\\x{:02x}", letter) : std::string(1, letter);
  }
  return escaped;
}

std::string reference(const detail::Node& node) {
  const bool plain = std::ranges::all_of(node.name, [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '/' || letter == '.';
  });
  return plain ? "%" + node.name : fmt::format("%{:?}", node.name);
}

}  // namespace

std::string to_text(const Graph& graph) {
  const detail::Nodes& nodes = detail::Access::nodes(graph);
  std::string text;
  for (detail::NodeId id = 0; id < nodes.size(); ++id) {
    const detail::Node& node = nodes[id];
    std::vector<std::string> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), [&](detail::NodeId input) { return reference(nodes[input]); });
    const std::string attributes = node.op->attributes();
    text += without_controls(fmt::format("{}: {} = {}({}){}", reference(node), to_string(node.type), node.op->name(),
                                         fmt::join(inputs, ", "), attributes.empty() ? "" : " {" + attributes + "}"));
    if (node.region.number != 0)
      text += fmt::format(" in region {}, tiles of {}", node.region.number, node.region.examples_in_tile);
    text += '\n';
  }
  return text;
}

}  // namespace lacuna
