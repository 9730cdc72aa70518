// Datasets made from text.
#pragma once

#include <numeric>

#include "tests/io/scratch.h"

namespace lacuna::test {

inline io::Dataset dataset_of(const std::string& text, io::SchemaOptions options = {}) {
  write_file("t.csv", text);
  if (options.label.empty()) options.label = "y";
  return {{"t.csv"}, options};
}

inline io::Dataset read_like(const io::Dataset& first, const std::string& text,
                             const io::ReadOptions& options = {.labels = false}) {
  write_file("u.csv", text);
  return {{"u.csv"}, first.schema(), options};
}

inline io::Schema saved_and_loaded(const io::Schema& schema) {
  io::save_checkpoint(Runtime(Graph()), schema, "model");
  return io::load_schema("model");
}

inline io::Batch all_of(const io::Dataset& data) {
  Ints rows(data.size());
  std::iota(rows.begin(), rows.end(), 0);
  io::Batch batch;
  data.gather(rows, batch);
  return batch;
}

inline std::string key_of(const io::Dataset& data, int64_t row) {
  return data.schema().key(row).feature + "=" + data.schema().key(row).value;
}

/// A column of labels beside these cells.
inline std::string with_labels(const std::vector<std::string>& cells, char delimiter = ';') {
  std::string text = std::string("y") + delimiter + "x\n";
  for (size_t i = 0; i < cells.size(); ++i) text += std::to_string(i % 2) + delimiter + cells[i] + '\n';
  return text;
}

}  // namespace lacuna::test
