// LIBSVM's `label index:value...` and libffm's `label field:index:value...`.
#pragma once

#include <lacuna/io/dataset.h>

#include <optional>
#include <string_view>
#include <vector>

#include "io/text/text_source.h"

namespace lacuna::io {

/// The format of the first line that has a feature. Returns CSV if that line is neither LIBSVM nor libffm, or if there
/// is no such line.
Format guess_format(const TextBlock& top);

/// The digits of an index without their leading zeros, or nothing if the text is not a whole number.
std::optional<std::string_view> sparse_index(std::string_view text);

/// The rows of one block. Blank lines and comments from # on are skipped.
class SparseRows {
 public:
  struct Feature {
    /// These two are digits, with no leading zero. The field is empty in LIBSVM.
    std::string_view field;
    std::string_view index;
    float value;
  };

  SparseRows(const TextBlock& block, Format format)
      : block_(block), format_(format), rest_(block.text), line_(block.first_line - 1) {}

  bool next();
  int64_t line() const { return line_; }
  /// Empty if the row starts with a feature.
  std::string_view label() const { return label_; }
  /// The text after `qid:`. Empty if the row has no `qid:`.
  std::string_view query() const { return query_; }
  /// The row's features whose value is not zero.
  const std::vector<Feature>& features() const { return features_; }

 private:
  void add_feature(std::string_view token);

  const TextBlock& block_;
  Format format_;
  std::string_view rest_;
  int64_t line_;
  std::string_view label_;
  std::string_view query_;
  std::vector<Feature> features_;
};

}  // namespace lacuna::io
