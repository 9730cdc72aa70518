#include "io/text/cell_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool holds(std::string_view text, char letter) { return text.find(letter) != kNowhere; }

std::string_view without_sign(std::string_view text) {
  return text.starts_with('-') || text.starts_with('+') ? text.substr(1) : text;
}

}  // namespace

bool is_missing(std::string_view text) {
  return std::ranges::any_of(kMissingSpellings, [&](std::string_view spelling) { return is_one_of(text, {spelling}); });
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

bool is_whole_number(std::string_view text) {
  return !without_sign(text).empty() && std::ranges::all_of(without_sign(text), is_digit);
}

bool may_group_thousands(std::string_view text) {
  const std::string_view digits = without_sign(text);
  const size_t mark = digits.find_first_of(",.");
  return mark >= 1 && mark <= 3 && digits.size() == mark + 4 && digits[0] != '0';
}

void Cell::fail(std::string_view problem) const {
  block.fail(line,
             fmt::format("{}{} {}", column.empty() ? "" : "column " + quote(column) + ": ", quote(text), problem));
}

float NumberReader::read(const Cell& cell, std::string_view advice) {
  if (const std::optional<int32_t> whole = short_count(cell.text)) return static_cast<float>(*whole);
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
