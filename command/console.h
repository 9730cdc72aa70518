// Results go to standard output, and everything else to standard error.
#pragma once

#include <lacuna/io/plain_text.h>

#include <string>
#include <string_view>

namespace lacuna::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

/// Writes the bytes as they are, and flushes. Throws if that fails: a full disk must not pass for a short result.
void print_data(std::string_view bytes);
/// Writes the bytes as they are to standard error. A failure is ignored, since there is nowhere left to tell of it.
void draw_progress(std::string_view bytes);

// These three escape control characters, since their text may quote a user's data.
void print_result(std::string_view text);
/// One line.
void print_progress(std::string_view line);
/// The same, with no line end.
void write_progress(std::string_view text);

/// A user's text for a message: in double quotes, with control characters escaped.
std::string in_quotes(std::string_view text);

/// Prepares the ids and names in one command's data for `print_data`. Unless `is_raw`, they are made plain text, and a
/// note tells of the first that this changes.
class Names {
 public:
  explicit Names(bool is_raw) : is_raw_(is_raw) {}

  /// A cell of delimited text, in quotes if it needs them.
  std::string cell(std::string_view text, char delimiter);
  /// `text` must be percent-encoded already.
  std::string word(std::string_view text) { return plain(text, io::TextPlace::WORD); }

 private:
  std::string plain(std::string_view text, io::TextPlace place);

  bool is_raw_;
  bool has_changed_one_ = false;
};

}  // namespace lacuna::cli
