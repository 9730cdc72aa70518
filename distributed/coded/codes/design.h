// A whole code: its groups of workers, and who among the survivors is decoded from.
#pragma once

#include <lacuna/distributed/code.h>

#include <memory>
#include <span>
#include <vector>

#include "distributed/coded/codes/group_code.h"

namespace lacuna::detail {

using distributed::kMostWorkers;

/// The workers from `first` on, which hold between them the subsets with the same numbers.
struct WorkerGroup {
  /// Then all hold the same subsets with the same coefficients, and one pass over all their examples serves.
  bool holds_all_subsets() const { return code->members == code->load; }
  /// The subset that the worker's `code->coefficients(worker - first, held)` are for.
  int subset(int worker, int held) const { return first + (worker - first + held) % code->members; }

  int first = 0;
  std::shared_ptr<const GroupCode> code{};
};

/// The workers of one group whose messages are used, and their weights, [worker, part].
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
  /// The absent workers of the groups that have too few.
  std::vector<int> missing_workers(const std::vector<bool>& present) const;
  /// Throws unless it can decode.
  std::vector<GroupDecoding> decoding(const std::vector<bool>& present) const;

  int workers = 0;
  int load = 0;
  int parts = 0;
  double error_bound = 0;
  std::vector<WorkerGroup> groups;
};

/// Throws for numbers that no number of workers could make right.
void check_code_options(const distributed::CodeOptions& options);

}  // namespace lacuna::detail
