// Chosen columns of a file, in memory at four bytes a cell. Each distinct text is stored, and later parsed, once.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/csv.h"
#include "io/vocabulary.h"

namespace lacuna::io {

struct TextColumn {
  /// For each of `texts`, the number of rows that hold it.
  std::vector<int64_t> counts() const;

  std::string name{};
  Vocabulary texts{};
  /// For each row, the number of its text.
  std::vector<int32_t> cells{};
};

struct TextTable {
  int64_t rows() const { return std::ssize(lines); }
  /// Throws "path:line: column "name": "text" problem", for the first row that holds that text.
  [[noreturn]] void fail(const TextColumn& column, int32_t text, std::string_view problem) const;

  std::string path{};
  char delimiter = ',';
  std::vector<TextColumn> columns{};
  /// For each row, its line in the file.
  std::vector<int64_t> lines{};
};

/// The rest of the reader's rows, with the named columns in the order given.
TextTable read_text_table(CsvReader& reader, const std::vector<std::string>& names);

}  // namespace lacuna::io
