#include "graph/runtime/workspace.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "graph/runtime/feeds.h"
#include "graph/runtime/key_resolution.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

const Op* op_of(const Feed& feed) { return Access::node(FeedAccess::handle(feed)).op.get(); }

}  // namespace

Workspace::Workspace(const Executable& executable, const Store::Reader& store)
    : executable_(executable),
      environments_(executable.feed_nodes.size()),
      slots_(executable.program.nodes().size()),
      group_lengths_(executable.shape_groups.size()) {
  const Nodes& nodes = executable.program.nodes();
  for (NodeId id = 0; id < nodes.size(); ++id) {
    slots_[id] = nodes[id].op_as<Constant>() != nullptr ? constant_slot(nodes[id]) : Slot{.node = &nodes[id]};
    for (const NodeId input : nodes[id].inputs) frame_inputs_.push_back(&slots_[input]);
  }
  std::span<const Slot* const> inputs = frame_inputs_;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    const auto* builtin = nodes[id].op_as<Builtin>();
    frames_.push_back({.id = executable.shown_nodes[id],
                       .inputs = inputs.first(nodes[id].inputs.size()),
                       .output = &slots_[id],
                       .environment = &environments_[nodes[id].subset],
                       .is_view = builtin != nullptr && builtin->is_view()});
    inputs = inputs.subspan(nodes[id].inputs.size());
    if (const auto* region = nodes[id].op_as<Region>()) {
      frames_.back().tiles = &tile_runners_.emplace_back(*region);
      regions_.push_back(id);
    }
  }
  for (const auto [node, stored] : executable.variables) {
    Slot& slot = slots_[node];
    slot.set_shape(store.held_shape(stored));
    slot.shard = store.shard(stored);
    switch (slot.node->type.kind) {
      case Kind::TABLE:
        slot.stored = store.view(stored);
        slot.changed = &store.changed_rows(stored);
        if (!is_keyed(*slot.node)) break;
        slot.keys = &store.keys(stored);
        keyed_variables_.push_back({{node, stored}});
        break;
      case Kind::IDS: slot.ints = store.counter(stored); break;
      default: slot.floats = store.view(stored).row(0);
    }
  }
  for (const NodeId write : executable.program.writes) {
    if (const KeyedRows* const table = frames_[write].input(0).keys) updated_tables_.insert(table);
  }
}

void Workspace::follow_moves(const Store::Reader& store) {
  if (std::exchange(moves_, store.moves()) == store.moves()) return;
  for (auto& [use, shape] : keyed_variables_) {
    Slot& slot = slots_[use.node];
    slot.stored = store.view(use.stored);
    shape = {slot.stored.rows, slot.stored.width};
    slot.set_shape(shape);
  }
}

void Workspace::make_room_for_new_keys(const Store::Updater& /*lock*/) const {
  for (const auto& [table, keys] : most_keys_) table->expect_lookups(keys);
}

void Workspace::require_feeds(std::span<const Feed> feeds) {
  fed_.resize(feeds.size());
  std::ranges::transform(feeds, fed_.begin(), op_of);
  std::ranges::sort(fed_);
  if (const auto twice = std::ranges::adjacent_find(fed_); twice != fed_.end()) {
    throw Error(fmt::format("feed \"{}\" was given twice",
                            FeedAccess::handle(*std::ranges::find(feeds, *twice, op_of)).name()));
  }
  for (const NodeId id : executable_.required_feeds) {
    const Node& node = *slots_[id].node;
    if (std::ranges::binary_search(fed_, node.op.get())) continue;
    throw Error(fmt::format("this step needs feed \"{}\", which is {}", node.name, to_string(node.type)));
  }
}

void Workspace::prepare(std::span<const Share> shares, const Call& call) {
  // A program in which nothing depends on the examples has no subsets.
  shares = shares.first(environments_.size());
  attach_feeds(shares);
  resize(shares, call.threads);
  for (size_t subset = 0; subset < shares.size(); ++subset) {
    static_cast<Call&>(environments_[subset]) = call;
    environments_[subset].share = shares[subset].place;
  }
  threads_ = executable_.is_serial ? nullptr : call.pool;
}

void Workspace::attach_feeds(std::span<const Share> shares) {
  for (size_t subset = 0; subset < shares.size(); ++subset) {
    for (const Feed& feed : shares[subset].feeds) {
      const auto found = executable_.feed_nodes[subset].find(op_of(feed));
      if (found == executable_.feed_nodes[subset].end()) continue;
      // The planner never lets an output take a feed's memory.
      const BagsView& data = FeedAccess::data(feed);
      slots_[found->second].floats = const_cast<float*>(data.weights.data());
      slots_[found->second].ints = const_cast<int64_t*>(data.ids.data());
      slots_[found->second].offsets = data.offsets.data();
    }
  }
}

Bindings Workspace::longest_bags(std::span<const Share> shares) const {
  Bindings longest;
  for (const NodeId id : regions_) {
    const Node& node = *slots_[id].node;
    const auto& region = static_cast<const Region&>(*node.op);
    for (const Region::Axis& axis : std::span(region.axes).subspan(1)) {
      const int64_t* const offsets = frames_[id].input(region.members[axis.bags].input).offsets;
      int64_t& length = longest[axis.longest()];
      for (int64_t bag = bound_value(kBatch, shares[node.subset].bindings); bag > 0; --bag)
        length = std::max(length, offsets[bag] - offsets[bag - 1]);
    }
  }
  return longest;
}

void Workspace::resize(std::span<const Share> shares, int threads) {
  Bindings needed = longest_bags(shares);
  const auto fits = [this](const auto& bag) { return bag.second <= bound_value(bag.first, capacity_); };
  if (sized_ && std::ranges::all_of(needed, fits) &&
      std::ranges::equal(shares, environments_, {}, &Share::bindings, &Environment::bindings))
    return;
  sized_ = false;
  for (const std::string& symbol : executable_.symbols) {
    int64_t& length = needed[symbol];
    for (const Share& share : shares) length = std::max(length, bound_value(symbol, share.bindings));
  }
  Bindings capacity = capacity_;
  for (const auto& [symbol, length] : needed) {
    // A length that has grown once will grow again, as the ids in a batch of bags do: leave it some room.
    int64_t& planned = capacity[symbol];
    if (length > planned) planned = std::max(length, planned + planned / 4);
  }
  if (!planned_ || capacity != capacity_) replan(std::move(capacity), needed, threads);
  for (size_t i = 0; i < group_lengths_.size(); ++i) {
    const Executable::ShapeGroup& group = executable_.shape_groups[i];
    group_lengths_[i] = evaluate(*group.shape, shares[group.subset].bindings);
    for (const NodeId id : group.members) slots_[id].set_shape(group_lengths_[i]);
  }
  for (size_t subset = 0; subset < shares.size(); ++subset) environments_[subset].bindings = shares[subset].bindings;
  for (const NodeId id : regions_) frames_[id].tiles->resize(frames_[id].environment->bindings);
  sized_ = true;
}

void Workspace::replan(Bindings capacity, const Bindings& needed, int threads) {
  // If planning fails, the tiles no longer fit the old plan.
  const bool was_planned = std::exchange(planned_, false);
  std::vector<Demand> demands;
  const auto measure_for = [&](const Bindings& lengths) {
    demands = measure(executable_.program, lengths);
    double bytes =
        std::transform_reduce(demands.begin(), demands.end(), 0.0, std::plus(), std::mem_fn(&Demand::output_bytes));
    for (const NodeId id : regions_) {
      demands[id].bytes[SCRATCH] = frames_[id].tiles->plan(lengths, threads);
      bytes += static_cast<double>(demands[id].bytes[SCRATCH]);
    }
    return bytes;
  };
  // Many short examples and then a few long ones must not be planned for as many long ones.
  const bool may_shrink = was_planned && executable_.symbols.size() > 1;
  const double needed_bytes = may_shrink ? measure_for(needed) : 0;
  double demanded_bytes = measure_for(capacity);
  if (may_shrink && demanded_bytes > 2 * (needed_bytes + demanded_bytes_)) {
    capacity = needed;
    demanded_bytes = measure_for(capacity);
  }
  std::vector<NodeId> order;
  if (executable_.is_serial) {
    for (NodeId id = 0; id < std::ssize(demands); ++id) {
      if (demands[id].runs && slots_[id].node->type.kind != Kind::UPDATE) order.push_back(id);
    }
  } else {
    order = order_nodes(executable_.program, demands);
  }
  const MemoryPlan plan = plan_memory(executable_.program, demands, order, !executable_.is_serial);

  // The new buffer's pages are not touched until the old one is gone.
  memory_ = Buffer(plan.bytes, "a step's intermediate values");
  std::map<KeyedRows*, int64_t> most_keys;
  for (const NodeId id : order) {
    if (resolves_keys(*slots_[id].node))
      most_keys[frames_[id].input(0).keys] += demands[id].bytes[INTS] / int64_t{sizeof(int64_t)};
    slots_[id].floats = reinterpret_cast<float*>(memory_.data() + plan.offsets[id][FLOATS]);
    slots_[id].ints = reinterpret_cast<int64_t*>(memory_.data() + plan.offsets[id][INTS]);
    frames_[id].scratch = memory_.data() + plan.offsets[id][SCRATCH];
  }
  most_keys_.assign(most_keys.begin(), most_keys.end());
  compute_ = Scheduler(std::move(order), demands, plan.waits_for);
  write_ = Scheduler(executable_.program.writes, demands, plan.waits_for);
  planned_bytes_ = plan.bytes;
  demanded_bytes_ = demanded_bytes;
  capacity_ = std::move(capacity);
  planned_ = true;
}

}  // namespace lacuna::detail
