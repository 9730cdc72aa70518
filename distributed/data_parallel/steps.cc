#include "distributed/data_parallel/steps.h"

#include <lacuna/graph/picture/picture.h>

#include "distributed/world/hardware.h"

namespace lacuna::detail {

ExchangingStep::ExchangingStep(std::shared_ptr<ExchangeContext> context, std::vector<GlobalLength> lengths,
                               const Program& program, const RuntimeOptions& options)
    : context_(std::move(context)),
      shares_(std::move(lengths)),
      digest_(digest_of_step(program, options,
                             static_cast<uint64_t>(context_->options.batches) +
                                 (static_cast<uint64_t>(context_->options.wire_format) << 8))) {}

Share ExchangingStep::begin(const Share& fed, const CallSignature& signature) {
  context_->signature = signature;
  context_->exchanges_done = 0;
  return shares_.own_share(fed, *context_);
}

std::optional<Result> ExchangingStep::call(const Share& fed, Store::Updater& /*store*/, const Run& run) {
  Share own = begin(fed, {.operation = digest_});
  own.place = fed.place;
  return run({&own, 1});
}

void ExchangingStep::fail(const std::exception& error) {
  // All ranks refuse such a step together, and may go on.
  if (dynamic_cast<const NonFiniteError*>(&error) != nullptr && context_->exchanges_done == context_->exchanges) return;
  if (dynamic_cast<const distributed::LeftBehindError*>(&error) == nullptr) link().fail(error.what());
}

std::optional<Result> DataParallelStep::call(const Share& fed, Store::Updater& store, const Run& run) {
  if (agreed_edit_ != store.edits()) agree_on_replicas(link(), store, step_digest(), agreed_edit_);
  agreed_edit_ = store.edits();
  const Share own = begin(fed, {.operation = step_digest() + store.step_count(),
                                .rates = rates_.digest_at(store.step_count()),
                                .instructions = instruction_set()});
  link().count_examples(batch_size(own.bindings));
  return run({&own, 1});
}

}  // namespace lacuna::detail
