#include "io/parse/column_guess.h"

#include <lacuna/io/dataset.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <set>

#include "io/schema/canonical.h"
#include "io/schema/vocabulary.h"
#include "io/text/cell_values.h"
#include "io/text/lists.h"
#include "io/text/words.h"

namespace lacuna::io {
namespace {

/// True for 1.5 and 1e-3, and also for $1,234.50 and 12,5 %, which are amounts though they cannot be read.
/// False for dates, times, versions and addresses, and for 12e4, which is as likely to be a hexadecimal id.
bool looks_real(std::string_view text) {
  if (to_number(text)) return text.find_first_of(".,+-", 1) != text.npos || text[0] == '.' || text[0] == ',';
  const auto is_foreign = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           std::string_view("/:|_").find(letter) != std::string_view::npos;
  };
  const size_t mark = text.find_last_of(".,");
  if (mark == text.npos || mark == 0 || mark + 1 == text.size() || text.find(text[mark]) != mark) return false;
  return is_whole_number(text.substr(mark - 1, 1)) && is_whole_number(text.substr(mark + 1, 1)) &&
         std::ranges::none_of(text, is_foreign);
}

}  // namespace

void ColumnSample::see(std::string_view text) {
  if (text.size() > 4 || short_count(text) || !(is_missing(text) || text == "NaT")) cells_.push_back(text);
}

void ColumnSample::see_typed(std::string_view text) {
  has_decimal_commas_ = false;
  see(text);
}

void ColumnSample::see_copies(const ColumnSample& other, std::forward_list<std::string>& texts) {
  has_decimal_commas_ = other.has_decimal_commas_;
  for (const std::string_view cell : other.cells_) cells_.push_back(texts.emplace_front(cell));
}

Content ColumnSample::content() const {
  int64_t whole = 0, real = 0, dates = 0, unclear_dates = 0;
  std::forward_list<std::string> spare;
  // A few stray cells must not turn amounts into categories.
  const auto are_most = [&](int64_t count) { return 4 * count >= 3 * std::ssize(cells_); };
  for (int64_t left = std::ssize(cells_); const std::string_view cell : cells_) {
    if (!are_most(std::max(whole + real, dates) + left--)) break;
    if (short_count(cell)) {
      ++whole;
      continue;
    }
    if (has_decimal_commas_ || cell.find(',') == cell.npos) {
      // 1.2e+18 is an amount, or else an id that has lost its last digits.
      const bool is_rounded = cell.find_first_of("eE") != cell.npos && std::abs(to_number(cell).value_or(0)) > 0x1p53;
      const bool is_whole = !is_rounded && is_whole_number(canonical(cell, {}, spare));
      const bool is_real = !is_whole && looks_real(cell);
      whole += is_whole ? 1 : 0;
      real += is_real ? 1 : 0;
      if (is_whole || is_real) continue;
    }
    const DateText date(cell);
    if (date.form == DateText::Form::NONE) continue;
    ++dates;
    unclear_dates += date.seconds(DateOrder::UNKNOWN) ? 0 : 1;
  }
  if (are_most(whole + real)) return real > 0 ? Content::REAL_NUMBERS : Content::WHOLE_NUMBERS;
  if (!are_most(dates)) return Content::TEXT;
  return unclear_dates > 0 && date_order() == DateOrder::UNKNOWN ? Content::UNCLEAR_DATES : Content::DATES;
}

DateOrder ColumnSample::date_order() const {
  int64_t lead_of_days = 0;
  std::set<int> firsts, lasts;
  for (const std::string_view cell : cells_) {
    const DateText date(cell);
    lead_of_days += (date.day_first ? 1 : 0) - (date.month_first ? 1 : 0);
    if (!date.has_short_year || !date.day_first) continue;
    const std::chrono::year_month_day day(
        std::chrono::floor<std::chrono::days>(std::chrono::sys_seconds(std::chrono::seconds(*date.day_first))));
    firsts.insert(static_cast<int>(unsigned{day.day()}));
    lasts.insert(int{day.year()} % 100);
  }
  // 25/04/03 may have its year first. It is taken not to only if the first part varies more, or the last is no day.
  if (lead_of_days > 0 && !lasts.empty() && firsts.size() <= lasts.size() && *lasts.rbegin() <= 31)
    return DateOrder::UNKNOWN;
  return lead_of_days == 0 ? DateOrder::UNKNOWN : lead_of_days > 0 ? DateOrder::DAY_FIRST : DateOrder::MONTH_FIRST;
}

bool ColumnSample::has(char letter) const {
  return std::ranges::any_of(cells_, [&](std::string_view cell) { return cell.find(letter) != cell.npos; });
}

char ColumnSample::separator(char given) const {
  if (given != SchemaOptions().multi_separator || has(given)) return given;
  for (const char candidate : {',', ';'}) {
    if (has(candidate)) return candidate;
  }
  // A space could be part of an item, unless the items are numbers or the lists are in brackets.
  const auto has_only_numbers = [](std::string_view cell) {
    return std::ranges::all_of(cell, [](char letter) { return letter == ' ' || is_digit(letter); });
  };
  return has(' ') && (has('[') || std::ranges::all_of(cells_, has_only_numbers)) ? ' ' : given;
}

bool ColumnSample::holds_lists(char given_separator) const {
  const auto is_enclosed = [](std::string_view cell) { return inside(cell, {"[]"}).size() < cell.size(); };
  if (!cells_.empty() && std::ranges::all_of(cells_, is_enclosed)) return true;
  const char mark = separator(given_separator);
  const auto is_split = [&](std::string_view cell) { return cell.find(mark) != cell.npos; };
  const int64_t split = std::ranges::count_if(cells_, is_split);
  if (cells_.empty() || 10 * split < std::ssize(cells_) || (2 * split < std::ssize(cells_) && holds_sentences()))
    return false;
  // A list's item would not be 029, as in the amount 12 029.
  const auto has_thousands = [&](std::string_view cell) {
    return cell.size() > 4 && cell[cell.size() - 4] == mark && cell[cell.size() - 3] == '0' && cell[0] != '0';
  };
  const auto is_amount = [&](std::string_view cell) {
    for (size_t i = 0; i < cell.size(); ++i) {
      if ((cell.size() - i) % 4 == 0 ? cell[i] != mark : !is_digit(cell[i])) return false;
    }
    return true;
  };
  if (mark != given_separator && std::ranges::all_of(cells_, is_amount) && std::ranges::any_of(cells_, has_thousands))
    return false;
  Vocabulary lists, items;
  int64_t places = 0;
  bool lengths_vary = false;
  for (const std::string_view cell : cells_) {
    if (const int32_t known = lists.size(); lists.add(cell) < known) continue;
    for_each_item(cell, mark, true, [&](std::string_view item) {
      items.add(item);
      ++places;
    });
    lengths_vary = lengths_vary || std::ranges::count(cell, mark) != std::ranges::count(cells_[0], mark);
  }
  // "Doe, John" and "Paris, France" have commas too, so any but the given separator needs both signs.
  const bool items_recur = items.size() < lists.size();
  return mark == given_separator ? items_recur || (lengths_vary && places > items.size()) : items_recur && lengths_vary;
}

bool ColumnSample::holds_sentences() const {
  constexpr int64_t kFewestWords = 3, kFewestCells = 8, kCellsSplit = 1'000;
  constexpr int64_t kManyWords = 6, kManyCells = 100;
  // A code such as ab-12-cd has several words too. Only scripts beyond ASCII do without spaces.
  const auto may_be_sentence = [](std::string_view cell) {
    return std::ranges::any_of(cell, [](char letter) { return letter == ' ' || isascii(letter) == 0; });
  };
  if (10 * std::ranges::count_if(cells_, may_be_sentence) <= std::ssize(cells_)) return false;
  Vocabulary distinct;
  int64_t words = 0, sentences = 0;
  for (const std::string_view cell : cells_) {
    const int32_t known = distinct.size();
    if (distinct.add(cell) < known) continue;
    sentences += may_be_sentence(cell) ? 1 : 0;
    if (known < kCellsSplit) words += 1 + std::ranges::count(words_of(cell), ' ');
  }
  const int64_t count = distinct.size(), split = std::min(count, kCellsSplit);
  // Short texts that come again are names, such as the titles of films.
  const int64_t most_repeats = count >= kManyCells && words >= kManyWords * split ? 10 : 2;
  return count >= kFewestCells && 2 * sentences > count && most_repeats * count > std::ssize(cells_) &&
         words >= kFewestWords * split;
}

TimePart ColumnSample::finest_part() const {
  constexpr int64_t kDay = 86'400;
  TimePart finest = TimePart::WHOLE;
  for (const std::string_view cell : cells_) {
    const DateText date(cell);
    if (date.form == DateText::Form::NONE || date.form == DateText::Form::TIME) continue;
    if (date.day_first.value_or(date.month_first.value_or(0)) % kDay != 0) return TimePart::HOUR;
    finest = TimePart::WEEKDAY;
  }
  return finest;
}

std::optional<std::string_view> ColumnSample::code_with_decimals(char separator) const {
  std::optional<std::string_view> code;
  std::set<size_t> lengths;
  // As 250.0 and 250.00 are, beside V45.1.
  std::optional<std::string_view> padded;
  bool has_letters = false;
  for (const std::string_view cell : cells_) {
    if (cell.find('.') == cell.npos) continue;
    for_each_item(cell, separator, true, [&](std::string_view item) {
      const size_t point = item.find('.');
      if (point == item.npos || !is_whole_number(item.substr(point + 1))) return;
      if (!is_whole_number(item.substr(0, point))) return void(has_letters |= point > 1 && !to_number(item));
      if (item.ends_with('0')) padded = item;
      lengths.insert(item.size() - point);
      if (item.ends_with('0') && item.find_last_not_of('0') > point) code = item;
    });
  }
  return lengths.size() <= 1 ? std::nullopt : has_letters && !code ? padded : code;
}

bool ColumnSample::holds_signals() const {
  std::forward_list<std::string> spare;
  return !cells_.empty() && std::ranges::all_of(cells_, [&](std::string_view cell) {
    return is_one_of(canonical(cell, {}, spare), {"0", "1", "-1", "yes", "no", "y", "n"});
  });
}

FirstCells::FirstCells(const CsvHead& head, const RawBlock& top, std::span<const size_t> columns, BadRows bad_rows,
                       int64_t most_rows)
    : samples_(head.names.size()) {
  std::vector<size_t> distinct(columns.begin(), columns.end());
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  if (!head.is_table) {
    CsvRows& rows = rows_.emplace(top.text, head.delimiter, &head);
    for (int64_t row = 0; row < most_rows && (bad_rows == BadRows::SKIPPED ? rows.next_well_formed() : rows.next());
         ++row) {
      for (const size_t column : distinct) samples_[column].see(rows.cells()[column]);
    }
    return;
  }
  TextArena arena(texts_);
  for (const size_t column : distinct) {
    ColumnSample& sample = samples_[column];
    for (const TableSlice& slice : top.table.slices) {
      if (head.shape(column) != CellShape::VALUE && head.shape(column) != CellShape::LIST) break;
      const ArrowCells cells = top.table.cells(slice, column);
      for (int64_t row = 0; row < slice.count && std::ssize(sample.cells()) < most_rows; ++row) {
        const bool is_list = head.shape(column) == CellShape::LIST;
        for (auto [i, end] = is_list ? cells.items(row) : std::pair(row, row + 1); i < end; ++i)
          sample.see_typed((is_list ? cells.child(0) : cells).text(i, arena));
      }
    }
  }
}

}  // namespace lacuna::io
