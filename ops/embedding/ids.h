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

/// An op on ids, of which one may stand for nothing.
struct Padded : Builtin {
  explicit Padded(std::optional<int64_t> padding_id) : padding(padding_id) {}
  std::string attributes() const override { return padding ? "padding_id=" + std::to_string(*padding) : ""; }

  std::optional<int64_t> padding;
};

/// How many ids an Ids or a Bags value has.
inline Dim id_count(const Type& type) { return type.kind == Kind::BAGS ? type.shape[1] : element_count(type.shape); }

/// The ids of an Ids, Bags or IndexedSlices value.
std::span<const int64_t> ids_of(const Slot& slot);

/// "history[17, 3]", for an element or an id of the value. Examples are counted in the batch as it was fed.
std::string element_name(const Kernel& kernel, const Slot& slot, int64_t position);

/// Fails, naming the first culprit, unless each of the value's ids is `padding` or from 0 to `limit` - 1. `range` says
/// what they are ids of, and is given the culprit.
void check_ids(const Kernel& kernel, const Slot& ids, int64_t limit, std::optional<int64_t> padding,
               const std::function<std::string(int64_t)>& range);

/// The same for rows of a table or a matrix.
void check_rows(const Kernel& kernel, const Slot& ids, const Slot& matrix, std::optional<int64_t> padding = {});

/// `check_rows` in pieces, for tasks that use each piece while it is in cache.
class RowCheck {
 public:
  RowCheck(const Slot& ids, const Slot& matrix, std::optional<int64_t> padding)
      : ids_(ids), matrix_(matrix), padding_(padding) {}
  /// Whether the ids [begin, end) may be used.
  bool passes(int64_t begin, int64_t end);
  /// Fails if any did not pass.
  void finish(const Kernel& kernel) const;

 private:
  const Slot& ids_;
  const Slot& matrix_;
  std::optional<int64_t> padding_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace lacuna::detail
