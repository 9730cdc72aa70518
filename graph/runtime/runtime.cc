#include <fmt/format.h>
#include <lacuna/graph/runtime/runtime.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "graph/marker.h"
#include "graph/passes/passes.h"
#include "graph/passes/regions.h"
#include "graph/profile/timeline.h"
#include "graph/runtime/compiled_step.h"
#include "graph/runtime/constant_folding.h"
#include "graph/runtime/key_resolution.h"
#include "graph/runtime/pass_log.h"
#include "graph/runtime/state.h"
#include "graph/sources.h"
#include "graph/system/float_mode.h"

namespace lacuna {
namespace {

/// Adds the updates that the live ByMode nodes ask for. A shared layer has an update of one variable for each use. They
/// become one update, with the next value from each.
void add_running_averages(detail::Program& program) {
  const std::vector<bool> live = detail::live_nodes(program);
  std::map<detail::NodeId, std::vector<detail::NodeId>> updates_of;
  for (detail::NodeId id = 0; id < program.nodes().size(); ++id) {
    const auto* choice = program.nodes()[id].op_as<detail::ByMode>();
    if (live[id] && choice != nullptr && choice->update != detail::kNoNode)
      updates_of[program.nodes()[choice->update].inputs[0]].push_back(choice->update);
  }
  if (std::ranges::any_of(updates_of, [](const auto& each) { return each.second.size() > 1; }))
    program.graph = detail::Nodes::copy(program.graph);
  for (const auto& [variable, updates] : updates_of) {
    detail::Nodes& nodes = detail::Access::nodes(program.graph);
    detail::Node joint = nodes[updates[0]];
    for (const detail::NodeId other : std::span(updates).subspan(1)) joint.inputs.push_back(nodes[other].inputs[1]);
    program.writes.push_back(updates.size() == 1 ? updates[0] : nodes.append(std::move(joint)));
  }
}

detail::Program program_for(const detail::State& state, const std::vector<Value>& fetches, const Update& update,
                            bool training) {
  detail::Program program{.graph = state.graph, .training = training};
  // No node may be added to a graph while its steps run. So the library adds nodes to a copy, and compiles that.
  if (!training && !fetches.empty() && fetches[0]) {
    const std::optional<Graph>& original = detail::Access::nodes(fetches[0].graph()).original;
    if (original && &detail::Access::nodes(*original) == &program.nodes()) program.graph = fetches[0].graph();
  }
  for (const Value& fetch : fetches) {
    program.fetches.push_back(detail::Access::belongs(fetch, program.graph) ? detail::Access::id(fetch)
                                                                            : state.node_of(fetch));
    if (fetch.is<Table>()) throw Error(fmt::format("table \"{}\" cannot be fetched; use read_rows", fetch.name()));
    if (fetch.is<Bags>()) throw Error(fmt::format("the bags \"{}\" cannot be fetched", fetch.name()));
  }
  std::unordered_set<detail::NodeId> written;
  for (const Value& write : detail::Access::writes(update)) {
    program.writes.push_back(state.node_of(write));
    const detail::Node& node = detail::Access::node(write);
    if (written.insert(node.inputs[0]).second) continue;
    throw Error(detail::located(
        node, fmt::format("\"{}\" would be updated twice in one step; give each optimizer its own variables",
                          program.nodes()[node.inputs[0]].name)));
  }
  if (training) add_running_averages(program);
  return program;
}

std::shared_ptr<detail::CompiledStep> compile_step(const std::shared_ptr<detail::State>& state,
                                                   const std::vector<Value>& fetches, const Update& update,
                                                   bool training) {
  detail::Store::Updater store(state->store);
  const detail::FloatMode mode;
  const detail::Program written = program_for(*state, fetches, update, training);
  detail::Program program = written;
  const detail::PassLog log(*state, program);
  std::unique_ptr<detail::DistributedStep> distributed;
  if (const auto& strategy = state->distribution)
    distributed =
        training ? strategy->distribute(program, *state, store, log) : strategy->reach_rows(program, store, &log);
  state->has_training_step = state->has_training_step || training;
  const auto run = [&](std::string_view name, const auto& pass) { log.add(name, program = pass(program)); };
  run("remove_identities", detail::remove_identities);
  if (std::ranges::any_of(state->graph.variables(), detail::is_keyed, detail::Access::node))
    run("resolve_keys", detail::resolve_keys);
  if (state->options.simplify) {
    run("fold_constants", detail::fold_constants);
    run("merge_common_subexpressions", detail::merge_common_subexpressions);
  }
  if (state->options.fuse)
    run("fuse", [&](const detail::Program& from) { return detail::fuse(from, state->options.bfloat16_products); });
  // Every pass leaves dead nodes out, so this one also removes those that the others made.
  run("isolate_updates", detail::isolate_updates);
  if (state->options.fuse) run("find_regions", detail::find_regions);
  return std::make_shared<detail::CompiledStep>(state, written, std::move(program), std::move(distributed), store);
}

}  // namespace

detail::NodeId detail::State::node_of(const Value& value) const {
  const std::string& name = value.name();
  if (!Access::belongs(value, graph)) throw Error(fmt::format("{} belongs to another graph than this Runtime's", name));
  return Access::id(value);
}

detail::State& detail::state_of(const Runtime& runtime) { return *runtime.state_; }
detail::CompiledStep& detail::compiled_of(const Step& step) { return *step.compiled_; }

Runtime::Runtime(const Graph& graph, const RuntimeOptions& options)
    : state_(std::make_shared<detail::State>(graph, options)) {}

void Runtime::use(const Strategy& strategy) {
  detail::Store::Updater store(state_->store);
  if (state_->distribution) throw Error("use: this Runtime has a strategy already");
  if (state_->has_training_step)
    throw Error("use: a training step was compiled already, and would not be distributed; call use first");
  strategy.distribution_->prepare(state_->graph, store);
  const detail::Store::Writer writer(store);
  state_->distribution = strategy.distribution_;
  state_->owned_replica = state_->distribution->join_group(state_->store);
  state_->replica = state_->owned_replica.get();
  store.set_processes(state_->distribution->ranks_sharing_memory());
  if (state_->options.threads == 0 && !state_->options.serial)
    state_->threads = detail::Threads(state_->distribution->default_threads());
}

Step Runtime::compile(const std::vector<Value>& fetches) { return Step(compile_step(state_, fetches, {}, false)); }

Step Runtime::compile(const std::vector<Value>& fetches, const Update& update) {
  return Step(compile_step(state_, fetches, update, true));
}

int64_t Runtime::step_count() const { return detail::Store::Reader(state_->store).step_count(); }

Profile::Profile(Runtime& runtime, const ProfileOptions& options)
    : timeline_(std::make_shared<detail::Timeline>(options.steps)) {
  if (options.steps < 1) throw Error(fmt::format("a Profile's steps must be at least 1, not {}", options.steps));
  detail::State& state = detail::state_of(runtime);
  detail::Store::Updater store(state.store);
  const detail::Store::Writer writer(store);
  state.timeline = timeline_;
}

Result Step::operator()(std::span<const Feed> feeds) const { return compiled_->run(feeds); }
Graph Step::graph() const { return compiled_->graph(); }
int64_t Step::planned_bytes() const { return compiled_->planned_bytes(); }

const Result::Data& Result::find(const Value& fetch) const {
  const auto found = std::ranges::lower_bound(values_, detail::Access::id(fetch), {},
                                              [](const auto& value) { return detail::Access::id(value.first); });
  if (found != values_.end() && found->first.same_node(fetch)) return found->second;
  throw Error(fmt::format("{} is not among the fetches that the step was compiled with", fetch.name()));
}

float Result::scalar(const Dense& fetch) const {
  const std::vector<float>& values = tensor(fetch).values;
  if (values.size() != 1)
    throw Error(fmt::format("{} has {} elements, not one; use tensor()", fetch.name(), values.size()));
  return values.front();
}

const Tensor<float>& Result::tensor(const Dense& fetch) const& { return std::get<Tensor<float>>(find(fetch)); }
const Tensor<int64_t>& Result::tensor(const Ids& fetch) const& { return std::get<Tensor<int64_t>>(find(fetch)); }
const SlicesTensor& Result::tensor(const IndexedSlices& fetch) const& { return std::get<SlicesTensor>(find(fetch)); }

}  // namespace lacuna
