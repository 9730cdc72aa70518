// How Lacuna reports a failure, and how it knows the caller's line.
#pragma once

#include <stdexcept>

namespace lacuna {

/// Every failure that Lacuna detects. The message says what was wrong and where.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Thrown by a step whose gradient was NaN, infinite or too large to apply. The step wrote nothing, so a training loop
/// may catch the error and go on.
/// Also thrown by a save whose weights were not finite. The old file is then kept.
class NonFiniteError : public Error {
 public:
  using Error::Error;
};

/// A file and a line of source code. A function whose last parameter is `SourceLocation where = {}` receives its
/// caller's line. (Clang 14 has no std::source_location.)
struct SourceLocation {
  /// A tag for the constructor's first parameter. It stops a list of numbers, such as the axes {0, 1}, from converting
  /// to a SourceLocation.
  struct Here {};

  SourceLocation(Here /*tag*/ = {}, const char* file_name = __builtin_FILE(), int line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}

  const char* file;
  int line;
};

}  // namespace lacuna
