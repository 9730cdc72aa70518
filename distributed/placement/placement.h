// The first half of either distributed pass: where values must cross ranks for a step to be exact.
#pragma once

#include <lacuna/distributed/allreduce.h>

#include <string>
#include <vector>

#include "graph/builtin.h"
#include "graph/passes/program.h"

namespace lacuna::detail {

enum class ExchangeKind { DENSE_SUM, SPARSE_SUM, EXAMPLES };

/// A value that must cross ranks. It never runs: the second half of the pass replaces it.
struct PendingExchange final : Builtin {
  PendingExchange(ExchangeKind what, Type result) : kind(what), type(std::move(result)) {}
  std::string_view name() const override { return "pending_exchange"; }
  Type infer(Inference& /*in*/) const override { return type; }
  void run(Kernel& kernel) const override { kernel.fail("the exchange was never scheduled"); }

  ExchangeKind kind;
  Type type;
};

/// A length that spans all ranks, such as the most rows of a summed gradient: a new symbol, and the dimension that
/// it has in one process.
struct GlobalLength {
  std::string symbol;
  Dim in_one_process;
};

struct PlacedProgram {
  Program program;
  std::vector<GlobalLength> lengths;
  /// For each node, whether it is the same on every rank.
  std::vector<bool> is_whole;
};

/// The nodes that wait for the same number of exchanges, one after another. The PendingExchange ones are the last of
/// those, so none depends on another.
struct Wave {
  std::vector<NodeId> pending;
  std::vector<NodeId> others;
};
/// The first wave has nothing pending.
std::vector<Wave> waves_of(const Nodes& nodes);

/// Throws for what it cannot make exact, naming the node and `per_rank_option`: what the strategy calls
/// Batches::PER_RANK.
PlacedProgram place_exchanges(const Program& program, distributed::Batches batches, std::string_view per_rank_option);

}  // namespace lacuna::detail
