#include "io/text/csv.h"

#include <csv.h>
#include <emmintrin.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <bit>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr unsigned char kStrict = CSV_STRICT | CSV_STRICT_FINI;

bool is_blank(std::string_view line) { return line.find_first_not_of(' ') == std::string_view::npos; }

template <class Texts>
size_t bytes_in(const Texts& texts) {
  size_t bytes = 0;
  for (const auto& text : texts) bytes += text.size();
  return bytes;
}

}  // namespace

void CsvRows::FreeParser::operator()(csv_parser* parser) const {
  csv_free(parser);
  delete parser;
}

CsvRows::CsvRows(const TextBlock& block, std::string delimiter, const CsvHead* head)
    : block_(block), delimiter_(std::move(delimiter)), head_(head), rest_(block.text), next_line_(block.first_line) {
  if (head == nullptr) return;
  cells_.reserve(head->names.size());
  header_bytes_ = bytes_in(head->names);
}

bool CsvRows::next() {
  while (!rest_.empty()) {
    cells_.clear();
    row_line_ = next_line_;
    std::string_view after = from_row_ = rest_;
    const std::string_view line = take_line(after);
    if (delimiter_.size() > 1 || line.find('"') == std::string_view::npos) {
      delimiter_.size() > 1 || delimiter_[0] == ' ' ? split_by_text(line) : split_plain(line);
      rest_ = after;
      ++next_line_;
    } else {
      parse_quoted();
    }
    if (!std::ranges::all_of(cells_, &std::string_view::empty)) {
      if (!check_row()) continue;
      if (first_gap == 0) first_gap = last_gap;
      last_gap = 0;
      return true;
    }
    empty_rows += is_blank(line) ? 0 : 1;
    if (last_gap == 0 && (!is_blank(line) || (head_ != nullptr && head_->names.size() == 1))) last_gap = row_line_;
    skip_empty_lines();
  }
  return false;
}

bool CsvRows::next_well_formed() {
  for (;;) {
    try {
      return next();
    } catch (const Error&) {
      parser_.reset();
      take_line(rest_ = from_row_);
      next_line_ = row_line_ + 1;
    }
  }
}

/// Does for a run of empty rows what `next` has just done for one, in far less time.
void CsvRows::skip_empty_lines() {
  if (rest_.empty() || (rest_[0] > ' ' && rest_[0] != delimiter_[0])) return;
  const EmptyLines empty(rest_, delimiter_.size() == 1 ? delimiter_ + '\t' : "\t");
  if (last_gap == 0 && empty.marked > 0) last_gap = next_line_ + empty.before_mark;
  empty_rows += empty.marked;
  next_line_ += empty.count;
  rest_.remove_prefix(empty.bytes);
}

bool CsvRows::check_row() {
  if (head_ == nullptr) return true;
  if (head_->pads_rows && cells_.size() < head_->names.size()) cells_.resize(head_->names.size());
  if (cells_.size() != head_->names.size()) {
    block_.fail(
        row_line_,
        fmt::format(
            "the row has {}, but the {} on line {} has {}; {}", counted(std::ssize(cells_), "cell"),
            head_->has_header ? "header" : "row", head_->line, head_->names.size(),
            cells_.size() > head_->names.size()
                ? "a cell that holds the delimiter needs quotes"
                : "an empty cell still needs its delimiter; to take the last cells as empty, train with {.pad_rows}"));
  }
  const bool repeats_header = head_->has_header && cells_.size() > 1 &&
                              std::equal(cells_.begin() + 1, cells_.end(), head_->names.begin() + 1) &&
                              without_byte_order_mark(cells_[0]) == head_->names[0];
  if (!repeats_header && head_->has_header && cells_.size() > 1 && bytes_in(cells_) == header_bytes_ &&
      std::is_permutation(cells_.begin(), cells_.end(), head_->names.begin()))
    block_.fail(row_line_,
                "the header appears again, with its columns in another order; give the parts as separate files");
  repeated_headers += repeats_header ? 1 : 0;
  return !repeats_header;
}

void CsvRows::check_width() const {
  if (cells_.size() > kMostColumns)
    block_.fail(row_line_, fmt::format("more than the limit of {} columns", kMostColumns));
}

void CsvRows::add_cell(std::string_view text) {
  cells_.push_back(trim(text));
  check_width();
}

/// Nearly all rows of a log have no quotes, and this is several times as fast as libcsv.
void CsvRows::split_plain(std::string_view line) {
  constexpr size_t kAtOnce = 64;
  const __m128i delimiters = _mm_set1_epi8(delimiter_[0]), past_space = _mm_set1_epi8(' ' + 1);
  __m128i spaces = _mm_setzero_si128();
  std::array<char, kAtOnce> last{};
  size_t start = 0;
  for (size_t at = 0; at < line.size(); at += kAtOnce) {
    const char* piece = line.data() + at;
    if (line.size() - at < kAtOnce) {
      last.fill(delimiter_[0]);
      line.copy(last.data(), kAtOnce, at);
      piece = last.data();
    }
    uint64_t found = 0;
    for (size_t i = 0; i < kAtOnce; i += sizeof(__m128i)) {
      const __m128i letters = _mm_loadu_si128(reinterpret_cast<const __m128i*>(piece + i));
      const __m128i is_delimiter = _mm_cmpeq_epi8(letters, delimiters);
      found |= static_cast<uint64_t>(_mm_movemask_epi8(is_delimiter)) << i;
      // The same test as in `trim`.
      spaces = _mm_or_si128(spaces, _mm_andnot_si128(is_delimiter, _mm_cmplt_epi8(letters, past_space)));
    }
    if (piece == last.data()) found &= (uint64_t{1} << (line.size() - at)) - 1;
    for (; found != 0; found &= found - 1) {
      const size_t end = at + std::countr_zero(found);
      cells_.emplace_back(line.data() + start, end - start);
      start = end + 1;
    }
    check_width();
  }
  add_cell(line.substr(start));
  if (_mm_movemask_epi8(spaces) != 0) std::ranges::transform(cells_, cells_.begin(), trim);
}

void CsvRows::split_by_text(std::string_view line) {
  for (size_t start = 0; start <= line.size();) {
    const size_t end = std::min(line.size(), line.find(delimiter_, start));
    if (end > start || delimiter_ != " ") add_cell(line.substr(start, end - start));
    start = end + delimiter_.size();
  }
}

void CsvRows::parse_quoted() {
  if (!parser_) {
    parser_.reset(new csv_parser);
    csv_init(parser_.get(), kStrict);
    csv_set_delim(parser_.get(), delimiter_[0]);
    // libcsv grows a cell's buffer by this much at a time; its own 128 bytes would make a long cell quadratic.
    csv_set_blk_size(parser_.get(), block_.text.size() + 1);
  }
  std::string& text = unquoted_.emplace_front();
  cell_ends_.clear();
  size_t bytes = 0;
  for (row_ended_ = false; !row_ended_ && !rest_.empty(); ++next_line_) {
    const std::string_view before = rest_;
    take_line(rest_);
    const std::string_view line = before.substr(0, before.size() - rest_.size());
    // Room is made here because the callbacks, which C calls, must not throw.
    text.reserve(bytes += line.size());
    cell_ends_.reserve(std::min(std::bit_ceil(bytes), kMostColumns) + 1);
    feed_line(line);
  }
  if (!row_ended_ && csv_fini(parser_.get(), end_cell, end_row, this) != 0)
    fail_in_cell(row_line_, "a quote is never closed");
  for (size_t i = 0, begin = 0; i < cell_ends_.size(); begin = cell_ends_[i++])
    add_cell(std::string_view(text).substr(begin, cell_ends_[i] - begin));
  if (next_line_ > row_line_ + 1 && head_ != nullptr)
    check_quoted_lines(from_row_.substr(0, from_row_.size() - rest_.size()), text);
}

void CsvRows::check_quoted_lines(std::string_view row, std::string_view cells) {
  // So many lines in a cell are worth a note even where no delimiter tells a row from any other line.
  constexpr int64_t kManyLines = 1'000, kManyLoneCells = 10;
  const int64_t delimiters = std::ssize(head_->names) - 1;
  QuotedLines lines(delimiter_[0], head_->names.size());
  std::string_view rest = row;
  for (take_line(rest); !rest.empty();) {
    lines.add(take_line(rest));
    if (!rest.empty() && lines.are_rows())
      block_.fail(row_line_, fmt::format("a quote is left open, and takes the rows up to line {} into one cell; "
                                         "remove it, or close it",
                                         next_line_ - 1));
  }
  const int64_t inside = std::ranges::count(cells, delimiter_[0]);
  const bool is_suspect = delimiters == 0 ? lines.count() >= kManyLoneCells
                          : head_->pads_rows
                              ? inside >= lines.count()
                              : 2 * lines.like_rows() >= lines.count() && inside >= lines.like_rows() * delimiters;
  if (lines.count() == 0 || (!is_suspect && lines.count() < kManyLines)) return;
  if (suspect_rows.empty()) first_suspect_quote = row_line_;
  suspect_rows.push_back(row);
}

void CsvRows::feed_line(std::string_view line) {
  const auto feed = [&](std::string_view text) {
    return csv_parse(parser_.get(), text.data(), text.size(), end_cell, end_row, this);
  };
  for (size_t done = feed(line); done < line.size(); done += feed(line.substr(done))) {
    if (csv_error(parser_.get()) != CSV_EPARSE) fail_in_cell(next_line_, csv_strerror(csv_error(parser_.get())));
    if (parser_->quoted != 0) {
      fail_in_cell(
          next_line_,
          fmt::format(
              "text follows the quote that closes a cell of the row on line {}; inside quotes, write a quote twice",
              row_line_));
    }
    // Strict mode also stops at a quote inside an unquoted cell, as in 5" disk, which can only be text.
    csv_set_opts(parser_.get(), 0);
    done += feed(line.substr(done, 1));
    csv_set_opts(parser_.get(), kStrict);
  }
}

void CsvRows::fail_in_cell(int64_t line, std::string_view problem) const {
  const size_t column = cell_ends_.size();
  const bool is_named = head_ != nullptr && column < head_->names.size();
  block_.fail(
      line, fmt::format("column {}: {}", is_named ? quote(head_->names[column]) : std::to_string(column + 1), problem));
}

void CsvRows::end_cell(void* text, size_t size, void* rows) noexcept {
  CsvRows& self = *static_cast<CsvRows*>(rows);
  if (self.cell_ends_.size() > kMostColumns) return;
  self.unquoted_.front() += std::string_view(static_cast<const char*>(text), size);
  self.cell_ends_.push_back(self.unquoted_.front().size());
}

void CsvRows::end_row(int /*terminator*/, void* rows) noexcept { static_cast<CsvRows*>(rows)->row_ended_ = true; }

}  // namespace lacuna::io
