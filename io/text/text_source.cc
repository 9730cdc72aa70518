#include "io/text/text_source.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

namespace lacuna::io {
namespace {

/// A block, and its cells, stay in a core's cache.
constexpr size_t kBlockBytes = 256 << 10;
constexpr size_t kPeekBytes = 4 << 20;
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

/// Just past the last line end that is not inside quotes, or 0.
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

}  // namespace

void TextBlock::fail(int64_t line, std::string_view problem) const {
  throw Error(fmt::format("{}:{}: {}", path, line, problem));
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

void TextSource::Close::operator()(gzFile_s* file) const { gzclose(file); }

TextSource::TextSource(const std::string& path, size_t row_bytes)
    : file_(gzopen(path.c_str(), "rbe")), row_bytes_(row_bytes), buffer_{path} {
  if (!file_) throw Error(fmt::format("{}: cannot open: {}", path, std::generic_category().message(errno)));
  gzbuffer(file_.get(), kBlockBytes / 4);
  read_more(kBlockBytes);
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (buffer_.text.starts_with(kByteOrderMark)) position_ = kByteOrderMark.size();
}

bool TextSource::read_more(size_t bytes) {
  std::string& text = buffer_.text;
  text.erase(0, std::exchange(position_, 0));
  const size_t kept = text.size();
  text.resize(kept + bytes);
  const int count = gzread(file_.get(), text.data() + kept, static_cast<unsigned>(bytes));
  int status = Z_OK;
  const char* const message = gzerror(file_.get(), &status);

  if (status == Z_BUF_ERROR) throw Error(buffer_.path + ": the gzip file is truncated");
  // zlib's message starts with the path.
  if (count < 0)
    throw Error(fmt::format("{} ({})", message, status == Z_ERRNO ? "cannot read" : "the gzip file is damaged"));
  text.resize(kept + count);
  if (const size_t zero = text.find('\0', kept); zero != kAbsent) {
    buffer_.fail(buffer_.first_line + line_ends_in(std::string_view(text).substr(0, zero)),
                 "a zero byte, so this is not plain text; if it is UTF-16, zip or a spreadsheet, save or unpack it as "
                 "UTF-8 CSV");
  }
  return count > 0;
}

size_t TextSource::whole_rows(size_t bytes, char delimiter) {
  for (bytes = std::min(bytes, row_bytes_ + 1);; bytes = std::min(2 * bytes, row_bytes_ + 1)) {
    // One byte more shows whether a CR is half of a CRLF.
    while (buffer_.text.size() - position_ <= bytes && read_more(bytes)) {
    }
    const std::string_view text = std::string_view(buffer_.text).substr(position_);
    if (text.size() <= std::min(bytes, row_bytes_)) return text.size();
    if (const size_t end = end_of_last_row(text.substr(0, bytes), delimiter); end > 0)
      return end + (text.substr(end - 1).starts_with("\r\n") ? 1 : 0);
    if (bytes <= row_bytes_) continue;
    buffer_.fail(buffer_.first_line,
                 fmt::format("the row is longer than the limit of {} bytes{}", row_bytes_,
                             end_of_last_row(text.substr(0, bytes), 0) > 0 ? "; is a quote left open?" : ""));
  }
}

TextBlock TextSource::peek(char delimiter) {
  const size_t length = whole_rows(kPeekBytes, delimiter);
  return {buffer_.path, buffer_.text.substr(position_, length), buffer_.first_line};
}

void TextSource::skip(size_t bytes) {
  buffer_.first_line += line_ends_in(std::string_view(buffer_.text).substr(position_, bytes));
  position_ += bytes;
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
