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
constexpr std::string_view kHeaderRule = "a line near the top must name the columns";
constexpr std::string_view kHeaderAdvice = "a line near the top must name the columns, or else use {.header = false}";
constexpr int kMostTitleLines = 10;

bool is_blank(std::string_view line) { return line.find_first_not_of(' ') == std::string_view::npos; }

std::string lower_case(std::string text) {
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

/// Whichever the row that starts `text` uses most, or 0. A row of numbers may have one more comma, as decimal marks.
char likeliest_delimiter(std::string_view text, bool is_header) {
  std::array<size_t, 256> uses{};
  bool quoted = false;
  for (const char letter : text) {
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == '\n' || letter == '\r') break;
    ++uses[static_cast<unsigned char>(letter)];
  }
  char delimiter = ',';
  // A tie goes to the one that is least likely to be part of a cell.
  for (const char candidate : {';', '\t'}) {
    if (uses[candidate] > 0 && uses[candidate] + (is_header ? 0 : 1) >= uses[delimiter]) delimiter = candidate;
  }
  if (!is_header && uses['\t'] > 0) return '\t';
  return uses[delimiter] > 0 ? delimiter : '\0';
}

/// One of the first rows of a file, read with a delimiter of its own.
struct TopRow {
  bool has_column(const std::string& name) const {
    return std::ranges::any_of(cells, [&](const std::string& cell) { return is_one_of(cell, {name}); });
  }
  int64_t filled() const { return std::ssize(cells) - std::ranges::count(cells, ""); }

  char delimiter;
  std::vector<std::string> cells;
  int64_t line;
  size_t begin;
  size_t end;
};

/// If more text `may_follow`, a row whose quote is still open is not there yet.
std::optional<TopRow> top_row(const TextBlock& top, size_t begin, int64_t line, bool is_header,
                              bool may_follow = false) {
  for (std::string_view rest = std::string_view(top.text).substr(begin); !rest.empty(); ++line) {
    const std::string_view from_here = rest;
    // Without a header, a row of empty cells may be the first of the data.
    if (take_line(rest).find_first_not_of(is_header ? " ,;\t\"" : " ") == std::string_view::npos) continue;
    const char delimiter = likeliest_delimiter(from_here, is_header);
    if (may_follow && end_of_last_row(from_here, delimiter == 0 ? ',' : delimiter) == 0) break;
    const TextBlock block{top.path, std::string(from_here), line};
    CsvRows rows(block, delimiter == 0 ? ',' : delimiter);
    if (!rows.next()) break;
    begin = top.text.size() - from_here.size();
    return TopRow{delimiter, {rows.cells().begin(), rows.cells().end()}, rows.line(), begin, begin + rows.bytes_read()};
  }
  return std::nullopt;
}

/// A title stands over the header or, in a file without one, over the first row that has a delimiter.
bool ends_title(const TopRow& row, const std::optional<std::string>& anchor) {
  return anchor ? row.has_column(*anchor) : row.delimiter != 0;
}

/// The first lines of a source, up to the end of any title at least.
TextBlock peek_past_title(TextSource& source, const std::optional<std::string>& anchor, int most_title_lines) {
  for (TextBlock top;;) {
    const size_t seen = top.text.size();
    top = source.peek(0, seen);
    std::optional<TopRow> row = top_row(top, 0, top.first_line, anchor.has_value(), true);
    for (int lines = 0; row && !ends_title(*row, anchor) && lines < most_title_lines; ++lines)
      row = top_row(top, row->end, row->line + 1, anchor.has_value(), true);
    if (row || top.text.size() <= seen) return top;
  }
}

}  // namespace

CsvHead::CsvHead(TextSource& source, const std::optional<std::string>& anchor, bool may_have_title)
    : CsvHead(peek_past_title(source, anchor, may_have_title ? kMostTitleLines : 0), anchor) {
  source.skip(rows_begin);
}

CsvHead::CsvHead(const TextBlock& top, const std::optional<std::string>& anchor)
    : path(top.path), has_header(anchor.has_value()) {
  const std::optional<TopRow> first = top_row(top, 0, top.first_line, has_header);
  if (!first)
    throw Error(path + (has_header ? ": the file is empty; it needs a header line that names the columns"
                                   : ": the file is empty"));
  // A title is narrower than what it stands over. Without a header, it is a line of one cell over three or more.
  std::optional<TopRow> row = first;
  int64_t widest_title = 0;
  for (; row && !ends_title(*row, anchor) && title_lines < kMostTitleLines; ++title_lines) {
    widest_title = std::max(widest_title, row->filled());
    row = top_row(top, row->end, row->line + 1, has_header);
  }
  if (!row || !ends_title(*row, anchor) || (has_header ? row->filled() <= widest_title : row->cells.size() <= 2)) {
    row = first;
    title_lines = 0;
  }
  delimiter = row->delimiter == 0 ? ',' : row->delimiter;
  line = row->line;
  names = row->cells;
  rows_begin = has_header ? row->end : row->begin;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!has_header) names[i] = std::to_string(i + 1);
    if (names[i].empty()) continue;
    folded_positions.emplace(lower_case(names[i]), i);
    const auto [earlier, is_new] = positions.emplace(names[i], i);
    if (!is_new)
      fail(fmt::format("columns {} and {} are both named {} ({})", earlier->second + 1, i + 1, quote(names[i]),
                       kHeaderAdvice));
  }
}

size_t CsvHead::column(const std::string& name, bool has_options) const {
  if (const auto found = positions.find(name); found != positions.end()) return found->second;
  const size_t alike = has_header ? folded_positions.count(lower_case(name)) : 0;
  if (alike == 1) return folded_positions.find(lower_case(name))->second;
  if (alike > 1) fail(fmt::format("{} columns differ from {} in letter case alone", alike, quote(name)));
  if (!has_header)
    fail(fmt::format("there is no column {}; without a header, they are named 1 to {}", quote(name), names.size()));
  fail(fmt::format("there is no column {}; the header has {} ({}; cells are split at commas, tabs or semicolons)",
                   quote(name), quote_list(names), has_options ? kHeaderAdvice : kHeaderRule));
}

void CsvHead::fail(std::string_view problem) const { TextBlock{path}.fail(line, problem); }

void CsvRows::FreeParser::operator()(csv_parser* parser) const {
  csv_free(parser);
  delete parser;
}

CsvRows::CsvRows(const TextBlock& block, char delimiter, const CsvHead* head)
    : block_(block), delimiter_(delimiter), head_(head), rest_(block.text), next_line_(block.first_line) {
  if (head != nullptr) cells_.reserve(head->names.size());
}

bool CsvRows::next() {
  while (!rest_.empty()) {
    cells_.clear();
    row_line_ = next_line_;
    std::string_view after = rest_;
    const std::string_view line = take_line(after);
    if (line.find('"') == std::string_view::npos) {
      split_plain(line);
      rest_ = after;
      ++next_line_;
    } else {
      parse_quoted();
    }
    if (!std::ranges::all_of(cells_, &std::string_view::empty)) {
      if (first_gap == 0) first_gap = last_gap;
      last_gap = 0;
      check_row();
      return true;
    }
    empty_rows += is_blank(line) ? 0 : 1;
    if (last_gap == 0 && (!is_blank(line) || (head_ != nullptr && head_->names.size() == 1))) last_gap = row_line_;
  }
  return false;
}

void CsvRows::check_row() const {
  if (head_ == nullptr) return;
  if (cells_.size() != head_->names.size()) {
    block_.fail(row_line_,
                fmt::format("the row has {}, but the {} on line {} has {}; {}", counted(std::ssize(cells_), "cell"),
                            head_->has_header ? "header" : "row", head_->line, head_->names.size(),
                            cells_.size() > head_->names.size() ? "a cell that holds the delimiter needs quotes"
                                                                : "an empty cell still needs its delimiter"));
  }
  if (head_->has_header && cells_.size() > 1 && std::ranges::equal(cells_, head_->names))
    block_.fail(row_line_,
                "the header appears again; remove it from here or, if the file has none, use {.header = false}");
}

void CsvRows::add_cell(std::string_view text) {
  if (cells_.size() == kMostColumns)
    block_.fail(row_line_, fmt::format("more than the limit of {} columns", kMostColumns));
  cells_.push_back(trim(text));
}

/// Nearly all rows of a log have no quotes, and this is several times as fast as libcsv.
void CsvRows::split_plain(std::string_view line) {
  const __m128i delimiters = _mm_set1_epi8(delimiter_);
  size_t start = 0;
  const auto cut_at = [&](size_t end) { add_cell({line.data() + start, end - start}), start = end + 1; };
  size_t at = 0;
  for (; at + sizeof(__m128i) <= line.size(); at += sizeof(__m128i)) {
    const __m128i letters = _mm_loadu_si128(reinterpret_cast<const __m128i*>(line.data() + at));
    for (unsigned found = _mm_movemask_epi8(_mm_cmpeq_epi8(letters, delimiters)); found != 0; found &= found - 1)
      cut_at(at + std::countr_zero(found));
  }
  for (; at < line.size(); ++at) {
    if (line[at] == delimiter_) cut_at(at);
  }
  cut_at(line.size());
}

void CsvRows::parse_quoted() {
  if (!parser_) {
    parser_.reset(new csv_parser);
    csv_init(parser_.get(), kStrict);
    csv_set_delim(parser_.get(), delimiter_);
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
  const int64_t breaks = std::ranges::count(text, '\n');
  if (breaks > 0 && first_suspect_quote == 0 && cells_.size() > 1 &&
      std::ranges::count(text, delimiter_) >= breaks * (std::ssize(cells_) - 1))
    first_suspect_quote = row_line_;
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
