#include "io/rows/reading.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "graph/system/threads.h"
#include "io/file.h"
#include "io/rows/file_reader.h"
#include "io/rows/row_cache.h"
#include "io/text/sparse_text.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

/// Reads the files in parts if the team can, and otherwise with `read_whole`.
std::shared_ptr<detail::StoredRows> read_files(const std::vector<std::string>& paths, int threads,
                                               const distributed::Team& team, bool can_split,
                                               const std::function<FileReader()>& new_reader,
                                               const std::function<void(FileReader&)>& read_whole) {
  const detail::Ranks* const ranks = detail::Ranks::of(team);
  std::shared_ptr<detail::StoredRows> rows;
  detail::Threads(threads).execute([&] {
    if (const auto parts = ranks != nullptr && can_split ? divide_files(*ranks, paths) : std::nullopt) {
      if (FileReader reader = new_reader(); reader.read_parts(*ranks, *parts)) rows = reader.finish();
    }
    if (rows) return;
    FileReader reader = new_reader();
    read_whole(reader);
    rows = reader.finish();
  });
  if (ranks != nullptr) std::tie(rows->rank, rows->ranks) = std::pair(ranks->rank(), ranks->size());
  return rows;
}

/// The lists that may name absent columns, if the caller allows that.
template <class Options>
auto column_lists(Options& options) {
  return std::array{&options.columns, &options.categorical, &options.numeric,
                    &options.multi,   &options.text,        &options.ignore};
}

/// A name by which the header can be told from a title, or an empty name if the options give none.
std::string anchor_of(const SchemaOptions& options, bool may_lack_names) {
  if (!options.label.empty()) return options.label;
  if (!options.ids.empty()) return options.ids[0];
  for (const std::vector<std::string>& group : options.shared_vocabularies) {
    if (!group.empty()) return group[0];
  }
  for (const std::vector<std::string>* names : column_lists(options)) {
    if (!may_lack_names && !names->empty()) return names->front();
  }
  return options.vectors.empty() ? options.weight : options.vectors[0].name;
}

void drop_absent_names(SchemaOptions& options, const CsvHead& head, std::set<std::string>& found) {
  const bool chooses_columns = !options.columns.empty();
  for (std::vector<std::string>* names : column_lists(options)) {
    std::erase_if(*names, [&](const std::string& name) { return !head.has_column(name); });
    found.insert(names->begin(), names->end());
  }
  if (!chooses_columns || !options.columns.empty()) return;
  // An empty list would choose every column.
  if (options.ids.empty()) head.fail("the file has none of {.columns}");
  options.columns = options.ids;
}

/// True for a table of a map from indices to numbers, and at most a label and a weight.
bool is_sparse_matrix(const CsvHead& table, const SchemaOptions& options) {
  int maps = 0;
  for (size_t i = 0; i < table.names.size(); ++i) {
    if (table.shape(i) == CellShape::SPARSE) {
      ++maps;
    } else if (!is_one_of(table.names[i], {options.label, options.weight})) {
      return false;
    }
  }
  return maps == 1;
}

Format format_of(Source& first, const SchemaOptions& options) {
  if (options.format) return *options.format;
  if (first.table) return is_sparse_matrix(first.table->head(options.header), options) ? Format::LIBSVM : Format::CSV;
  if (!options.header || !options.delimiter.empty()) return Format::CSV;
  const TextBlock top = first.text->peek(0);
  const Format format = guess_format(top);
  if (format != Format::CSV || !top.skips_bad_rows || !options.label.empty()) return format;
  // Delimited text would need its label named, so the first line may be a bad row.
  std::string_view rest = top.text;
  if (take_line(rest).find_first_of(",;") != std::string_view::npos) return format;
  return guess_format({.text = std::string(rest)});
}

bool lacks_label(const SchemaOptions& options) { return options.label.empty() && has_label(options.task); }

[[noreturn]] void refuse_missing_label(const std::string& path, bool is_table) {
  throw MissingLabelError(fmt::format("{}: {} needs its label column named, with {{.label}}", path,
                                      is_table ? "a table" : "delimited text"));
}

SchemaOptions without_label(SchemaOptions options) {
  options.task = Task::NONE;
  options.classes.clear();
  return options;
}

}  // namespace

SchemaPlan plan_schema(Source& first, const std::string& path, SchemaOptions& options, std::set<std::string>* found,
                       bool will_be_revised, const CsvHints* known) {
  if (first.text) first.text->skip_empty_lines(options.header ? "\t" : "");
  const Format format = format_of(first, options);
  SchemaPlan plan;
  auto& [schema, head, notes] = plan;
  if (format != Format::CSV) {
    if (first.table) head = first.table->head(true);
    schema = std::make_shared<detail::SchemaData>(plan_sparse_schema(options, format, path, head));
    return plan;
  }
  if (lacks_label(options) && !will_be_revised) {
    if (first.text && first.text->peek(0).text.empty()) throw Error(path + ": the file is empty");
    refuse_missing_label(path, !first.text);
  }
  const CsvHints given{options.header ? std::optional(anchor_of(options, found != nullptr)) : std::nullopt,
                       options.delimiter, !options.delimiter.empty(), options.pad_rows};
  head = first.read_head(known != nullptr ? *known : given);
  // Empty rows must not take the place of those that the schema is guessed from.
  if (first.text) head->empty_rows = first.text->skip_empty_lines(head->letter() != 0 ? head->delimiter : "");
  if (found != nullptr) drop_absent_names(options, *head, *found);
  schema = std::make_shared<detail::SchemaData>(plan_csv_schema(lacks_label(options) ? without_label(options) : options,
                                                                *head, first.peek(head->letter()), notes));
  return plan;
}

void revise_plan(SchemaPlan& plan, const RawBlock& top, SchemaOptions& options, const ReviseOptions& revise) {
  auto& [schema, head, notes] = plan;
  revise(detail::DatasetAccess::schema(schema), options);
  check_schema_options(options);
  notes.clear();
  if (schema->format != Format::CSV) {
    // Choosing the only column is no choice.
    std::erase(options.columns, schema->columns[0].name);
    schema = std::make_shared<detail::SchemaData>(plan_sparse_schema(options, schema->format, top.text.path, head));
    return;
  }
  if (lacks_label(options)) refuse_missing_label(head->path, head->is_table);
  schema = std::make_shared<detail::SchemaData>(plan_csv_schema(options, *head, top, notes, true));
}

std::shared_ptr<const detail::StoredRows> read_with_new_schema(const std::vector<std::string>& given,
                                                               SchemaOptions options, std::set<std::string>* found,
                                                               const ReviseOptions& revise, const CsvHints* known,
                                                               const std::function<void(const CsvHead&)>& check_later) {
  const std::vector<std::string> paths = sources_in(given);
  check_schema_options(options);
  Source first(paths[0]);
  SchemaPlan plan = plan_schema(first, paths[0], options, found, revise != nullptr, known);
  // Peeking decodes a table's first rows again, so it is done only for a plan that may change.
  const bool may_change = revise || !empty_columns(*plan.schema).empty();
  const RawBlock top = may_change ? first.peek(plan.head ? plan.head->letter() : '\0') : RawBlock();
  if (revise) revise_plan(plan, top, options, revise);
  const Extras extras{.labels = true, .numbers = options.keep_numbers};
  const auto read_as_planned = [&](const std::function<void(FileReader&)>& read_first) {
    std::shared_ptr<detail::StoredRows> rows = read_files(
        paths, options.threads, options.split_among, true,
        [&] { return FileReader(plan.schema, plan.schema.get(), extras, &options, paths); },
        [&](FileReader& reader) {
          read_first(reader);
          for (const std::string& path : std::span(paths).subspan(1)) reader.read(path, check_later);
        });
    rows->notes.insert(rows->notes.begin(), plan.notes.begin(), plan.notes.end());
    return rows;
  };
  // A column that is empty at the top is taken for numbers. If it then has texts, its kind is guessed anew from those.
  const auto read = [&] {
    std::vector<std::string> late = empty_columns(*plan.schema);
    std::shared_ptr<detail::StoredRows> rows = read_as_planned(
        [&](FileReader& reader) { reader.read(first, FileLayout(*plan.schema, plan.head, extras), paths[0]); });
    std::erase_if(late,
                  [&](const std::string& name) { return std::ranges::count(rows->columns_with_texts, name) == 0; });
    if (late.empty()) return rows;
    if (std::ranges::any_of(paths, is_stream)) {
      rows->notes.push_back(describe_empty_columns(paths[0], late));
      return rows;
    }
    const LaterCells later(paths, *std::exchange(rows, nullptr)->schema, late);
    plan.notes.clear();
    plan.schema = std::make_shared<detail::SchemaData>(
        plan_csv_schema(options, plan.head.value(), top, plan.notes, revise != nullptr, &later));
    return read_as_planned([&](FileReader& reader) { reader.read(paths[0]); });
  };
  if (known != nullptr || check_later) return read();
  return CachedReading{paths, options.split_among, [&] { return describe_reading(options); }}.rows(read);
}

std::shared_ptr<const detail::StoredRows> read_with_schema(const std::vector<std::string>& given,
                                                           const std::shared_ptr<const detail::SchemaData>& schema,
                                                           const ReadOptions& options) {
  if (schema->is_keyed) throw Error("a Dataset cannot hold the keys of a schema that was made for a stream");
  const std::vector<std::string> paths = sources_in(given);
  const auto grown = options.extend ? std::make_shared<detail::SchemaData>(*schema) : nullptr;
  const Extras extras{.labels = options.labels,
                      .numbers = options.keep_numbers,
                      .notes_other_columns = options.extend && schema->task != Task::RANKING};
  const auto describe = [&] { return describe_reading(detail::DatasetAccess::schema(schema), options); };
  return CachedReading{paths, options.split_among, describe, grown ? nullptr : schema}.rows([&] {
    // Without labels, an empty row is refused if any row follows it, which one part cannot tell.
    return read_files(
        paths, options.threads, options.split_among, options.labels,
        [&] { return FileReader(grown ? grown : schema, grown.get(), extras, nullptr, paths); },
        [&](FileReader& reader) {
          for (const std::string& path : paths) reader.read(path);
        });
  });
}

}  // namespace lacuna::io
