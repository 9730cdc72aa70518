#include "io/text/text_source.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/io/interrupt.h>

#include <algorithm>
#include <span>
#include <utility>

namespace lacuna::io {
namespace {

/// A block, and its cells, stay in a core's cache.
constexpr size_t kBlockBytes = 256 << 10;
constexpr size_t kPeekBytes = 4 << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

std::string TextBlock::place(int64_t line) const {
  return fmt::format("{}{}{}", path, is_table ? ", row " : ":", line);
}

void TextBlock::fail(int64_t line, std::string_view problem) const {
  throw Error(fmt::format("{}: {}", place(line), problem));
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

TextSource::TextSource(const std::string& path, size_t row_bytes, Pace pace, ByteRange range,
                       const std::atomic<bool>* stop)
    : bytes_(path, range, stop),
      row_bytes_(row_bytes),
      pace_(pace),
      buffer_{.path = path, .skips_bad_rows = stop != nullptr} {
  if (range.begin > 0) return;
  while (kByteOrderMark.starts_with(buffer_.text) && read_more(kBlockBytes)) {
  }
  position_ = buffer_.text.size() - without_byte_order_mark(buffer_.text).size();
}

bool TextSource::read_more(size_t bytes) {
  if (is_at_end()) return false;
  std::string& text = buffer_.text;
  text.erase(0, std::exchange(position_, 0));
  const size_t kept = text.size();
  text.resize(kept + (pace_ == Pace::WAIT_FOR_BLOCKS ? bytes : std::min(bytes, kBlockBytes)));
  size_t end = kept;
  try {
    do {
      end += bytes_.read_some(std::span(text).subspan(end));
    } while (end < text.size() && !is_at_end() && (pace_ == Pace::WAIT_FOR_BLOCKS || is_ready()));
  } catch (const Error&) {
    if (!buffer_.skips_bad_rows) throw;
    failure_ = std::current_exception();
    end = end_of_last_line(std::string_view(text).substr(0, end));
  }
  text.resize(end);
  if (end > 0 && std::exchange(awaits_line_feed_, false) && text[0] == '\n') position_ = 1;
  if (buffer_.skips_bad_rows && lines_read() > 0) return !is_at_end();
  if (const size_t zero = text.find('\0', kept); zero != std::string::npos) {
    const int64_t line = buffer_.first_line + line_ends_in(std::string_view(text).substr(0, zero));
    if (line == 1 || !buffer_.skips_bad_rows)
      buffer_.fail(line,
                   "a zero byte, so this is not plain text; if it is UTF-16, 7z, rar or a spreadsheet, save or unpack "
                   "it as UTF-8 CSV");
  }
  return !is_at_end();
}

size_t TextSource::end_of_rows(size_t bytes, char delimiter) {
  const std::string_view text = unread().substr(0, bytes);
  if (delimiter == 0) return end_of_last_line(text);
  if (!buffer_.skips_bad_rows) return end_of_last_row(text, delimiter);
  const bool is_all = is_at_end() && text.size() == unread().size();
  int64_t line = buffer_.first_line;
  for (size_t end = 0, counted = 0;;) {
    const size_t quote = text.find('"', end);
    end += end_of_last_line(text.substr(end, quote - end));
    if (quote == std::string_view::npos) return end;
    const FirstRow row(text.substr(end), delimiter, cells_, is_all);
    if (row.bytes == 0) return end;
    if (!row.stray_quote.empty()) {
      line += line_ends_in(text.substr(counted, end - counted));
      counted = end;
      bad_rows_.push_back(
          {line, fmt::format("{}: a quote is left open, and {}", buffer_.place(line), row.stray_quote)});
      std::string_view rest = text.substr(end);
      std::fill_n(buffer_.text.data() + position_ + end, take_line(rest).size(), ' ');
    }
    end += row.bytes;
  }
}

void TextSource::drop_first_line() {
  for (bool has_ended = false; !has_ended && !unread().empty();) {
    std::string_view rest = unread();
    const size_t length = take_line(rest).size();
    has_ended = length < unread().size() || is_at_end();
    position_ += length - 1;
    buffer_.text[position_] = ' ';
    if (!has_ended) read_more(kBlockBytes);
  }
}

size_t TextSource::whole_rows(size_t bytes, char delimiter, size_t seen) {
  const size_t fewest = std::min(bytes, row_bytes_ + 1);
  size_t searched = 0;
  const auto has_enough = [&] {
    // One byte more shows whether a CR is half of a CRLF.
    if (unread().size() > bytes) return true;
    // Only a new line end can end a row. A long line would otherwise be searched again for each of its pieces.
    return pace_ == Pace::AS_ROWS_ARRIVE && !is_ready() &&
           end_of_last_line(unread().substr(std::exchange(searched, unread().size()))) > 0 &&
           end_of_rows(bytes, delimiter) > seen;
  };
  for (bytes = fewest;;) {
    while (!has_enough() && read_more(bytes)) {
    }
    const std::string_view text = unread();
    if (text.empty() && failure_) std::rethrow_exception(failure_);
    const size_t end = end_of_rows(bytes, delimiter);
    if (is_at_end() && text.size() <= std::min(bytes, row_bytes_)) return text.size();
    if (end > 0) return end + (text.substr(end - 1).starts_with("\r\n") ? 1 : 0);
    searched = 0;
    if (bytes <= row_bytes_) {
      bytes = std::min(2 * bytes, row_bytes_ + 1);
      continue;
    }
    const std::string message =
        fmt::format("{}: the row is longer than the limit of {} bytes{}", buffer_.place(buffer_.first_line), row_bytes_,
                    end_of_last_line(text.substr(0, bytes)) > 0 ? "; is a quote left open?" : "");
    if (!buffer_.skips_bad_rows) throw Error(message);
    bad_rows_.push_back({buffer_.first_line, message});
    drop_first_line();
    bytes = fewest;
  }
}

TextBlock TextSource::peek(char delimiter, size_t seen) {
  // A piece at a time, so that a slow pipe does not have its first lines counted over and over.
  for (int64_t lines = 0, counted = 0; peeked_lines_ > 0 && unread().size() <= kPeekBytes;) {
    const std::string_view text = unread().substr(0, unread().size() - (unread().ends_with('\r') ? 1 : 0));
    lines += line_ends_in(text.substr(std::exchange(counted, std::ssize(text))));
    if (lines > peeked_lines_ || !read_more(kBlockBytes)) break;
  }
  size_t length = whole_rows(kPeekBytes, delimiter, seen);
  // A quote that is still open in the last of those lines may yet prove to be a stray one.
  while (length > seen && line_ends_in(unread().substr(0, peeked_lines_ > 0 ? length : 0)) < peeked_lines_)
    length = whole_rows(kPeekBytes, delimiter, seen = length);
  std::string_view rest = unread().substr(0, length);
  for (int64_t line = 0; line < peeked_lines_; ++line) take_line(rest);
  const size_t cut = end_of_last_row(unread().substr(0, length - rest.size()), delimiter);
  if (cut > 0 && !rest.empty()) length = cut;
  return {.path = buffer_.path,
          .text = buffer_.text.substr(position_, length),
          .first_line = buffer_.first_line,
          .skips_bad_rows = buffer_.skips_bad_rows};
}

int64_t TextSource::skip_empty_lines(std::string_view marks) {
  for (int64_t marked = 0;; read_more(kBlockBytes)) {
    InterruptCheck::run();
    const EmptyLines empty(unread(), marks);
    marked += empty.marked;
    skip(empty.bytes);
    if (empty.has_text_after || is_at_end() || unread().size() > kBlockBytes) return marked;
  }
}

void TextSource::skip(size_t bytes) {
  buffer_.first_line += line_ends_in(std::string_view(buffer_.text).substr(position_, bytes));
  position_ += bytes;
  if (bytes > 0) awaits_line_feed_ = unread().empty() && buffer_.text.back() == '\r';
}

bool TextSource::would_wait(char delimiter) {
  if (pace_ == Pace::WAIT_FOR_BLOCKS) return false;
  while (unread().size() < kBlockBytes && is_ready() && read_more(kBlockBytes)) {
  }
  return !is_ready() && end_of_rows(unread().size(), delimiter) == 0;
}

bool TextSource::next(char delimiter, TextBlock& block, size_t columns) {
  constexpr size_t kBytesForEachColumn = 32;
  const size_t length = whole_rows(std::max(kBlockBytes, kBytesForEachColumn * columns), delimiter);
  block.path = buffer_.path;
  block.text.assign(buffer_.text, position_, length);
  block.first_line = buffer_.first_line;
  skip(length);
  block.bad_rows.clear();
  // The last line may have no line end.
  const int64_t end_line = buffer_.first_line + (is_at_end() && unread().empty() ? 1 : 0);
  for (; !bad_rows_.empty() && bad_rows_.front().line < end_line; bad_rows_.pop_front())
    block.bad_rows.push_back(std::move(bad_rows_.front()));
  return length > 0;
}

void for_each_line(const std::string& path, const std::function<void(std::string_view text, int64_t line)>& use) {
  TextSource source(path);
  for (TextBlock block; source.next('\0', block);) {
    InterruptCheck::run();
    int64_t line = block.first_line;
    for (std::string_view rest = block.text; !rest.empty();) use(take_line(rest), line++);
  }
}

}  // namespace lacuna::io
