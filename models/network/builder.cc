#include "models/network/builder.h"

#include <fmt/format.h>
#include <lacuna/ops/math.h>

#include <algorithm>

#include "graph/passes/program.h"
#include "graph/sources.h"
#include "graph/store/precision.h"
#include "io/text/text.h"

namespace lacuna::models {
namespace {

/// A prediction that read its own label would seem perfect in training.
void refuse_labels_in_outputs(const Model& model) {
  for (const Model::Output& output : model.outputs) {
    const std::vector<bool> is_read = nodes_behind({output.value});
    for (const Model::Input& input : model.inputs) {
      if (input.source >= Model::Input::LABEL && is_read[detail::Access::id(input.feed)])
        throw Error(fmt::format("output {} depends on {}, which only training has", io::quote(output.name),
                                io::quote(input.feed.name())));
    }
  }
}

void ask_for_labels(const Builder::Wishes& wishes, io::SchemaOptions& options) {
  using Label = Builder::Wishes::Label;
  const auto first = std::ranges::find_if(wishes.labels, [](const Label& one) { return one.options.has_value(); });
  if (options.label.empty() && first != wishes.labels.end() && std::ranges::count(wishes.labels, "", &Label::name) == 0)
    options.label = first->name;
  for (const Label& label : wishes.labels) {
    const PredictOptions wish = label.options.value_or(PredictOptions());
    const auto is_this = [&](const std::string& name) { return io::is_one_of(name, {label.name}); };
    if (label.name.empty() || is_this(options.label)) {
      options.task = wish.task.value_or(options.task);
      if (wish.positive) options.positive = wish.positive;
    } else if (std::ranges::none_of(options.more_labels, is_this, &io::LabelOptions::label)) {
      const io::Task usual = label.options       ? io::Task::BINARY
                             : label.has_classes ? io::Task::MULTICLASS
                                                 : io::Task::REGRESSION;
      options.more_labels.push_back({label.name, wish.task.value_or(usual), wish.positive});
    }
  }
}

}  // namespace

bool is_by_example(const Dense& x) {
  const Shape& shape = x.shape();
  return !shape.empty() && shape.size() <= 2 && shape[0] == Dim::batch() &&
         (shape.size() == 1 || shape[1].is_constant());
}

bool is_by_item(const Dense& x) {
  return x.shape().size() == 2 && x.shape()[0] == items_axis() && x.shape()[1].is_constant();
}

std::vector<bool> nodes_behind(const std::vector<Value>& roots) {
  detail::Program program{roots.at(0).graph()};
  for (const Value& root : roots) program.fetches.push_back(detail::Access::id(root));
  return detail::live_nodes(program);
}

Model build_model(const Definition& define, const ModelSpec& spec, const io::Schema& schema, const Spreads& spreads) {
  Builder builder(spec, schema, spreads, false);
  Network network(builder);
  define(network);
  return builder.finish(network);
}

void ask_for_columns(const Definition& define, const io::Schema& guessed, io::SchemaOptions& options) {
  const ModelSpec spec{.type = ModelType::NETWORK};
  Builder builder(spec, guessed, {}, true);
  Network network(builder);
  define(network);
  const Builder::Wishes& wishes = builder.wishes;
  ask_for_labels(wishes, options);
  if (builder.data.format != io::Format::CSV) return;
  if (options.cross && !wishes.uses_all)
    throw OptionError("{.cross} has no effect on this model, which reads its columns one by one");

  options.separate_bags = true;
  options.keep_numbers = options.keep_times =
      !wishes.as_numbers.empty() || (!builder.is_ranking && !wishes.embedded.empty());
  options.vectors.insert(options.vectors.end(), wishes.vectors.begin(), wishes.vectors.end());
  options.shared_vocabularies.insert(options.shared_vocabularies.end(), wishes.shared.begin(), wishes.shared.end());
  options.parallel_lists = wishes.parallel_lists;
  options.columns.clear();
  for (const io::Schema::Column& column : guessed.columns()) {
    const std::string& name = column.name;
    const auto is_this = [&](const std::string& other) { return io::is_one_of(other, {name}); };
    if (is_this(options.label) || std::ranges::any_of(options.more_labels, is_this, &io::LabelOptions::label) ||
        std::ranges::any_of(options.vectors, is_this, &io::VectorColumn::name))
      continue;
    const bool is_number = wishes.as_numbers.contains(name), is_id = wishes.as_ids.contains(name);
    const bool is_list = wishes.as_lists.contains(name),
               is_embedded = wishes.uses_all || wishes.embedded.contains(name);
    if (is_number || is_id || is_list || is_embedded) options.columns.push_back(name);
    // The kind of a column that shares its vocabulary is not guessed.
    const auto has_this = [&](const std::vector<std::string>& group) { return std::ranges::any_of(group, is_this); };
    const bool is_parallel = std::ranges::any_of(
        wishes.parallel_lists, [&](const io::ParallelList& one) { return one.name == name || one.along == name; });
    const bool is_tied = is_parallel || std::ranges::any_of(wishes.shared, has_this);
    if (column.kind == io::ColumnKind::MULTI  ? is_tied
        : column.kind == io::ColumnKind::TEXT ? wishes.as_sequences.contains(name)
                                              : is_list)
      options.multi.push_back(name);
    const bool holds_dates = builder.data.columns[builder.feature(name, "number", {})].holds_dates();
    if (is_number && !is_embedded && !is_id && !holds_dates) options.numeric.push_back(name);
    // A rare value of an ordered column would have no id.
    if (is_id && !is_number && (column.kind == io::ColumnKind::ORDERED || column.kind == io::ColumnKind::TEXT))
      options.categorical.push_back(name);
  }
  for (const io::VectorColumn& column : options.vectors) options.columns.push_back(column.name);
  if (options.columns.empty()) throw Error("the model reads no column");
}

TableForm form_of_table(const ModelSpec& spec, const io::Schema& schema, std::optional<int64_t> feature, int64_t width,
                        bool trainable) {
  using enum Table::Precision;
  const int64_t rows =
      feature ? detail::DatasetAccess::data(schema)->columns[*feature].size() + 1 : schema.table_rows();
  TableForm form{std::max<int64_t>(1, rows), {}, {trainable && spec.table_precision != INT8, spec.table_precision}};
  if (spec.table_precision == INT8 && detail::encoded_bytes(BFLOAT16, width) <= detail::encoded_bytes(INT8, width))
    form.options.precision = BFLOAT16;
  if (!schema.is_keyed()) return form;
  form.keys = spec.keys;
  form.keys->trainable = form.options.trainable;
  form.keys->precision = form.options.precision;
  return form;
}

void Builder::fail(SourceLocation where, std::string_view function, std::string_view problem) const {
  throw Error(detail::located(where, function, problem));
}

int64_t Builder::feature(std::string_view column, std::string_view function, SourceLocation where) const {
  auto found = std::ranges::find(data.columns, column, &io::ColumnFeature::name);
  if (found == data.columns.end())
    found = std::ranges::find_if(data.columns, [&](const auto& one) { return io::is_one_of(one.name, {column}); });
  if (found != data.columns.end()) return found - data.columns.begin();
  if (std::ranges::any_of(labels, [&](const auto& one) { return io::is_one_of(one.name, {column}); }))
    fail(where, function, fmt::format("column {} is a label, so the model may not read it", io::quote(column)));
  std::vector<std::string> names;
  for (const io::Schema::Column& one : schema.columns()) names.push_back(one.name);
  fail(where, function,
       fmt::format("there is no feature column {}; there are {}", io::quote(column), io::quote_list(names)));
}

int64_t Builder::label(std::string_view name, std::string_view function, SourceLocation where) {
  const auto is_this = [&](const std::string& other) { return io::is_one_of(other, {name}); };
  if (is_ranking) fail(where, function, "a ranking has no label; give its two vectors to rank");
  if (is_planning) {
    auto& wished = wishes.labels;
    const auto found = std::ranges::find_if(wished, is_this, &Wishes::Label::name);
    const int64_t position = found - wished.begin();
    if (found == wished.end()) wished.push_back({std::string(name)});
    return position;
  }
  if (name.empty()) return 0;
  const auto found = std::ranges::find_if(labels, is_this, &io::LabelColumn::name);
  if (found == labels.end()) fail(where, function, fmt::format("the rows have no label {}", io::quote(name)));
  return found - labels.begin();
}

Value Builder::input(Model::Input::Source source, int64_t position, const std::function<Value()>& make) {
  const auto found = std::ranges::find_if(
      model.inputs, [&](const Model::Input& one) { return one.source == source && one.position == position; });
  if (found != model.inputs.end()) return found->feed;
  model.inputs.push_back({make(), source, position});
  using enum Model::Input::Source;
  if (is_ranking && source != MEMBERS && source != JOINT_LIST && source != HISTORY && source != WEIGHTS)
    throw Error(detail::located(detail::Access::node(model.inputs.back().feed),
                                "a ranking reads its columns with embed, or with bags and table"));
  return model.inputs.back().feed;
}

Value Builder::sequence_input(Model::Input::Source source, int64_t position, int64_t last,
                              const std::function<Value()>& make, std::string_view function, SourceLocation where) {
  if (last < 1) fail(where, function, fmt::format("last must be at least 1, not {}", last));
  const Value feed = input(source, position, make);
  Model::Input& own =
      *std::ranges::find_if(model.inputs, [&](const Model::Input& one) { return one.feed.same_node(feed); });
  if (own.last != 0 && own.last != last)
    fail(where, function, "the model reads these items already, with another last");
  own.last = last;
  return feed;
}

Table Builder::table(const std::string& name, std::optional<int64_t> feature, int64_t width,
                     const TableOptions& options, SourceLocation where) {
  const TableForm form = form_of_table(spec, schema, feature, width, options.trainable.value_or(true));
  if (const auto known = model.find<Table>(detail::Access::nodes(model.graph).context.prefix + name)) {
    if (options.trainable && (detail::as_variable(known)->role == detail::Role::TRAINABLE) != form.options.trainable)
      fail(where, "table",
           fmt::format("{} is frozen in one use and not in another; give one of them a name", io::quote(known.name())));
    return known;
  }
  const Initializer initializer = options.initializer.value_or(init::normal(0.03));
  const Table made = form.keys ? model.graph.keyed_table(name, width, initializer, *form.keys, where)
                               : model.graph.table(name, form.rows, width, initializer, form.options, where);
  model.tables.push_back({made, feature});
  return made;
}

void Builder::form_groups() {
  std::vector<Value> left = model.graph.variables();
  // The last request that names a variable gets it.
  std::ranges::reverse(optimizers);
  for (const auto& request : optimizers) {
    const auto is_named = [&](const Value& variable) {
      return (variable.name() + '/').starts_with(request.scope + '/');
    };
    if (std::ranges::none_of(model.graph.variables(), is_named))
      fail(request.where, "optimize", fmt::format("no variable's name starts with {}", io::quote(request.scope)));
    Model::Group& group = model.groups.emplace_back() = {.choice = request.choice};
    std::ranges::copy_if(left, std::back_inserter(group.variables), is_named);
    std::erase_if(left, is_named);
  }
}

void Builder::add_up_losses(Network& network) {
  const NameScope scope(model.graph, "loss");
  const auto total = [](const std::vector<Dense>& terms) {
    return terms.empty() ? Dense() : terms.size() == 1 ? terms[0] : add_n(terms);
  };
  model.objective = total(losses);
  if (has_own_loss) model.own_loss = total(label_losses);
  if (!model.loss) model.loss = model.objective;
  std::vector<Dense> of_examples, of_items;
  for (const Dense& some : squares) (is_by_item(some) ? of_items : of_examples).push_back(sum(some, 1));
  if (is_ranking) {
    network.weights();
    model.ranking.user_squares = total(of_examples);
    model.ranking.item_squares = total(of_items);
  } else if (!squares.empty()) {
    model.penalty = sum(network.weights() * total(of_examples));
  }
}

Model Builder::finish(Network& network) {
  std::ranges::stable_sort(model.outputs, {},
                           [&](const Model::Output& one) { return one.label.value_or(labels.size()); });
  if (!labels.empty() && (model.outputs.empty() || model.outputs[0].label != 0))
    throw Error(fmt::format("the model never calls predict for the label {}", io::quote(labels[0].name)));
  if (is_ranking && !model.ranking.queries) throw Error("the model never calls rank, which a ranking needs");
  losses.insert(losses.begin(), label_losses.begin(), label_losses.end());
  if (losses.empty() && !is_ranking) throw Error("the model has no loss whose weight is above 0");
  refuse_labels_in_outputs(model);
  form_groups();
  add_up_losses(network);
  return model;
}

}  // namespace lacuna::models
