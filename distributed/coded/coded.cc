// The coded strategy: it rewrites a training step, and takes each call through this rank's part in it.
#include <fmt/format.h>
#include <lacuna/distributed/coded.h>
#include <lacuna/graph/picture/picture.h>

#include <algorithm>

#include "distributed/coded/coded_rounds.h"
#include "distributed/coded/protocol/worker.h"
#include "distributed/coded/snapshot.h"
#include "distributed/placement/agreement.h"
#include "distributed/placement/preview.h"
#include "distributed/placement/shares.h"
#include "distributed/placement/world_distribution.h"

namespace lacuna {
namespace detail {
namespace {

/// The subsets [first, end), whose examples go through one copy of the graph together.
struct SubsetRange {
  int first = 0;
  int end = 0;
};

/// The coordinator has as many as the first worker, all empty.
std::vector<SubsetRange> subsets_of(const CodedContext& context) {
  const int worker = std::max(0, context.worker());
  const WorkerGroup& group = context.code->group_of(worker);
  std::vector<SubsetRange> ranges(context.code->load);
  for (int held = 0; held < context.code->load; ++held)
    ranges[held] = {group.subset(worker, held), group.subset(worker, held) + 1};
  if (context.coder.has_one_term(group)) ranges = {{group.first, group.first + context.code->load}};
  if (context.is_coordinator()) std::ranges::fill(ranges, SubsetRange{});
  return ranges;
}

int64_t default_backlog_bytes(Store::Updater& store) {
  constexpr int64_t kLeast = 256 << 20;
  int64_t bytes = 0;
  for (const VariableInfo& variable : store.initialise_all()) bytes += variable.bytes();
  // Sending a snapshot must not take so long that the sums after it are dropped in their turn.
  return std::max(kLeast, 2 * bytes);
}

class CodedStep final : public DistributedStep {
 public:
  CodedStep(std::shared_ptr<CodedContext> context, const PlacedProgram& placed, const RuntimeOptions& runtime_options)
      : context_(std::move(context)),
        lineage_(*context_->lineage),
        link_(context_->world->link()),
        subsets_(subsets_of(*context_)),
        lengths_(placed.lengths),
        rates_(placed.program),
        slicers_(subsets_.size() + 1),
        backlog_bytes_(context_->options.backlog_bytes) {
    const distributed::CodedOptions& options = context_->options;
    step_ = digest_of_step(placed.program, runtime_options,
                           digest(fmt::format("coded {} {} {} {}", options.stragglers, options.reduction,
                                              static_cast<int>(options.scheme), options.per_subset)));
    // Replicas are compared in rounds, so a step that sums nothing still has one.
    if (context_->rounds == 0) empty_round_.emplace(context_, std::vector<Type>{});
  }

  std::optional<Result> call(const Share& fed, Store::Updater& store, const Run& run) override {
    context_->store = &store;
    context_->edits = recent_edits(store, lineage_);
    return context_->is_coordinator() ? coordinate(fed, run) : work(fed, run);
  }

  // A round is a chain of ordinary nodes, since nothing could run beside it.
  void post(std::function<void()> work) override { work(); }
  void count_wait(double /*seconds*/) override {}

  void fail(const std::exception& error) override {
    // Every rank has the same sums, so all refuse the step and may go on.
    const bool all_ranks_refuse =
        dynamic_cast<const NonFiniteError*>(&error) != nullptr && context_->rounds_done == context_->rounds;
    if (!all_ranks_refuse && dynamic_cast<const distributed::StragglerError*>(&error) == nullptr)
      link_.fail(error.what());
  }

 private:
  Store::Updater& store() const { return *context_->store; }

  void set_round_id(int64_t call, const Share& fed) {
    if (lineage_.replica == 0) lineage_.replica = call;
    context_->rounds_done = 0;
    context_->round_id = {
        .call = call,
        .signature = {step_, digest_of_batch(fed.feeds), rates_.digest_at(store().step_count()), instruction_set()},
        .replica = lineage_.replica,
        .origin = origin_of(store(), lineage_, call),
        .edits = context_->edits.digests};
  }

  std::optional<Result> coordinate(const Share& fed, const Run& run) {
    if (!backlog_bytes_) backlog_bytes_ = default_backlog_bytes(store());
    int64_t call = 0;
    context_->protocol->as_coordinator(
        [&](Coordinator& coordinator) { call = coordinator.begin_step(*backlog_bytes_); });
    set_round_id(call, fed);
    return run_rounds(fed, false, run);
  }

  std::optional<Result> work(const Share& fed, const Run& run) {
    int64_t call = 0;
    context_->protocol->as_worker([&](Worker& worker) { call = worker.begin_call(context_->rounds); });
    while (true) {
      set_round_id(call, fed);
      Worker::Task task{};
      context_->protocol->as_worker([&](Worker& worker) {
        task = worker.next_task(context_->round_id);
        if (task == Worker::Task::RESTORE)
          load_snapshot(body_of<CoordinatorHeader>(worker.take_snapshot(), 0), store(), lineage_,
                        context_->edits.digests);
      });
      if (task == Worker::Task::RESTORE) continue;
      if (task == Worker::Task::SKIP) {
        Store::Writer writer(store());
        writer.set_stale(true);
        writer.set_step_count(store().step_count() + 1);
        return std::nullopt;
      }
      try {
        return run_rounds(fed, task == Worker::Task::COMPUTE, run);
      } catch (const StepInterrupted&) {
        // Nothing was written, and the next task says why.
      }
    }
  }

  /// The most rows of each summed value.
  Bindings summed_lengths(const Share& fed) {
    Bindings lengths;
    const int parts = context_->options.per_subset ? context_->code->workers : 1;
    for (int part = 0; part < parts; ++part) {
      Bindings bindings = parts == 1 ? fed.bindings : slicers_[0].slice(fed, part, part + 1, parts).bindings;
      // One length may be made of earlier ones.
      for (const GlobalLength& length : lengths_)
        lengths[length.symbol] += bindings[length.symbol] = evaluate(length.in_one_process, bindings);
    }
    return lengths;
  }

  Result run_rounds(const Share& fed, bool computes, const Run& run) {
    const Bindings lengths = summed_lengths(fed);
    // Share 0 is for the nodes that involve no examples.
    std::vector<Share> shares{slicers_[0].slice(fed, 0, 0, 1)};
    for (const auto [first, end] : subsets_) {
      Share& share = shares.emplace_back(slicers_[shares.size()].slice(fed, first, end, context_->code->workers));
      share.place.is_idle = !computes;
      if (context_->options.per_subset) share.place.whole.clear();
      if (computes) link_.count_examples(batch_size(share.bindings));
    }
    for (Share& share : shares) share.bindings.insert(lengths.begin(), lengths.end());
    context_->computes = computes;
    context_->seconds_computing = 0;
    context_->computing_since = Clock::now();
    if (empty_round_) {
      empty_round_->encode({});
      empty_round_->exchange();
      empty_round_->decode({});
      empty_round_->send_sum();
    }
    return run(shares);
  }

  std::shared_ptr<CodedContext> context_;
  Lineage& lineage_;
  GuardedLink& link_;
  std::vector<SubsetRange> subsets_;
  std::vector<GlobalLength> lengths_;
  LearningRates rates_;
  std::vector<BatchSlicer> slicers_;
  std::optional<int64_t> backlog_bytes_;
  uint64_t step_ = 0;
  std::optional<CodedRound> empty_round_;
};

class Coded final : public WorldDistribution {
 public:
  /// `ranks` is the World's size, except in a preview.
  Coded(std::shared_ptr<WorldState> state, int ranks, const distributed::CodedOptions& options)
      : WorldDistribution(std::move(state)), options_(options) {
    const distributed::CodeOptions code{.stragglers = options.stragglers,
                                        .reduction = options.reduction,
                                        .scheme = options.scheme,
                                        .tolerance = options.tolerance};
    check_code_options(code);
    if (options.backlog_bytes.value_or(0) < 0)
      throw Error(fmt::format("backlog_bytes must be at least 0, not {}", *options.backlog_bytes));
    if (ranks == 1) return;
    try {
      code_ = std::make_shared<CodeDesign>(ranks - 1, code);
    } catch (const Error& error) {
      throw Error(fmt::format("{} (of the {} ranks, one coordinates)", error.what(), ranks));
    }
    if (world()->size() > 1) protocol_ = &CodedProtocol::install(*world());
  }

  std::unique_ptr<DistributedStep> distribute(Program& program, State& state, Store::Updater& /*store*/,
                                              const PassLog& log) const override {
    if (!code_) return lone_step(world());
    using distributed::Batches;
    const PlacedProgram placed = place_exchanges(program, options_.per_subset ? Batches::PER_RANK : Batches::GLOBAL,
                                                 {"{.per_subset = true}", false});
    log.add("place_exchanges", placed.program);
    const auto context =
        std::make_shared<CodedContext>(CodedContext{world(), protocol_, code_, options_, &state.lineage});
    program = code_subsets(placed, static_cast<int>(subsets_of(*context).size()), context);
    log.add("code_subsets", program);
    return std::make_unique<CodedStep>(context, placed, state.options);
  }

 private:
  CodedProtocol* protocol_ = nullptr;
  distributed::CodedOptions options_;
  std::shared_ptr<const CodeDesign> code_;
};

}  // namespace

Strategy preview_coded(int ranks, const distributed::CodedOptions& options) {
  return Strategy(std::make_shared<Coded>(std::make_shared<WorldState>(nullptr, LinkOptions{}), ranks, options));
}

}  // namespace detail

Strategy distributed::coded(const World& world, const CodedOptions& options) {
  return Strategy(std::make_shared<detail::Coded>(detail::WorldAccess::state(world), world.size(), options));
}

}  // namespace lacuna
