// Reading files into StoredRows, in a pipeline across cores. The result does not depend on the number of threads or
// ranks.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/parse/schema_plan.h"
#include "io/rows/stored_rows.h"
#include "io/text/csv_head.h"

namespace lacuna::io {

/// Thrown if a file turns out to be delimited text, and the options name no label.
class MissingLabelError : public Error {
 public:
  using Error::Error;
};

/// What the top of the first file shows of a new schema.
struct SchemaPlan {
  /// Its features have no values yet.
  std::shared_ptr<detail::SchemaData> schema{};
  /// Empty for a text file of LIBSVM or libffm.
  std::optional<CsvHead> head{};
  std::vector<std::string> notes{};
};

/// Moves `first` past its header. With `found`, the names that the file lacks are taken out of `options`, as below.
SchemaPlan plan_schema(Source& first, const std::string& path, SchemaOptions& options,
                       std::set<std::string>* found = nullptr);

/// With `found`, the lists `columns`, `ignore`, `numeric`, `categorical` and `multi` may name columns that the first
/// file lacks, so that one set of options can serve files of several kinds. The names that the file does have are
/// added to `found`, as the options spell them. `DatasetAccess::dataset` makes a Dataset of the result.
std::shared_ptr<const detail::StoredRows> read_with_new_schema(const std::vector<std::string>& given,
                                                               SchemaOptions options,
                                                               std::set<std::string>* found = nullptr);
std::shared_ptr<const detail::StoredRows> read_with_schema(const std::vector<std::string>& given,
                                                           const std::shared_ptr<const detail::SchemaData>& schema,
                                                           const ReadOptions& options);

}  // namespace lacuna::io
