// Checking ids before they are used as positions in memory.
#pragma once

#include <lacuna/graph/op.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "graph/builtin.h"
#include "graph/runtime/frame.h"

namespace lacuna::detail {

/// The base of the ops that take an optional padding id, which stands for no row.
struct Padded : Builtin {
  explicit Padded(std::optional<int64_t> padding_id) : padding(padding_id) {}
  OpSettings settings() override { return {{"padding_id", &padding}}; }

  std::optional<int64_t> padding;
};

/// What an op's padding id becomes when its keys are resolved to slots.
inline std::optional<int64_t> padding_of_slots(std::optional<int64_t> padding) {
  return padding ? std::optional<int64_t>(-1) : std::nullopt;
}

/// How many ids an Ids or a Bags value has.
inline Dim id_count(const Type& type) { return type.kind == Kind::BAGS ? type.shape[1] : element_count(type.shape); }

/// The ids of an Ids, Bags or IndexedSlices value.
std::span<const int64_t> ids_of(const Slot& slot);

/// Names one element or id of a value for an error message, as in "history[17, 3]". The example's number counts from
/// the start of the whole batch, and not from the start of this rank's share.
std::string element_name(const Kernel& kernel, const Slot& slot, int64_t position);

/// Fails unless each id is `padding` or lies in [0, limit). The message names the first bad id. `range` is called with
/// that id, and describes the valid ids, as in "the 10 classes".
void check_ids(const Kernel& kernel, const Slot& ids, int64_t limit, std::optional<int64_t> padding,
               const std::function<std::string(int64_t)>& range);

/// `check_ids` for ids that are row numbers of a table or a matrix.
void check_rows(const Kernel& kernel, const Slot& ids, const Slot& matrix, std::optional<int64_t> padding = {});

/// Does the work of `check_rows` piece by piece, so that a task can check its ids and use them while they are in cache.
class RowCheck {
 public:
  RowCheck(const Slot& ids, const Slot& matrix, std::optional<int64_t> padding)
      : ids_(ids), matrix_(matrix), padding_(padding) {}
  /// True if the ids at the positions [begin, end) are all valid. Several threads may call it at once.
  bool passes(int64_t begin, int64_t end);
  /// Fails, as `check_rows` does, if any call of `passes` returned false.
  void finish(const Kernel& kernel) const;

 private:
  const Slot& ids_;
  const Slot& matrix_;
  std::optional<int64_t> padding_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace lacuna::detail
