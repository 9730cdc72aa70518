// Finds the scopes that are copies of one another, such as block_1 to block_6.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "graph/picture/diagram.h"

namespace lacuna::detail {
namespace {

constexpr size_t kFewestCopies = 4;

using ArrowsByBox = std::vector<std::vector<const Arrow*>>;

/// The scope's ops with their settings, types and connections. The number of rows in a table is not part of it.
std::set<std::string> forward_structure(const Diagram& diagram, const ArrowsByBox& inputs,
                                        const std::vector<size_t>& members, size_t depth) {
  std::set<std::string> structure;
  for (const size_t member : members) {
    const Box& box = diagram.boxes[member];
    if (pass_of(box.look) != Look::FORWARD) continue;
    std::string text =
        fmt::format("{:?} {:?} {:?} {} {} {}", name_in_copy(box, depth), box.title,
                    box.look == Look::VARIABLE ? "" : box.detail, box.operands, box.is_frozen, box.collapse_depth);
    for (const Arrow* arrow : inputs[member]) {
      const bool is_inside = std::ranges::binary_search(members, arrow->from);
      text += fmt::format(" {:?} {}", is_inside ? name_in_copy(diagram.boxes[arrow->from], depth) : "", arrow->label);
    }
    structure.insert(std::move(text));
  }
  return structure;
}

/// True if the forward pass leaves the copies and comes back. Drawn as one, they would then appear to form a loop.
bool is_reentered(const Diagram& diagram, const ArrowsByBox& outputs, const RepeatedScopes& scopes) {
  std::set<size_t> members, reached;
  for (const std::vector<size_t>& copy : scopes.copies) members.insert(copy.begin(), copy.end());
  for (std::vector<size_t> open(members.begin(), members.end()); !open.empty();) {
    const size_t from = open.back();
    open.pop_back();
    for (const Arrow* arrow : outputs[from]) {
      const Look pass = pass_of(diagram.boxes[arrow->to].look);
      if (pass == Look::BACKWARD || pass == Look::UPDATE) continue;
      if (members.contains(arrow->to)) {
        if (!members.contains(from)) return true;
      } else if (reached.insert(arrow->to).second) {
        open.push_back(arrow->to);
      }
    }
  }
  return false;
}

}  // namespace

std::string name_in_copy(const Box& box, size_t depth) {
  std::string name = "/" + box.name;
  const size_t at = name.find("/" + box.scope[depth] + "/");
  return at == std::string::npos ? name : name.erase(at + 1, box.scope[depth].size());
}

std::vector<RepeatedScopes> find_repeated_scopes(const Diagram& diagram, size_t depth) {
  ArrowsByBox inputs(diagram.boxes.size()), outputs(diagram.boxes.size());
  for (const Arrow& arrow : diagram.arrows) {
    inputs[arrow.to].push_back(&arrow);
    outputs[arrow.from].push_back(&arrow);
  }
  // The boxes by their scope's path without its numbers, and then by that scope's name.
  std::map<std::vector<std::string>, std::map<std::string, std::vector<size_t>>> families;
  for (size_t i = 0; i < diagram.boxes.size(); ++i) {
    std::vector<std::string> path = diagram.boxes[i].scope;
    if (path.size() <= depth) continue;
    path.resize(depth + 1);
    std::erase_if(path.back(), [](char letter) { return letter >= '0' && letter <= '9'; });
    families[path][diagram.boxes[i].scope[depth]].push_back(i);
  }
  std::vector<RepeatedScopes> found;
  for (const auto& [path, family] : families) {
    if (family.size() < kFewestCopies) continue;
    std::map<std::set<std::string>, RepeatedScopes> by_structure;
    for (const auto& [name, members] : family)
      by_structure[forward_structure(diagram, inputs, members, depth)].copies.push_back(members);
    for (auto& [structure, scopes] : by_structure) {
      if (structure.empty() || scopes.copies.size() < kFewestCopies || is_reentered(diagram, outputs, scopes)) continue;
      std::ranges::sort(scopes.copies);
      scopes.is_whole_family = by_structure.size() == 1;
      found.push_back(std::move(scopes));
    }
  }
  return found;
}

}  // namespace lacuna::detail
