#include "tools/cli/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "io/cell_values.h"
#include "io/text.h"
#include "tools/cli/console.h"
#include "tools/cli/usage.h"

namespace lacuna::cli {
namespace {

/// With each column named as the header spells it.
TrainOptions respelled(TrainOptions options, const io::CsvReader& reader) {
  options.label = reader.header()[reader.column(options.label)];
  for (auto* list : {&options.columns, &options.ignore, &options.numeric, &options.categorical}) {
    for (std::string& name : *list) name = reader.header()[reader.column(name)];
  }
  check_usage(options);
  return options;
}

/// In the file's order.
std::vector<std::string> choose_columns(const io::CsvReader& reader, const TrainOptions& options) {
  const std::set wanted(options.columns.begin(), options.columns.end());
  const std::set ignored(options.ignore.begin(), options.ignore.end());
  std::vector<std::string> chosen;
  for (const std::string& name : reader.header()) {
    if (name.empty() || name == options.label || ignored.contains(name)) continue;
    if (wanted.empty() || wanted.contains(name)) chosen.push_back(name);
  }
  if (const int64_t unnamed = std::ranges::count(reader.header(), ""); unnamed > 0) {
    print_progress(fmt::format("note: {}: left out {} with no name", reader.path(), io::counted(unnamed, "column")));
  }
  if (chosen.empty()) throw Error(fmt::format("{}: there is no column to learn from besides the label", reader.path()));
  if (options.cross) io::check_crossable(reader.path(), std::ssize(chosen));
  return chosen;
}

io::TextTable read_columns(io::CsvReader& reader, const std::vector<std::string>& names) {
  io::TextTable table = io::read_text_table(reader, names);
  if (reader.empty_rows() > 0) {
    print_progress(
        fmt::format("note: {}: skipped {} with every cell empty", table.path, io::counted(reader.empty_rows(), "row")));
  }
  if (reader.first_suspect_quote() > 0) {
    print_progress(
        fmt::format("warning: {}:{}: a quoted cell holds what look like whole rows; is its quote a stray one?",
                    table.path, reader.first_suspect_quote()));
  }
  return table;
}

/// Reads the label's column along with the others, and moves it from the table to `labels`.
io::TextTable read_labelled(io::CsvReader& reader, std::vector<std::string> names, const std::string& label,
                            std::vector<float>& labels) {
  names.push_back(label);
  io::TextTable table = read_columns(reader, names);
  labels = io::read_labels(table, table.columns.back());
  table.columns.pop_back();
  return table;
}

std::string describe_column(const io::ColumnFeature& feature, const io::TextColumn& column) {
  if (feature.encoding == io::Encoding::BUCKETS) {
    const bool may_be_ids = feature.edges.size() > 1 &&
                            std::ranges::all_of(feature.edges, [](double edge) { return edge == std::floor(edge); });
    return fmt::format("numeric      {}{}{}", io::counted(std::ssize(feature.edges) + 1, "bucket"),
                       feature.has_missing_row ? " and one for missing" : "",
                       may_be_ids ? " (if these are ids, use --categorical)" : "");
  }
  constexpr int64_t kManyValues = 20;
  const bool may_be_amounts = feature.size() > kManyValues && io::guess_content(column) == io::Content::WHOLE_NUMBERS;
  return fmt::format("categorical  {}{}", io::counted(feature.size(), "value"),
                     may_be_amounts ? " (whole numbers: if they are amounts, use --numeric)" : "");
}

void print_schema(const TrainingSet& set, const io::TextTable& table, const std::string& label) {
  print_progress(fmt::format("{}: {}, {} of them positive in {}", table.path, io::counted(table.rows(), "row"),
                             std::ranges::count(set.examples.labels, 1), io::quote(label)));
  size_t width = 0;
  for (const io::TextColumn& column : table.columns) width = std::max(width, io::quote(column.name).size());
  for (size_t i = 0; i < table.columns.size(); ++i) {
    print_progress(fmt::format("  {:{}}  {}", io::quote(table.columns[i].name), width,
                               describe_column(set.schema.columns[i], table.columns[i])));
  }
  if (!set.schema.crosses.empty())
    print_progress(fmt::format("  and {} of columns", io::counted(std::ssize(set.schema.crosses), "pair")));
}

io::EncodedRows encode_noting_unseen(const io::Schema& schema, const io::TextTable& table) {
  io::EncodedRows encoded = io::encode(schema, table);
  int64_t total = 0;
  std::vector<std::string> parts;
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    total += encoded.unseen[i];
    if (encoded.unseen[i] > 0)
      parts.push_back(fmt::format("{} in {}", encoded.unseen[i], io::quote(schema.columns[i].name)));
  }
  if (total > 0) {
    print_progress(fmt::format("note: {}: left out {} not seen in training: {}", table.path,
                               io::counted(total, "value"), fmt::join(parts, ", ")));
  }
  return encoded;
}

}  // namespace

TrainingSet read_training_set(const TrainOptions& given, int64_t weights_per_row) {
  io::CsvReader reader(given.data);
  const TrainOptions options = respelled(given, reader);
  TrainingSet set;
  const io::TextTable table =
      read_labelled(reader, choose_columns(reader, options), options.label, set.examples.labels);
  set.schema = io::fit_schema(table, {.numeric = {options.numeric.begin(), options.numeric.end()},
                                      .categorical = {options.categorical.begin(), options.categorical.end()},
                                      .cross = options.cross,
                                      .weights_per_row = weights_per_row});
  print_schema(set, table, options.label);
  set.examples.features = io::encode(set.schema, table);
  return set;
}

Examples read_test_set(const std::string& path, const std::string& label, const io::Schema& schema) {
  io::CsvReader reader(path);
  Examples examples;
  examples.features =
      encode_noting_unseen(schema, read_labelled(reader, schema.column_names(), label, examples.labels));
  return examples;
}

io::EncodedRows read_unlabelled(const std::string& path, const io::Schema& schema) {
  io::CsvReader reader(path);
  const io::TextTable table = read_columns(reader, schema.column_names());
  // Whichever was meant, a wrong guess would pair every later prediction with the wrong row.
  if (reader.first_gap() > 0) {
    throw Error(
        fmt::format("{}:{}: an empty row, which may be a gap or a row of missing values; remove it, or add a column "
                    "that is never empty",
                    path, reader.first_gap()));
  }
  return encode_noting_unseen(schema, table);
}

}  // namespace lacuna::cli
