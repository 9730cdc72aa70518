// Reading delimited text, LIBSVM and libffm. An input's first two bytes pick the options, and the rest is the file.
#include <lacuna/io/dataset.h>

#include <algorithm>
#include <atomic>
#include <numeric>

#include "io/text/csv.h"
#include "tests/fuzz/fuzz.h"

namespace lacuna::test {
namespace {

io::SchemaOptions options_from(unsigned bits) {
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
  const std::string first = has(0) ? "2" : "a", second = has(0) ? "3" : "b";
  if (has(8)) {
    options.task = io::Task::NONE;
    options.label = "";
  }
  if (has(9)) options.ids = {second};
  if (has(10)) options.shared_vocabularies = {{first, second}};
  options.separate_bags = has(11);
  if (has(13) && !has(12)) options.vectors = {{first, has(14) ? 2 : 1}};
  if (has(12))
    options.more_labels = {{has(0) ? "4" : "c", has(13)   ? io::Task::REGRESSION
                                                : has(14) ? io::Task::MULTICLASS
                                                          : io::Task::BINARY}};
  if (has(15)) options.weight = has(0) ? "5" : "w";
  return options;
}

io::Batch every_row(const io::Dataset& data) {
  std::vector<int64_t> rows(data.size());
  std::iota(rows.begin(), rows.end(), 0);
  io::Batch batch;
  data.gather(rows, batch);
  return batch;
}

/// Each row's line and cells, or nothing if the file is refused or has too long a row. A stream skips its bad rows.
std::optional<std::vector<std::string>> cells_in_blocks_of(const std::string& path, size_t bytes, bool is_stream) {
  std::vector<std::string> cells;
  const auto read = [&] {
    const std::atomic<bool> stop = false;
    io::TextSource source(path, bytes, io::Pace::WAIT_FOR_BLOCKS, {}, is_stream ? &stop : nullptr);
    for (io::TextBlock block; source.next(',', block);) {
      for (const io::BadRow& row : block.bad_rows) {
        if (row.message.find("longer than the limit") != std::string::npos) throw Error(row.message);
      }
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
  if (input.size() < 2) return;
  const unsigned bits = static_cast<unsigned char>(input[0]) | static_cast<unsigned char>(input[1]) << 8;
  const std::string path = file_of(input.substr(2));
  constexpr size_t kSmallBlock = 24;
  for (const bool is_stream : {false, true}) {
    if (const auto in_pieces = cells_in_blocks_of(path, kSmallBlock, is_stream))
      require(in_pieces == cells_in_blocks_of(path, io::kMostRowBytes, is_stream),
              "rows do not depend on where blocks end");
  }

  std::optional<io::Dataset> data;
  if (!accepts([&] { data.emplace(std::vector{path}, options_from(bits)); })) return;
  const io::Schema& schema = data->schema();
  const io::Batch first = every_row(*data);
  for (const std::vector<int64_t>* ids : {&first.ids, &first.bag_ids}) {
    for (const int64_t id : *ids) require(id == io::kUnseen || accepts([&] { schema.key(id); }), "an id has a key");
  }
  size_t in_separate_bags = 0;
  for (const io::Batch::NamedBags& bags : first.separate_bags) in_separate_bags += bags.ids.size();
  require(first.separate_bags.empty() || in_separate_bags == first.bag_ids.size(), "each entry is in one separate bag");
  for (const std::vector<float>& labels : first.more_labels)
    require(std::ssize(labels) == data->size(), "each row has each label");
  for (const bool extend : {false, true}) {
    const io::Batch again = every_row(io::Dataset({path}, schema, {.extend = extend, .threads = 1}));
    require(again.ids == first.ids && again.bag_ids == first.bag_ids && again.labels == first.labels &&
                again.vectors == first.vectors,
            "a file reads the same with its own schema");
    require(std::ranges::equal(again.separate_bags, first.separate_bags, {}, &io::Batch::NamedBags::ids,
                               &io::Batch::NamedBags::ids),
            "its separate bags are the same too");
  }
}

}  // namespace lacuna::test
