#include <fmt/format.h>
#include <lacuna/graph/runtime/runtime.h>

#include <algorithm>
#include <unordered_set>

#include "graph/passes/passes.h"
#include "graph/profile/timeline.h"
#include "graph/runtime/compiled_step.h"
#include "graph/runtime/constant_folding.h"
#include "graph/runtime/pass_log.h"
#include "graph/runtime/state.h"
#include "graph/system/float_mode.h"

namespace lacuna {
namespace {

detail::NodeId own_node(const detail::State& state, const Value& value) {
  const std::string& name = value.name();
  if (!detail::Access::belongs(value, state.graph))
    throw Error(fmt::format("{} belongs to another graph than this Runtime's", name));
  return detail::Access::id(value);
}

detail::Program program_for(const detail::State& state, const std::vector<Value>& fetches, const Update& update,
                            bool training) {
  detail::Program program{.graph = state.graph, .training = training};
  for (const Value& fetch : fetches) {
    program.fetches.push_back(own_node(state, fetch));
    if (fetch.is<Table>()) throw Error(fmt::format("table \"{}\" cannot be fetched; use read_rows", fetch.name()));
    if (fetch.is<Bags>()) throw Error(fmt::format("the bags \"{}\" cannot be fetched", fetch.name()));
  }
  std::unordered_set<detail::NodeId> written;
  for (const Value& write : detail::Access::writes(update)) {
    program.writes.push_back(own_node(state, write));
    const detail::Node& node = detail::Access::node(write);
    if (written.insert(node.inputs[0]).second) continue;
    throw Error(detail::located(
        node, fmt::format("\"{}\" would be updated twice in one step; give each optimizer its own variables",
                          program.nodes()[node.inputs[0]].name)));
  }
  return program;
}

std::shared_ptr<detail::CompiledStep> compile_step(const std::shared_ptr<detail::State>& state,
                                                   const std::vector<Value>& fetches, const Update& update,
                                                   bool training) {
  const std::lock_guard lock(state->mutex);
  const detail::FloatMode mode;
  const detail::Program written = program_for(*state, fetches, update, training);
  detail::Program program = written;
  const detail::PassLog log(*state, program);
  std::unique_ptr<detail::DistributedStep> distributed;
  if (training && state->distribution) distributed = state->distribution->distribute(program, *state, log);
  state->has_training_step = state->has_training_step || training;
  const auto run = [&](std::string_view name, const auto& pass) { log.add(name, program = pass(program)); };
  run("remove_identities", detail::remove_identities);
  if (state->options.simplify) {
    run("fold_constants", detail::fold_constants);
    run("merge_common_subexpressions", detail::merge_common_subexpressions);
  }
  if (state->options.fuse) run("fuse", detail::fuse);
  // Every pass leaves dead nodes out, so this last one also removes those that the others made.
  run("isolate_updates", detail::isolate_updates);
  return std::make_shared<detail::CompiledStep>(state, written, std::move(program), std::move(distributed));
}

/// A variable's values, with the state's mutex held for as long as this lives.
struct LockedValues {
  LockedValues(detail::State& state, const Value& variable)
      : lock(state.mutex),
        owner(state),
        storage(state.storage(own_node(state, variable))),
        values(reinterpret_cast<float*>(storage.bytes.data()), storage.bytes.size() / sizeof(float)) {}

  Tensor<float> copy() const {
    owner.require_current();
    return {storage.shape, {values.begin(), values.end()}};
  }

  void check_size(size_t given, size_t wanted) const {
    if (given != wanted)
      throw Error(fmt::format("{} values were given for \"{}\", not {}", given, storage.name, wanted));
  }

  void assign(std::span<const float> given) const {
    check_size(given.size(), values.size());
    std::ranges::copy(given, values.begin());
    ++owner.edits;
  }

  std::span<float> row(int64_t index) const {
    if (index < 0 || index >= storage.shape[0]) {
      throw Error(fmt::format("row {} is outside table \"{}\" ({} rows)", index, storage.name, storage.shape[0]));
    }
    return values.subspan(index * storage.shape[1], storage.shape[1]);
  }

  std::lock_guard<std::mutex> lock;
  detail::State& owner;
  const detail::Storage& storage;
  std::span<float> values;
};

}  // namespace

detail::State& detail::state_of(const Runtime& runtime) { return *runtime.state_; }

Runtime::Runtime(const Graph& graph, const RuntimeOptions& options)
    : state_(std::make_shared<detail::State>(graph, options)) {}

void Runtime::use(const Strategy& strategy) {
  const std::lock_guard lock(state_->mutex);
  if (state_->distribution) throw Error("use: this Runtime has a strategy already");
  if (state_->has_training_step)
    throw Error("use: a training step was compiled already, and would not be distributed; call use first");
  state_->distribution = strategy.distribution_;
  if (state_->options.threads == 0 && !state_->options.serial)
    state_->threads = detail::Threads(state_->distribution->default_threads());
}

Step Runtime::compile(const std::vector<Value>& fetches) { return Step(compile_step(state_, fetches, {}, false)); }

Step Runtime::compile(const std::vector<Value>& fetches, const Update& update) {
  return Step(compile_step(state_, fetches, update, true));
}

int64_t Runtime::step_count() const {
  const std::lock_guard lock(state_->mutex);
  return state_->step_count;
}

Tensor<float> Runtime::read(const Parameter& parameter) const { return LockedValues(*state_, parameter).copy(); }

void Runtime::write(const Parameter& parameter, std::span<const float> values) {
  LockedValues(*state_, parameter).assign(values);
}

Tensor<float> Runtime::read_rows(const Table& table) const { return LockedValues(*state_, table).copy(); }

Tensor<float> Runtime::read_rows(const Table& table, const std::vector<int64_t>& rows) const {
  const LockedValues stored(*state_, table);
  state_->require_current();
  Tensor<float> copy{.shape = {std::ssize(rows), table.row_width()}};
  copy.values.resize(rows.size() * table.row_width());
  auto out = copy.values.begin();
  for (const int64_t row : rows) out = std::ranges::copy(stored.row(row), out).out;
  return copy;
}

void Runtime::write_rows(const Table& table, std::span<const float> values) {
  LockedValues(*state_, table).assign(values);
}

void Runtime::write_rows(const Table& table, const std::vector<int64_t>& rows, std::span<const float> values) {
  const LockedValues stored(*state_, table);
  const size_t width = table.row_width();
  stored.check_size(values.size(), rows.size() * width);
  std::vector<std::span<float>> targets(rows.size());
  std::ranges::transform(rows, targets.begin(), [&](int64_t row) { return stored.row(row); });
  for (size_t i = 0; i < rows.size(); ++i) std::ranges::copy(values.subspan(i * width, width), targets[i].begin());
  ++state_->edits;
}

Profile::Profile(Runtime& runtime, const ProfileOptions& options)
    : timeline_(std::make_shared<detail::Timeline>(options.steps)) {
  if (options.steps < 1) throw Error(fmt::format("a Profile's steps must be at least 1, not {}", options.steps));
  detail::State& state = detail::state_of(runtime);
  const std::lock_guard lock(state.mutex);
  state.timeline = timeline_;
}

Result Step::operator()(std::span<const Feed> feeds) const { return compiled_->run(feeds); }
Graph Step::graph() const { return compiled_->graph(); }
int64_t Step::planned_bytes() const { return compiled_->planned_bytes(); }

const Result::Data& Result::find(const Value& fetch) const {
  for (const auto& [handle, data] : values_) {
    if (handle.same_node(fetch)) return data;
  }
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
