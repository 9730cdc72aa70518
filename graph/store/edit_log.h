// Which rows of a variable have been written since some moment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace lacuna::detail {

/// An edit is a change that no training step made, such as `write_rows` or a load. Edits are numbered from 1 by their
/// Store.
class EditLog {
 public:
  /// The log takes at most about a quarter of `variable_bytes`. Past that it forgets its oldest edits, and reports them
  /// as edits of the whole variable.
  explicit EditLog(int64_t variable_bytes);

  void add_whole(int64_t edit);
  void add_rows(int64_t edit, std::span<const int64_t> rows);
  /// The rows that the edits after number `edit` wrote, ascending and without repeats. Returns nothing if any row may
  /// have changed.
  std::optional<std::vector<int64_t>> rows_since(int64_t edit) const;

 private:
  struct Entry {
    int64_t edit;
    int64_t row;
  };

  size_t most_entries_;
  int64_t last_whole_edit_ = 0;
  /// In the order of the edits.
  std::vector<Entry> entries_;
};

}  // namespace lacuna::detail
