#include "io/parse/later_cells.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/parse/file_layout.h"
#include "io/text/text.h"

namespace lacuna::io {

std::vector<std::string> empty_columns(const detail::SchemaData& planned) {
  std::vector<std::string> names;
  for (const ColumnFeature& column : planned.columns) {
    // The plan takes such a column for whole numbers, and finds no example of them.
    if (column.is_ordered() && !column.holds_dates() && column.example.empty()) names.push_back(column.name);
  }
  return names;
}

std::string describe_empty_columns(const std::string& path, const std::vector<std::string>& names) {
  return fmt::format(
      "{}: the first rows have nothing in {}, and the input is read only once, so any dates, lists or sentences there "
      "count as categories; see {{.multi}} and {{.text}}",
      path, quote_list(names));
}

LaterCells::LaterCells(const std::vector<std::string>& paths, const detail::SchemaData& schema,
                       const std::vector<std::string>& names) {
  for (const std::string& name : names) samples_[name];
  const auto wants_more = [](const auto& named) { return std::ssize(named.second.cells()) < kSampledRows; };
  for (const std::string& path : paths) {
    Source source(path);
    const FileLayout layout = layout_for(source, schema, {.labels = true});
    const CsvHead& head = layout.head.value();
    std::vector<size_t> positions;
    for (const auto& [name, sample] : samples_) positions.push_back(head.column(name));
    for (RawBlock block; source.next(layout, block);) {
      const FirstCells cells(head, block, positions, FirstCells::BadRows::SKIPPED, INT64_MAX);
      for (auto position = positions.begin(); auto& named : samples_) {
        const ColumnSample& found = cells.of(*position++);
        if (wants_more(named)) named.second.see_copies(found, texts_);
      }
      if (std::ranges::none_of(samples_, wants_more)) return;
    }
  }
}

const ColumnSample* LaterCells::of(const std::string& name) const {
  const auto found = samples_.find(name);
  return found == samples_.end() ? nullptr : &found->second;
}

}  // namespace lacuna::io
