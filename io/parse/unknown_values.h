// Counting the values of each column that a model does not know.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/system/ranks.h"
#include "io/schema/schema.h"

namespace lacuna::io {

class UnknownTally {
 public:
  struct Count {
    void add_unreadable(std::string_view text) {
      if (is_missing(text)) return;
      ++unreadable;
      if (example.empty()) example = text;
    }

    int64_t values = 0;
    int64_t unknown = 0;
    /// For a companion, the texts that are neither an amount nor missing.
    int64_t unreadable = 0;
    std::string example{};
  };

  /// Makes it count nothing, for so many of a schema's `columns`.
  void reset(size_t columns);
  Count& operator[](size_t column) { return counts_[column]; }
  const Count& operator[](size_t column) const { return counts_[column]; }
  void add(const UnknownTally& more);
  /// Collective. The examples stay this rank's own.
  void add_up(const detail::Ranks& ranks);

  /// One for each of `Schema::columns`.
  std::vector<UnknownValues> by_column(const detail::SchemaData& schema) const;
  /// Notes how many values were left out, and names each column that has little else. `has_grown` says that the schema
  /// took in the files' values.
  void note(const std::string& name, const detail::SchemaData& schema, bool has_grown,
            std::vector<std::string>& notes) const;

 private:
  std::vector<Count> counts_;
};

}  // namespace lacuna::io
