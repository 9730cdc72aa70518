#include "graph/runtime/compiled_step.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "graph/profile/timeline.h"
#include "graph/runtime/feeds.h"
#include "graph/runtime/key_resolution.h"
#include "graph/system/float_mode.h"
#include "graph/system/fork.h"

namespace lacuna::detail {

CompiledStep::CompiledStep(std::shared_ptr<State> state, Program written, Program compiled,
                           std::unique_ptr<DistributedStep> distributed, Store::Updater& store)
    : state_(std::move(state)),
      written_(std::move(written)),
      executable_(std::move(compiled), state_->graph, state_->options.serial),
      distributed_(std::move(distributed)) {
  fetch_places_.resize(written_.fetches.size());
  std::iota(fetch_places_.begin(), fetch_places_.end(), 0);
  std::ranges::sort(fetch_places_, {}, [this](size_t place) { return written_.fetches[place]; });
  const Graph& asked = written_.training ? state_->graph : written_.graph;
  for (const size_t place : fetch_places_) fetches_.push_back(Access::value(asked, written_.fetches[place]));
  for (const Executable::VariableUse& variable : executable_.variables) {
    store.require_restored(variable.stored);
    // A step that was compiled before `use` reads its tables whole, so they must stay so.
    store.place(variable.stored);
  }
}

Result CompiledStep::run(std::span<const Feed> feeds) {
  GroupReplica* const replica = state_->replica;
  return replica != nullptr ? run_in_group(feeds, *replica) : run_here(feeds);
}

Result CompiledStep::run_in_group(std::span<const Feed> feeds, GroupReplica& replica) {
  using enum KeptCall::Kind;
  Result result;
  KeptCall call{.kind = executable_.program.training ? TRAINING
                        : distributed_               ? COLLECTIVE
                                                     : LOCAL,
                .key = key_with<NodeId>(0, written_.fetches)};
  for (const Feed& feed : call.kind == LOCAL ? feeds : std::span<const Feed>()) {
    const BagsView& data = FeedAccess::data(feed);
    call.key +=
        key_with(key_with(key_with(Access::id(FeedAccess::handle(feed)), data.ids), data.offsets), data.weights);
  }
  call.run = [&] {
    result = run_here(feeds);
    int64_t bytes = 0;
    for (const auto& value : result.values_)
      bytes += std::visit([]<class T>(const T& data) { return Kept<T>::bytes(data); }, value.second);
    return bytes;
  };
  call.write = [&](Message& message) {
    for (const auto& value : result.values_)
      std::visit([&]<class T>(const T& data) { Kept<T>::put(data, message); }, value.second);
  };
  call.read = [&](Reader& message) {
    result.skipped_ = call.kind == TRAINING;
    for (const Value& fetch : fetches_) {
      result.values_.emplace_back(fetch, fetch.is<Dense>() ? Result::Data(Kept<Tensor<float>>::take(message))
                                         : fetch.is<Ids>() ? Result::Data(Kept<Tensor<int64_t>>::take(message))
                                                           : Result::Data(Kept<SlicesTensor>::take(message)));
    }
  };
  if (distributed_) call.skip = [this] { distributed_->skip(Store::Updater(state_->store)); };
  replica.call(call);
  return result;
}

Result CompiledStep::run_here(std::span<const Feed> feeds) {
  if (executable_.program.training || distributed_) return run_in_turn(feeds);
  Result result;
  evaluate(feeds, [&](const Workspace& workspace) { result = collect(workspace); });
  return result;
}

void CompiledStep::evaluate(std::span<const Feed> feeds, const std::function<void(const Workspace&)>& use) {
  const FloatMode mode;
  if (!has_variables_) {
    const NoFork no_fork;
    Store::Updater store(state_->store);
    initialise_variables(store);
  }
  const Share fed{feeds, bind_symbols(written_.graph, feeds)};
  const Store::Reader store(state_->store);
  const Pool<Workspace>::Loan workspace = workspaces_.borrow(executable_, store);
  workspace->require_feeds(feeds);
  store.require_current();
  const std::unique_ptr<TimedStep> timed = start_timing(store);
  prepare(*workspace, {&fed, 1}, call_for(store, timed.get()));
  workspace->compute(store, nullptr);
  use(*workspace);
}

Result CompiledStep::run_in_turn(std::span<const Feed> feeds) {
  Store::Updater store(state_->store);
  const FloatMode mode;
  if (job_failure_) throw Error("no step can run, since an earlier one ended the job: " + *job_failure_);
  try {
    return run_once(feeds, store);
  } catch (const std::exception& error) {
    try {
      if (distributed_) distributed_->fail(error);
    } catch (const Error& failure) {
      job_failure_ = failure.what();
      throw;
    }
    if (const auto* gradient = dynamic_cast<const NonFiniteGradient*>(&error))
      throw NonFiniteError(fmt::format("{}: {}", error.what(), diagnose(*gradient, feeds, store)));
    throw;
  }
}

Result CompiledStep::run_once(std::span<const Feed> feeds, Store::Updater& store) {
  if (!has_variables_) initialise_variables(store);
  const std::unique_ptr<TimedStep> timed = start_timing(store);
  const Share fed{feeds, bind_symbols(state_->graph, feeds)};
  const Pool<Workspace>::Loan workspace = workspaces_.borrow(executable_, store);
  workspace->require_feeds(feeds);
  const auto both_stages = [&](std::span<const Share> shares) {
    prepare(*workspace, shares, call_for(store, timed.get()));
    const bool is_training = executable_.program.training;
    const auto for_each_keyed_table = [&](const auto& visit) {
      for (const auto& [table, is_sharded] : store.keyed_tables())
        visit(*table, is_sharded ? state_->distribution->owners() : nullptr);
    };
    for_each_keyed_table([&](KeyedRows& table, const Ranks* /*owners*/) {
      table.begin_step(store.step_count(), store.seed(), workspace->updates(table));
    });
    workspace->make_room_for_new_keys(store);
    std::exception_ptr refusal;
    try {
      workspace->compute(store, distributed_.get());
    } catch (const NonFiniteError&) {
      if (!distributed_) throw;
      refusal = std::current_exception();
    }
    if (distributed_) distributed_->confirm(refusal);
    Result result = collect(*workspace);
    if (!is_training) return result;
    for_each_keyed_table([](KeyedRows& table, const Ranks* owners) { table.require_room(owners); });
    Store::Writer writer(store);
    workspace->write(store, writer);
    writer.set_step_count(store.step_count() + 1);
    for_each_keyed_table([](KeyedRows& table, const Ranks* owners) { table.evict(owners); });
    return result;
  };
  if (!distributed_) {
    store.require_current();
    return both_stages({&fed, 1});
  }
  std::optional<Result> result = distributed_->call(fed, store, std::cref(both_stages));
  if (GroupReplica* const replica = state_->replica; timed && replica != nullptr)
    timed->add_late_ranks(replica->late_processes());
  return result ? *std::move(result) : skipped_result(fed.bindings);
}

void CompiledStep::initialise_variables(Store::Updater& store) {
  std::vector<NodeId> variables(executable_.variables.size());
  std::ranges::transform(executable_.variables, variables.begin(), &Executable::VariableUse::stored);
  store.initialise(variables);
  has_variables_ = true;
}

std::unique_ptr<TimedStep> CompiledStep::start_timing(const Store::Reader& store) const {
  return TimedStep::start(state_->timeline.lock(), executable_.shown, store.step_count());
}

Call CompiledStep::call_for(const Store::Reader& store, const TimedStep* timed) const {
  return {.seed = store.seed(),
          .step = store.step_count(),
          .training = executable_.program.training,
          .threads = state_->threads.count(),
          .pool = &state_->threads,
          .timed = timed,
          .is_cut_for_many = timed != nullptr && timed->is_cut_for_many()};
}

void CompiledStep::prepare(Workspace& workspace, std::span<const Share> shares, const Call& call) {
  const int64_t before = workspace.planned_bytes();
  workspace.prepare(shares, call);
  if (workspace.planned_bytes() != before) planned_bytes_ = workspace.planned_bytes();
}

std::string CompiledStep::diagnose(const NonFiniteGradient& error, std::span<const Feed> feeds,
                                   Store::Updater& store) try {
  Program program = gradient_program(written_, error.variable);
  const std::unique_ptr<DistributedStep> remote =
      distributed_ ? state_->distribution->reach_rows(program, store, nullptr) : nullptr;
  const Executable gradient(resolve_keys(program), state_->graph, true);
  Workspace again(gradient, store);
  Share fed{feeds, bind_symbols(state_->graph, feeds)};
  // A rank that was fed examples of its own must draw the random numbers that it drew before.
  if (const BatchShare place = workspaces_.borrow(executable_, store)->place(); place.whole != fed.bindings)
    fed.place = place;
  const auto run_again = [&](std::span<const Share> shares) {
    again.prepare(shares, call_for(store, nullptr));
    again.make_room_for_new_keys(store);
    try {
      again.compute(store, nullptr);
    } catch (const NonFiniteGradient&) {
      // The check fails as it did before, and every value is still in place.
    }
    return Result();
  };
  remote ? remote->call(fed, store, run_again) : run_again({&fed, 1});
  std::string cause = explain_non_finite(written_, gradient.program, again.slots());
  if (!cause.empty()) return cause;
  return distributed_ ? "it is finite on the rows that this rank was fed, so look at the other ranks' errors"
                      : "a sum overflowed; check the inputs' scale, or lower the learning rate";
} catch (const Error& failure) {
  return fmt::format("the step could not be run again to find the op ({})", failure.what());
}

Result CompiledStep::collect(const Workspace& workspace) const {
  Result result;
  result.values_.reserve(fetches_.size());
  for (size_t i = 0; i < fetches_.size(); ++i) {
    const Slot& slot = workspace.fetched(fetch_places_[i]);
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
    std::vector<int64_t> shape = detail::evaluate(fetch.shape(), bindings);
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

const Graph& CompiledStep::graph() {
  std::call_once(copied_, [this] { shown_ = Nodes::copy(executable_.shown.graph); });
  return shown_;
}

}  // namespace lacuna::detail
