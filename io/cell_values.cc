#include "io/cell_values.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "io/text.h"

namespace lacuna::io {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";

bool is_missing(std::string_view text) {
  return is_one_of(text, {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n", "?", "-", "."});
}

bool holds(std::string_view text, char letter) { return text.find(letter) != kNowhere; }

std::string_view without_sign(std::string_view text) {
  return text.starts_with('-') || text.starts_with('+') ? text.substr(1) : text;
}

bool is_whole_number(std::string_view text) {
  return !without_sign(text).empty() && without_sign(text).find_first_not_of(kDigits) == kNowhere;
}

std::optional<double> to_number(std::string_view text) {
  std::string plain(text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text);
  std::ranges::replace(plain, ',', '.');
  return parse<double>(plain);
}

/// True for 1.5 and 1e-3, and also for $1,234.50 and 12,5 %, which are amounts though they cannot be read.
/// False for dates, times, versions and addresses, and for 12e4, which is as likely to be a hexadecimal id.
bool looks_real(std::string_view text) {
  if (to_number(text)) return without_sign(text).find_first_of(".,+-") != kNowhere;
  const auto is_foreign = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || holds("/:|_", letter);
  };
  const size_t mark = text.find_last_of(".,");
  if (mark == kNowhere || mark == 0 || mark + 1 == text.size() || text.find(text[mark]) != mark) return false;
  return holds(kDigits, text[mark - 1]) && holds(kDigits, text[mark + 1]) && std::ranges::none_of(text, is_foreign);
}

/// True for 1,234 but not for 1,23 or 0,123 or 1234,567.
bool may_group_thousands(std::string_view text) {
  const std::string_view digits = without_sign(text);
  const size_t comma = digits.find(',');
  return comma >= 1 && comma <= 3 && digits.size() == comma + 4 && digits[0] != '0';
}

void check_decimal_marks(const TextTable& table, const TextColumn& column) {
  int32_t first_point = kUnseen;
  int32_t first_comma = kUnseen;
  // Semicolons are what spreadsheets write where the comma is the decimal mark.
  bool comma_is_decimal = table.delimiter == ';';
  for (int32_t i = 0; i < column.texts.size(); ++i) {
    const std::string_view text = column.texts[i];
    if (first_point == kUnseen && holds(text, '.') && !is_missing(text)) first_point = i;
    if (first_comma == kUnseen && holds(text, ',')) first_comma = i;
    if (holds(text, ',') && !may_group_thousands(text)) comma_is_decimal = true;
  }
  if (first_comma == kUnseen) return;
  if (first_point != kUnseen) {
    table.fail(column, first_comma,
               fmt::format("has a comma, but {} has a point; use one decimal mark and no thousands separators",
                           quote(column.texts[first_point])));
  }
  if (!comma_is_decimal) {
    table.fail(column, first_comma,
               "may have a decimal comma or a thousands separator; write it with a point, or without the separator");
  }
}

/// -1, 0 or 1.
double label_value(const TextTable& table, const TextColumn& column, int32_t text) {
  if (is_one_of(column.texts[text], {"true", "yes"})) return 1;
  if (is_one_of(column.texts[text], {"false", "no"})) return 0;
  const std::optional<double> number = to_number(column.texts[text]);
  if (number == -1.0 || number == 0.0 || number == 1.0) return *number;
  table.fail(column, text, "is not a label; labels are 0/1, -1/+1, false/true or no/yes");
}

}  // namespace

Content guess_content(const TextColumn& column) {
  const std::vector<int64_t> counts = column.counts();
  int64_t whole = 0;
  int64_t real = 0;
  int64_t other = 0;
  for (int32_t i = 0; i < column.texts.size(); ++i) {
    const std::string_view text = column.texts[i];
    if (is_missing(text)) continue;
    (is_whole_number(text) ? whole : looks_real(text) ? real : other) += counts[i];
  }
  // A few stray cells must not turn amounts into categories: `read_numbers` will name them.
  if (real > 0 && whole + real >= 3 * other) return Content::REAL_NUMBERS;
  return whole > 0 && other == 0 ? Content::WHOLE_NUMBERS : Content::TEXT;
}

std::vector<double> read_numbers(const TextTable& table, const TextColumn& column) {
  std::vector<double> numbers(column.texts.size(), std::numeric_limits<double>::quiet_NaN());
  for (int32_t i = 0; i < column.texts.size(); ++i) {
    if (is_missing(column.texts[i])) continue;
    const std::optional<double> number = to_number(column.texts[i]);
    if (!number) {
      table.fail(column, i,
                 "is not a plain number such as -1234.5, but the column is numeric; correct the cell, or "
                 "train with this column in --categorical");
    }
    numbers[i] = *number;
  }
  check_decimal_marks(table, column);
  return numbers;
}

std::vector<float> read_labels(const TextTable& table, const TextColumn& column) {
  if (table.rows() == 0) throw Error(fmt::format("{}: there are no rows below the header", table.path));
  std::vector<float> classes(column.texts.size());
  std::optional<int32_t> first_negative;
  for (int32_t i = 0; i < column.texts.size(); ++i) {
    const double value = label_value(table, column, i);
    classes[i] = value == 1 ? 1 : 0;
    if (value == 1) continue;
    if (!first_negative) first_negative = i;
    if (value != label_value(table, column, *first_negative)) {
      table.fail(
          column, i,
          fmt::format("and {} both occur; labels are either 0/1 or -1/+1", quote(column.texts[*first_negative])));
    }
  }
  if (std::ranges::count(classes, classes[0]) == std::ssize(classes)) {
    table.fail(column, 0, "is the class of every row; both classes must occur");
  }
  std::vector<float> labels(column.cells.size());
  std::ranges::transform(column.cells, labels.begin(), [&](int32_t text) { return classes[text]; });
  return labels;
}

}  // namespace lacuna::io
