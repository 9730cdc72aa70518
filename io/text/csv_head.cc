#include "io/text/csv_head.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>

#include "io/text/csv.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr std::string_view kHeaderRule = "a line near the top must name the columns";
constexpr std::string_view kHeaderAdvice = "a line near the top must name the columns, or else use {.header = false}";
constexpr std::string_view kDelimiterAdvice = "; no delimiter was found, so name it with {.delimiter}";
constexpr int kMostTitleLines = 10;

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

/// What a line above the first row may hold besides spaces, and still count as blank. Without a header, a row of empty
/// cells may be the first of the data.
std::string_view filler_of(const CsvHints& hints) { return hints.anchor ? ",;\t\"" : ""; }

bool has_name(const std::vector<std::string>& cells, const std::string& name) {
  return std::ranges::any_of(cells, [&](const std::string& cell) { return is_one_of(cell, {name}); });
}

/// One of the first rows of a file, read with a delimiter of its own.
struct TopRow {
  int64_t filled() const { return std::ssize(cells) - std::ranges::count(cells, ""); }
  /// How many columns it would head. The first may be an index, which has no name.
  int64_t headed() const { return filled() + (cells[0].empty() ? 1 : 0); }

  std::string delimiter;
  std::vector<std::string> cells;
  int64_t line;
  size_t begin;
  size_t end;
  int64_t title_lines = 0;
};

/// Reads the top of a file with one delimiter. If `delimiter` is empty, each row gets its likeliest delimiter.
struct TopReader {
  /// If more text `may_follow`, a row whose quote is still open is not there yet.
  std::optional<TopRow> row_at(size_t begin, int64_t line, bool may_follow = false) const {
    const EmptyLines empty(std::string_view(top.text).substr(begin), filler_of(hints));
    if (!empty.has_text_after) return std::nullopt;
    begin += empty.bytes;
    const std::string_view from_here = std::string_view(top.text).substr(begin);
    const char likeliest = likeliest_delimiter(from_here, hints.anchor.has_value());
    const std::string own = !delimiter.empty() ? delimiter : std::string(1, likeliest == 0 ? ',' : likeliest);
    if (may_follow && end_of_last_row(from_here, own.size() == 1 ? own[0] : '\0') == 0) return std::nullopt;
    const TextBlock block{top.path, std::string(from_here), line + empty.count};
    CsvRows rows(block, own);
    if (!rows.next()) return std::nullopt;
    return TopRow{own, {rows.cells().begin(), rows.cells().end()}, rows.line(), begin, begin + rows.bytes_read()};
  }

  bool is_header(const TopRow& row) const { return has_name(row.cells, *hints.anchor) && row.filled() >= fewest_names; }

  /// A title stands over the header or, in a file without one, over the first row that has a delimiter.
  bool ends_title(const TopRow& row) const {
    if (hints.knows_name()) return is_header(row);
    // A spreadsheet pads a title with empty cells. Without a header, such a line is a row.
    return hints.anchor ? row.headed() > 1 : row.cells.size() > 1;
  }

  bool has_passed_any_title() const try {
    // Without a header, only a line over rows of three cells or more is taken for a title.
    const int most_lines = hints.columns == 0 || hints.columns > 2 ? kMostTitleLines : 0;
    std::optional<TopRow> row = row_at(0, top.first_line, true);
    for (int lines = 0; row && !ends_title(*row) && lines < most_lines; ++lines)
      row = row_at(row->end, row->line + 1, true);
    return row.has_value();
  } catch (const Error&) {
    // More text would not mend it.
    return true;
  }

  /// The header or, in a file without one, the first row.
  TopRow first_row() const {
    const std::optional<TopRow> first = row_at(0, top.first_line);
    if (!first)
      throw Error(top.path + (hints.anchor ? ": the file is empty; it needs a header line that names the columns"
                                           : ": the file is empty"));
    // A line of one cell is then a short row, and a later row shows the delimiter.
    if (hints.pads_rows && !hints.anchor) {
      TopRow padded = *first;
      std::optional<TopRow> wider = first;
      for (int lines = 0; wider && !ends_title(*wider) && lines < kMostTitleLines; ++lines)
        wider = row_at(wider->end, wider->line + 1);
      if (wider) padded.delimiter = wider->delimiter;
      return padded;
    }
    // A title has one cell, or fewer than the header. Without a header, it is a line of one cell over three or more.
    std::optional<TopRow> row = first;
    int64_t title_lines = 0, widest_title = 0;
    for (; row && !ends_title(*row) && title_lines < kMostTitleLines; ++title_lines) {
      widest_title = std::max(widest_title, row->filled());
      row = row_at(row->end, row->line + 1);
    }
    if (!row || !ends_title(*row)) return *first;
    if (hints.knows_name() ? widest_title > 1 && row->headed() <= widest_title : row->cells.size() <= 2) return *first;
    row->title_lines = title_lines;
    return *row;
  }

  /// The fewest and the most cells among `count` rows, from `first` on.
  std::pair<int64_t, int64_t> widths(const TopRow& first, int64_t count) const {
    const TextBlock block{top.path, top.text.substr(first.begin), first.line};
    std::pair range(std::ssize(first.cells), std::ssize(first.cells));
    try {
      for (CsvRows rows(block, first.delimiter); count-- > 0 && rows.next();)
        range = std::minmax({range.first, range.second, std::ssize(rows.cells())});
    } catch (const Error&) {
      // The text may end inside quotes. If the error is real, reading the rows will meet it again.
    }
    return range;
  }

  /// The first row, if the delimiter gives the header its anchor or, without a header, gives the rows one width.
  std::optional<TopRow> fitting_row() const try {
    constexpr int64_t kRowsCompared = 100;
    const TopRow row = first_row();
    const int64_t width = std::ssize(row.cells);
    const bool is_guessed_space = delimiter == " " && hints.delimiter != " ";
    if (is_guessed_space && likeliest_delimiter(std::string_view(top.text).substr(row.begin), true) != 0)
      return std::nullopt;
    bool fits = (hints.pads_rows && !hints.anchor ? widths(row, kRowsCompared).second : width) > 1;
    if (hints.knows_name()) {
      fits = is_header(row) && (fits || delimiter.empty() || delimiter == hints.delimiter);
    } else if (hints.columns > 0) {
      // A file to predict on may lack the labels.
      fits = fits && width <= hints.columns && (hints.pads_rows || width + hints.labels >= hints.columns);
    } else if (!hints.pads_rows) {
      fits = fits && widths(row, kRowsCompared) == std::pair(width, width);
    }
    return fits ? std::optional(row) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }

  const TextBlock& top;
  const CsvHints& hints;
  std::string delimiter;
  int64_t fewest_names = 0;
};

/// The delimiters to try, in order. An empty one stands for a comma, a semicolon or a tab.
std::vector<std::string> delimiters_to_try(const TextBlock& top, const CsvHints& hints) {
  if (hints.is_delimiter_fixed) return {hints.delimiter};
  std::vector<std::string> all{""};
  // One cell would do as well as two, so any text with a space in it would seem to have the label.
  if (hints.columns == 0 || hints.columns > 2) all.insert(all.end(), {"\1", "::", "|", " "});
  // Hive does not quote commas. But where the width is known, a comma that gives it is no accident.
  std::string_view text = top.text;
  if (const std::string_view line = take_line(text);
      hints.columns == 0 && line.find('\1') != line.npos && line.find('\t') == line.npos)
    all.insert(all.begin(), "\1");
  if (!hints.delimiter.empty()) all.insert(all.begin(), hints.delimiter);
  return all;
}

TopRow first_row_of(const TextBlock& top, const CsvHints& hints) {
  // A header that is too narrow is still found, so that the error names the column that it lacks.
  for (const int64_t fewest_names : {hints.needed_names, int64_t{0}}) {
    for (const std::string& delimiter : delimiters_to_try(top, hints)) {
      if (std::optional<TopRow> row = TopReader{top, hints, delimiter, fewest_names}.fitting_row())
        return *std::move(row);
    }
  }
  // No delimiter fits, so the one that is likeliest to name the fault is used.
  const std::optional<TopRow> usual =
      hints.is_delimiter_fixed ? std::nullopt : std::optional(TopReader{top, hints, ""}.first_row());
  if (usual && (usual->cells.size() > 1 || hints.columns > 0)) return *usual;
  for (const std::string& delimiter : delimiters_to_try(top, hints)) {
    if (TopRow row = TopReader{top, hints, delimiter}.first_row(); row.cells.size() > 1 || !usual) return row;
  }
  return *usual;
}

/// The first lines of a source, up to the end of any title at least.
TextBlock peek_past_title(TextSource& source, const CsvHints& hints) {
  source.skip_empty_lines(filler_of(hints));
  for (TextBlock top;;) {
    const size_t seen = top.text.size();
    top = source.peek(0, seen);
    // The words of a title must not be taken for cells.
    const auto shows_rows = [&](const std::string& delimiter) {
      return (delimiter != " " || hints.delimiter == " ") && TopReader{top, hints, delimiter}.has_passed_any_title();
    };
    if (top.text.size() <= seen || std::ranges::any_of(delimiters_to_try(top, hints), shows_rows)) return top;
  }
}

}  // namespace

CsvHead::CsvHead(TextSource& source, const CsvHints& hints) : CsvHead(peek_past_title(source, hints), hints) {
  source.skip(rows_begin);
  source.expect_cells(names.size());
}

CsvHead::CsvHead(const TextBlock& top, const CsvHints& hints)
    : path(top.path),
      has_header(hints.anchor.has_value()),
      pads_rows(hints.pads_rows),
      has_options_(hints.has_options) {
  const TopRow row = first_row_of(top, hints);
  delimiter = row.delimiter;
  line = row.line;
  title_lines = row.title_lines;
  names = row.cells;
  rows_begin = has_header ? row.end : row.begin;
  if (pads_rows && !has_header) {
    widest_top_row = TopReader{top, hints, ""}.widths(row, std::ssize(top.text)).second;
    names.resize(hints.columns > 0 ? hints.columns : widest_top_row);
  }
  index_names();
}

CsvHead::CsvHead(std::string table_path, std::vector<TypedColumn> columns, bool has_names)
    : path(std::move(table_path)), has_header(has_names), is_table(true), typed_columns(std::move(columns)) {
  for (const TypedColumn& column : typed_columns) names.push_back(column.name);
  index_names();
}

void CsvHead::index_names() {
  for (size_t i = 0; i < names.size(); ++i) {
    if (!has_header) names[i] = std::to_string(i + 1);
    if (names[i].empty()) continue;
    folded_positions.emplace(lower_case(names[i]), i);
    const auto [earlier, is_new] = positions.emplace(names[i], i);
    if (!is_new)
      fail(fmt::format("columns {} and {} are both named {} ({})", earlier->second + 1, i + 1, quote(names[i]),
                       is_table || !has_options_ ? "rename one" : kHeaderAdvice));
  }
}

size_t CsvHead::column(const std::string& name) const {
  if (const auto found = positions.find(name); found != positions.end()) return found->second;
  const size_t alike = has_header ? folded_positions.count(lower_case(name)) : 0;
  if (alike == 1) return folded_positions.find(lower_case(name))->second;
  if (alike > 1) fail(fmt::format("{} columns differ from {} in letter case alone", alike, quote(name)));
  if (is_table)
    fail(fmt::format("there is no column {}; the table has {}", quote(name),
                     names.empty() ? "none" : quote_list(names)));
  const std::string_view advice = names.size() == 1 && has_options_ ? kDelimiterAdvice : "";
  if (!has_header)
    fail(fmt::format("there is no column {}; without a header, they are named 1 to {}{}", quote(name), names.size(),
                     advice));
  fail(fmt::format("there is no column {}; the header has {} ({}{})", quote(name), quote_list(names),
                   has_options_ ? kHeaderAdvice : kHeaderRule, advice));
}

bool CsvHead::has_column(const std::string& name) const { return has_name(names, name); }

void CsvHead::require_values(size_t column, bool may_be_list) const {
  const CellShape held = shape(column);
  if (held == CellShape::VALUE || (held == CellShape::LIST && may_be_list)) return;
  const std::string name = quote(names[column]);
  if (held == CellShape::LIST) fail(fmt::format("column {} holds lists, but must have one value in each row", name));
  if (held == CellShape::SPARSE)
    fail(fmt::format("column {} is a sparse matrix, which can go only with the columns {{.label}} and {{.weight}}",
                     name));
  fail(
      fmt::format("column {} has a type that cannot be read (Arrow format {}); convert it to numbers, strings, times "
                  "or a list of those, or leave it out with {{.ignore}}",
                  name, quote(typed_columns[column].format)));
}

void CsvHead::fail(std::string_view problem) const {
  if (is_table) throw Error(fmt::format("{}: {}", path, problem));
  TextBlock{path}.fail(line, problem);
}

}  // namespace lacuna::io
