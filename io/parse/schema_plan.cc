#include "io/parse/schema_plan.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "io/parse/column_guess.h"
#include "io/text/lists.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

detail::SchemaData common_settings(const SchemaOptions& options, Format format) {
  const bool lists_classes = !options.classes.empty();
  return {.format = format,
          .pads_rows = options.pad_rows,
          .multi_separator = options.multi_separator,
          .task = options.task,
          .classes = lists_classes ? listed_classes(options.classes, options.task, options.positive) : Classes(),
          .min_count = options.min_count,
          .hash_rows = options.hash_rows.value_or(0),
          .has_listed_classes = lists_classes,
          .keeps_numbers = options.keep_numbers};
}

/// What the options say of each column, under whatever spelling of its name.
class ColumnRoles {
 public:
  ColumnRoles(const SchemaOptions& options, const CsvHead& head, bool is_revised)
      : head_(head),
        is_revised_(is_revised),
        kinds_(head.names.size()),
        is_used_(head.names.size(), options.columns.empty()),
        is_id_(head.names.size()),
        is_text_(head.names.size()),
        is_vector_(head.names.size()),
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
    for (const VectorColumn& vector : options.vectors) is_used_[head.column(vector.name)] = true;
    for (const std::string& name : options.ignore) is_used_[head.column(name)] = false;
    set_labels_aside(options);
    for (const VectorColumn& vector : options.vectors) set_vector_aside(vector.name);
    tell(options.numeric, Encoding::BUCKETS);
    tell(options.categorical, Encoding::VOCABULARY);
    tell(options.ids, Encoding::VOCABULARY);
    tell(options.multi, Encoding::MULTI);
    tell(options.text, Encoding::MULTI);
    for (const std::string& name : options.text) is_text_[head.column(name)] = true;
    for (size_t column = 0; column < kinds_.size(); ++column) {
      if (!is_used(column)) continue;
      head.require_values(column, kinds_[column].value_or(Encoding::MULTI) == Encoding::MULTI);
      if (head.shape(column) == CellShape::LIST) kinds_[column] = Encoding::MULTI;
      if (!kinds_[column] && (!options.guess_by_value || head.holds_categories(column)))
        kinds_[column] = Encoding::VOCABULARY;
    }
    for (const std::vector<std::string>& group : options.shared_vocabularies) {
      for (const std::string& name : group)
        tell({name}, kind(head.column(name)) == Encoding::MULTI ? Encoding::MULTI : Encoding::VOCABULARY);
    }
  }

  bool is_used(size_t column) const { return is_used_[column] && !head_.names[column].empty(); }
  /// A vector column does not count as used.
  bool is_vector(size_t column) const { return is_vector_[column]; }
  bool is_id(size_t column) const { return is_id_[column]; }
  bool is_text(size_t column) const {
    return is_text_[column] && !group(column) && head_.shape(column) != CellShape::LIST;
  }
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

  void set_vector_aside(const std::string& name) {
    const size_t column = head_.column(name);
    if (is_vector(column)) head_.fail(fmt::format("{{.vectors}} names column {} twice", quote(name)));
    if (!is_used(column)) head_.fail(fmt::format("column {} is in {{.vectors}}, but is not learnt from", quote(name)));
    is_used_[column] = false;
    is_vector_[column] = true;
  }

  void tell(const std::vector<std::string>& names, Encoding kind) {
    for (const std::string& name : names) {
      const size_t column = head_.column(name);
      if (is_vector(column) || kinds_[column].value_or(kind) != kind)
        head_.fail(fmt::format("column {} is given two kinds", quote(name)));
      if (!is_used(column) && is_revised_) continue;
      if (!is_used(column)) head_.fail(fmt::format("column {} is given a kind, but is not learnt from", quote(name)));
      kinds_[column] = kind;
    }
  }

  const CsvHead& head_;
  bool is_revised_;
  std::vector<std::optional<Encoding>> kinds_;
  std::vector<bool> is_used_;
  std::vector<bool> is_id_;
  std::vector<bool> is_text_;
  std::vector<bool> is_vector_;
  std::vector<std::optional<size_t>> groups_;
};

/// Makes the features of a file's columns from their first cells.
class FeaturePlanner {
 public:
  FeaturePlanner(const SchemaOptions& options, const CsvHead& head, const ColumnRoles& roles,
                 std::vector<ColumnFeature>& features, std::vector<std::string>& notes)
      : options_(options), head_(head), roles_(roles), features_(features), notes_(notes) {}

  void add(size_t column, const ColumnSample& sample) {
    const std::optional<Encoding> told = roles_.kind(column);
    const bool holds_ids = roles_.is_id(column) || roles_.group(column);
    const bool may_guess =
        options_.guess_by_value && !holds_ids && told.value_or(Encoding::VOCABULARY) == Encoding::VOCABULARY;
    const Content content = may_guess ? sample.content() : Content::TEXT;
    ColumnFeature feature{.name = head_.names[column], .encoding = told.value_or(Encoding::VOCABULARY)};
    const bool is_open = !told && content == Content::TEXT;
    if (told == Encoding::MULTI ? !roles_.is_text(column) : is_open && sample.holds_lists(options_.multi_separator)) {
      make_list(column, sample, feature);
    } else if (roles_.is_text(column) || (is_open && has_label(options_.task) && sample.holds_sentences())) {
      return features_.push_back({.name = feature.name, .encoding = Encoding::MULTI, .reading = Reading::WORDS});
    } else if (holds_ids) {
      feature.reading = Reading::ID;
    } else if (content == Content::DATES) {
      feature.reading = static_cast<Reading>(static_cast<int>(Reading::DATE) + static_cast<int>(sample.date_order()));
    } else if (content == Content::UNCLEAR_DATES) {
      note(feature,
           "has dates that do not show which part is the day, so they are read as texts; write them as 2025-04-03");
    } else if (!told && content == Content::WHOLE_NUMBERS) {
      feature.reading = Reading::WHOLE_NUMBER;
    } else if (!told && content == Content::REAL_NUMBERS) {
      feature.encoding = Encoding::BUCKETS;
    }
    const bool has_texts = !feature.is_numeric() && !feature.lists_numbers();
    if (!holds_ids && has_texts && !feature.is_ordered()) look_for_codes(sample, feature);
    if (has_texts && !sample.cells().empty()) feature.example = example_of(feature, sample.cells()[0]);
    if (!told && feature.is_ordered()) return add_ordered(feature, sample);
    features_.push_back(feature);
  }

 private:
  void add_ordered(ColumnFeature feature, const ColumnSample& sample) {
    const TimePart finest = feature.holds_dates() && has_label(options_.task) ? sample.finest_part() : TimePart::WHOLE;
    feature.part = std::min(finest, TimePart::DAY);
    feature.keeps_time = feature.holds_dates() && options_.keep_times;
    features_.push_back(feature);
    const ColumnFeature companion{.name = feature.name, .encoding = Encoding::BUCKETS, .reading = feature.reading};
    features_.push_back(companion);
    for (const auto& [part, period] : {std::pair{TimePart::WEEKDAY, 7}, {TimePart::HOUR, 24}}) {
      if (part > finest) break;
      ColumnFeature& cycle = features_.emplace_back(companion);
      cycle.part = part;
      cycle.buckets = {.edges = std::vector<double>(period - 1), .has_missing_row = true};
      std::iota(cycle.buckets.edges.begin(), cycle.buckets.edges.end(), 1);
    }
  }

  void note(const ColumnFeature& feature, std::string_view text) {
    notes_.push_back(fmt::format("{}: column {} {}", head_.path, quote(feature.name), text));
  }

  static std::string example_of(const ColumnFeature& feature, std::string_view cell) try {
    constexpr size_t kLongest = 80;
    std::string_view first;
    for_each_item(cell, feature.is_bag() ? feature.separator : '\0', feature.is_bag(),
                  [&](std::string_view item) { first = first.empty() ? item : first; });
    std::forward_list<std::string> spare;
    return std::string(feature.value_in(first, feature.rules(), spare).substr(0, kLongest));
  } catch (const UnclearValue&) {
    // Reading the cell will refuse it, with its line.
    return {};
  }

  void make_list(size_t column, const ColumnSample& sample, ColumnFeature& feature) {
    feature.encoding = Encoding::MULTI;
    feature.reading = Reading::LIST;
    for (const ParallelList& list : options_.parallel_lists) {
      if (head_.column(list.name) != column || list.items == ParallelList::CATEGORIES) continue;
      feature.reading = list.items == ParallelList::AGES ? Reading::AGE_LIST : Reading::NUMBER_LIST;
    }
    const bool is_text = head_.shape(column) != CellShape::LIST;
    feature.separator =
        options_.guess_by_value && is_text ? sample.separator(options_.multi_separator) : options_.multi_separator;
    const std::string separator = quote({&feature.separator, 1});
    if (!roles_.kind(column)) {
      note(feature,
           fmt::format("is read as lists, split at {}; if each cell is one value, use {{.categorical}}", separator));
    } else if (feature.separator != options_.multi_separator) {
      notes_.push_back(
          fmt::format("{}: the lists of column {} have no \"|\", so they are split at {}; if that is wrong, use "
                      "{{.multi_separator}}",
                      head_.path, quote(feature.name), separator));
    } else if (!sample.has(feature.separator) && is_text) {
      notes_.push_back(
          fmt::format("{}: no list of column {} has the separator {}, so none is split; to name another, use "
                      "{{.multi_separator}}",
                      head_.path, quote(feature.name), separator));
    }
  }

  void look_for_codes(const ColumnSample& sample, ColumnFeature& feature) {
    const std::optional<std::string_view> code = sample.code_with_decimals(feature.is_bag() ? feature.separator : '\0');
    feature.keeps_decimals = code.has_value();
    if (code)
      note(feature, fmt::format("has codes such as {}, so its decimals count as they are written", quote(*code)));
  }

  const SchemaOptions& options_;
  const CsvHead& head_;
  const ColumnRoles& roles_;
  std::vector<ColumnFeature>& features_;
  std::vector<std::string>& notes_;
};

/// The columns of a log that may say which of its rows are positives.
std::vector<size_t> unused_columns_of_log(const SchemaOptions& options, const CsvHead& head, const ColumnRoles& roles) {
  std::vector<size_t> unused;
  for (size_t i = 0; options.task == Task::RANKING && i < head.names.size(); ++i) {
    const auto is_this = [&](const std::string& name) { return is_one_of(name, {head.names[i]}); };
    if (!roles.is_used(i) && !roles.is_vector(i) && !is_this(options.weight) &&
        std::ranges::none_of(options.ignore, is_this))
      unused.push_back(i);
  }
  return unused;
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

/// Gives each parallel list the one that it goes along, once the schema's columns are in order.
void align_lists(const SchemaOptions& options, const CsvHead& head, detail::SchemaData& schema) {
  const std::span lists = std::span(schema.columns).subspan(schema.single_columns());
  const auto find_list = [&](const std::string& name) {
    const auto found = std::ranges::find(lists, head.names[head.column(name)], &ColumnFeature::name);
    if (found == lists.end())
      head.fail(fmt::format("column {} is in {{.parallel_lists}}, but not in {{.multi}}", quote(name)));
    return found;
  };
  for (const ParallelList& list : options.parallel_lists) {
    if (find_list(list.name)->lists_numbers() && find_list(list.name)->owner)
      head.fail(fmt::format("column {} lists numbers, so it cannot share a vocabulary", quote(list.name)));
    find_list(list.name)->along = static_cast<int32_t>(find_list(list.along) - lists.begin());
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
  if (!options.classes.empty() && options.task != Task::BINARY && options.task != Task::MULTICLASS)
    throw Error("{.classes} needs a binary or a multiclass task");
  for (const LabelOptions& more : options.more_labels) {
    if (!has_label(more.task)) throw Error("each of {.more_labels} must be binary, multiclass or a regression");
    check_label(more);
  }
  for (int64_t room = kMaxVectorFloats; const VectorColumn& vector : options.vectors) {
    if (vector.width < 1 || vector.width > room)
      throw Error(fmt::format("vector column {} has the width {}; each needs 1 at least, and all together may have {}",
                              quote(vector.name), vector.width, kMaxVectorFloats));
    room -= vector.width;
  }
  if (options.delimiter.find_first_of("\"\r\n") != std::string::npos)
    throw Error("{.delimiter} cannot hold a quote or a line end");
}

detail::SchemaData plan_csv_schema(const SchemaOptions& options, const CsvHead& head, const RawBlock& sample,
                                   std::vector<std::string>& notes, bool is_revised, const LaterCells* later) {
  detail::SchemaData schema = common_settings(options, Format::CSV);
  schema.unnamed_columns = head.has_header ? 0 : std::ssize(head.names);
  if (head.has_rare_delimiter() || !options.delimiter.empty()) schema.delimiter = head.delimiter;
  if (has_label(options.task)) schema.label = head.names[head.column(options.label)];
  for (const LabelOptions& more : options.more_labels)
    schema.more_labels.push_back({.name = head.names[head.column(more.label)], .task = more.task});
  if (!options.weight.empty()) schema.weight = head.names[head.column(options.weight)];
  const ColumnRoles roles(options, head, is_revised);
  for (const VectorColumn& vector : options.vectors)
    schema.vectors.push_back({head.names[head.column(vector.name)], vector.width});
  const std::vector<size_t> unused = unused_columns_of_log(options, head, roles);
  std::vector<size_t> sampled = unused;
  for (size_t i = 0; i < head.names.size(); ++i) {
    if (roles.is_used(i) || head.names[i] == schema.label) sampled.push_back(i);
  }
  using BadRows = FirstCells::BadRows;
  const FirstCells cells(head, sample, sampled, sample.text.skips_bad_rows ? BadRows::SKIPPED : BadRows::REFUSED);
  FeaturePlanner planner(options, head, roles, schema.columns, notes);
  for (size_t i = 0; i < head.names.size(); ++i) {
    const ColumnSample* const late = later != nullptr ? later->of(head.names[i]) : nullptr;
    if (roles.is_used(i)) planner.add(i, late != nullptr ? *late : cells.of(i));
  }
  for (const size_t i : unused) {
    if (!cells.of(i).holds_signals()) continue;
    notes.push_back(fmt::format(
        "{}: column {} looks like a label, but is not used; if it says which rows are positives, give it as "
        "{{.weight}}, and otherwise to {{.ignore}}",
        head.path, quote(head.names[i])));
  }
  const auto has_delimiter = [](std::string_view cell) {
    return cell.find_first_of("|\1") != cell.npos || cell.find("::") != cell.npos;
  };
  if (has_label(options.task) && !head.has_header && !head.is_table && options.delimiter.empty() &&
      std::ranges::all_of(cells.of(head.column(options.label)).cells(), has_delimiter))
    notes.push_back(
        fmt::format("{}: the cells are split at {}, but every label holds what could be a delimiter; if it is one, use "
                    "{{.delimiter}}",
                    head.path, quote(head.delimiter)));
  if (const int64_t unnamed = std::ranges::count(head.names, ""); unnamed > 0)
    notes.push_back(fmt::format("{}: left out {} with no name", head.path, counted(unnamed, "column")));
  if (schema.columns.empty() && schema.vectors.empty())
    throw Error(fmt::format("{}: there is no column to learn from{}", head.path,
                            has_label(options.task) ? " besides the label" : ""));
  std::ranges::stable_sort(schema.columns, {}, [](const ColumnFeature& column) {
    return std::pair(column.is_bag(), column.is_companion());
  });
  share_vocabularies(options, head, roles, schema.columns);
  align_lists(options, head, schema);
  schema.has_separate_bags = (options.separate_bags || !options.parallel_lists.empty()) && schema.has_bags();
  if (options.cross) add_crosses(schema, head.path);
  return schema;
}

detail::SchemaData plan_sparse_schema(const SchemaOptions& options, Format format, const std::string& path,
                                      const std::optional<CsvHead>& table) {
  const auto lists = {&options.columns, &options.ignore, &options.numeric, &options.categorical,
                      &options.multi,   &options.ids,    &options.text};
  if (options.cross || (!options.weight.empty() && !table) || !options.more_labels.empty() ||
      !options.shared_vocabularies.empty() || !options.vectors.empty() ||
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
