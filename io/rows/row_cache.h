// Parsed rows in a file, whose name is a hash of all that went into them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "io/rows/stored_rows.h"

namespace lacuna::io {

/// A reading of some files, for the RowCache that this thread may have.
struct CachedReading {
  using Rows = std::shared_ptr<const detail::StoredRows>;

  const std::vector<std::string>& paths;
  const distributed::Team& team;
  /// A text that differs whenever the same files would give other rows.
  std::function<std::string()> describe;
  /// The rows' schema, if the reading does not make one.
  std::shared_ptr<const detail::SchemaData> fixed_schema{};

  /// Collective. Returns the cached rows, or else those from `read`, which it then keeps.
  Rows rows(const std::function<Rows()>& read) const;
};

std::string describe_reading(const SchemaOptions& options);
std::string describe_reading(const Schema& schema, const ReadOptions& options);

}  // namespace lacuna::io
