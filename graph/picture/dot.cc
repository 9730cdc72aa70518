// A diagram in Graphviz's language.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "graph/picture/diagram.h"
#include "graph/profile/timeline.h"

namespace lacuna {
namespace detail {
namespace {

struct Style {
  std::string_view meaning;
  std::string_view fill;
  std::string_view shape;
};

/// Indexed by Look. The colours differ in lightness as well as in hue, and the rarer kinds also differ in shape.
constexpr std::array<Style, 8> kStyles{{{"feed", "#d5ecd0", "ellipse"},
                                        {"variable", "#fff3b8", "cylinder"},
                                        {"constant", "#eeeeee", "box"},
                                        {"forward", "#cde3f7", "box"},
                                        {"backward", "#fde0c0", "box"},
                                        {"sum of gradient terms", "#f7a541", "invhouse"},
                                        {"communication", "#f28b8b", "hexagon"},
                                        {"update", "#d7c8ee", "box"}}};
constexpr std::string_view kSparseColour = "#c2185b";
constexpr std::string_view kIdsColour = "#2e7d32";
constexpr std::string_view kDenseColour = "#555555";

const Style& style_of(Look look) { return kStyles[static_cast<size_t>(look)]; }

/// Escapes and shortens text for use inside a quoted DOT string. Graphviz interprets backslashes and HTML entities in
/// such a string, requires UTF-8, and cannot read very long strings.
std::string dot_text(std::string_view text, size_t most_bytes = 80) {
  const auto is_continuation = [&](size_t at) { return (static_cast<unsigned char>(text[at]) & 0xC0) == 0x80; };
  while (most_bytes > 0 && most_bytes < text.size() && is_continuation(most_bytes)) --most_bytes;
  const std::string quoted = fmt::format("{:?}", text.substr(0, most_bytes));
  std::string escaped;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\') {
      ++i;
      escaped += quoted[i] == '"' || quoted[i] == '\\' ? "\\" : "\\\\";
    }
    escaped += quoted[i] == '&' ? "&amp;" : std::string(1, quoted[i]);
  }
  return text.size() > most_bytes ? escaped + "…" : escaped;
}

class DotWriter {
 public:
  DotWriter(const Diagram& diagram, bool with_sources) : diagram_(diagram), with_sources_(with_sources) {
    // A node's DOT id is its name, so that a change to the graph changes only the lines about the changed nodes.
    std::set<std::string> taken;
    for (const Box& box : diagram.boxes) {
      std::string& id = ids_.emplace_back(dot_text(box.name, kLongestName));
      if (!taken.insert(id).second) id += fmt::format("\\ {}", ids_.size());
      total_seconds_ += box.seconds.value_or(0);
    }
  }

  std::string write() && {
    dot_ = "digraph lacuna {\n";
    // Without newrank, frames are placed as wholes, and arrows between them may point up.
    line(
        1,
        R"(graph [newrank=true, fontname=Helvetica, fontsize=11, nodesep=0.25, ranksep=0.22, pad=0.15, tooltip=" "];)");
    line(1,
         R"(node [style="filled,rounded", color="#666666", fontname=Helvetica, fontsize=11, height=0.3, width=0.3];)");
    line(1, R"(edge [color="{}", fontcolor="#555555", fontname=Helvetica, fontsize=9, arrowsize=0.6];)", kDenseColour);
    write_boxes();
    for (const Arrow& arrow : diagram_.arrows) write_arrow(arrow);
    write_legend();
    return std::move(dot_) + "}\n";
  }

 private:
  static constexpr size_t kLongestName = 400;

  template <class... Values>
  void line(size_t depth, fmt::format_string<Values...> format, Values&&... values) {
    dot_.append(2 * depth, ' ');
    dot_ += fmt::format(format, std::forward<Values>(values)...) + '\n';
  }

  void write_boxes() {
    const auto frame_of = [&](size_t i) {
      const Box& box = diagram_.boxes[i];
      return std::make_tuple(box.scope.empty() ? Look::FEED : pass_of(box.look), std::cref(box.scope));
    };
    std::vector<size_t> order(diagram_.boxes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, frame_of);
    Look open_pass = Look::FEED;
    std::vector<std::string> open;
    const auto close_to = [&](size_t depth) {
      for (; open.size() > depth; open.pop_back()) line(open.size(), "}}");
    };
    for (const size_t i : order) {
      const auto [pass, scope] = frame_of(i);
      close_to(pass == std::exchange(open_pass, pass) ? std::ranges::mismatch(open, scope).in1 - open.begin() : 0);
      while (open.size() < scope.size()) {
        open.push_back(scope[open.size()]);
        const std::string path = fmt::format("{}", fmt::join(open, "/"));
        line(open.size(), R"(subgraph "cluster {} {}" {{)", style_of(pass).meaning, dot_text(path, kLongestName));
        line(open.size() + 1, R"(label="{}"; labeljust=l; style="filled,rounded"; color="#aaaaaa"; fillcolor="{}40";)",
             dot_text(open.back()), style_of(pass).fill);
      }
      write_box(i);
    }
    close_to(0);
  }

  void write_box(size_t i) {
    const Box& box = diagram_.boxes[i];
    std::string label = dot_text(box.title);
    if (box.repeats > 1) label += fmt::format(" ×{}", box.repeats);
    for (const std::string& more : {box.detail, box.operands}) label += more.empty() ? "" : "\\n" + dot_text(more);
    if (box.collapsed > 0) label += fmt::format("\\n{} node{}", box.collapsed, box.collapsed == 1 ? "" : "s");
    std::string_view shape = style_of(box.look).shape;
    std::string more;
    if (box.collapsed > 0) shape = "folder";
    // Graphviz draws a cylinder's second outline through its label.
    if (box.repeats > 1 && shape != "cylinder") more += ", peripheries=2";
    if (shape != "box") more += ", style=filled";
    if (box.seconds) {
      const double fraction = total_seconds_ > 0 ? *box.seconds / total_seconds_ : 0;
      label += fmt::format("\\n{}, {:.0f}%", duration_text(*box.seconds), 100 * fraction);
      if (fraction >= 0.05) more += fmt::format(", color=black, penwidth={:.1f}", 2 + 6 * fraction);
    }
    line(box.scope.size() + 1, R"("{}" [label="{}", shape={}, fillcolor="{}"{}, tooltip="{}"];)", ids_[i], label, shape,
         style_of(box.look).fill, more,
         dot_text(with_sources_ && !box.source.empty() ? box.source + ": " + box.hint : box.hint, kLongestName));
  }

  void write_arrow(const Arrow& arrow) {
    std::string style = fmt::format(R"(label=" {}")", dot_text(arrow.label));
    if (arrow.kind == Kind::INDEXED_SLICES) {
      style += fmt::format(R"(, style=dashed, penwidth=2, color="{0}", fontcolor="{0}")", kSparseColour);
    } else if (arrow.label.empty()) {
      style = fmt::format(R"(color="{}", penwidth=2)", style_of(Look::COMMUNICATION).fill);
    } else if (diagram_.is_saved_value(arrow)) {
      // These cross the whole picture, and must not draw the eye or bend the main flow.
      style += R"(, color="#c4c4c4", fontcolor="#999999", weight=0)";
    } else if (arrow.kind == Kind::IDS || arrow.kind == Kind::BAGS) {
      style += fmt::format(R"(, color="{0}", fontcolor="{0}")", kIdsColour);
    }
    line(1, R"("{}" -> "{}" [{}];)", ids_[arrow.from], ids_[arrow.to], style);
  }

  /// The legend is the graph's label. It is written after the subgraphs, which would otherwise inherit the label.
  void write_legend() {
    std::string cells;
    for (size_t look = 0; look < kStyles.size(); ++look) {
      if (std::ranges::count(diagram_.boxes, static_cast<Look>(look), &Box::look) == 0) continue;
      cells += fmt::format(R"(<td bgcolor="{}">{}</td>)", kStyles[look].fill, kStyles[look].meaning);
    }
    cells += fmt::format(R"(<td><font color="{}">→ dense</font></td><td><font color="{}">→ ids</font></td>)"
                         R"(<td><font color="{}"><b>- - sparse</b></font></td>)",
                         kDenseColour, kIdsColour, kSparseColour);
    if (diagram_.left_out > 0)
      cells += fmt::format(R"(<td><font color="#999999">{} arrows from forward values are left out</font></td>)",
                           diagram_.left_out);
    line(1, R"(label=<<table border="0" cellpadding="4"><tr>{}</tr></table>>;)", cells);
  }

  const Diagram& diagram_;
  bool with_sources_;
  std::vector<std::string> ids_;
  double total_seconds_ = 0;
  std::string dot_;
};

}  // namespace

std::string to_dot(const Diagram& diagram, bool with_sources) { return DotWriter(diagram, with_sources).write(); }

}  // namespace detail

std::string to_dot(const Graph& graph, const PictureOptions& options) {
  return to_dot(detail::picture_of(graph, options), false);
}

}  // namespace lacuna
