// Running a Definition: to learn which columns it wants, or to make its Model.
#pragma once

#include <lacuna/models/network.h>
#include <lacuna/ops/stored_graph.h>

#include <map>
#include <set>

#include "io/schema/schema.h"
#include "models/network/spreads.h"

namespace lacuna::models {

Model build_model(const Definition& define, const ModelSpec& spec, const io::Schema& schema,
                  const Spreads& spreads = {});

/// Makes the options read just the columns and the labels that the definition uses, in the way that it uses them.
/// `guessed` has the columns that the options give as they are.
void ask_for_columns(const Definition& define, const io::Schema& guessed, io::SchemaOptions& options);

/// Without vocabularies, a column has no range of rows that could be a table of its own.
inline bool has_own_tables(const io::Schema& schema) {
  return !schema.is_hashed() && !schema.is_keyed() && detail::DatasetAccess::data(schema)->format == io::Format::CSV;
}

/// How a table of values is stored in a model of this spec and schema.
TableForm form_of_table(const ModelSpec& spec, const io::Schema& schema, std::optional<int64_t> feature, int64_t width,
                        bool trainable);

/// How many numbers a model gives for each example of a label.
inline int64_t width_of(const io::LabelColumn& label) { return std::max<int64_t>(1, std::ssize(label.classes.all)); }

/// True for [batch], and for [batch, width] with a constant width.
bool is_by_example(const Dense& x);

/// The first axis of a ranking's values for items.
inline Dim items_axis() { return Dim::symbol("items"); }
Dim history_axis(const Model::Input& history);
/// True for [items, width] with a constant width.
bool is_by_item(const Dense& x);
/// Whether a column of a ranking's schema describes its items, and not its users.
inline bool describes_items(const detail::SchemaData& data, int64_t feature) {
  return feature < 2 ? feature == 1 : data.columns[feature].name.starts_with("item.");
}

/// Whether each node of the model is needed for these values.
std::vector<bool> nodes_behind(const std::vector<Value>& roots);

/// The state behind a Network.
class Builder {
 public:
  /// How a definition has used its columns.
  struct Wishes {
    std::set<std::string> embedded, as_numbers, as_ids, as_lists, as_sequences;
    std::vector<io::VectorColumn> vectors;
    std::vector<std::vector<std::string>> shared;
    std::vector<io::ParallelList> parallel_lists;
    struct Label {
      /// The run's own label has an empty name, unless the definition names it.
      std::string name;
      /// Set if the label is predicted.
      std::optional<PredictOptions> options{};
      bool has_classes = false;
    };
    std::vector<Label> labels;
    bool uses_all = false;
  };

  /// A Builder that `is_planning` has a schema with no values, and takes any column to be what it is asked for.
  Builder(const ModelSpec& of_spec, const io::Schema& of_schema, Spreads of_rows, bool plans)
      : spec(of_spec), schema(of_schema), spreads(std::move(of_rows)), is_planning(plans) {}

  [[noreturn]] void fail(SourceLocation where, std::string_view function, std::string_view problem) const;
  /// The column's position in `data.columns`.
  int64_t feature(std::string_view column, std::string_view function, SourceLocation where) const;
  /// The label's position in `labels`.
  int64_t label(std::string_view name, std::string_view function, SourceLocation where);
  /// The feed of this source and position, which `make` adds to the graph if it is not there yet.
  Value input(Model::Input::Source source, int64_t position, const std::function<Value()>& make);
  /// The same for a feed that reads at most the `last` items, which every use of it must agree on.
  Value sequence_input(Model::Input::Source source, int64_t position, int64_t last, const std::function<Value()>& make,
                       std::string_view function, SourceLocation where);
  Table table(const std::string& name, std::optional<int64_t> feature, int64_t width, const TableOptions& options,
              SourceLocation where);
  /// Adds up the losses, and checks the whole.
  Model finish(Network& network);

  const ModelSpec& spec;
  const io::Schema& schema;
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const Spreads spreads;
  const bool is_planning;
  const bool is_ranking = data.task == io::Task::RANKING;
  std::vector<io::LabelColumn> labels = data.labels();

  Model model;
  Wishes wishes;
  /// Those of the labels, and the others.
  std::vector<Dense> label_losses;
  std::vector<Dense> losses;
  bool has_own_loss = false;
  std::vector<Dense> squares;
  struct Request {
    std::string scope;
    OptimizerChoice choice;
    SourceLocation where;
  };
  std::vector<Request> optimizers;

 private:
  void form_groups();
  void add_up_losses(Network& network);
};

}  // namespace lacuna::models
