// A whole code: its groups of workers, and the choice of the survivors whose messages are decoded.
#pragma once

#include <lacuna/distributed/code.h>

#include <memory>
#include <span>
#include <vector>

#include "distributed/coded/codes/group_code.h"

namespace lacuna::detail {

using distributed::kMostWorkers;

/// Consecutive workers, starting at `first`. Together they hold the subsets that have the same numbers as these
/// workers.
struct WorkerGroup {
  /// True if every member holds all the group's subsets. A member then gives each subset the same coefficients, so it
  /// can compute all their examples in one pass.
  bool holds_all_subsets() const { return code->members == code->load; }
  /// The subset that the worker's `code->coefficients(worker - first, held)` are for.
  int subset(int worker, int held) const { return first + (worker - first + held) % code->members; }

  int first = 0;
  std::shared_ptr<const GroupCode> code{};
};

/// The workers of one group whose messages are decoded, and the weights of those messages as [worker, part].
struct GroupDecoding {
  const WorkerGroup* group = nullptr;
  std::vector<int> workers{};
  std::vector<double> weights{};
};

struct CodeDesign {
  /// Throws as `Code`'s constructor does.
  CodeDesign(int worker_count, const distributed::CodeOptions& options);

  const WorkerGroup& group_of(int worker) const;
  // `present` has a flag for each worker.
  bool can_decode(const std::vector<bool>& present) const { return missing_workers(present).empty(); }
  /// The absent workers of those groups that have too few workers present to decode.
  std::vector<int> missing_workers(const std::vector<bool>& present) const;
  /// Picks the workers and the weights to decode each group with. Throws unless `can_decode`.
  std::vector<GroupDecoding> decoding(const std::vector<bool>& present) const;

  int workers = 0;
  int load = 0;
  int parts = 0;
  double error_bound = 0;
  std::vector<WorkerGroup> groups;
};

/// Throws for options that are invalid for any number of workers.
void check_code_options(const distributed::CodeOptions& options);

}  // namespace lacuna::detail
