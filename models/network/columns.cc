// The functions of a Network that read columns.
#include <fmt/format.h>
#include <lacuna/io/plain_text.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/ragged.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/node.h"
#include "io/text/text.h"
#include "models/network/builder.h"

namespace lacuna::models {
namespace {

using Input = Model::Input;

/// Puts new nodes into the scope "embed/COLUMN", whatever scope the caller is in, and gives them the caller's line.
class ColumnScope {
 public:
  ColumnScope(const Graph& graph, std::string_view column, SourceLocation where)
      : root_(graph, detail::Context{.where = where}), all_(graph, "embed") {
    // A variable's name must be UTF-8, and a slash in it would start a scope.
    std::string name;
    for (const bool is_utf8 = io::is_utf8(column); const char letter : column) {
      const bool is_plain = letter != '/' && letter != '%' && (is_utf8 || isascii(letter));
      name += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
    if (!name.empty()) own_.emplace(graph, name);
  }

 private:
  detail::ContextGuard root_;
  NameScope all_;
  std::optional<NameScope> own_;
};

Ids ids_of_feature(Builder& builder, int64_t feature, SourceLocation where) {
  const io::ColumnFeature& column = builder.data.columns[feature];
  const ColumnScope scope(builder.model.graph, column.name, where);
  const auto make = [&] { return builder.model.graph.ids(column.is_companion() ? column.role() : "id"); };
  return builder.input(Input::IDS, feature, make).as<Ids>();
}

Bags new_bags(Graph& graph, std::string_view name, bool is_for_items, SourceLocation where = {}) {
  return is_for_items ? graph.shared_bags(name, items_axis(), {.weighted = true}, where)
                      : graph.bags(name, {.weighted = true}, where);
}

Bags bags_of_feature(Builder& builder, int64_t feature, SourceLocation where) {
  const io::ColumnFeature& column = builder.data.columns[feature];
  const ColumnScope scope(builder.model.graph, column.name, where);
  const auto make = [&] {
    if (!builder.is_ranking) return new_bags(builder.model.graph, "items", false);
    return new_bags(builder.model.graph, column.is_companion() ? "buckets" : "values",
                    describes_items(builder.data, feature));
  };
  if (builder.is_ranking) return builder.input(Input::MEMBERS, feature, make).as<Bags>();
  if (builder.data.format != io::Format::CSV) return builder.input(Input::JOINT_BAGS, 0, make).as<Bags>();
  return builder.input(Input::LIST, feature - builder.data.single_columns(), make).as<Bags>();
}

Table table_of_feature(Builder& builder, int64_t feature, int64_t width, const TableOptions& options,
                       SourceLocation where) {
  const bool is_joint = !has_own_tables(builder.schema);
  const int64_t owner = builder.data.owner_of(feature);
  const io::ColumnFeature& column = builder.data.columns[owner];
  if (column.lists_numbers())
    builder.fail(where, "embed", fmt::format("the model also reads column {} as numbers", io::quote(column.name)));
  const std::string name = fmt::format("{}_{}{}", options.name, width,
                                       column.is_companion() && !is_joint ? fmt::format("_{}s", column.role()) : "");
  {
    const ColumnScope scope(builder.model.graph, column.name, where);
    const bool exists = detail::Access::nodes(builder.model.graph)
                            .has_name(detail::Access::nodes(builder.model.graph).context.prefix + name);
    if (!is_joint || exists || options.initializer || options.trainable)
      return builder.table(name, is_joint ? std::nullopt : std::optional(owner), width, options, where);
  }
  const ColumnScope scope(builder.model.graph, "", where);
  return builder.table(name, std::nullopt, width, options, where);
}

/// The column's position among those with bags. A definition that is planned may ask for any column as a list.
int64_t list_of(Builder& builder, std::string_view column, std::string_view function, SourceLocation where) {
  const int64_t feature = builder.feature(column, function, where);
  builder.wishes.as_lists.insert(builder.data.columns[feature].name);
  builder.wishes.as_sequences.insert(builder.data.columns[feature].name);
  if (!builder.is_planning && !builder.is_ranking && builder.data.columns[feature].encoding != io::Encoding::MULTI)
    builder.fail(where, function, fmt::format("column {} is not read as lists", io::quote(column)));
  return feature - builder.data.single_columns();
}

/// The feed of a column's items along a sequence. For the categories of the sequence's own column, that is the
/// sequence.
Value items_along(Builder& builder, std::string_view column, const Bags& sequence, io::ParallelList::Items items,
                  std::string_view function, SourceLocation where) {
  const auto found = std::ranges::find_if(builder.model.inputs, [&](const Input& one) {
    return one.source == Input::SEQUENCE && sequence && one.feed.same_node(sequence);
  });
  if (found == builder.model.inputs.end()) builder.fail(where, function, "the bags must come from Network::sequence");
  const int64_t leader = found->position, last = found->last;
  const int64_t position = list_of(builder, column, function, where), singles = builder.data.single_columns();
  const bool are_ids = items == io::ParallelList::CATEGORIES;
  if (position == leader && are_ids) return sequence;
  const io::ParallelList wish{builder.data.columns[singles + position].name,
                              builder.data.columns[singles + leader].name, items};
  for (const io::ParallelList& other : builder.wishes.parallel_lists) {
    if (other.name == wish.name && (other.along != wish.along || other.items != items))
      builder.fail(where, function, fmt::format("the model reads column {} in another way already", io::quote(column)));
  }
  if (position == leader) builder.fail(where, function, "the sequence must be another column, of categories");
  builder.wishes.parallel_lists.push_back(wish);
  Graph& graph = builder.model.graph;
  const ColumnScope scope(graph, wish.name, where);
  const auto make = [&] {
    return are_ids ? Value(graph.ids_along("along", sequence)) : graph.input_along("along", sequence, {1});
  };
  return builder.sequence_input(are_ids ? Input::IDS_ALONG : Input::NUMBERS_ALONG, position, last, make, function,
                                where);
}

/// `x` times the parameter of this name, which is added if it is not there yet.
Dense mapped(Builder& builder, const Dense& x, const std::string& name, int64_t width, const Initializer& initializer,
             bool is_trainable) {
  Graph& graph = builder.model.graph;
  const auto known = builder.model.find<Parameter>(detail::Access::nodes(graph).context.prefix + name);
  return matmul(x, known ? known : graph.parameter(name, {x.shape()[1], width}, initializer, {is_trainable}));
}

/// The column's position among those that keep their numbers.
int64_t number_position(const Builder& builder, int64_t feature) {
  const auto first = builder.data.columns.begin();
  return builder.is_planning ? feature
                             : std::count_if(first, first + feature, std::mem_fn(&io::ColumnFeature::keeps_number));
}

Dense number_of_feature(Builder& builder, int64_t feature, SourceLocation where) {
  const ColumnScope scope(builder.model.graph, builder.data.columns[feature].name, where);
  const auto make = [&] { return builder.model.graph.input("number", {1}); };
  return builder.input(Input::NUMBER, number_position(builder, feature), make).as<Dense>();
}

/// [batch, pieces + 1]: how far the number has come through each piece between two knots, from -1 to 1, and then
/// twice the number itself. It is null unless the column holds amounts.
Dense pieces_of_number(Builder& builder, int64_t feature, SourceLocation where) {
  const io::ColumnFeature& column = builder.data.columns[feature];
  const size_t position = number_position(builder, feature);
  // Whole numbers that show no order by themselves may do so beside others. If they seldom repeat, they are no ids.
  const bool holds_amounts = column.is_numeric() || builder.data.companion_of(column.name) || column.min_count > 1;
  if (!column.keeps_number() || position >= builder.spreads.numbers.size() || !holds_amounts) return {};
  const std::vector<float>& knots = builder.spreads.numbers[position].knots;
  if (knots.size() < 2) return {};
  std::vector<float> middles, slopes;
  for (size_t i = 1; i < knots.size(); ++i) {
    middles.push_back(std::midpoint(knots[i - 1], knots[i]));
    slopes.push_back(2 / (knots[i] - knots[i - 1]));
  }
  Graph& graph = builder.model.graph;
  const Shape shape{std::ssize(slopes)};
  const Dense x = number_of_feature(builder, feature, where);
  const Dense all = nn::clip((x - graph.constant(shape, middles)) * graph.constant(shape, slopes), -1, 1);
  // A trend goes on past the numbers that training saw, but not for ever.
  const double reach = (knots.back() - knots.front()) / 2;
  return concat({all, 2 * nn::clip(x, knots.front() - reach, knots.back() + reach)}, 1);
}

/// The position of the vector column of this name, if there is one.
std::optional<int64_t> find_vector(const std::vector<io::VectorColumn>& all, std::string_view name) {
  const auto found = std::ranges::find_if(all, [&](const auto& one) { return io::is_one_of(one.name, {name}); });
  return found == all.end() ? std::nullopt : std::optional(found - all.begin());
}

}  // namespace

Graph& Network::graph() { return builder_.model.graph; }
const io::Schema& Network::schema() const { return builder_.schema; }

std::vector<std::string> Network::columns() const {
  std::vector<std::string> names;
  for (const io::Schema::Column& column : schema().columns()) names.push_back(column.name);
  return names;
}

Dense Network::embed(std::string_view column, int64_t width, const TableOptions& options, SourceLocation where) {
  if (const std::optional<int64_t> position = find_vector(schema().vectors(), column)) {
    const io::VectorColumn own = schema().vectors()[*position];
    const Dense x = vector(column, own.width, where);
    const ColumnScope scope(graph(), own.name, where);
    return mapped(builder_, x, fmt::format("{}_{}", options.name, width), width,
                  options.initializer.value_or(init::glorot_uniform()), options.trainable.value_or(true));
  }
  const int64_t feature = builder_.feature(column, "embed", where);
  const io::ColumnFeature& own = builder_.data.columns[feature];
  builder_.wishes.embedded.insert(own.name);
  const ColumnScope scope(graph(), own.name, where);
  const auto rows_of = [&](int64_t one) {
    const Table table = table_of_feature(builder_, one, width, options, where);
    const Dense rows = own.is_bag() || builder_.is_ranking
                           ? bag_lookup(table, bags_of_feature(builder_, one, where), {.padding_id = io::kUnseen})
                           : lookup(table, ids_of_feature(builder_, one, where), {.padding_id = io::kUnseen});
    if (options.trainable.value_or(true)) penalize(square(rows), where);
    return rows;
  };
  const bool is_plain = options.trainable.value_or(true) && !options.initializer;
  const Dense pieces = is_plain ? pieces_of_number(builder_, feature, where) : Dense();
  // Beside a curve, the rows only make corrections, as for a missing number or a code such as 999. At full speed they
  // would turn it into a staircase. But only the rows can follow a stream to new amounts.
  const auto slowed_rows_of = [&](int64_t one) {
    const io::ColumnFeature& part = builder_.data.columns[one];
    if (!pieces || part.is_cyclic() || schema().is_keyed()) return rows_of(one);
    return (part.encoding == io::Encoding::BUCKETS ? 0.1 : 0.3) * rows_of(one);
  };
  Dense total = slowed_rows_of(feature);
  for (int64_t other = feature + 1; own.is_ordered() && other < builder_.data.single_columns(); ++other) {
    if (builder_.data.columns[other].name == own.name) total = total + slowed_rows_of(other);
  }
  if (!pieces) return total;
  const Dense curve =
      mapped(builder_, pieces, fmt::format("{}_{}_pieces", options.name, width), width, init::normal(0.03), true);
  return total + 3 / std::sqrt(pieces.shape()[1].value()) * curve;
}

Bags Network::sequence(std::string_view column, const SequenceOptions& options, SourceLocation where) {
  const int64_t position = list_of(builder_, column, "sequence", where);
  const ColumnScope scope(graph(), builder_.data.columns[builder_.data.single_columns() + position].name, where);
  const auto make = [&] { return graph().bags("sequence"); };
  return builder_.sequence_input(Input::SEQUENCE, position, options.last, make, "sequence", where).as<Bags>();
}

Dense Network::embed(std::string_view column, const Bags& sequence, int64_t width, const TableOptions& options,
                     SourceLocation where) {
  const Value ids = items_along(builder_, column, sequence, io::ParallelList::CATEGORIES, "embed", where);
  const int64_t feature = builder_.feature(column, "embed", where);
  const ColumnScope scope(graph(), builder_.data.columns[feature].name, where);
  const Dense rows = lookup(table_of_feature(builder_, feature, width, options, where),
                            ids.is<Bags>() ? ragged::ids(sequence) : ids.as<Ids>(), {.padding_id = io::kUnseen});
  if (options.trainable.value_or(true)) penalize(ragged::mean(square(rows)), where);
  return rows;
}

Dense Network::numbers(std::string_view column, const Bags& sequence, SourceLocation where) {
  return items_along(builder_, column, sequence, io::ParallelList::NUMBERS, "numbers", where).as<Dense>();
}

Dense Network::ages(std::string_view column, const Bags& sequence, SourceLocation where) {
  return items_along(builder_, column, sequence, io::ParallelList::AGES, "ages", where).as<Dense>();
}

Dense Network::number(std::string_view column, SourceLocation where) {
  const std::vector<io::ColumnFeature>& all = builder_.data.columns;
  const int64_t feature = builder_.feature(column, "number", where);
  builder_.wishes.as_numbers.insert(all[feature].name);
  if (!builder_.is_planning && !(all[feature].keeps_number() && builder_.data.keeps_numbers))
    builder_.fail(where, "number", fmt::format("column {} is not read as numbers", io::quote(column)));
  return number_of_feature(builder_, feature, where);
}

Dense Network::vector(std::string_view column, int64_t width, SourceLocation where) {
  std::vector<io::VectorColumn> all = schema().vectors();
  std::vector<io::VectorColumn>& wished = builder_.wishes.vectors;
  if (builder_.is_planning && !find_vector(all, column) && !find_vector(wished, column))
    wished.push_back({std::string(column), width});
  all.insert(all.end(), wished.begin(), wished.end());
  const std::optional<int64_t> position = find_vector(all, column);
  if (!position || all[*position].width != width)
    builder_.fail(where, "vector", fmt::format("column {} is not read as {} numbers", io::quote(column), width));
  const ColumnScope scope(graph(), all[*position].name, where);
  return builder_.input(Input::VECTOR, *position, [&] { return graph().input("vector", {width}); }).as<Dense>();
}

Ids Network::ids(std::string_view column, SourceLocation where) {
  const int64_t feature = builder_.feature(column, "ids", where);
  const io::ColumnFeature& own = builder_.data.columns[feature];
  builder_.wishes.as_ids.insert(own.name);
  if (own.is_bag())
    builder_.fail(where, "ids", fmt::format("column {} holds lists; use bags, or {{.categorical}}", io::quote(column)));
  if (!builder_.is_planning && own.min_count > 1 && builder_.data.companion_of(own.name))
    builder_.fail(where, "ids",
                  fmt::format("column {} holds amounts, most of which have no id; use embed", io::quote(column)));
  return ids_of_feature(builder_, feature, where);
}

Bags Network::bags(std::string_view column, SourceLocation where) {
  const int64_t feature = builder_.feature(column, "bags", where);
  builder_.wishes.as_lists.insert(builder_.data.columns[feature].name);
  if (!builder_.is_planning && !builder_.is_ranking && !builder_.data.columns[feature].is_bag())
    builder_.fail(where, "bags", fmt::format("column {} is not read as lists", io::quote(column)));
  return bags_of_feature(builder_, feature, where);
}

Table Network::table(std::string_view column, int64_t width, const TableOptions& options, SourceLocation where) {
  const int64_t feature = builder_.feature(column, "table", where);
  builder_.wishes.embedded.insert(builder_.data.columns[feature].name);
  return table_of_feature(builder_, feature, width, options, where);
}

void Network::share(const std::vector<std::string>& columns) {
  if (builder_.is_ranking) throw Error("the columns of a ranking cannot share their values; see Network::history");
  builder_.wishes.shared.push_back(columns);
}

Ids Network::joint_ids(SourceLocation where) {
  builder_.wishes.uses_all = true;
  if (schema().ids_per_example() == 0) return {};
  const detail::ContextGuard root(graph(), detail::Context());
  const auto make = [&] { return graph().ids("ids", {schema().ids_per_example()}, where); };
  return builder_.input(Input::JOINT_IDS, 0, make).as<Ids>();
}

Bags Network::joint_bags(std::optional<int64_t> separate, SourceLocation where) {
  builder_.wishes.uses_all = true;
  if (!schema().has_bags() && !builder_.is_ranking) return {};
  if (separate && (*separate < 0 || *separate >= (builder_.is_ranking ? 2 : builder_.data.separate_bag_count())))
    builder_.fail(where, "joint_bags", fmt::format("the schema has no separate bags number {}", *separate));
  const detail::ContextGuard root(graph(), detail::Context());
  const std::string name = separate ? fmt::format("bags_{}", *separate + 1) : "bags";
  const auto make = [&] { return new_bags(graph(), name, builder_.is_ranking && separate == 1, where); };
  return builder_.input(separate ? Input::JOINT_LIST : Input::JOINT_BAGS, separate.value_or(0), make).as<Bags>();
}

Table Network::joint_table(std::string_view name, int64_t width, const Initializer& initializer, SourceLocation where) {
  return builder_.table(std::string(name), std::nullopt, width, {.initializer = initializer}, where);
}

}  // namespace lacuna::models
