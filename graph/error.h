// How Lacuna reports a failure, and how it knows the caller's line.
#pragma once

#include <stdexcept>

namespace lacuna {

/// Every failure that Lacuna detects. The message says what was wrong and where.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// From a step: a gradient was NaN, infinite or too large to apply. The step wrote nothing, so a loop may catch this
/// and go on. From a save: the weights were not finite, and the old file was kept.
class NonFiniteError : public Error {
 public:
  using Error::Error;
};

/// A line of source. As a defaulted last parameter, `SourceLocation where = {}` is the caller's line.
/// (Clang 14 has no std::source_location.)
struct SourceLocation {
  /// Keeps a list of numbers, such as the axes {0, 1}, from being taken for a location.
  struct Here {};

  SourceLocation(Here /*tag*/ = {}, const char* file_name = __builtin_FILE(), int line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}

  const char* file;
  int line;
};

}  // namespace lacuna
