// What ranks compare, and making their replicas the same before they train.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "distributed/world/guarded_link.h"
#include "graph/builtin.h"
#include "graph/passes/program.h"
#include "graph/store/store.h"

namespace lacuna::detail {

/// A digest of what ranks must share for their steps to give the same bytes. `strategy` stands for the strategy's
/// options.
uint64_t digest_of_step(const Program& program, const RuntimeOptions& options, uint64_t strategy);
uint64_t digest_of_batch(std::span<const Feed> feeds);
/// A digest of the variables' names, shapes and numbers of shards.
uint64_t digest_of_layout(const std::vector<VariableInfo>& variables);

class LearningRates {
 public:
  explicit LearningRates(const Program& program);
  uint32_t digest_at(int64_t step) const;

 private:
  std::vector<std::shared_ptr<const Builtin>> updates_;
};

/// What ranks must compare: the store's changes after edit number `edit` or, without one, every variable in full.
std::vector<Change> changes_to_compare(Store::Updater& store, std::optional<int64_t> edit);
/// A digest of the changed rows' numbers and values.
uint64_t digest_of_change(const Store::Reader& store, const Change& change);

/// A digest of a keyed table's keys and rows. `group` is the table and then its optimizer states.
uint64_t digest_of_keyed(const Store::Reader& store, std::span<const VariableInfo> group);

/// Fails the World unless every rank has the same variables and the same `step`, which is a digest of the compiled
/// graph and its options. Then gives each rank rank 0's seed, step count and weights, apart from its shards.
///
/// `agreed_edit` is the store's count of edits when the replicas were last known to be equal. Only the rows that some
/// rank has edited since are compared, and they are sent only if they differ.
void agree_on_replicas(GuardedLink& guarded, Store::Updater& store, uint64_t step, std::optional<int64_t> agreed_edit);

}  // namespace lacuna::detail
