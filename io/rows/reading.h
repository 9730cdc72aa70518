// Reading files into StoredRows, in a pipeline across cores. The result does not depend on the number of threads or
// ranks.
#pragma once

#include <functional>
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

/// Changes the options of a new schema once its columns are known, and before any row is read. `guessed` has the
/// columns and their guessed kinds, but no values, and only the classes that the options list. If the options name no
/// label for delimited text, its task is NONE. It is called once, on the caller's thread. A column that it leaves out
/// may stay in `numeric`, `categorical` and `multi`. It cannot change how the file is split into rows and cells.
using ReviseOptions = std::function<void(const Schema& guessed, SchemaOptions& options)>;

/// Moves `first` past its header. With `found`, the names that the file lacks are taken out of `options`, as below.
/// If `will_be_revised`, the options need not name the label yet.
SchemaPlan plan_schema(Source& first, const std::string& path, SchemaOptions& options, std::set<std::string>* found,
                       bool will_be_revised, const CsvHints* known = nullptr);
/// Calls `revise`, and plans the schema again. `top` has the first rows of the file.
void revise_plan(SchemaPlan& plan, const RawBlock& top, SchemaOptions& options, const ReviseOptions& revise);

/// With `found`, the lists `columns`, `ignore`, `numeric`, `categorical` and `multi` may name columns that the first
/// file lacks, so that one set of options can serve files of several kinds. The names that the file does have are
/// added to `found`, as the options spell them. With `known`, the header and the delimiter are found by those hints,
/// and not by the options. `check_later` sees the head of each file after the first. `DatasetAccess::dataset` makes a
/// Dataset of the result.
std::shared_ptr<const detail::StoredRows> read_with_new_schema(
    const std::vector<std::string>& given, SchemaOptions options, std::set<std::string>* found = nullptr,
    const ReviseOptions& revise = {}, const CsvHints* known = nullptr,
    const std::function<void(const CsvHead&)>& check_later = {});
std::shared_ptr<const detail::StoredRows> read_with_schema(const std::vector<std::string>& given,
                                                           const std::shared_ptr<const detail::SchemaData>& schema,
                                                           const ReadOptions& options);

}  // namespace lacuna::io
