// The first half of both distributed passes. It finds where values must cross ranks for a step to be exact.
#pragma once

#include <lacuna/distributed/allreduce.h>

#include <string>
#include <vector>

#include "graph/builtin.h"
#include "graph/passes/program.h"

namespace lacuna::detail {

class Parcel;

enum class ExchangeKind { DENSE_SUM, SPARSE_SUM, EXAMPLES, ALL_TO_ALL };

/// Marks a value that must cross ranks. The node never runs, because the second half of the pass replaces it.
struct PendingExchange final : Builtin {
  PendingExchange(ExchangeKind what, Type result, std::shared_ptr<Parcel> sent = {})
      : kind(what), type(std::move(result)), parcel(std::move(sent)) {}
  std::string_view name() const override { return "pending_exchange"; }
  Type infer(Inference& /*in*/) const override { return type; }
  void run(Kernel& kernel) const override { kernel.fail("the exchange was never scheduled"); }

  ExchangeKind kind;
  Type type;
  /// Only for ALL_TO_ALL.
  std::shared_ptr<Parcel> parcel;
};

/// A length that spans all ranks, such as the most rows of a summed gradient. `symbol` is a new symbol for the length,
/// and `in_one_process` is the dimension that the length would have in one process.
struct GlobalLength {
  std::string symbol;
  Dim in_one_process;
};

/// Adds a GlobalLength, and returns its symbol. `of_what` is a word for the symbol's name, such as "rows".
Dim add_global_length(std::vector<GlobalLength>& lengths, std::string_view of_what, const Dim& in_one_process);

struct PlacedProgram {
  Program program;
  std::vector<GlobalLength> lengths;
  /// For each node, whether its value is the same on every rank.
  std::vector<bool> is_whole;
};

/// Wave n holds the nodes whose longest chain of exchanges has length n. `pending` lists the PendingExchange nodes that
/// end such a chain, so none of them depends on another.
struct Wave {
  std::vector<NodeId> pending;
  std::vector<NodeId> others;
};
/// The first wave has nothing pending.
std::vector<Wave> waves_of(const Nodes& nodes);

struct StrategyTraits {
  /// The strategy's own name for Batches::PER_RANK, for error messages.
  std::string_view per_rank_option = "Batches::PER_RANK";
  /// False if it can only sum. Rows are then gathered as a sum of terms, each of which has one share's rows.
  bool can_gather = true;
};

/// Adds a PendingExchange wherever a value must cross ranks. Throws if a node cannot be made exact.
PlacedProgram place_exchanges(const Program& program, distributed::Batches batches, const StrategyTraits& traits = {});

}  // namespace lacuna::detail
