// The allreduce strategy: it rewrites a training step, and gives each call this rank's share of the batch.

#include <lacuna/distributed/allreduce.h>
#include <lacuna/graph/picture/picture.h>

#include <algorithm>

#include "distributed/collectives/collectives.h"
#include "distributed/placement/agreement.h"
#include "distributed/placement/exchange.h"
#include "distributed/placement/preview.h"
#include "distributed/placement/shares.h"
#include "distributed/placement/world_distribution.h"

namespace lacuna {
namespace detail {
namespace {

class DataParallelStep final : public DistributedStep {
 public:
  DataParallelStep(std::shared_ptr<ExchangeContext> context, std::vector<GlobalLength> lengths, const Program& program)
      : context_(std::move(context)),
        link_(context_->world->link()),
        lengths_(std::move(lengths)),
        step_(digest(to_text(program.graph), static_cast<uint64_t>(context_->options.batches))),
        rates_(program) {}

  std::optional<Result> call(const Share& fed, Store::Updater& store, const Run& run) override {
    if (agreed_edit_ != store.edits()) agree_on_replicas(link_, store, step_, agreed_edit_);
    agreed_edit_ = store.edits();
    context_->signature = {.operation = step_ + store.step_count(),
                           .rates = rates_.digest_at(store.step_count()),
                           .instructions = instruction_set()};
    context_->exchanges_done = 0;
    if (context_->options.batches == distributed::Batches::PER_RANK) {
      Share own = fed;
      count_all_batches(own.bindings, own.place);
      return run({&own, 1});
    }
    context_->signature.batch = digest_of_batch(fed.feeds);
    // Ranks compare their signatures only when they send something.
    if (context_->exchanges == 0) link_.run(context_->signature, barrier);
    Share own = slicer_.slice(fed, link_.rank(), link_.rank() + 1, link_.size());
    for (const GlobalLength& length : lengths_)
      own.bindings[length.symbol] = evaluate(length.in_one_process, fed.bindings);
    link_.count_examples(batch_size(own.bindings));
    return run({&own, 1});
  }

  void post(std::function<void()> work) override { context_->world->communication_thread().post(std::move(work)); }
  void count_wait(double seconds) override { link_.count_wait(seconds); }

  void fail(const std::exception& error) override {
    // Summed gradients are the same everywhere, so all ranks refuse the step together and may go on.
    if (dynamic_cast<const NonFiniteError*>(&error) != nullptr && context_->exchanges_done == context_->exchanges)
      return;
    link_.fail(error.what());
  }

 private:
  /// A rank cannot plan memory for the summed rows until it knows how large the others' batches are.
  void count_all_batches(Bindings& bindings, BatchShare& share) {
    link_.run(context_->signature, [&](Link& link) {
      Message& own = link.write();
      own.put(batch_size(bindings));
      for (const GlobalLength& length : lengths_) own.put(evaluate(length.in_one_process, bindings));
      link.allgather();
      share.first_example = 0;
      for (int rank = 0; rank < link.size(); ++rank) {
        Reader message = link.read(rank);
        const std::span<const int64_t> counts = message.take<int64_t>(std::ssize(lengths_) + 1);
        message.require(std::ranges::min(counts) >= 0 && std::ranges::max(counts) <= kMaxElements,
                        "it has an impossible length");
        message.finish();
        if (rank < link.rank()) share.first_example += counts[0];
        for (size_t i = 0; i < lengths_.size(); ++i) bindings[lengths_[i].symbol] += counts[i + 1];
      }
    });
    link_.count_examples(batch_size(bindings));
  }

  std::shared_ptr<ExchangeContext> context_;
  GuardedLink& link_;
  std::vector<GlobalLength> lengths_;
  uint64_t step_;
  LearningRates rates_;
  std::optional<int64_t> agreed_edit_;
  BatchSlicer slicer_;
};

class DataParallel final : public WorldDistribution {
 public:
  /// `ranks` is the World's size, except in a preview.
  DataParallel(std::shared_ptr<WorldState> state, int ranks, const distributed::AllreduceOptions& options)
      : WorldDistribution(std::move(state)), ranks_(ranks), options_(options) {}

  std::unique_ptr<DistributedStep> distribute(Program& program, State& /*state*/, const PassLog& log) const override {
    if (ranks_ == 1) return lone_step(world());
    PlacedProgram placed = place_exchanges(program, options_.batches, "Batches::PER_RANK");
    log.add("place_exchanges", placed.program);
    const auto context = std::make_shared<ExchangeContext>(ExchangeContext{world(), options_});
    program = bundle_exchanges(placed.program, context);
    log.add("bundle_exchanges", program);
    return std::make_unique<DataParallelStep>(context, std::move(placed.lengths), program);
  }

 private:
  int ranks_;
  distributed::AllreduceOptions options_;
};

}  // namespace

Strategy preview_allreduce(int ranks, const distributed::AllreduceOptions& options) {
  return Strategy(std::make_shared<DataParallel>(std::make_shared<WorldState>(nullptr, LinkOptions{}), ranks, options));
}

}  // namespace detail

Strategy distributed::allreduce(const World& world, const AllreduceOptions& options) {
  return Strategy(std::make_shared<detail::DataParallel>(detail::WorldAccess::state(world), world.size(), options));
}

}  // namespace lacuna
