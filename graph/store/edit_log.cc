#include "graph/store/edit_log.h"

#include <algorithm>

namespace lacuna::detail {

EditLog::EditLog(int64_t variable_bytes) : most_entries_(std::max<size_t>(4096, variable_bytes / 4 / sizeof(Entry))) {}

void EditLog::add_whole(int64_t edit) {
  last_whole_edit_ = edit;
  entries_ = {};
}

void EditLog::add_rows(int64_t edit, std::span<const int64_t> rows) {
  if (rows.size() > most_entries_ / 2) return add_whole(edit);
  if (entries_.size() + rows.size() > most_entries_) {
    const auto kept = entries_.end() - static_cast<ptrdiff_t>(most_entries_ / 2);
    last_whole_edit_ = std::prev(kept)->edit;
    entries_.erase(entries_.begin(), kept);
  }
  for (const int64_t row : rows) entries_.push_back({edit, row});
}

std::optional<std::vector<int64_t>> EditLog::rows_since(int64_t edit) const {
  if (edit < last_whole_edit_) return std::nullopt;
  const std::span<const Entry> later(std::ranges::upper_bound(entries_, edit, {}, &Entry::edit), entries_.end());
  std::vector<int64_t> rows(later.size());
  std::ranges::transform(later, rows.begin(), &Entry::row);
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return rows;
}

}  // namespace lacuna::detail
