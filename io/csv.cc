#include "io/csv.h"

#include <csv.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <span>

#include "io/text.h"

namespace lacuna::io {
namespace {

constexpr size_t kReadBytes = 1 << 18;
constexpr unsigned char kStrict = CSV_STRICT | CSV_STRICT_FINI;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kHeaderAdvice = "the first line must name the columns, with no title above it";

bool is_line_end(char letter) { return letter == '\n' || letter == '\r'; }

bool is_blank(std::string_view line) { return line.find_first_not_of(" \r\n") == std::string_view::npos; }

}  // namespace

void CsvReader::FreeParser::operator()(csv_parser* parser) const {
  csv_free(parser);
  delete parser;
}

CsvReader::CsvReader(const std::string& path, CsvLimits limits)
    : file_(path), limits_(limits), parser_(new csv_parser) {
  csv_init(parser_.get(), kStrict);
  // libcsv grows a cell's buffer by this much at a time; its own 128 bytes would make a long cell quadratic.
  csv_set_blk_size(parser_.get(), 4 * kReadBytes);
  fill_buffer();
  if (buffer_.starts_with(kByteOrderMark)) position_ = kByteOrderMark.size();
  choose_delimiter();
  if (!read_row_with_text()) file_.fail("the file is empty; it needs a header line that names the columns");
  header_line_ = row_line_;
  for (size_t i = 0; i < cell_ends_.size(); ++i) header_.emplace_back(cell(i));
  index_header();
  empty_rows_ = 0;
  line_after_row_ = line_;
}

size_t CsvReader::column(const std::string& name) const {
  if (const auto found = positions_.find(name); found != positions_.end()) return found->second;
  const auto is_alike = [&](const std::string& other) { return !name.empty() && is_one_of(other, {name}); };
  const int64_t alike = std::ranges::count_if(header_, is_alike);
  if (alike == 1) return std::ranges::find_if(header_, is_alike) - header_.begin();
  if (alike > 1) fail(header_line_, fmt::format("{} columns differ from {} in letter case alone", alike, quote(name)));
  fail(header_line_,
       fmt::format("there is no column {}; the header has {} ({}; cells are split at commas, tabs or semicolons)",
                   quote(name), quote_list(header_), kHeaderAdvice));
}

bool CsvReader::next() {
  const int64_t empty_before = empty_rows_;
  if (!read_row_with_text()) return false;
  const bool follows_gap = header_.size() == 1 ? row_line_ > line_after_row_ : empty_rows_ > empty_before;
  if (follows_gap && first_gap_ == 0) first_gap_ = line_after_row_;
  line_after_row_ = line_;
  if (const int64_t breaks = std::ranges::count(cells_, '\n');
      breaks > 0 && first_suspect_quote_ == 0 && header_.size() > 1) {
    if (std::ranges::count(cells_, delimiter_) >= breaks * (std::ssize(header_) - 1)) first_suspect_quote_ = row_line_;
  }
  if (cell_ends_.size() != header_.size()) {
    fail(row_line_, fmt::format("the row has {}, but the header on line {} has {}; {}",
                                counted(cell_ends_.size(), "cell"), header_line_, header_.size(),
                                cell_ends_.size() > header_.size() ? "a cell that holds the delimiter needs quotes"
                                                                   : "an empty cell still needs its delimiter"));
  }
  size_t same = 0;
  while (same < header_.size() && cell(same) == header_[same]) ++same;
  if (same == header_.size() && same > 1) fail(row_line_, "the header appears again; remove it from here");
  return true;
}

std::string_view CsvReader::cell(size_t column) const {
  const size_t begin = column == 0 ? 0 : cell_ends_[column - 1];
  return std::string_view(cells_).substr(begin, cell_ends_[column] - begin);
}

/// Drops what has been parsed and appends more of the file. False at its end.
bool CsvReader::fill_buffer() {
  buffer_.erase(0, position_);
  position_ = 0;
  const size_t kept = buffer_.size();
  buffer_.resize(kept + kReadBytes);
  buffer_.resize(kept + file_.read(std::as_writable_bytes(std::span(buffer_).subspan(kept))));
  if (const size_t zero = buffer_.find('\0', kept); zero != std::string::npos) {
    fail(line_ + std::count(buffer_.data(), buffer_.data() + zero, '\n'),
         "a zero byte, so this is not plain text; if it is UTF-16, gzip or a spreadsheet, save or unpack it as UTF-8 "
         "CSV");
  }
  return buffer_.size() > kept;
}

/// The next line with its ending, or as much of it as shows that it is too long. Empty at the end of the file.
std::string_view CsvReader::peek_line() {
  size_t length = 0;
  do {
    const std::string_view rest = std::string_view(buffer_).substr(position_);
    length = std::find_if(rest.begin() + length, rest.end(), is_line_end) - rest.begin();
    if (length < rest.size()) return rest.substr(0, length + 1);
  } while (length <= limits_.row_bytes && fill_buffer());
  return std::string_view(buffer_).substr(position_);
}

void CsvReader::choose_delimiter() {
  std::string_view line = peek_line();
  for (; !line.empty() && line.size() <= limits_.row_bytes && is_blank(line); line = peek_line()) parse_piece(line);
  // A quoted name may hold a line break, so the header is followed as far as the buffer goes.
  std::array<size_t, 256> uses{};
  bool quoted = false;
  for (const char letter : std::string_view(buffer_).substr(position_)) {
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (is_line_end(letter)) break;
    ++uses[static_cast<unsigned char>(letter)];
  }
  // A tie goes to the one that is least likely to be part of a name.
  for (const char candidate : {';', '\t'}) {
    if (uses[candidate] > 0 && uses[candidate] >= uses[delimiter_]) delimiter_ = candidate;
  }
  csv_set_delim(parser_.get(), delimiter_);
}

/// Parses the buffer's next bytes, which reach no further than the end of a line.
void CsvReader::parse_piece(std::string_view piece) {
  const auto feed = [&](std::string_view text) {
    return csv_parse(parser_.get(), text.data(), text.size(), end_cell, end_row, this);
  };
  for (size_t done = feed(piece); done < piece.size(); done += feed(piece.substr(done))) {
    if (csv_error(parser_.get()) != CSV_EPARSE) fail_in_cell(line_, csv_strerror(csv_error(parser_.get())));
    if (parser_->quoted != 0) {
      fail_in_cell(line_, fmt::format("text follows the quote that closes a cell of the row on line {}; inside quotes, "
                                      "write a quote twice",
                                      row_line_));
    }
    // Strict mode also stops at a quote inside an unquoted cell, as in 5" disk, which can only be text.
    csv_set_opts(parser_.get(), 0);
    done += feed(piece.substr(done, 1));
    csv_set_opts(parser_.get(), kStrict);
  }
  position_ += piece.size();
  const bool ends_crlf = after_carriage_return_ && piece == "\n";
  if (is_line_end(piece.back()) && !ends_crlf) ++line_;
  after_carriage_return_ = piece.back() == '\r';
}

bool CsvReader::read_row() {
  cells_.clear();
  cell_ends_.clear();
  row_ended_ = false;
  size_t row_bytes = 0;
  while (!row_ended_) {
    const std::string_view line = peek_line();
    if (line.empty()) {
      if (csv_fini(parser_.get(), end_cell, end_row, this) != 0) fail_in_cell(row_line_, "a quote is never closed");
      break;
    }
    if (row_bytes == 0) row_line_ = line_;
    if (row_bytes + line.size() - (is_line_end(line.back()) ? 1 : 0) > limits_.row_bytes) {
      fail(row_line_, fmt::format("the row is longer than the limit of {} bytes{}", limits_.row_bytes,
                                  row_bytes > 0 ? "; is a quote left open?" : ""));
    }
    // Room is made here because the callbacks, which C calls, must not throw.
    cells_.reserve(row_bytes + line.size());
    cell_ends_.reserve(limits_.columns + 1);
    parse_piece(line);
    if (row_bytes > 0 || !is_blank(line)) row_bytes += line.size();
  }
  if (cell_ends_.size() > limits_.columns)
    fail(row_line_, fmt::format("more than the limit of {} columns", limits_.columns));
  return row_ended_;
}

bool CsvReader::read_row_with_text() {
  while (read_row()) {
    if (!cells_.empty()) return true;
    ++empty_rows_;
  }
  return false;
}

void CsvReader::index_header() {
  for (size_t i = 0; i < header_.size(); ++i) {
    if (header_[i].empty()) continue;
    const auto [first, is_new] = positions_.emplace(header_[i], i);
    if (is_new) continue;
    fail(header_line_, fmt::format("columns {} and {} are both named {} ({})", first->second + 1, i + 1,
                                   quote(header_[i]), kHeaderAdvice));
  }
}

void CsvReader::fail(int64_t line, std::string_view problem) const {
  throw Error(fmt::format("{}:{}: {}", path(), line, problem));
}

void CsvReader::fail_in_cell(int64_t line, std::string_view problem) const {
  const size_t column = cell_ends_.size();
  fail(line, fmt::format("column {}: {}", column < header_.size() ? quote(header_[column]) : std::to_string(column + 1),
                         problem));
}

void CsvReader::end_cell(void* text, size_t size, void* reader) noexcept {
  CsvReader& self = *static_cast<CsvReader*>(reader);
  if (self.cell_ends_.size() > self.limits_.columns) return;
  self.cells_ += trim({static_cast<const char*>(text), size});
  self.cell_ends_.push_back(self.cells_.size());
}

void CsvReader::end_row(int /*terminator*/, void* reader) noexcept {
  static_cast<CsvReader*>(reader)->row_ended_ = true;
}

}  // namespace lacuna::io
