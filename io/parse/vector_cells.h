// The cells of vector columns, such as 0.1|0.2 or [0.1, 0.2].
#pragma once

#include <lacuna/io/dataset.h>

#include <cmath>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/text/text_source.h"

namespace lacuna::io {

/// One row's cell. Each `read` appends `column.width` numbers to `out`, or throws with the line and the column. A
/// vector with no items gives zeros.
struct VectorCell {
  void read(std::string_view text) const;
  /// `number(i)` is item i as a float.
  template <class Number>
  void read(int64_t count, const Number& number) const {
    check_length(count);
    const std::span<float> row = add_zeros();
    for (int64_t i = 0; i < count; ++i) {
      row[i] = number(i);
      if (!std::isfinite(row[i])) refuse_item(i, std::to_string(row[i]));
    }
  }

  std::span<float> add_zeros() const;
  void check_length(int64_t count) const;
  [[noreturn]] void refuse_item(int64_t position, std::string_view text) const;
  [[noreturn]] void fail(std::string_view problem) const;

  const TextBlock& block;
  int64_t line;
  const VectorColumn& column;
  std::vector<float>& out;
};

}  // namespace lacuna::io
