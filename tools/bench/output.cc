#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "tools/bench/benchmarks.h"

namespace lacuna::bench {
namespace {

std::string text_of(const Field& field, bool quoted) {
  if (const auto* word = std::get_if<std::string>(&field.value)) return quoted ? '"' + *word + '"' : *word;
  if (const auto* whole = std::get_if<int64_t>(&field.value)) return fmt::to_string(*whole);
  return fmt::format("{:.4f}", std::get<double>(field.value));
}

void print_table(std::span<const Line> lines) {
  std::vector<std::string> rows(lines.size() + 1);
  for (size_t column = 0; column < lines.front().size(); ++column) {
    std::vector<std::string> cells{lines.front()[column].name};
    for (const Line& line : lines) cells.push_back(text_of(line[column], false));
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (size_t row = 0; row < rows.size(); ++row)
      rows[row] += fmt::format("{:>{}}", cells[row], width + (column > 0 ? 2 : 0));
  }
  fmt::print("{}\n", fmt::join(rows, "\n"));
}

}  // namespace

void print(const std::vector<Line>& lines, const Settings& settings) {
  if (lines.empty()) return;
  if (settings.json) {
    for (const Line& line : lines) {
      std::vector<std::string> members;
      for (const Field& field : line) members.push_back(fmt::format("\"{}\": {}", field.name, text_of(field, true)));
      fmt::print("{{{}}}\n", fmt::join(members, ", "));
    }
    return;
  }
  // Lines with other fields start another table.
  for (auto first = lines.begin(); first != lines.end();) {
    const auto end = std::find_if(first, lines.end(), [&](const Line& line) {
      return !std::ranges::equal(line, *first, {}, &Field::name, &Field::name);
    });
    print_table({first, end});
    first = end;
    if (first != lines.end()) fmt::print("\n");
  }
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace lacuna::bench
