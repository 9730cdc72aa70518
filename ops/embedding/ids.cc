#include "ops/embedding/ids.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "ops/simd/rows.h"

namespace lacuna::detail {

std::span<const int64_t> ids_of(const Slot& slot) {
  const Kind kind = slot.node->type.kind;
  return std::span(slot.ints, kind == Kind::IDS ? slot.size : kind == Kind::BAGS ? slot.shape[1] : slot.row_count);
}

std::string element_name(const Kernel& kernel, const Slot& slot, int64_t position) {
  std::vector<int64_t> index{position};
  if (slot.node->type.kind == Kind::BAGS) {
    const int64_t bag = std::upper_bound(slot.offsets, slot.offsets + slot.shape[0], position) - slot.offsets - 1;
    index = {bag, position - slot.offsets[bag]};
  } else if (slot.node->type.kind != Kind::INDEXED_SLICES) {
    index.resize(slot.shape.size());
    for (size_t axis = index.size(); axis-- > 0; position /= slot.shape[axis])
      index[axis] = position % slot.shape[axis];
  }
  const Frame& frame = frame_of(kernel);
  const BatchShare& share = frame.environment->share;
  const Type& type = slot.node->type;
  if (share.whole.empty() || !symbol_to_cut(type)) {
    if (slot.rows_before > 0) index[0] += slot.rows_before;
  } else {
    index[0] += type.kind == Kind::BAGS ? share.first_example + slot.rows_before
                                        : frame.elements_before(slot) / (slot.size / slot.shape[0]);
  }
  return fmt::format("{}[{}]", slot.node->written_name(), fmt::join(index, ", "));
}

void check_ids(const Kernel& kernel, const Slot& ids, int64_t limit, std::optional<int64_t> padding,
               const std::function<std::string(int64_t)>& range) {
  const std::span<const int64_t> values = ids_of(ids);
  if (ids_fit(values, limit, padding)) return;
  const auto bad = std::ranges::find_if(
      values, [&](int64_t id) { return static_cast<uint64_t>(id) >= static_cast<uint64_t>(limit) && id != padding; });

  kernel.fail(fmt::format("id {} at {} is outside {}{}", *bad, element_name(kernel, ids, bad - values.begin()),
                          range(*bad), *bad == limit ? "; are the ids 1-based?" : ""));
}

void check_rows(const Kernel& kernel, const Slot& ids, const Slot& matrix, std::optional<int64_t> padding) {
  check_ids(kernel, ids, matrix.shape[0], padding, [&](int64_t bad) {
    const bool is_table = matrix.node->type.kind == Kind::TABLE;
    const bool could_be_padding = is_table && ids.node->type.kind != Kind::INDEXED_SLICES && bad == -1 && !padding;
    return fmt::format("{}\"{}\" ({} rows){}", is_table ? "table " : "", matrix.node->name, matrix.shape[0],
                       could_be_padding ? "; if it is padding, set padding_id" : "");
  });
}

bool RowCheck::passes(int64_t begin, int64_t end) {
  if (ids_fit({ids_.ints + begin, ids_.ints + end}, matrix_.shape[0], padding_)) return true;
  has_failed_ = true;
  return false;
}

void RowCheck::finish(const Kernel& kernel) const {
  if (has_failed_) check_rows(kernel, ids_, matrix_, padding_);
}

}  // namespace lacuna::detail
