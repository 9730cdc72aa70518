// Showing text that came from a user's data, such as an id, so that no terminal or spreadsheet acts on it.
#pragma once

#include <string>
#include <string_view>

namespace lacuna::io {

/// Where a text is going, which decides how it is escaped.
enum class TextPlace {
  /// A line for a terminal. Each byte of a control character is written like `\x1b`.
  MESSAGE,
  /// A cell of CSV or TSV, which has yet to be quoted. As in a message, and a formula gets an apostrophe before it.
  CELL,
  /// A word that is percent-encoded. Control characters and the sign that starts a formula are written like `%3D`.
  WORD
};

/// Escapes what a terminal would obey and, unless the text is a message, what a spreadsheet would compute.
///
/// The control characters are those of C0 but for tab and line feed, DEL, and those of C1, both in UTF-8 and as bytes
/// outside it. `=1+5`, `-2+3` and `@SUM(A1)` are formulas, also after blanks. `-2.5`, `-x7Qa` and `@name` are not.
std::string as_plain_text(std::string_view text, TextPlace place);

bool is_utf8(std::string_view text);

}  // namespace lacuna::io
