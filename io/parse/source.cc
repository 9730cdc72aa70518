#include "io/parse/source.h"

#include <algorithm>

#include "io/parse/parsed_block.h"
#include "io/text/folders.h"

namespace lacuna::io {

Source::Source(const std::string& path, Pace pace, ByteRange range, const std::atomic<bool>* stop) {
  if (std::shared_ptr<const DataTable> found = open_table(path)) {
    table.emplace(std::move(found), range.begin, range.end);
  } else {
    text.emplace(path, kMostRowBytes, pace, range, stop);
  }
}

CsvHead Source::read_head(const CsvHints& hints) {
  return text ? CsvHead(*text, hints) : table->head(hints.anchor.has_value());
}

RawBlock Source::peek(char delimiter) {
  if (text) return {text->peek(delimiter)};
  return {{.path = table->path(), .is_table = true}, table->top()};
}

bool Source::next(const FileLayout& layout, RawBlock& block) {
  if (text) return text->next(layout.delimiter(), block.text, layout.columns.size());
  block.text = {.path = table->path(), .first_line = table->rows_read() + 1, .is_table = true};
  return table->next(layout.used_positions, block.table);
}

std::vector<std::string> sources_in(const std::vector<std::string>& given) {
  std::vector<std::string> paths = files_in(given);
  const auto is_empty_table = [](const std::string& path) {
    const std::shared_ptr<const DataTable> table = open_table(path);
    return table && table->rows == 0;
  };
  paths.erase(paths.begin(), std::find_if_not(paths.begin(), paths.end() - 1, is_empty_table));
  return paths;
}

}  // namespace lacuna::io
