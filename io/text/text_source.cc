#include "io/text/text_source.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <span>
#include <utility>

namespace lacuna::io {
namespace {

/// A block, and its cells, stay in a core's cache.
constexpr size_t kBlockBytes = 256 << 10;
constexpr size_t kPeekBytes = 4 << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr size_t kAbsent = std::string_view::npos;

int64_t line_ends_in(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find('\n'); at != kAbsent; at = text.find('\n', at + 1)) ++count;
  for (size_t at = text.find('\r'); at != kAbsent; at = text.find('\r', at + 1))
    count += text.substr(at).starts_with("\r\n") ? 0 : 1;
  return count;
}

/// As libcsv has it, a quote opens a cell only at the cell's start.
bool opens_cell(std::string_view text, size_t quote, char delimiter) {
  while (quote > 0 && text[quote - 1] != delimiter && (text[quote - 1] == ' ' || text[quote - 1] == '\t')) --quote;
  return quote == 0 || text[quote - 1] == delimiter || text[quote - 1] == '\n' || text[quote - 1] == '\r';
}

}  // namespace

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

std::string TextBlock::place(int64_t line) const {
  return fmt::format("{}{}{}", path, is_table ? ", row " : ":", line);
}

void TextBlock::fail(int64_t line, std::string_view problem) const {
  throw Error(fmt::format("{}: {}", place(line), problem));
}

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

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

TextSource::TextSource(const std::string& path, size_t row_bytes, Pace pace, ByteRange range,
                       const std::atomic<bool>* stop)
    : bytes_(path, range, stop), row_bytes_(row_bytes), pace_(pace), buffer_{path} {
  if (range.begin > 0) return;
  while (kByteOrderMark.starts_with(buffer_.text) && read_more(kBlockBytes)) {
  }
  position_ = buffer_.text.size() - without_byte_order_mark(buffer_.text).size();
}

bool TextSource::read_more(size_t bytes) {
  if (bytes_.is_at_end()) return false;
  std::string& text = buffer_.text;
  text.erase(0, std::exchange(position_, 0));
  const size_t kept = text.size();
  text.resize(kept + bytes);
  size_t end = kept;
  do {
    end += bytes_.read_some(std::span(text).subspan(end));
  } while (end < text.size() && !bytes_.is_at_end() && (pace_ == Pace::WAIT_FOR_BLOCKS || bytes_.is_ready()));
  text.resize(end);
  if (end > 0 && std::exchange(awaits_line_feed_, false) && text[0] == '\n') position_ = 1;
  if (const size_t zero = text.find('\0', kept); zero != kAbsent) {
    buffer_.fail(
        buffer_.first_line + line_ends_in(std::string_view(text).substr(0, zero)),
        "a zero byte, so this is not plain text; if it is UTF-16, 7z, rar or a spreadsheet, save or unpack it as "
        "UTF-8 CSV");
  }
  return !bytes_.is_at_end();
}

size_t TextSource::whole_rows(size_t bytes, char delimiter, size_t seen) {
  const auto has_enough = [&] {
    // One byte more shows whether a CR is half of a CRLF.
    return unread().size() > bytes ||
           (pace_ == Pace::AS_ROWS_ARRIVE && !bytes_.is_ready() && end_of_last_row(unread(), delimiter) > seen);
  };
  for (bytes = std::min(bytes, row_bytes_ + 1);; bytes = std::min(2 * bytes, row_bytes_ + 1)) {
    while (!has_enough() && read_more(bytes)) {
    }
    const std::string_view text = unread();
    if (bytes_.is_at_end() && text.size() <= std::min(bytes, row_bytes_)) return text.size();
    if (const size_t end = end_of_last_row(text.substr(0, bytes), delimiter); end > 0)
      return end + (text.substr(end - 1).starts_with("\r\n") ? 1 : 0);
    if (bytes <= row_bytes_) continue;
    buffer_.fail(buffer_.first_line,
                 fmt::format("the row is longer than the limit of {} bytes{}", row_bytes_,
                             end_of_last_row(text.substr(0, bytes), 0) > 0 ? "; is a quote left open?" : ""));
  }
}

TextBlock TextSource::peek(char delimiter, size_t seen) {
  while (peeked_lines_ > 0 && unread().size() <= kPeekBytes && line_ends_in(unread()) <= peeked_lines_ &&
         read_more(kBlockBytes)) {
  }
  size_t length = whole_rows(kPeekBytes, delimiter, seen);
  std::string_view rest = unread().substr(0, length);
  for (int64_t line = 0; line < peeked_lines_; ++line) take_line(rest);
  const size_t cut = end_of_last_row(unread().substr(0, length - rest.size()), delimiter);
  if (cut > 0 && !rest.empty()) length = cut;
  return {buffer_.path, buffer_.text.substr(position_, length), buffer_.first_line};
}

void TextSource::skip(size_t bytes) {
  buffer_.first_line += line_ends_in(std::string_view(buffer_.text).substr(position_, bytes));
  position_ += bytes;
  if (bytes > 0) awaits_line_feed_ = unread().empty() && buffer_.text.back() == '\r';
}

bool TextSource::would_wait(char delimiter) {
  if (pace_ == Pace::WAIT_FOR_BLOCKS) return false;
  while (unread().size() < kBlockBytes && bytes_.is_ready() && read_more(kBlockBytes)) {
  }
  return !bytes_.is_ready() && end_of_last_row(unread(), delimiter) == 0;
}

bool TextSource::next(char delimiter, TextBlock& block, size_t columns) {
  constexpr size_t kBytesForEachColumn = 32;
  const size_t length = whole_rows(std::max(kBlockBytes, kBytesForEachColumn * columns), delimiter);
  block.path = buffer_.path;
  block.text.assign(buffer_.text, position_, length);
  block.first_line = buffer_.first_line;
  skip(length);
  return length > 0;
}

}  // namespace lacuna::io
