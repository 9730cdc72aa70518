#include "io/text/lines.h"

#include <emmintrin.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace lacuna::io {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

bool is_padding(char letter, char delimiter) { return letter != delimiter && (letter == ' ' || letter == '\t'); }

/// As libcsv has it, a quote opens a cell only at the cell's start.
bool opens_cell(std::string_view text, size_t quote, char delimiter) {
  while (quote > 0 && is_padding(text[quote - 1], delimiter)) --quote;
  return quote == 0 || text[quote - 1] == delimiter || text[quote - 1] == '\n' || text[quote - 1] == '\r';
}

bool closes_cell(std::string_view line, size_t quote, char delimiter) {
  size_t next = quote + 1;
  while (next < line.size() && is_padding(line[next], delimiter)) ++next;
  return next == line.size() || line[next] == delimiter;
}

}  // namespace

std::string_view take_line(std::string_view& text) {
  // A stretch at a time, or a file whose lines end in CR would be searched to its end for each of them.
  constexpr size_t kStretch = 1024;
  size_t length = 0;
  for (size_t found = kAbsent; found == kAbsent && length < text.size();) {
    const std::string_view stretch = text.substr(length, kStretch);
    const size_t line_feed = stretch.find('\n');
    found = std::min(line_feed, stretch.substr(0, line_feed).find('\r'));
    length += std::min(found, stretch.size());
  }
  const std::string_view line = text.substr(0, length);
  text.remove_prefix(std::min(text.size(), length + (text.substr(length).starts_with("\r\n") ? 2 : 1)));
  return line;
}

/// Its speed does not depend on the length of the lines.
int64_t line_ends_in(std::string_view text) {
  constexpr size_t kAtOnce = 256;
  const auto equal = [&](size_t at, char letter) {
    return _mm_cmpeq_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(text.data() + at)), _mm_set1_epi8(letter));
  };
  const bool has_returns = text.find('\r') != kAbsent;
  int64_t count = 0;
  size_t at = 0;
  for (; at + kAtOnce < text.size(); at += kAtOnce) {
    // A match is -1.
    __m128i counts = _mm_setzero_si128();
    for (size_t i = 0; i < kAtOnce; i += sizeof counts) counts = _mm_sub_epi8(counts, equal(at + i, '\n'));
    for (size_t i = 0; has_returns && i < kAtOnce; i += sizeof counts)
      counts = _mm_sub_epi8(counts, _mm_andnot_si128(equal(at + i + 1, '\n'), equal(at + i, '\r')));
    const __m128i halves = _mm_sad_epu8(counts, _mm_setzero_si128());
    count += _mm_extract_epi16(halves, 0) + _mm_extract_epi16(halves, 4);
  }
  for (; at < text.size(); ++at)
    count += text[at] == '\n' || (text[at] == '\r' && !text.substr(at).starts_with("\r\n")) ? 1 : 0;
  return count;
}

size_t end_of_last_line(std::string_view text) {
  size_t end = 0;
  for (const char letter : {'\n', '\r'}) {
    const void* const last = end < text.size() ? ::memrchr(text.data() + end, letter, text.size() - end) : nullptr;
    if (last != nullptr) end = static_cast<const char*>(last) - text.data() + 1;
  }
  return end;
}

EmptyLines::EmptyLines(std::string_view text, std::string_view marks) {
  enum Kind : uint8_t { TEXT = 0, MARK = 1, END = 2, SPACE = 4 };
  std::array<Kind, 256> kinds{};
  for (const unsigned char mark : marks) kinds[mark] = MARK;
  kinds[' '] = SPACE;
  kinds['\n'] = kinds['\r'] = END;
  size_t at = 0, first_mark = kAbsent;
  int64_t with_marks = 0;
  for (int has_mark = 0; at < text.size(); ++at) {
    const Kind kind = kinds[static_cast<unsigned char>(text[at])];
    if (kind == TEXT) break;
    if (first_mark == kAbsent && kind == MARK) first_mark = at;
    with_marks += kind == END ? has_mark : 0;
    has_mark = kind == END ? 0 : has_mark | (kind & MARK);
  }
  has_text_after = at < text.size();
  bytes = end_of_last_line(text.substr(0, at));
  count = line_ends_in(text.substr(0, bytes));
  marked = with_marks;
  before_mark = marked > 0 ? line_ends_in(text.substr(0, first_mark)) : count;
}

size_t end_of_last_row(std::string_view text, char delimiter) {
  size_t end = 0;
  for (size_t from = 0;;) {
    size_t quote = delimiter == 0 ? kAbsent : text.find('"', from);
    while (quote != kAbsent && !opens_cell(text, quote, delimiter)) quote = text.find('"', quote + 1);
    if (const size_t last = text.substr(from, quote - from).find_last_of("\r\n"); last != kAbsent)
      end = from + last + 1;
    while (quote != kAbsent && (quote = text.find('"', quote + 1)) != kAbsent && text.substr(quote).starts_with("\"\""))
      ++quote;
    if (quote == kAbsent) return end;
    from = quote + 1;
  }
}

void QuotedLines::add(std::string_view line) {
  if (line.find_first_not_of(' ') == kAbsent) return;
  ++count_;
  // A line of verse or of JSON often ends in its only comma.
  if (cells_ == 2 && line.back() == delimiter_) return;
  like_rows_ += std::ranges::count(line, delimiter_) + 1 == cells_ ? 1 : 0;
}

bool QuotedLines::are_rows() const {
  constexpr int64_t kFewestLines = 3, kFewestDelimiters = 100;
  return like_rows_ >= kFewestLines && like_rows_ * (cells_ - 1) >= kFewestDelimiters && 10 * like_rows_ >= 9 * count_;
}

FirstRow::FirstRow(std::string_view text, char delimiter, size_t cells, bool is_all) {
  QuotedLines inside(delimiter, cells);
  bool is_open = false;
  std::string_view rest = text;
  for (int64_t lines = 1; stray_quote.empty(); ++lines) {
    const size_t left = rest.size();
    const std::string_view line = take_line(rest);
    if (line.size() == left && !is_all) return;
    for (size_t at = delimiter == 0 ? kAbsent : line.find('"'); at != kAbsent; at = line.find('"', at + 1)) {
      if (!is_open) {
        is_open = opens_cell(line, at, delimiter);
      } else if (at + 2 < line.size() && line[at + 1] == delimiter && line[at + 2] == '"') {
        // One cell closes, and the next opens. Where every cell is quoted, this saves half of the searches.
        at += 2;
      } else if (at + 1 < line.size() && line[at + 1] == '"') {
        ++at;
      } else {
        is_open = false;
        if (lines > 1 && !closes_cell(line, at, delimiter)) stray_quote = "the next quote does not end a cell";
      }
    }
    bytes = is_open ? 0 : text.size() - rest.size();
    if (!is_open) break;
    if (lines > 1) inside.add(line);
    if (inside.are_rows()) stray_quote = "whole rows follow it";
    if (lines == kMostLinesInRow) stray_quote = "a cell of a stream cannot have so many lines";
    if (rest.empty() && is_all) stray_quote = "the input ends before it is closed";
  }
  if (stray_quote.empty()) return;
  take_line(rest = text);
  bytes = text.size() - rest.size();
}

}  // namespace lacuna::io
