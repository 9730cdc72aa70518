#include "io/parse/later_cells.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/parse/file_layout.h"
#include "io/text/text.h"

namespace lacuna::io {

std::vector<std::string> empty_columns(std::vector<std::string> names, const CsvHead& head, const RawBlock& top) {
  std::vector<size_t> positions(names.size());
  std::ranges::transform(names, positions.begin(), [&](const std::string& name) { return head.column(name); });
  const FirstCells cells(head, top, positions, FirstCells::BadRows::SKIPPED);
  std::erase_if(names, [&](const std::string& name) { return !cells.of(head.column(name)).cells().empty(); });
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
