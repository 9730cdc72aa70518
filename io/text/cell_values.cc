#include "io/text/cell_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";

bool holds(std::string_view text, char letter) { return text.find(letter) != kNowhere; }

std::string_view without_sign(std::string_view text) {
  return text.starts_with('-') || text.starts_with('+') ? text.substr(1) : text;
}

bool is_whole_number(std::string_view text) {
  return !without_sign(text).empty() && without_sign(text).find_first_not_of(kDigits) == kNowhere;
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

/// True for 1,234 and 1.234, but not for 1,23 or 0,123 or 1234,567.
bool may_group_thousands(std::string_view text) {
  const std::string_view digits = without_sign(text);
  const size_t mark = digits.find_first_of(",.");
  return mark >= 1 && mark <= 3 && digits.size() == mark + 4 && digits[0] != '0';
}

}  // namespace

bool is_missing(std::string_view text) {
  return is_one_of(text, {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n", "?", "-", "."});
}

std::optional<double> to_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (const std::optional<double> number = parse<double>(text); number || !holds(text, ',')) return number;
  std::string plain(text);
  std::ranges::replace(plain, ',', '.');
  return parse<double>(plain);
}

float to_float(double number) {
  constexpr float kInfinite = std::numeric_limits<float>::infinity();
  if (std::abs(number) > std::numeric_limits<float>::max()) return number > 0 ? kInfinite : -kInfinite;
  return static_cast<float>(number);
}

void ContentGuess::see(std::string_view text) {
  if (!is_missing(text)) (is_whole_number(text) ? whole_ : looks_real(text) ? real_ : other_) += 1;
}

Content ContentGuess::content() const {
  // A few stray cells must not turn amounts into categories: reading them as numbers will name them.
  if (real_ > 0 && whole_ + real_ >= 3 * other_) return Content::REAL_NUMBERS;
  return other_ == 0 ? Content::WHOLE_NUMBERS : Content::TEXT;
}

void Cell::fail(std::string_view problem) const {
  block.fail(line,
             fmt::format("{}{} {}", column.empty() ? "" : "column " + quote(column) + ": ", quote(text), problem));
}

float NumberReader::read(const Cell& cell, std::string_view advice) {
  // Most numbers in a log are short counts.
  if (const std::optional<int32_t> whole = parse<int32_t>(cell.text)) return static_cast<float>(*whole);
  const std::optional<double> number = cell.text.empty() ? std::nullopt : to_number(cell.text);
  if (!number && !cell.text.empty() && !is_missing(cell.text))
    cell.fail(fmt::format("is not a plain number such as -1234.5{}", advice));
  if (!number) return std::numeric_limits<float>::quiet_NaN();
  if (const size_t mark = cell.text.find_first_of(".,"); mark != kNowhere) {
    Sighting& first = cell.text[mark] == '.' ? point_ : comma_;
    if (first.line == 0) first = {std::string(cell.text), cell.line};
    mark_is_decimal_ = mark_is_decimal_ || !may_group_thousands(cell.text);
  }
  return to_float(*number);
}

void NumberReader::append(const NumberReader& later) {
  if (point_.line == 0) point_ = later.point_;
  if (comma_.line == 0) comma_ = later.comma_;
  mark_is_decimal_ = mark_is_decimal_ || later.mark_is_decimal_;
}

void NumberReader::write(detail::Message& message) const {
  for (const Sighting* seen : {&point_, &comma_}) {
    message.put_text(seen->text);
    message.put(seen->line);
  }
  message.put<int64_t>(mark_is_decimal_ ? 1 : 0);
}

NumberReader NumberReader::read(detail::Reader& message, int64_t lines_before) {
  NumberReader reader;
  for (Sighting* seen : {&reader.point_, &reader.comma_}) {
    *seen = {std::string(message.take_text()), message.get<int64_t>()};
    if (seen->line != 0) seen->line += lines_before;
  }
  reader.mark_is_decimal_ = message.get<int64_t>() != 0;
  return reader;
}

std::optional<std::string> NumberReader::finish(const std::string& path, const std::string& column,
                                                char delimiter) const {
  if (comma_.line == 0 && point_.line != 0 && delimiter == ';' && !mark_is_decimal_)
    return fmt::format("{}:{}: column {}: took the point in {} for a decimal mark, and not for a thousands separator",
                       path, point_.line, quote(column), quote(point_.text));
  if (comma_.line == 0) return std::nullopt;
  const TextBlock file{path};
  const Cell comma{file, comma_.line, column, comma_.text};
  if (point_.line != 0)
    comma.fail(fmt::format("has a comma, but {} has a point; use one decimal mark and no thousands separators",
                           quote(point_.text)));
  if (mark_is_decimal_) return std::nullopt;
  // Semicolons are what spreadsheets write where the comma is the decimal mark.
  if (delimiter != ';')
    comma.fail("may have a decimal comma or a thousands separator; write it with a point, or without the separator");
  return fmt::format("{}:{}: column {}: took the comma in {} for a decimal mark", path, comma_.line, quote(column),
                     quote(comma_.text));
}

}  // namespace lacuna::io
