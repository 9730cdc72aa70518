#include "io/text_table.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "io/text.h"

namespace lacuna::io {

std::vector<int64_t> TextColumn::counts() const {
  std::vector<int64_t> counts(texts.size());
  for (const int32_t text : cells) ++counts[text];
  return counts;
}

void TextTable::fail(const TextColumn& column, int32_t text, std::string_view problem) const {
  const int64_t line = lines[std::ranges::find(column.cells, text) - column.cells.begin()];
  throw Error(
      fmt::format("{}:{}: column {}: {} {}", path, line, quote(column.name), quote(column.texts[text]), problem));
}

TextTable read_text_table(CsvReader& reader, const std::vector<std::string>& names) {
  constexpr int64_t kMaxRows = std::numeric_limits<int32_t>::max();
  TextTable table{.path = reader.path(), .delimiter = reader.delimiter()};
  std::vector<size_t> positions;
  std::vector<const std::string*> read_as(reader.header().size());
  for (const std::string& name : names) {
    positions.push_back(reader.column(name));
    if (const std::string* other = std::exchange(read_as[positions.back()], &name)) {
      throw Error(
          fmt::format("{}: one column cannot stand for both {} and {}", table.path, quote(*other), quote(name)));
    }
    table.columns.push_back({.name = name});
  }
  while (reader.next()) {
    if (table.rows() == kMaxRows) throw Error(fmt::format("{}: more than the limit of {} rows", table.path, kMaxRows));
    table.lines.push_back(reader.line());
    for (size_t i = 0; i < positions.size(); ++i) {
      TextColumn& column = table.columns[i];
      column.cells.push_back(column.texts.add(reader.cell(positions[i])));
    }
  }
  return table;
}

}  // namespace lacuna::io
