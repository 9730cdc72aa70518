// Logs of which user touched which item, in the numbers of a Catalog.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "io/features/stored_rows.h"
#include "models/serving/catalog.h"

namespace lacuna::models {

using RowFilter = std::function<bool(int64_t row)>;

/// An id that the catalog lacks gets a number of its own, at or above the catalog's size.
class Log {
 public:
  /// `data` has the catalog's two columns of ids.
  Log(io::Dataset data, const Catalog& catalog);
  /// Reads files that are laid out like the catalog's training log.
  Log(const std::vector<std::string>& paths, const Catalog& catalog, bool with_weight, int threads);

  int64_t size() const { return rows_.count; }
  const std::vector<std::string>& notes() const { return rows_.notes; }
  /// The row's user or item, or kUnseen if its cell is empty.
  int64_t member(Side side, int64_t row) const {
    const Column& column = columns_[side];
    const int32_t id = rows_.ids.values[row * rows_.width + column.position];
    return id == io::kUnseen ? io::kUnseen : column.members[id - column.first_row];
  }
  bool has_both(int64_t row) const { return member(USERS, row) != io::kUnseen && member(ITEMS, row) != io::kUnseen; }
  /// Zero for a row that lacks an id.
  float weight(int64_t row) const {
    return !has_both(row) ? 0 : rows_.weights.values.empty() ? 1 : rows_.weights.values[row];
  }
  /// How many different users or items the log has.
  int64_t distinct(Side side) const { return std::ssize(columns_[side].members); }
  /// The number that this log has for an id, or kUnseen if no row has the id.
  int64_t find(Side side, std::string_view id) const;
  /// A hash that is equal for logs with the same rows and numbers.
  uint64_t fingerprint() const;

 private:
  struct Column {
    size_t position = 0;
    int64_t first_row = 0;
    /// The catalog's number for each of the log's own.
    std::vector<int64_t> members;
  };

  io::Dataset data_;
  const detail::StoredRows& rows_ = detail::DatasetAccess::rows(data_);
  std::array<Column, 2> columns_;
};

/// The distinct items of each user in some rows of a log.
class ItemsByUser {
 public:
  ItemsByUser() = default;
  /// Takes the rows that have both ids, and for which `keep` is true or empty.
  explicit ItemsByUser(const Log& log, const RowFilter& keep = {});

  /// In ascending order. Any number that is not a user's gives none.
  std::span<const int64_t> operator[](int64_t user) const;
  /// The number of the user's rows, with repeats.
  int64_t rows_of(int64_t user) const { return offsets_[user + 1] - offsets_[user]; }

 private:
  std::vector<int64_t> offsets_{0};
  /// Where each user's distinct items end.
  std::vector<int64_t> ends_;
  std::vector<int64_t> items_;
};

}  // namespace lacuna::models
