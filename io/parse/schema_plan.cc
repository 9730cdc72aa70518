#include "io/parse/schema_plan.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <set>

#include "io/text/column_guess.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr int64_t kSampledRows = 10'000;

detail::SchemaData common_settings(const SchemaOptions& options, Format format) {
  return {.format = format,
          .pads_rows = options.pad_rows,
          .multi_separator = options.multi_separator,
          .task = options.task,
          .min_count = options.min_count,
          .hash_rows = options.hash_rows.value_or(0)};
}

/// What the options say of each column, under whatever spelling of its name.
class ColumnRoles {
 public:
  ColumnRoles(const SchemaOptions& options, const CsvHead& head)
      : head_(head),
        kinds_(head.names.size()),
        is_used_(head.names.size(), options.columns.empty()),
        is_id_(head.names.size()),
        groups_(head.names.size()) {
    for (const std::string& name : options.columns) is_used_[head.column(name)] = true;
    for (const std::string& name : options.ids) is_used_[head.column(name)] = is_id_[head.column(name)] = true;
    for (size_t group = 0; group < options.shared_vocabularies.size(); ++group) {
      for (const std::string& name : options.shared_vocabularies[group]) {
        const size_t column = head.column(name);
        if (groups_[column]) head.fail(fmt::format("{{.shared_vocabularies}} names column {} twice", quote(name)));
        groups_[column] = group;
        is_used_[column] = true;
      }
    }
    for (const std::string& name : options.ignore) is_used_[head.column(name)] = false;
    set_labels_aside(options);
    tell(options.numeric, Encoding::BUCKETS);
    tell(options.categorical, Encoding::VOCABULARY);
    tell(options.ids, Encoding::VOCABULARY);
    tell(options.multi, Encoding::MULTI);
    for (size_t column = 0; column < kinds_.size(); ++column) {
      if (!is_used(column)) continue;
      head.require_values(column, kinds_[column].value_or(Encoding::MULTI) == Encoding::MULTI);
      if (head.shape(column) == CellShape::LIST) kinds_[column] = Encoding::MULTI;
    }
    for (const std::vector<std::string>& group : options.shared_vocabularies) {
      for (const std::string& name : group)
        tell({name}, kind(head.column(name)) == Encoding::MULTI ? Encoding::MULTI : Encoding::VOCABULARY);
    }
  }

  bool is_used(size_t column) const { return is_used_[column] && !head_.names[column].empty(); }
  bool is_id(size_t column) const { return is_id_[column]; }
  /// The column's position in `shared_vocabularies`.
  std::optional<size_t> group(size_t column) const { return groups_[column]; }
  std::optional<Encoding> kind(size_t column) const { return kinds_[column]; }

 private:
  void set_labels_aside(const SchemaOptions& options) {
    std::set<size_t> labels;
    if (!options.label.empty()) labels.insert(head_.column(options.label));
    for (const LabelOptions& more : options.more_labels) {
      if (!labels.insert(head_.column(more.label)).second)
        head_.fail(fmt::format("column {} is named as a label twice", quote(more.label)));
    }
    if (!options.weight.empty() && !labels.insert(head_.column(options.weight)).second)
      head_.fail("the label cannot be the weight too");
    for (const size_t column : labels) is_used_[column] = false;
  }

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
  std::vector<bool> is_id_;
  std::vector<std::optional<size_t>> groups_;
};

/// What the first rows show of one column.
struct ColumnSample {
  void see(std::string_view text, std::optional<Encoding> told) {
    if (!told) guess.see(text);
    if (told == Encoding::MULTI) letters.insert(text.begin(), text.end());
  }

  /// The given separator or, if that is the default and the lists never have it, the likeliest other one. A space
  /// could be part of an item, unless the items are numbers or the lists are in brackets.
  char separator(char given) const {
    if (letters.contains(given) || given != SchemaOptions().multi_separator) return given;
    const bool has_only_numbers = std::ranges::all_of(letters, [](char letter) {
      return letter == ' ' || is_whole_number({&letter, 1});
    });
    for (const char candidate : {',', ';', ' '}) {
      if (letters.contains(candidate) && (candidate != ' ' || has_only_numbers || letters.contains('[')))
        return candidate;
    }
    return given;
  }

  ContentGuess guess;
  std::set<char> letters{};
};

/// Shows each used column its first cells. Returns true if every label seems to hold another delimiter.
bool sample_text(const SchemaOptions& options, const CsvHead& head, const ColumnRoles& roles, const TextBlock& text,
                 std::vector<ColumnSample>& samples) {
  CsvRows rows(text, head.delimiter, &head);
  const size_t label = has_label(options.task) ? head.column(options.label) : 0;
  bool labels_have_delimiter = has_label(options.task) && !head.has_header && options.delimiter.empty();
  for (int64_t row = 0; row < kSampledRows && (text.skips_bad_rows ? rows.next_well_formed() : rows.next()); ++row) {
    const std::string_view cell = rows.cells()[label];
    labels_have_delimiter =
        labels_have_delimiter && (cell.find_first_of("|\1") != cell.npos || cell.find("::") != cell.npos);
    for (size_t i = 0; i < samples.size(); ++i) {
      if (roles.is_used(i)) samples[i].see(rows.cells()[i], roles.kind(i));
    }
  }
  return labels_have_delimiter;
}

void sample_table(const CsvHead& head, const ColumnRoles& roles, const TableBlock& table,
                  std::vector<ColumnSample>& samples) {
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!roles.is_used(i) || head.shape(i) == CellShape::LIST) continue;
    std::forward_list<std::string> texts;
    TextArena arena(texts);
    for (const TableSlice& slice : table.slices) {
      for (int64_t row = 0; row < slice.count; ++row) {
        const std::string_view text = table.cells(slice, i).text(row, arena);
        // Only a file has decimal commas.
        !roles.kind(i) && text.find(',') != text.npos ? samples[i].guess.see_other()
                                                      : samples[i].see(text, roles.kind(i));
      }
    }
  }
}

/// Adds the features of a column whose kind the options do not give.
void add_guessed(const std::string& name, const ContentGuess& guess, bool by_value,
                 std::vector<ColumnFeature>& features) {
  const Content content = guess.content();
  if (const std::optional<DateOrder> order = guess.date_order()) {
    features.push_back({.name = name, .reading = Reading::DATE});
    features.push_back({.name = name,
                        .encoding = Encoding::BUCKETS,
                        .reading = static_cast<Reading>(static_cast<int>(Reading::DATE) + static_cast<int>(*order))});
  } else if (content != Content::WHOLE_NUMBERS) {
    features.push_back({.name = name, .encoding = content == Content::TEXT ? Encoding::VOCABULARY : Encoding::BUCKETS});
  } else if (by_value) {
    for (const Encoding encoding : {Encoding::VOCABULARY, Encoding::BUCKETS})
      features.push_back({.name = name, .encoding = encoding, .reading = Reading::WHOLE_NUMBER});
  } else {
    features.push_back({.name = name, .may_be_amounts = true});
  }
}

/// Gives the columns of each shared vocabulary their owner, once the schema's columns are in order.
void share_vocabularies(const SchemaOptions& options, const CsvHead& head, const ColumnRoles& roles,
                        std::vector<ColumnFeature>& columns) {
  std::vector<std::optional<int32_t>> owners(options.shared_vocabularies.size());
  for (int32_t i = 0; i < std::ssize(columns); ++i) {
    const std::optional<size_t> group = roles.group(head.column(columns[i].name));
    if (!group) continue;
    columns[i].owner = owners[*group] = owners[*group].value_or(i);
    const auto is_id = [&](const std::string& name) { return roles.is_id(head.column(name)); };
    columns[i].min_count = std::ranges::any_of(options.shared_vocabularies[*group], is_id) ? 1 : options.min_count;
  }
}

void check_label(const LabelOptions& label) {
  if (label.positive && label.task != Task::BINARY)
    throw Error(label.task == Task::REGRESSION ? "a regression has no positive label"
                                               : "a multiclass task has no positive label");
}

void add_crosses(detail::SchemaData& schema, const std::string& path) {
  const auto columns = static_cast<int32_t>(schema.single_columns() -
                                            std::ranges::count_if(schema.columns, &ColumnFeature::is_companion));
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
  if (!has_label(options.task) && (!options.label.empty() || options.positive || !options.more_labels.empty()))
    throw Error("this task has no label, so it takes no {.label}, {.positive} or {.more_labels}");
  check_label({options.label, options.task, options.positive});
  for (const LabelOptions& more : options.more_labels) {
    if (!has_label(more.task)) throw Error("each of {.more_labels} must be binary, multiclass or a regression");
    check_label(more);
  }
  if (options.delimiter.find_first_of("\"\r\n") != std::string::npos)
    throw Error("{.delimiter} cannot hold a quote or a line end");
}

detail::SchemaData plan_csv_schema(const SchemaOptions& options, const CsvHead& head, const RawBlock& sample,
                                   std::vector<std::string>& notes) {
  detail::SchemaData schema = common_settings(options, Format::CSV);
  schema.unnamed_columns = head.has_header ? 0 : std::ssize(head.names);
  if (head.has_rare_delimiter() || !options.delimiter.empty()) schema.delimiter = head.delimiter;
  if (has_label(options.task)) schema.label = head.names[head.column(options.label)];
  for (const LabelOptions& more : options.more_labels)
    schema.more_labels.push_back({.name = head.names[head.column(more.label)], .task = more.task});
  if (!options.weight.empty()) schema.weight = head.names[head.column(options.weight)];
  const ColumnRoles roles(options, head);
  std::vector<ColumnSample> samples(head.names.size(), {ContentGuess(options.guess_by_value)});
  if (head.is_table) sample_table(head, roles, sample.table, samples);
  const bool labels_have_delimiter = !head.is_table && sample_text(options, head, roles, sample.text, samples);
  for (size_t i = 0; i < head.names.size(); ++i) {
    if (!roles.is_used(i)) continue;
    const std::string& name = head.names[i];
    if (!roles.kind(i)) {
      add_guessed(name, samples[i].guess, options.guess_by_value, schema.columns);
    } else if (roles.is_id(i) || (roles.group(i) && roles.kind(i) != Encoding::MULTI)) {
      schema.columns.push_back({.name = name, .reading = Reading::ID});
    } else if (roles.kind(i) != Encoding::MULTI || !(options.guess_by_value || roles.group(i))) {
      schema.columns.push_back({.name = name, .encoding = *roles.kind(i)});
    } else {
      const char separator = samples[i].separator(options.multi_separator);
      schema.columns.push_back(
          {.name = name, .encoding = Encoding::MULTI, .reading = Reading::LIST, .separator = separator});
      if (separator != options.multi_separator) {
        notes.push_back(
            fmt::format("{}: the lists of column {} have no \"|\", so they are split at {}; if that is wrong, use "
                        "{{.multi_separator}}",
                        head.path, quote(name), quote({&separator, 1})));
      } else if (!samples[i].letters.contains(separator) && head.shape(i) != CellShape::LIST) {
        notes.push_back(
            fmt::format("{}: no list of column {} has the separator {}, so none is split; to name another, use "
                        "{{.multi_separator}}",
                        head.path, quote(name), quote({&separator, 1})));
      }
    }
  }
  if (labels_have_delimiter)
    notes.push_back(
        fmt::format("{}: the cells are split at {}, but every label holds what could be a delimiter; if it is one, use "
                    "{{.delimiter}}",
                    head.path, quote(head.delimiter)));
  if (const int64_t unnamed = std::ranges::count(head.names, ""); unnamed > 0)
    notes.push_back(fmt::format("{}: left out {} with no name", head.path, counted(unnamed, "column")));
  if (schema.columns.empty())
    throw Error(fmt::format("{}: there is no column to learn from{}", head.path,
                            has_label(options.task) ? " besides the label" : ""));
  std::ranges::stable_sort(schema.columns, {}, [](const ColumnFeature& column) {
    return std::pair(column.is_bag(), column.is_companion());
  });
  share_vocabularies(options, head, roles, schema.columns);
  schema.has_separate_bags = options.separate_bags && schema.columns.back().is_bag();
  if (options.cross) add_crosses(schema, head.path);
  return schema;
}

detail::SchemaData plan_sparse_schema(const SchemaOptions& options, Format format, const std::string& path,
                                      const std::optional<CsvHead>& table) {
  const auto lists = {&options.columns,     &options.ignore, &options.numeric,
                      &options.categorical, &options.multi,  &options.ids};
  if (options.cross || (!options.weight.empty() && !table) || !options.more_labels.empty() ||
      !options.shared_vocabularies.empty() ||
      !std::ranges::all_of(lists, [](const auto* list) { return list->empty(); })) {
    if (table) table->fail("a sparse matrix has no columns to choose or cross");
    throw Error(fmt::format("{}: a {} file has no columns to choose, cross or weight by", path,
                            format == Format::LIBSVM ? "LIBSVM" : "libffm"));
  }
  detail::SchemaData schema = common_settings(options, format);
  // The label's name is not kept, so that the schema is that of a LIBSVM file. FileLayout finds the column without it.
  if (table && !options.label.empty()) table->column(options.label);
  if (!options.weight.empty()) schema.weight = table->names[table->column(options.weight)];
  schema.has_separate_bags = options.separate_bags && format == Format::LIBFFM;
  schema.columns.push_back({.name = "features",
                            .encoding = Encoding::SPARSE,
                            .reading = options.guess_by_value ? Reading::SCALED : Reading::EXACT});
  return schema;
}

}  // namespace lacuna::io
