// The allreduce strategy: every rank holds the whole model, and the ranks sum their gradients.

#include <lacuna/distributed/allreduce.h>

#include "distributed/data_parallel/steps.h"
#include "distributed/placement/preview.h"
#include "distributed/placement/world_distribution.h"

namespace lacuna {
namespace detail {
namespace {

class DataParallel final : public WorldDistribution {
 public:
  /// `ranks` is the World's size, except in a preview.
  DataParallel(std::shared_ptr<WorldState> state, int ranks, const distributed::AllreduceOptions& options)
      : WorldDistribution(std::move(state)), ranks_(ranks), options_(options) {}

  std::unique_ptr<DistributedStep> distribute(Program& program, State& state, Store::Updater& /*store*/,
                                              const PassLog& log) const override {
    if (ranks_ == 1 && !world()->is_grouped()) return lone_step(world());
    PlacedProgram placed = place_exchanges(program, options_.batches);
    log.add("place_exchanges", placed.program);
    const auto context = std::make_shared<ExchangeContext>(ExchangeContext{world(), options_});
    program = bundle_exchanges(placed.program, context);
    log.add("bundle_exchanges", program);
    return std::make_unique<DataParallelStep>(context, std::move(placed.lengths), program, state.options);
  }

 private:
  int ranks_;
  distributed::AllreduceOptions options_;
};

}  // namespace

Strategy preview_allreduce(int ranks, const distributed::AllreduceOptions& options, const std::string& coding) {
  return Strategy(std::make_shared<DataParallel>(WorldState::preview(coding), ranks, options));
}

}  // namespace detail

Strategy distributed::allreduce(const World& world, const AllreduceOptions& options) {
  return Strategy(std::make_shared<detail::DataParallel>(detail::WorldAccess::state(world), world.size(), options));
}

}  // namespace lacuna
