// The lines of a stored graph. This is the only part that knows they are JSON.
#pragma once

#include <lacuna/graph/op_settings.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::detail {

/// Throws for a shape whose number of elements has so many terms that working with it would be slow.
void require_simple(const Shape& shape);

/// One line, with its newline. Throws for a text that is not UTF-8.
std::string write_record(const OpSettings& fields, const std::vector<std::string>& scope = {},
                         const OpSettings& settings = {});

/// A line that has been parsed. Each function throws if a field is missing, or does not fit its type.
class Record {
 public:
  explicit Record(std::string_view line);
  ~Record();

  /// Reads the fields, and leaves any others.
  void read(const OpSettings& fields);
  std::vector<std::string> read_scope();
  void read_settings(const OpSettings& settings);
  /// Throws if the line has a field or a setting that was not read.
  void finish() const;

 private:
  struct Parsed;
  std::unique_ptr<Parsed> parsed_;
};

}  // namespace lacuna::detail
