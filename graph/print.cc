#include <fmt/format.h>
#include <lacuna/graph/print.h>

#include <algorithm>
#include <cctype>
#include <iterator>

#include "graph/node.h"
#include "graph/sources.h"

namespace lacuna {
namespace {

bool is_control(char letter) { return std::iscntrl(static_cast<unsigned char>(letter)) != 0; }

/// Keeps a line of the text form one line.
std::string without_controls(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    escaped += is_control(letter) ? fmt::format("\\x{:02x}", letter) : std::string(1, letter);
  }
  return escaped;
}

std::string backslash_quotes(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string reference(const detail::Node& node) {
  const bool plain = std::ranges::all_of(node.name, [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '/' || letter == '.';
  });
  return plain ? "%" + node.name : fmt::format("%\"{}\"", backslash_quotes(node.name));
}

/// Graphviz reads backslash escapes and HTML entities even in a plain label.
std::string dot_text(std::string_view text) {
  std::string escaped;
  for (const char letter : backslash_quotes(without_controls(text))) {
    escaped += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return escaped;
}

std::string_view dot_style(const detail::Node& node) {
  if (node.op_as<detail::Placeholder>() != nullptr) return R"(shape=ellipse, fillcolor="#d9ead3")";
  if (node.op_as<detail::Variable>() != nullptr) return R"(shape=cylinder, fillcolor="#fff2cc")";
  if (node.op_as<detail::Constant>() != nullptr) return R"(fillcolor="#eeeeee")";
  switch (node.phase) {
    case detail::Phase::FORWARD: return R"(fillcolor="#cfe2f3")";
    case detail::Phase::BACKWARD: return R"(fillcolor="#fce5cd")";
    case detail::Phase::COMMUNICATION: return R"(fillcolor="#f4a6a6")";
    case detail::Phase::UPDATE: break;
  }
  return R"(fillcolor="#d9d2e9")";
}

std::string dot_label(const detail::Node& node) {
  const bool named = node.op_as<detail::Source>() != nullptr && node.op_as<detail::Constant>() == nullptr;
  const std::string title = dot_text(named ? node.name : node.op->name());
  std::string attributes = dot_text(node.op->attributes());
  // One setting a line keeps an optimizer's box narrow.
  for (size_t at = 0; attributes.size() > 32 && (at = attributes.find(", ", at)) != std::string::npos;) {
    attributes.replace(at, 2, "\\n");
  }
  return attributes.empty() ? title : fmt::format("{}\\n{}", title, attributes);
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
    text += '\n';
  }
  return text;
}

std::string to_dot(const Graph& graph) {
  const detail::Nodes& nodes = detail::Access::nodes(graph);
  std::string dot =
      "digraph lacuna {\n"
      "  node [shape=box, style=\"filled,rounded\", color=\"#666666\", fontname=Helvetica, fontsize=11];\n"
      "  edge [color=\"#666666\", fontcolor=\"#444444\", fontname=Helvetica, fontsize=9];\n";
  const auto out = std::back_inserter(dot);
  for (detail::NodeId id = 0; id < nodes.size(); ++id) {
    const detail::Node& node = nodes[id];
    fmt::format_to(out, "  n{} [label=\"{}\", {}];\n", id, dot_label(node), dot_style(node));
    for (const detail::NodeId input : node.inputs) {
      const Type& type = nodes[input].type;
      fmt::format_to(out, "  n{} -> n{} [label=\" {}\"{}];\n", input, id, dot_text(to_string(type)),
                     type.kind == Kind::INDEXED_SLICES ? R"(, style=dashed, penwidth=2, color="#cc4125")" : "");
    }
  }
  return dot + "}\n";
}

}  // namespace lacuna
