// The values of an Arrow array, as numbers and as the texts that pandas would write in a CSV file.
#pragma once

#include <cstdint>
#include <forward_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "io/tables/arrow_type.h"

namespace lacuna::io {

/// Room for many short texts, which last as long as the strings of `store`.
class TextArena {
 public:
  explicit TextArena(std::forward_list<std::string>& store) : store_(store) {}

  /// Calls `write` with room for kLongestText bytes, and keeps them up to the end that `write` returns.
  template <class Write>
  std::string_view add(const Write& write) {
    if (end_ - next_ < kLongestText) {
      next_ = store_.emplace_front(kChunkBytes, '\0').data();
      end_ = next_ + kChunkBytes;
    }
    const char* const begin = std::exchange(next_, write(next_));
    return {begin, next_};
  }

  /// A decimal may have 77 digits, and 76 zeros after them.
  static constexpr int64_t kLongestText = 160;

 private:
  static constexpr int64_t kChunkBytes = 16 << 10;

  std::forward_list<std::string>& store_;
  char* next_ = nullptr;
  char* end_ = nullptr;
};

/// For an array whose first buffer marks its nulls, as a batch's does.
bool has_nulls(const ArrowArray& array);

/// Borrows an array and its type, which must be supported. Cell 0 is the array's value number `first`.
class ArrowCells {
 public:
  ArrowCells(const ArrowType& type, const ArrowArray& array, int64_t first = 0)
      : type_(&type), array_(&array), first_(array.offset + first) {}

  const ArrowType& type() const { return *type_; }

  /// For a single value. A null or a NaN gives an empty text. The text may lie in the array, or in `arena`.
  std::string_view text(int64_t cell, TextArena& arena) const;
  /// The texts of the cells from `first` on.
  void texts(int64_t first, std::span<std::string_view> out, TextArena& arena) const;
  /// For a type that `is_number`. A null gives NaN.
  double number(int64_t cell) const;
  /// For a type that `is_time`: the whole seconds since 1970, or since midnight. A null gives NaN.
  double seconds(int64_t cell) const;
  /// For a timestamp: the smallest `least_decimals` at which the value needs no more digits than that.
  int decimals_needed(int64_t cell) const;

  /// For a list or a map: the cells [first, second) of the children. A null has none.
  std::pair<int64_t, int64_t> items(int64_t cell) const;
  /// Child 0 is a list's items or a map's keys, and child 1 is a map's values.
  ArrowCells child(size_t which) const;
  /// The same cells, but a UUID is its bytes, as it was to a schema of the first recipe.
  ArrowCells as_stored() const;

 private:
  bool is_null(int64_t cell) const;
  /// The text of a cell that is neither null nor in a dictionary.
  std::string_view own_text(int64_t cell, TextArena& arena) const;
  std::string_view bytes(int64_t cell) const;
  /// One of the integers of the type's width in a buffer: a value, an offset or a size.
  int64_t integer(int64_t cell, int buffer = 1) const;
  template <class Value>
  Value load(int64_t cell, int buffer = 1) const;
  bool bit(int64_t cell, int buffer) const;

  const ArrowType* type_;
  const ArrowArray* array_;
  int64_t first_;
};

}  // namespace lacuna::io
