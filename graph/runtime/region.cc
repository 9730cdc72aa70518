#include "graph/runtime/region.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "graph/passes/regions.h"
#include "graph/runtime/tile_runner.h"

namespace lacuna::detail {
namespace {

using Use = Region::Member::Use;

bool is_view(const Node& node) { return node.op_as<Builtin>() != nullptr && node.op_as<Builtin>()->is_view(); }

/// Gives each value of a tile a block. The nodes run one after another, so a block is free after its last reader. The
/// block that was freed last is taken first, since it is the likeliest to be in cache.
void assign_blocks(Region& region) {
  std::vector<Region::Member>& members = region.members;
  std::vector<int32_t> owners(members.size()), unread(members.size());
  for (int32_t index = 0; index < std::ssize(members); ++index) {
    const Region::Member& member = members[index];
    owners[index] = member.use == Use::TEMPORARY && is_view(*member.node) ? owners[member.operands[0]] : index;
    for (const int32_t operand : member.operands) ++unread[owners[operand]];
  }
  // Blocks within a factor of two of each other serve for one another.
  std::map<int, std::vector<int32_t>> idle;
  const auto idle_for = [&](const Region::Member& member) -> std::vector<int32_t>& {
    return idle[std::ilogb(1 + typical_bytes(member.node->type))];
  };
  for (const int32_t index : region.order) {
    Region::Member& member = members[index];
    const bool needs_block = owners[index] == index && member.use != Use::OUTPUT;
    for (size_t i = 0; needs_block && member.block < 0 && i < member.operands.size(); ++i) {
      const int32_t owner = owners[member.operands[i]];
      if (members[owner].block < 0 || unread[owner] != 1 ||
          overwrite_policy(*member.node, i, *members[member.operands[i]].node) == Overwrite::NEVER)
        continue;
      member.block = members[owner].block;
      // The block has changed hands, so the loop below must not free it.
      ++unread[owner];
    }
    if (needs_block && member.block < 0) {
      std::vector<int32_t>& blocks = idle_for(member);
      if (blocks.empty()) blocks.push_back(region.blocks++);
      member.block = blocks.back();
      blocks.pop_back();
    }
    if (member.use == Use::SUM) idle_for(member).push_back(member.block);
    for (const int32_t operand : member.operands) {
      const Region::Member& owner = members[owners[operand]];
      if (--unread[owners[operand]] == 0 && owner.block >= 0) idle_for(owner).push_back(owner.block);
    }
  }
}

void number_shapes(Region& region) {
  std::unordered_map<std::string, int32_t> numbers;
  for (int32_t index = 0; index < std::ssize(region.members); ++index) {
    Region::Member& member = region.members[index];
    // The text of a type leaves out the number of ids in bags, which differs from one feed to the next.
    const Type& type = member.node->type;
    const auto [found, is_new] = numbers.emplace(
        to_string(type) + to_string(type.shape) + (member.is_cut() ? " cut" : ""), region.shapes.size());
    if (is_new) region.shapes.push_back(index);
    member.shape = found->second;
  }
}

/// `bags` is the member that has the offsets of the value's first axis, or -1 if that is the batch's.
void set_axis(Region& region, Region::Member& value, int32_t bags) {
  value.axis = static_cast<int32_t>(std::ranges::find(region.axes, bags, &Region::Axis::bags) - region.axes.begin());
  if (value.axis == std::ssize(region.axes)) region.axes.push_back({symbol_to_cut(value.node->type).value(), bags});
  if (value.use == Use::CUT_INPUT || is_view(*value.node)) return;
  // The limit keeps a batch's bytes within 64 bits.
  const double bytes = example_bytes(value.node->type) / (bags < 0 ? 1 : double{kTypicalLength});
  region.axes[value.axis].bytes += static_cast<int64_t>(std::min(bytes, 0x1p20));
}

class Collapser {
 public:
  explicit Collapser(const Program& program)
      : program_(program), from_(program.nodes()), leaves_region_(from_.size()), renamed_(from_.size(), kNoNode) {
    for (const NodeId id : program.fetches) leaves_region_[id] = true;
    // A view that is read outside its region is made again there.
    for (NodeId id = from_.size() - 1; id >= 0; --id) {
      for (const NodeId input : from_[id].inputs) {
        if (from_[input].region.number != from_[id].region.number || (leaves_region_[id] && is_view(from_[id])))
          leaves_region_[input] = true;
      }
    }
  }

  CollapsedProgram run() && {
    for (NodeId begin = 0, end = 0; begin < from_.size(); begin = end) {
      const int32_t region = from_[end++].region.number;
      while (region != 0 && end < from_.size() && from_[end].region.number == region) ++end;
      region != 0 ? add_region(begin, end) : copy(begin, begin);
    }
    for (const NodeId id : program_.fetches) result_.program.fetches.push_back(renamed_[id]);
    for (const NodeId id : program_.writes) result_.program.writes.push_back(renamed_[id]);
    return std::move(result_);
  }

 private:
  NodeId add(Node node, NodeId original = kNoNode) {
    result_.originals.push_back(original);
    return keep(result_.program.graph, std::move(node));
  }

  void copy(NodeId id, NodeId original) {
    Node node = from_[id];
    for (NodeId& input : node.inputs) input = renamed_[input];
    renamed_[id] = add(std::move(node), original);
  }

  void add_region(NodeId begin, NodeId end) {
    const auto region = std::make_shared<Region>();
    region->examples_in_tile = from_[begin].region.examples_in_tile;
    region->least_in_tile = from_[begin].region.least_in_tile;
    Node runner{
        .op = region, .type = Type::dense({0}), .name = from_[begin].name + "/region", .subset = from_[begin].subset};
    std::map<std::pair<NodeId, bool>, int32_t> member_of;
    const auto add_member = [&](Region::Member member, NodeId memory) {
      if (memory != kNoNode) {
        member.input = static_cast<int32_t>(runner.inputs.size());
        runner.inputs.push_back(memory);
      }
      member_of[{member.id, member.is_cut()}] = static_cast<int32_t>(region->members.size());
      region->members.push_back(std::move(member));
    };
    for (NodeId id = begin; id < end; ++id) {
      const Node& node = from_[id];
      const TileRule rule = tile_rule_of(from_, node).value();
      Region::Member member{&node, id};
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const NodeId input = node.inputs[i];
        if (!member_of.contains({input, rule.cuts[i]}))
          add_member({&from_[input], input, rule.cuts[i] ? Use::CUT_INPUT : Use::WHOLE_INPUT}, renamed_[input]);
        member.operands.push_back(member_of[{input, rule.cuts[i]}]);
      }
      if (leaves_region_[id] && !is_view(node)) {
        member.use = rule.sums ? Use::SUM : Use::OUTPUT;
        renamed_[id] = add({.op = std::make_shared<RegionMemory>(node.type),
                            .type = node.type,
                            .name = node.name + "/memory",
                            .subset = node.subset});
      }
      region->order.push_back(static_cast<int32_t>(region->members.size()));
      add_member(std::move(member), renamed_[id]);
    }
    // The members that this loop adds are Bags, whose own first axis is the batch's.
    for (size_t i = 0; i < region->members.size(); ++i) {
      const Node& node = *region->members[i].node;
      if (!region->members[i].is_cut()) continue;
      const std::optional<NodeId> bags = ragged_.bags_of(node, runner.subset);
      if (bags && !member_of.contains({*bags, true}))
        add_member({&from_[*bags], *bags, Use::CUT_INPUT}, renamed_[*bags]);
      set_axis(*region, region->members[i], bags ? member_of[{*bags, true}] : -1);
    }
    assign_blocks(*region);
    number_shapes(*region);
    add_outputs(begin, end, add(std::move(runner)));
  }

  void add_outputs(NodeId begin, NodeId end, NodeId runner) {
    for (NodeId id = begin; id < end; ++id) {
      if (!leaves_region_[id]) continue;
      if (is_view(from_[id])) {
        copy(id, kNoNode);
        continue;
      }
      Node output = from_[id];
      output.op = std::make_shared<RegionOutput>();
      output.inputs = {renamed_[id], runner};
      renamed_[id] = add(std::move(output));
    }
  }

  const Program& program_;
  const Nodes& from_;
  const RaggedAxes ragged_{program_};
  std::vector<bool> leaves_region_;
  std::vector<NodeId> renamed_;
  CollapsedProgram result_{{.training = program_.training}};
};

}  // namespace

void Region::run(Kernel& kernel) const { frame_of(kernel).tiles->run(kernel); }

CollapsedProgram collapse_regions(const Program& program) { return Collapser(program).run(); }

}  // namespace lacuna::detail
