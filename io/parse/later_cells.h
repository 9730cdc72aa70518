// The first cells of columns that are empty at the top of the data, as a field is that a log gained later.
#pragma once

#include <forward_list>
#include <map>
#include <string>
#include <vector>

#include "io/parse/column_guess.h"

namespace lacuna::io {

/// The columns whose kinds were guessed from no cell at all.
std::vector<std::string> empty_columns(const detail::SchemaData& planned);
/// A note for a pipe or a stream, whose later cells come too late.
std::string describe_empty_columns(const std::string& path, const std::vector<std::string>& names);

class LaterCells {
 public:
  /// Reads the files until it has enough cells of each named column of the schema. They cannot be pipes.
  LaterCells(const std::vector<std::string>& paths, const detail::SchemaData& schema,
             const std::vector<std::string>& names);

  /// Null if the column was not named.
  const ColumnSample* of(const std::string& name) const;

 private:
  std::map<std::string, ColumnSample> samples_;
  std::forward_list<std::string> texts_;
};

}  // namespace lacuna::io
