// The ops that a stored graph may have. The name and the settings of each are part of the file format.
#pragma once

#include <lacuna/graph/op.h>

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::detail {

struct InputCount {
  InputCount(size_t exactly) : least(exactly), most(exactly) {}
  InputCount(size_t at_least, size_t at_most) : least(at_least), most(at_most) {}

  size_t least;
  size_t most;
};
inline constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();

struct StoredOp {
  /// The name in a file.
  std::string name;
  InputCount inputs;
  /// Makes an op whose settings are yet to be read.
  std::function<std::shared_ptr<Op>()> make;
};
using StoredOps = std::vector<StoredOp>;

/// Give a `name` only if another class has the op's own.
template <class ConcreteOp>
StoredOp stored(const ConcreteOp& example, InputCount inputs, std::string_view name = {}) {
  return {std::string(name.empty() ? example.name() : name), inputs,
          [example]() -> std::shared_ptr<Op> { return std::make_shared<ConcreteOp>(example); }};
}

// Each source of ops lists its own.
StoredOps arithmetic_ops();
StoredOps attention_ops();
StoredOps bag_ops();
StoredOps batch_norm_ops();
StoredOps dropout_ops();
StoredOps gru_ops();
StoredOps id_arithmetic_ops();
StoredOps last_ids_ops();
StoredOps log_sum_exp_ops();
StoredOps lookup_ops();
StoredOps loss_ops();
StoredOps matmul_ops();
StoredOps merge_ops();
StoredOps norm_ops();
StoredOps ragged_move_ops();
StoredOps ragged_sum_ops();
StoredOps reduce_ops();
StoredOps retrieval_ops();
StoredOps sampling_ops();
StoredOps shape_ops();
StoredOps slices_ops();
StoredOps softmax_ops();
StoredOps top_k_ops();
StoredOps unary_ops();

/// The ops above, and constants.
StoredOps builtin_stored_ops();

/// The name of an op of a user's own has this in front in a file, so that no later built-in op can take it.
inline constexpr std::string_view kCustomOp = "custom:";

/// These look among the built-in ops and the registered ones, and return null if there is no such op.
const StoredOp* find_stored_op(const std::string& name);
const StoredOp* find_stored_op(const Op& op);

}  // namespace lacuna::detail
