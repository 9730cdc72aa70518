// Choosing a new schema's features.
#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>

#include "io/features/schema.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr int64_t kSampledRows = 10'000;

detail::SchemaData common_settings(const SchemaOptions& options, Format format) {
  return {.format = format,
          .multi_separator = options.multi_separator,
          .task = options.task,
          .min_count = options.min_count,
          .hash_rows = options.hash_rows.value_or(0)};
}

/// What the options say of each column, under whatever spelling of its name.
class ColumnRoles {
 public:
  ColumnRoles(const SchemaOptions& options, const CsvHead& head)
      : head_(head), kinds_(head.names.size()), is_used_(head.names.size(), options.columns.empty()) {
    for (const std::string& name : options.columns) is_used_[head.column(name)] = true;
    for (const std::string& name : options.ignore) is_used_[head.column(name)] = false;
    for (const std::string& name : {options.label, options.weight}) {
      if (!name.empty()) is_used_[head.column(name)] = false;
    }
    if (!options.weight.empty() && head.column(options.weight) == head.column(options.label))
      head.fail("the label cannot be the weight too");
    tell(options.numeric, Encoding::BUCKETS);
    tell(options.categorical, Encoding::VOCABULARY);
    tell(options.multi, Encoding::MULTI);
  }

  bool is_used(size_t column) const { return is_used_[column] && !head_.names[column].empty(); }
  std::optional<Encoding> kind(size_t column) const { return kinds_[column]; }

 private:
  void tell(const std::vector<std::string>& names, Encoding kind) {
    for (const std::string& name : names) {
      const size_t column = head_.column(name);
      if (!is_used(column)) head_.fail(fmt::format("column {} is given a kind, but is not learnt from", quote(name)));
      if (kinds_[column].value_or(kind) != kind) head_.fail(fmt::format("column {} is given two kinds", quote(name)));
      kinds_[column] = kind;
    }
  }

  const CsvHead& head_;
  std::vector<std::optional<Encoding>> kinds_;
  std::vector<bool> is_used_;
};

void add_crosses(detail::SchemaData& schema, const std::string& path) {
  const auto columns = static_cast<int32_t>(schema.single_columns());
  if (columns > kMaxCrossedColumns) {
    throw Error(
        fmt::format("{}: {} columns are more than the {} that can be crossed; choose some with {{.columns}}, or try "
                    "{{.model = ModelType::FM}}",
                    path, columns, kMaxCrossedColumns));
  }
  for (int32_t first = 0; first < columns; ++first) {
    for (int32_t second = first + 1; second < columns; ++second) schema.crosses.push_back({.columns = {first, second}});
  }
}

}  // namespace

void check_schema_options(const SchemaOptions& options) {
  if (options.min_count < 1) throw Error(fmt::format("min_count must be at least 1, not {}", options.min_count));
  if (options.hash_rows && (*options.hash_rows < 1 || *options.hash_rows > kMaxTableRows))
    throw Error(fmt::format("hash_rows must be from 1 to {}, not {}", kMaxTableRows, *options.hash_rows));
  if (options.hash_rows && options.min_count > 1)
    throw Error("hashed values are not counted, so hash_rows and min_count cannot go together");
  if (options.positive && options.task != Task::BINARY) throw Error("a regression has no positive label");
}

detail::SchemaData plan_csv_schema(const SchemaOptions& options, const CsvHead& head, const TextBlock& sample,
                                   std::vector<std::string>& notes) {
  detail::SchemaData schema = common_settings(options, Format::CSV);
  schema.unnamed_columns = head.has_header ? 0 : std::ssize(head.names);
  schema.label = head.names[head.column(options.label)];
  if (!options.weight.empty()) schema.weight = head.names[head.column(options.weight)];
  const ColumnRoles roles(options, head);
  std::vector<ContentGuess> guesses(head.names.size());
  CsvRows rows(sample, head.delimiter, &head);
  for (int64_t row = 0; row < kSampledRows && rows.next(); ++row) {
    for (size_t i = 0; i < guesses.size(); ++i) {
      if (roles.is_used(i) && !roles.kind(i)) guesses[i].see(rows.cells()[i]);
    }
  }
  for (size_t i = 0; i < head.names.size(); ++i) {
    if (!roles.is_used(i)) continue;
    const Content content = guesses[i].content();
    schema.columns.push_back({.name = head.names[i],
                              .encoding = roles.kind(i).value_or(
                                  content == Content::REAL_NUMBERS ? Encoding::BUCKETS : Encoding::VOCABULARY),
                              .may_be_amounts = !roles.kind(i) && content == Content::WHOLE_NUMBERS});
  }
  if (const int64_t unnamed = std::ranges::count(head.names, ""); unnamed > 0)
    notes.push_back(fmt::format("{}: left out {} with no name", head.path, counted(unnamed, "column")));
  if (schema.columns.empty())
    throw Error(fmt::format("{}: there is no column to learn from besides the label", head.path));
  std::ranges::stable_sort(schema.columns, {}, &ColumnFeature::is_bag);
  if (options.cross) add_crosses(schema, head.path);
  return schema;
}

detail::SchemaData plan_sparse_schema(const SchemaOptions& options, Format format, const std::string& path) {
  const auto lists = {&options.columns, &options.ignore, &options.numeric, &options.categorical, &options.multi};
  if (options.cross || !options.weight.empty() ||
      !std::ranges::all_of(lists, [](const auto* list) { return list->empty(); })) {
    throw Error(fmt::format("{}: a {} file has no columns to choose, cross or weight by", path,
                            format == Format::LIBSVM ? "LIBSVM" : "libffm"));
  }
  detail::SchemaData schema = common_settings(options, format);
  schema.columns.push_back({.name = "features", .encoding = Encoding::SPARSE});
  return schema;
}

}  // namespace lacuna::io
