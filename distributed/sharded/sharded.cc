// The sharded strategy: the allreduce strategy, with the rows of large tables divided among the ranks.

#include <lacuna/distributed/sharded.h>

#include "distributed/collectives/collectives.h"
#include "distributed/data_parallel/steps.h"
#include "distributed/placement/preview.h"
#include "distributed/placement/world_distribution.h"
#include "distributed/sharded/shard_pass.h"
#include "distributed/sharded/table_placement.h"
#include "distributed/sharded/vote.h"
#include "distributed/world/world_ranks.h"

namespace lacuna {
namespace detail {
namespace {

class ShardedStep final : public DataParallelStep {
 public:
  ShardedStep(std::shared_ptr<ExchangeContext> context, std::vector<GlobalLength> lengths, const Program& program,
              const RuntimeOptions& options)
      : DataParallelStep(std::move(context), std::move(lengths), program, options) {
    const Nodes& nodes = program.nodes();
    for (const NodeId write : program.writes) variables_.push_back(nodes[nodes[write].inputs[0]].op.get());
  }

  void confirm(const std::exception_ptr& own) override {
    std::exception_ptr refusal;
    link().run(signature(), [&](Link& link) { refusal = first_refusal(link, own, variables_); });
    if (refusal) std::rethrow_exception(refusal);
  }

 private:
  std::vector<const Op*> variables_;
};

class Sharded final : public WorldDistribution {
 public:
  /// `ranks` is the World's size, except in a preview.
  Sharded(const std::shared_ptr<WorldState>& state, int ranks, distributed::ShardedOptions options)
      : WorldDistribution(state), owners_(state), shard_{state->rank(), ranks}, options_(std::move(options)) {}

  const Ranks* owners() const override { return &owners_; }

  void prepare(const Graph& graph, Store::Updater& store) const override {
    uint64_t seed = store.seed();
    // Each rank runs the initializer on its own rows, so all need the same seed from the start.
    world()->link().run({digest("use sharded")}, [&](Link& link) { seed = all_gather(link, seed).front(); });
    place_tables(graph, options_, shard_, store);
    Store::Writer(store).set_seed(seed);
  }

  std::unique_ptr<DistributedStep> distribute(Program& program, State& state, Store::Updater& store,
                                              const PassLog& log) const override {
    if (!shard_.is_part() && !world()->is_grouped()) return lone_step(world());
    program = fetch_whole_tables(program, options_, store);
    PlacedProgram placed = place_exchanges(program, options_.batches);
    log.add("place_exchanges", placed.program);
    const TableUses uses(placed.program, store, shard_.ranks, options_.lookups);
    const auto context = std::make_shared<ExchangeContext>(
        ExchangeContext{world(), {.wire_format = options_.wire_format, .batches = options_.batches}});
    program = with_exchanges(placed, uses, context, &log);
    if (uses.updates.empty())
      return std::make_unique<DataParallelStep>(context, std::move(placed.lengths), program, state.options);
    return std::make_unique<ShardedStep>(context, std::move(placed.lengths), program, state.options);
  }

  std::unique_ptr<DistributedStep> reach_rows(Program& program, Store::Updater& store,
                                              const PassLog* log) const override {
    if (!shard_.is_part()) return nullptr;
    program = fetch_whole_tables(program, options_, store);
    // A program that is run again to find a NaN must show the rows that it reads.
    const distributed::Lookups lookups = program.training ? distributed::Lookups::FETCH_ROWS : options_.lookups;
    const TableUses uses(program, store, shard_.ranks, lookups);
    PlacedProgram placed{program, {}, std::vector<bool>(program.nodes().size())};
    const auto context =
        std::make_shared<ExchangeContext>(ExchangeContext{world(), {.batches = distributed::Batches::PER_RANK}});
    program = with_exchanges(placed, uses, context, log);
    return std::make_unique<ExchangingStep>(context, std::move(placed.lengths), program);
  }

 private:
  Program with_exchanges(PlacedProgram& placed, const TableUses& uses, const std::shared_ptr<ExchangeContext>& context,
                         const PassLog* log) const {
    const Program sharded = shard_tables(placed, uses, shard_, context->options);
    if (log != nullptr) log->add("shard_tables", sharded);
    Program bundled = bundle_exchanges(sharded, context);
    if (log != nullptr) log->add("bundle_exchanges", bundled);
    return bundled;
  }

  WorldRanks owners_;
  Shard shard_;
  distributed::ShardedOptions options_;
};

}  // namespace

Strategy preview_sharded(int ranks, const distributed::ShardedOptions& options, const std::string& coding) {
  return Strategy(std::make_shared<Sharded>(WorldState::preview(coding), ranks, options));
}

}  // namespace detail

Strategy distributed::sharded(const World& world, const ShardedOptions& options) {
  return Strategy(std::make_shared<detail::Sharded>(detail::WorldAccess::state(world), world.size(), options));
}

}  // namespace lacuna
