// Reading delimited text, LIBSVM and libffm. An input's first byte picks the options, and the rest is the file.
#include <lacuna/io/dataset.h>

#include <algorithm>
#include <numeric>

#include "io/text/csv.h"
#include "tests/fuzz/fuzz.h"

namespace lacuna::test {
namespace {

io::SchemaOptions options_from(unsigned char bits) {
  const auto has = [bits](int bit) { return (bits >> bit & 1) != 0; };
  io::SchemaOptions options{.label = has(0) ? "1" : "y", .header = !has(0), .cross = has(1), .threads = 1};
  if (has(2)) options.task = io::Task::REGRESSION;
  if (has(3)) options.multi = {has(0) ? "2" : "a"};
  if (has(4)) options.min_count = 2;
  if (has(5)) options.hash_rows = 7;
  if (has(6)) options.format = has(7) ? io::Format::LIBFFM : io::Format::LIBSVM;
  // The remaining options share bits with those above.
  options.guess_by_value = has(6) ? has(1) : has(7);
  options.pad_rows = has(7) && has(4);
  options.cross = options.cross && !has(6);
  if (has(2) && has(3)) options.task = io::Task::MULTICLASS;
  return options;
}

io::Batch every_row(const io::Dataset& data) {
  std::vector<int64_t> rows(data.size());
  std::iota(rows.begin(), rows.end(), 0);
  io::Batch batch;
  data.gather(rows, batch);
  return batch;
}

/// Each row's line and cells, or nothing if the file is refused.
std::optional<std::vector<std::string>> cells_in_blocks_of(const std::string& path, size_t bytes) {
  std::vector<std::string> cells;
  const auto read = [&] {
    io::TextSource source(path, bytes);
    for (io::TextBlock block; source.next(',', block);) {
      for (io::CsvRows rows(block, ","); rows.next();) {
        cells.push_back(std::to_string(rows.line()));
        cells.insert(cells.end(), rows.cells().begin(), rows.cells().end());
      }
    }
  };
  return accepts(read) ? std::optional(cells) : std::nullopt;
}

}  // namespace

void fuzz(std::string_view input) {
  if (input.empty()) return;
  const std::string path = file_of(input.substr(1));
  constexpr size_t kSmallBlock = 24;
  if (const auto in_pieces = cells_in_blocks_of(path, kSmallBlock))
    require(in_pieces == cells_in_blocks_of(path, io::kMostRowBytes), "rows do not depend on where blocks end");

  std::optional<io::Dataset> data;
  if (!accepts([&] { data.emplace(std::vector{path}, options_from(input[0])); })) return;
  const io::Schema& schema = data->schema();
  const io::Batch first = every_row(*data);
  for (const std::vector<int64_t>* ids : {&first.ids, &first.bag_ids}) {
    for (const int64_t id : *ids) require(id == io::kUnseen || accepts([&] { schema.key(id); }), "an id has a key");
  }
  for (const bool extend : {false, true}) {
    const io::Batch again = every_row(io::Dataset({path}, schema, {.extend = extend, .threads = 1}));
    require(again.ids == first.ids && again.bag_ids == first.bag_ids && again.labels == first.labels,
            "a file reads the same with its own schema");
  }
}

}  // namespace lacuna::test
