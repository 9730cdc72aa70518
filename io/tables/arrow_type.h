// The type of an Arrow column, as its format string gives it.
#pragma once

#include <lacuna/io/arrow.h>

#include <cstdint>
#include <string>
#include <vector>

#include "io/text/csv_head.h"

namespace lacuna::io {

struct ArrowType {
  enum class Kind {
    UNSUPPORTED,
    /// Every value is null.
    NULLS,
    BOOLEAN,
    SIGNED,
    UNSIGNED,
    FLOAT,
    DECIMAL,
    /// These three are the layouts of strings and binary values.
    BYTES,
    BYTE_VIEWS,
    FIXED_BYTES,
    /// The extension type arrow.uuid. Its child is the type of its 16 bytes.
    UUID,
    /// Days since 1970.
    DATE,
    TIME,
    TIMESTAMP,
    DURATION,
    /// Its children are the type of the indices and that of the values.
    DICTIONARY,
    /// These three have one child, the type of the items.
    LIST,
    LIST_VIEW,
    FIXED_LIST,
    /// Its children are the type of the keys and that of the values.
    MAP
  };

  /// For `least_decimals`: a timestamp at midnight is written as a date.
  static constexpr int kDateAlone = -1;

  bool is_integer() const { return kind == Kind::SIGNED || kind == Kind::UNSIGNED; }
  /// True if `ArrowCells::number` can read the values.
  bool is_number() const { return is_integer() || kind == Kind::FLOAT; }
  bool is_time() const { return kind == Kind::DATE || kind == Kind::TIME || kind == Kind::TIMESTAMP; }
  CellShape shape() const;

  Kind kind = Kind::UNSUPPORTED;
  /// The bytes of a value, or of an offset if the values differ in length. For a FIXED_LIST, the number of items.
  int64_t width = 0;
  /// A decimal, or a time in seconds, is the stored integer times ten to the power of minus this.
  int scale = 0;
  /// True for a string, and false for a binary value.
  bool is_text = false;
  bool has_zone = false;
  /// How many digits of a second's fraction a timestamp is written with, unless it needs more.
  int least_decimals = 0;
  std::vector<ArrowType> children{};
  /// Arrow's format string, or the name of an extension type, for messages.
  std::string format{};
};

ArrowType type_of(const ArrowSchema& schema);

}  // namespace lacuna::io
