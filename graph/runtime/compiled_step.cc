#include "graph/runtime/compiled_step.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <set>

#include "graph/profile/timeline.h"
#include "graph/runtime/feeds.h"
#include "graph/sources.h"
#include "graph/system/float_mode.h"

namespace lacuna::detail {
namespace {

const Op* op_of(const Feed& feed) { return Access::node(FeedAccess::handle(feed)).op.get(); }

size_t share_count(const Nodes& nodes) {
  int32_t last = 0;
  for (NodeId id = 0; id < nodes.size(); ++id) last = std::max(last, nodes[id].subset);
  return last + 1;
}

}  // namespace

CompiledStep::CompiledStep(std::shared_ptr<State> state, Program written, Program program,
                           std::unique_ptr<DistributedStep> distributed)
    : state_(std::move(state)),
      written_(std::move(written)),
      program_(std::move(program)),
      is_serial_(state_->options.serial),
      distributed_(std::move(distributed)),
      feed_nodes_(share_count(program_.nodes())),
      environments_(feed_nodes_.size(), {.training = program_.training}),
      slots_(program_.nodes().size()) {
  for (const NodeId id : written_.fetches) fetches_.push_back(Access::value(written_.graph, id));
  const Nodes& nodes = program_.nodes();
  for (NodeId id = 0; id < nodes.size(); ++id) {
    slots_[id] = nodes[id].op_as<Constant>() != nullptr ? constant_slot(nodes[id]) : Slot{.node = &nodes[id]};
    for (const NodeId input : nodes[id].inputs) frame_inputs_.push_back(&slots_[input]);
    if (nodes[id].op_as<Placeholder>() == nullptr) continue;
    feed_nodes_[nodes[id].subset].emplace(nodes[id].op.get(), id);
    required_feeds_.push_back(id);
  }
  std::span<const Slot* const> inputs = frame_inputs_;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    const auto* builtin = nodes[id].op_as<Builtin>();
    frames_.push_back({.id = id,
                       .inputs = inputs.first(nodes[id].inputs.size()),
                       .output = &slots_[id],
                       .environment = &environments_[nodes[id].subset],
                       .is_view = builtin != nullptr && builtin->is_view()});
    inputs = inputs.subspan(nodes[id].inputs.size());
  }
  attach_variables();
  group_shapes();
}

void CompiledStep::attach_variables() {
  std::unordered_map<const Op*, Slot*> wanted;
  for (Slot& slot : slots_) {
    if (slot.node->op_as<Variable>() != nullptr) wanted.emplace(slot.node->op.get(), &slot);
  }
  const Nodes& source = Access::nodes(state_->graph);
  std::vector<NodeId> variables;
  for (NodeId id = 0; id < source.size(); ++id) {
    if (wanted.contains(source[id].op.get())) variables.push_back(id);
  }
  state_->initialise(variables);
  for (const NodeId id : variables) {
    const Storage& storage = state_->storage(id);
    Slot& slot = *wanted.at(source[id].op.get());
    slot.set_shape(storage.shape);
    slot.floats = reinterpret_cast<float*>(storage.bytes.data());
    slot.ints = reinterpret_cast<int64_t*>(storage.bytes.data());
  }
}

void CompiledStep::group_shapes() {
  std::unordered_map<std::string, size_t> groups;
  std::set<std::string> symbols;
  for (NodeId id = 0; id < std::ssize(slots_); ++id) {
    const Node& node = *slots_[id].node;
    if (node.op_as<Variable>() != nullptr) continue;
    const auto [group, is_new] =
        groups.emplace(std::to_string(node.subset) + to_string(node.type.shape), shapes_.size());
    if (is_new) shapes_.push_back({.shape = &node.type.shape, .share = node.subset});
    shapes_[group->second].members.push_back(id);
    const auto* builtin = node.op_as<Builtin>();
    for (const Shape& dims :
         {is_new ? node.type.shape : Shape{}, builtin != nullptr ? builtin->dims_read() : Shape{}}) {
      for (const Dim& dim : dims) {
        for (std::string& symbol : symbols_in(dim)) symbols.insert(std::move(symbol));
      }
    }
  }
  symbols_.assign(symbols.begin(), symbols.end());
}

void CompiledStep::attach_feeds(std::span<const Share> shares) {
  for (size_t share = 0; share < shares.size(); ++share) {
    for (const Feed& feed : shares[share].feeds) {
      const auto found = feed_nodes_[share].find(op_of(feed));
      if (found == feed_nodes_[share].end()) continue;
      // The planner never lets an output take a feed's memory.
      const BagsView& data = FeedAccess::data(feed);
      slots_[found->second].floats = const_cast<float*>(data.weights.data());
      slots_[found->second].ints = const_cast<int64_t*>(data.ids.data());
      slots_[found->second].offsets = data.offsets.data();
    }
  }
}

void CompiledStep::require_feeds(std::span<const Feed> feeds) {
  fed_.resize(feeds.size());
  std::ranges::transform(feeds, fed_.begin(), op_of);
  std::ranges::sort(fed_);
  if (const auto twice = std::ranges::adjacent_find(fed_); twice != fed_.end()) {
    throw Error(fmt::format("feed \"{}\" was given twice",
                            FeedAccess::handle(*std::ranges::find(feeds, *twice, op_of)).name()));
  }
  for (const NodeId id : required_feeds_) {
    const Node& node = *slots_[id].node;
    if (std::ranges::binary_search(fed_, node.op.get())) continue;
    throw Error(fmt::format("this step needs feed \"{}\", which is {}", node.name, to_string(node.type)));
  }
}

void CompiledStep::resize(std::span<const Share> shares) {
  if (sized_ && std::ranges::equal(shares, environments_, {}, &Share::bindings, &Environment::bindings)) return;
  sized_ = false;
  Bindings needed;
  Bindings capacity = capacity_;
  for (const std::string& symbol : symbols_) {
    int64_t& length = needed[symbol];
    for (const Share& share : shares) length = std::max(length, bound_value(symbol, share.bindings));
    // A length that has grown once will grow again, as the ids in a batch of bags do: leave it some room.
    int64_t& planned = capacity[symbol];
    if (length > planned) planned = std::max(length, planned + planned / 4);
  }
  if (!planned_ || capacity != capacity_) replan(std::move(capacity), needed);
  for (ShapeGroup& group : shapes_) {
    group.lengths = evaluate(*group.shape, shares[group.share].bindings);
    for (const NodeId id : group.members) slots_[id].set_shape(group.lengths);
  }
  for (size_t share = 0; share < shares.size(); ++share) environments_[share].bindings = shares[share].bindings;
  sized_ = true;
}

void CompiledStep::replan(Bindings capacity, const Bindings& needed) {
  const auto total_bytes = [](const std::vector<Demand>& all) {
    return std::transform_reduce(all.begin(), all.end(), 0.0, std::plus(), std::mem_fn(&Demand::output_bytes));
  };
  std::vector<Demand> demands = measure(program_, capacity);
  // Many short examples and then a few long ones must not be planned for as many long ones.
  if (planned_ && symbols_.size() > 1) {
    std::vector<Demand> alone = measure(program_, needed);
    if (total_bytes(demands) > 2 * (total_bytes(alone) + demanded_bytes_)) {
      demands = std::move(alone);
      capacity = needed;
    }
  }
  std::vector<NodeId> order;
  if (is_serial_) {
    for (NodeId id = 0; id < std::ssize(demands); ++id) {
      if (demands[id].runs && slots_[id].node->type.kind != Kind::UPDATE) order.push_back(id);
    }
  } else {
    order = order_nodes(program_, demands);
  }
  const MemoryPlan plan = plan_memory(program_, demands, order, !is_serial_);

  // The new buffer's pages are not touched until the old one is gone.
  memory_ = Buffer(plan.bytes, "a step's intermediate values");
  for (const NodeId id : order) {
    slots_[id].floats = reinterpret_cast<float*>(memory_.data() + plan.offsets[id][FLOATS]);
    slots_[id].ints = reinterpret_cast<int64_t*>(memory_.data() + plan.offsets[id][INTS]);
    frames_[id].scratch = memory_.data() + plan.offsets[id][SCRATCH];
  }
  compute_ = Scheduler(std::move(order), demands, plan.waits_for);
  write_ = Scheduler(program_.writes, demands, plan.waits_for);
  planned_bytes_ = plan.bytes;
  demanded_bytes_ = total_bytes(demands);
  capacity_ = std::move(capacity);
  planned_ = true;
}

Result CompiledStep::collect() const {
  Result result;
  result.values_.reserve(fetches_.size());
  for (size_t i = 0; i < fetches_.size(); ++i) {
    const Slot& slot = slots_[program_.fetches[i]];
    std::vector<int64_t> shape(slot.shape.begin(), slot.shape.end());
    if (slot.node->type.kind == Kind::DENSE) {
      result.values_.emplace_back(fetches_[i], Tensor<float>{std::move(shape), {slot.floats, slot.floats + slot.size}});
    } else if (slot.node->type.kind == Kind::IDS) {
      result.values_.emplace_back(fetches_[i], Tensor<int64_t>{std::move(shape), {slot.ints, slot.ints + slot.size}});
    } else {
      shape[0] = slot.row_count;
      Tensor<float> rows{std::move(shape), {slot.floats, slot.floats + slot.float_count()}};
      result.values_.emplace_back(fetches_[i], SlicesTensor{{slot.ints, slot.ints + slot.row_count}, std::move(rows)});
    }
  }
  return result;
}

Result CompiledStep::skipped_result(const Bindings& bindings) const {
  Result result;
  result.skipped_ = true;
  for (const Value& fetch : fetches_) {
    std::vector<int64_t> shape = evaluate(fetch.shape(), bindings);
    if (fetch.is<Dense>()) {
      std::vector<float> values(element_count(shape), std::numeric_limits<float>::quiet_NaN());
      result.values_.emplace_back(fetch, Tensor<float>{std::move(shape), std::move(values)});
    } else if (fetch.is<Ids>()) {
      result.values_.emplace_back(fetch, Tensor<int64_t>{.shape = {0}});
    } else {
      result.values_.emplace_back(fetch, SlicesTensor{.values = {.shape = {0, shape[1]}}});
    }
  }
  return result;
}

Result CompiledStep::run(std::span<const Feed> feeds) {
  const std::lock_guard lock(state_->mutex);
  const FloatMode mode;
  if (job_failure_) throw Error("no step can run, since an earlier one ended the job: " + *job_failure_);
  const std::unique_ptr<TimedStep> timed = TimedStep::start(state_->timeline.lock(), program_, state_->step_count);
  for (Environment& environment : environments_) environment.timed = timed.get();
  try {
    return run_locked(feeds);
  } catch (const std::exception& error) {
    try {
      if (distributed_) distributed_->fail(error);
    } catch (const Error& failure) {
      job_failure_ = failure.what();
      throw;
    }
    if (const auto* gradient = dynamic_cast<const NonFiniteGradient*>(&error))
      throw NonFiniteError(fmt::format("{}: {}", error.what(), diagnose(*gradient, feeds)));
    throw;
  }
}

std::string CompiledStep::diagnose(const NonFiniteGradient& error, std::span<const Feed> feeds) const try {
  CompiledStep again(state_, {}, gradient_program(written_, error.variable), nullptr);
  again.is_serial_ = true;
  Share fed{feeds, bind_symbols(state_->graph, feeds)};
  // A rank with a batch of its own must draw the random numbers that it drew before.
  if (const BatchShare& place = environments_[0].share; place.whole.empty()) fed.place = place;
  again.prepare({&fed, 1});
  try {
    state_->threads.execute([&] { again.compute_.run(again.frames_, false, nullptr); });
  } catch (const NonFiniteGradient&) {
    // The check fails as it did before, and every value is still in place.
  }
  std::string cause = explain_non_finite(written_, again.program_, again.slots_);
  if (!cause.empty()) return cause;
  return distributed_ ? "it is finite on the rows that this rank was fed, so look at the other ranks' errors"
                      : "a sum overflowed; check the inputs' scale, or lower the learning rate";
} catch (const Error& failure) {
  return fmt::format("the step could not be run again to find the op ({})", failure.what());
}

Result CompiledStep::run_locked(std::span<const Feed> feeds) {
  const Share fed{feeds, bind_symbols(state_->graph, feeds)};
  require_feeds(feeds);
  if (!distributed_) {
    state_->require_current();
    return run_shares({&fed, 1});
  }
  // A program in which nothing depends on the examples has no use for the subsets' shares.
  std::optional<Result> result = distributed_->call(
      fed, [this](std::span<const Share> shares) { return run_shares(shares.first(environments_.size())); });
  return result ? *std::move(result) : skipped_result(fed.bindings);
}

void CompiledStep::prepare(std::span<const Share> shares) {
  attach_feeds(shares);
  resize(shares);
  for (size_t share = 0; share < shares.size(); ++share) {
    Environment& environment = environments_[share];
    environment.threads = state_->threads.count();
    environment.seed = state_->seed;
    environment.step = state_->step_count;
    environment.share = shares[share].place;
  }
}

Result CompiledStep::run_shares(std::span<const Share> shares) {
  prepare(shares);
  const int threads = state_->threads.count();
  Result result;
  const bool parallel = threads > 1 || (distributed_ && !is_serial_);
  const auto both_stages = [&] {
    compute_.run(frames_, parallel, distributed_.get());
    result = collect();
    write_.run(frames_, threads > 1, nullptr);
  };
  if (parallel) {
    state_->threads.execute(std::cref(both_stages));
  } else {
    both_stages();
  }
  if (program_.training) ++state_->step_count;
  return result;
}

const Graph& CompiledStep::graph() {
  std::call_once(copied_, [this] { shown_ = Nodes::copy(program_.graph); });
  return shown_;
}

int64_t CompiledStep::planned_bytes() const {
  const std::lock_guard lock(state_->mutex);
  return planned_bytes_;
}

}  // namespace lacuna::detail
