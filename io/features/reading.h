// Reading files into StoredRows, in a pipeline across cores. The result does not depend on the number of threads or
// ranks.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/features/stored_rows.h"

namespace lacuna::io {

/// Thrown if a file turns out to be delimited text, and the options name no label.
class MissingLabelError : public Error {
 public:
  using Error::Error;
};

std::shared_ptr<const detail::StoredRows> read_with_new_schema(const std::vector<std::string>& given,
                                                               const SchemaOptions& options);
std::shared_ptr<const detail::StoredRows> read_with_schema(const std::vector<std::string>& given,
                                                           const std::shared_ptr<const detail::SchemaData>& schema,
                                                           const ReadOptions& options);

}  // namespace lacuna::io
