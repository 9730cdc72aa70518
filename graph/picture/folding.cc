// The ways to make a diagram smaller.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <tuple>

#include "graph/picture/diagram.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kFewestStacked = 10;

using Members = std::span<const Box* const>;

/// Gives equal keys one number.
template <class Key>
size_t number_of(std::map<Key, size_t>& numbers, Key key) {
  return numbers.try_emplace(std::move(key), numbers.size()).first->second;
}

/// Joins the boxes that have the same number in `groups` into one box. Arrows within a group are dropped. Parallel
/// arrows of the same kind become one arrow.
Diagram fold(const Diagram& diagram, const std::vector<size_t>& groups, const std::function<Box(Members)>& join) {
  std::map<size_t, size_t> positions;
  std::vector<std::vector<const Box*>> members;
  for (size_t i = 0; i < groups.size(); ++i) {
    const size_t position = number_of(positions, groups[i]);
    members.resize(positions.size());
    members[position].push_back(&diagram.boxes[i]);
  }
  Diagram folded;
  for (const Members group : members) {
    Box& box = folded.boxes.emplace_back(join(group));
    for (const Box* other : group.subspan(1)) {
      if (other->seconds) box.seconds = box.seconds.value_or(0) + *other->seconds;
    }
  }
  std::map<std::tuple<size_t, size_t, Kind>, size_t> numbers;
  std::vector<std::set<std::string>> labels;
  for (const Arrow& arrow : diagram.arrows) {
    const size_t from = positions[groups[arrow.from]];
    const size_t to = positions[groups[arrow.to]];
    if (from == to) continue;
    const size_t number = number_of(numbers, {from, to, arrow.kind});
    if (number == folded.arrows.size()) folded.arrows.push_back({from, to, arrow.kind});
    labels.resize(folded.arrows.size());
    if (!arrow.label.empty()) labels[number].insert(arrow.label);
  }
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i].empty()) continue;
    folded.arrows[i].label = std::ranges::max(labels[i], {}, &std::string::size) +
                             (labels[i].size() == 1 ? "" : fmt::format(" and {} more", labels[i].size() - 1));
  }
  return folded;
}

using TextOf = std::function<const std::string&(const Box&)>;

TextOf scope_at(size_t depth) {
  return [depth](const Box& box) -> const std::string& { return box.scope[depth]; };
}

std::vector<std::string> outer_scopes(const Box& box, size_t count) {
  return {box.scope.begin(), box.scope.begin() + static_cast<int64_t>(count)};
}

/// The first few different texts.
std::string listed_text(Members boxes, const TextOf& text_of) {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string_view> named;
  for (const Box* box : boxes) {
    if (std::ranges::count(named, text_of(*box)) > 0) continue;
    if (named.size() == kMostNamed) return fmt::format("{}, …", fmt::join(named, ", "));
    named.emplace_back(text_of(*box));
  }
  return fmt::format("{}", fmt::join(named, ", "));
}

/// One text for several boxes: "field_*" for field_1, field_2 and so on, and otherwise a list.
std::string common_text(Members boxes, const TextOf& text_of) {
  const std::string& first = text_of(*boxes.front());
  if (std::ranges::all_of(boxes, [&](const Box* box) { return text_of(*box) == first; })) return first;
  auto end = first.end();
  for (const Box* box : boxes) end = std::min(end, std::ranges::mismatch(first, text_of(*box)).in1);
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  while (end != first.begin() && is_digit(end[-1])) --end;
  const bool is_numbered = end != first.begin() && end != first.end() && is_digit(*end);
  return is_numbered ? std::string(first.begin(), end) + "*" : listed_text(boxes, text_of);
}

Box stack_of(Members boxes) {
  Box stack = *boxes.front();
  for (const Box* other : boxes.subspan(1)) stack.repeats += other->repeats;
  stack.title = common_text(boxes, &Box::title);
  stack.detail = common_text(boxes, &Box::detail);
  if (!std::ranges::all_of(boxes, [&](const Box* box) { return box->operands == stack.operands; }))
    stack.operands = "(…)";
  for (size_t depth = 0; depth < stack.scope.size(); ++depth) {
    stack.scope[depth] = common_text(boxes, scope_at(depth));
    std::set<std::vector<std::string>> scopes;
    for (const Box* box : boxes) scopes.insert(outer_scopes(*box, depth + 1));
    stack.scope_repeats[depth] *= std::ssize(scopes);
  }
  return stack;
}

Box collapsed_scope_of(Members boxes) {
  const Box& first = *boxes.front();
  if (first.collapse_depth == 0) return first;
  Box scope{.name = first.name,
            .look = pass_of(first.look),
            .title = first.scope[first.collapse_depth - 1],
            .scope = outer_scopes(first, first.collapse_depth - 1),
            .repeats = first.scope_repeats[first.collapse_depth - 1],
            .seconds = first.seconds};
  for (const Box* box : boxes) {
    scope.hint += (scope.hint.empty() ? "" : ", ") + box->title;
    scope.collapsed += box->repeats;
  }
  return scope;
}

/// Draws each set of repeated scopes at `depth` as one scope. An arrow from one copy to another is left out, and the
/// scope's name then says that the copies are in series.
Diagram merge_repeated_scopes(Diagram diagram, size_t depth) {
  const size_t count = diagram.boxes.size();
  std::vector<size_t> groups(count);
  std::iota(groups.begin(), groups.end(), 0);
  for (const RepeatedScopes& scopes : find_repeated_scopes(diagram, depth)) {
    std::map<size_t, size_t> copy_of;
    std::map<std::string, size_t> namesakes;
    std::vector<const Box*> firsts;
    for (const std::vector<size_t>& copy : scopes.copies) {
      firsts.push_back(&diagram.boxes[copy.front()]);
      for (const size_t box : copy) {
        copy_of[box] = copy.front();
        groups[box] = namesakes.try_emplace(name_in_copy(diagram.boxes[box], depth), box).first->second;
      }
    }
    const auto links_copies = [&](const Arrow& arrow) {
      return copy_of.contains(arrow.from) && copy_of.contains(arrow.to) && copy_of[arrow.from] != copy_of[arrow.to];
    };
    std::string name = (scopes.is_whole_family ? common_text : listed_text)(firsts, scope_at(depth));
    if (std::ranges::any_of(diagram.arrows, [&](const Arrow& arrow) {
          return links_copies(arrow) && diagram.boxes[arrow.to].look == Look::FORWARD;
        }))
      name += " in series";
    std::erase_if(diagram.arrows, links_copies);
    for (const auto& [index, copy] : copy_of) {
      Box& box = diagram.boxes[index];
      box.scope[depth] = name;
      for (size_t inner = depth; inner < box.scope.size(); ++inner) box.scope_repeats[inner] *= std::ssize(firsts);
    }
  }
  return fold(diagram, groups, stack_of);
}

/// Draws a long chain of running sums as one box.
Diagram merge_running_sums(const Diagram& diagram) {
  constexpr size_t kFewestMerged = 4;
  std::map<std::string, std::vector<size_t>> chains;
  std::vector<size_t> groups;
  for (const Box& box : diagram.boxes) {
    if (box.title == "running_sum") chains[box.name.substr(0, box.name.rfind('/'))].push_back(groups.size());
    groups.push_back(groups.size());
  }
  for (const auto& [gradient, chain] : chains) {
    for (const size_t box : chain) groups[box] = chain.size() < kFewestMerged ? box : chain.front();
  }
  return fold(diagram, groups, stack_of);
}

// Two boxes are alike if they have the same op, their inputs are alike and their readers are alike. A box is therefore
// never like a box that it depends on, so a chain of equal layers stays a chain.
Diagram stack_repeats(const Diagram& diagram) {
  const size_t count = diagram.boxes.size();
  std::vector<std::vector<const Arrow*>> inputs(count), outputs(count);
  for (const Arrow& arrow : diagram.arrows) {
    inputs[arrow.to].push_back(&arrow);
    outputs[arrow.from].push_back(&arrow);
  }
  using Neighbours = std::set<std::pair<size_t, Kind>>;
  std::map<std::tuple<Look, std::string, size_t, size_t, Neighbours>, size_t> by_inputs;
  std::vector<size_t> groups(count), order(count);
  std::iota(order.begin(), order.end(), 0);
  const std::vector<int64_t> rows = rows_of_boxes(diagram);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return rows[i]; });
  for (const size_t i : order) {
    const Box& box = diagram.boxes[i];
    Neighbours from;
    for (const Arrow* arrow : inputs[i]) from.emplace(groups[arrow->from], arrow->kind);
    const std::string op = box.look >= Look::FORWARD ? box.title : box.is_frozen ? "frozen" : "";
    groups[i] = number_of(by_inputs, {box.look, op, box.scope.size(), box.collapse_depth, from});
  }
  std::map<std::pair<size_t, Neighbours>, size_t> by_readers;
  std::ranges::reverse(order);
  for (const size_t i : order) {
    Neighbours to;
    for (const Arrow* arrow : outputs[i]) to.emplace(groups[arrow->to], arrow->kind);
    groups[i] = number_of(by_readers, {groups[i], to});
  }
  std::vector<int64_t> sizes(count);
  for (const size_t group : groups) ++sizes[group];
  std::vector<bool> is_stacked(count);
  for (size_t group = 0; group < count; ++group) is_stacked[group] = sizes[group] >= kFewestStacked;
  // Fewer boxes are stacked too, if there is one for each copy of a repeated scope.
  for (const Arrow& arrow : diagram.arrows) {
    for (const auto& [own, other] : {std::pair(arrow.from, arrow.to), std::pair(arrow.to, arrow.from)}) {
      if (diagram.boxes[own].repeats * sizes[groups[own]] == diagram.boxes[other].repeats)
        is_stacked[groups[own]] = true;
    }
  }
  for (size_t i = 0; i < count; ++i) groups[i] = is_stacked[groups[i]] ? groups[i] : count + i;
  return fold(diagram, groups, stack_of);
}

Diagram collapse_scopes(const Diagram& diagram) {
  std::map<std::tuple<Look, int64_t, std::vector<std::string>>, size_t> scopes;
  std::vector<size_t> groups;
  for (const Box& box : diagram.boxes) {
    groups.push_back(box.collapse_depth == 0
                         ? diagram.boxes.size() + groups.size()
                         : number_of(scopes, {pass_of(box.look), box.stage, outer_scopes(box, box.collapse_depth)}));
  }
  return fold(diagram, groups, collapsed_scope_of);
}

size_t deepest_scope(const Diagram& diagram) {
  size_t depth = 0;
  for (const Box& box : diagram.boxes) depth = std::max(depth, box.scope.size());
  return depth;
}

/// Collapses scopes until the picture is small or none is left open. Readers care most for the forward pass, so its
/// scopes go last, the innermost first.
Diagram collapse_to_fit(Diagram diagram) {
  constexpr size_t kMostBoxes = 120;
  std::vector<std::pair<Look, size_t>> steps{{Look::UPDATE, 1}, {Look::BACKWARD, 1}};
  for (size_t depth = deepest_scope(diagram); depth > 0; --depth) steps.emplace_back(Look::FORWARD, depth);
  Diagram collapsed = diagram;
  for (const auto& [pass, depth] : steps) {
    if (collapsed.boxes.size() <= kMostBoxes) break;
    for (Box& box : diagram.boxes) {
      if (pass_of(box.look) == pass && box.scope.size() >= depth) box.collapse_depth = depth;
    }
    collapsed = collapse_scopes(diagram);
  }
  return collapsed;
}

/// If many arrows carry saved forward values, removes all but one. The arrow from the lowest forward box stays, so that
/// the backward pass is drawn below the forward pass.
void leave_out_saved_values(Diagram& diagram) {
  constexpr size_t kMostDrawn = 16;
  std::vector<Arrow> saved, others;
  for (const Arrow& arrow : diagram.arrows) (diagram.is_saved_value(arrow) ? saved : others).push_back(arrow);
  if (saved.size() <= kMostDrawn) return;
  const std::vector<int64_t> rows = rows_of_boxes(diagram);
  others.push_back(
      std::ranges::max(saved, {}, [&](const Arrow& arrow) { return std::pair(rows[arrow.from], -rows[arrow.to]); }));
  diagram.arrows = std::move(others);
  diagram.left_out = saved.size() - 1;
}

}  // namespace

Diagram picture_of(const Graph& graph, const PictureOptions& options) {
  Diagram diagram = diagram_of(graph, options);
  if (!options.abridge) return options.collapse.empty() ? diagram : collapse_scopes(diagram);
  for (size_t depth = 0; depth < deepest_scope(diagram); ++depth)
    diagram = merge_repeated_scopes(std::move(diagram), depth);
  diagram = merge_running_sums(stack_repeats(diagram));
  diagram = options.collapse.empty() ? collapse_to_fit(std::move(diagram)) : collapse_scopes(diagram);
  leave_out_saved_values(diagram);
  return diagram;
}

}  // namespace lacuna::detail
