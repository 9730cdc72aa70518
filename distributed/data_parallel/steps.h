// The calls of a step whose exchanges are collectives of all the ranks.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "distributed/data_parallel/batch_shares.h"
#include "distributed/placement/agreement.h"

namespace lacuna::detail {

/// Runs the exchanges of a program from `bundle_exchanges`. Alone, it serves for a program that changes no weights.
class ExchangingStep : public DistributedStep {
 public:
  ExchangingStep(std::shared_ptr<ExchangeContext> context, std::vector<GlobalLength> lengths, const Program& program,
                 const RuntimeOptions& options = {});

  /// Every rank's call is on feeds of its own.
  std::optional<Result> call(const Share& fed, Store::Updater& store, const Run& run) override;
  void post(std::function<void()> work) final { context_->world->communication_thread().post(std::move(work)); }
  void count_wait(double seconds) final { link().count_wait(seconds); }
  void fail(const std::exception& error) final;

 protected:
  /// Collective. Starts a call, and returns this rank's Share of it.
  Share begin(const Share& fed, const CallSignature& signature);

  GuardedLink& link() const { return context_->world->link(); }
  const CallSignature& signature() const { return context_->signature; }
  /// A digest of the program and its options.
  uint64_t step_digest() const { return digest_; }

 private:
  std::shared_ptr<ExchangeContext> context_;
  BatchShares shares_;
  uint64_t digest_;
};

/// A training step, in which every rank applies the same updates to its replica.
class DataParallelStep : public ExchangingStep {
 public:
  DataParallelStep(std::shared_ptr<ExchangeContext> context, std::vector<GlobalLength> lengths, const Program& program,
                   const RuntimeOptions& options)
      : ExchangingStep(std::move(context), std::move(lengths), program, options), rates_(program) {}

  std::optional<Result> call(const Share& fed, Store::Updater& store, const Run& run) final;
  void skip(const Store::Reader& store) final { agreed_edit_ = store.edits(); }

 private:
  LearningRates rates_;
  std::optional<int64_t> agreed_edit_;
};

}  // namespace lacuna::detail
