#include "io/parse/vector_cells.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/text/cell_values.h"
#include "io/text/lists.h"

namespace lacuna::io {
namespace {

/// NumPy breaks a long vector into lines.
bool is_blank_in_vector(char letter) { return letter == ' ' || letter == '\t' || letter == '\n' || letter == '\r'; }

std::string_view without_blanks(std::string_view text) {
  while (!text.empty() && is_blank_in_vector(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank_in_vector(text.back())) text.remove_suffix(1);
  return text;
}

/// A space stands for any run of blanks.
char separator_of_vector(std::string_view list) {
  for (const char candidate : {'|', ';', ','}) {
    if (list.find(candidate) != std::string_view::npos) return candidate;
  }
  return ' ';
}

}  // namespace

void VectorCell::read(std::string_view text) const {
  // A model's output for one text is often a matrix of one row.
  const std::string_view list =
      is_missing(text) ? "" : without_blanks(inside(inside(text, {"[]", "{}", "()"}), {"[]"}));
  if (list.find("...") != std::string_view::npos)
    fail("the vector has \"...\" in place of some numbers, as NumPy prints a long one; save it with tolist()");
  const char separator = separator_of_vector(list);
  const auto ends_item = [&](char letter) {
    return separator == ' ' ? is_blank_in_vector(letter) : letter == separator;
  };
  const std::span<float> row = add_zeros();
  int64_t count = 0;
  for (size_t begin = 0, end = 0; !list.empty() && begin <= list.size(); begin = end + 1) {
    end = std::find_if(list.begin() + begin, list.end(), ends_item) - list.begin();
    const std::string_view item = without_blanks(list.substr(begin, end - begin));
    if (item.empty() && separator == ' ') continue;
    // A comma could be a decimal mark, or part the items of a matrix's row.
    const float number = to_float(to_number(item.find(',') == std::string_view::npos ? item : "").value_or(NAN));
    if (!std::isfinite(number)) refuse_item(count, quote(item));
    if (count < column.width) row[count] = number;
    ++count;
  }
  check_length(count);
}

std::span<float> VectorCell::add_zeros() const {
  out.resize(out.size() + column.width);
  return std::span(out).last(column.width);
}

void VectorCell::check_length(int64_t count) const {
  if (count != 0 && count != column.width)
    fail(fmt::format("the vector has {}, but the column's width is {}", counted(count, "number"), column.width));
}

void VectorCell::refuse_item(int64_t position, std::string_view text) const {
  fail(fmt::format("item {} of the vector is {}, which is not a finite number such as -0.25", position + 1, text));
}

void VectorCell::fail(std::string_view problem) const {
  block.fail(line, fmt::format("column {}: {}", quote(column.name), problem));
}

}  // namespace lacuna::io
