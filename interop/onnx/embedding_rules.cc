// The rules for the ops of ops/embedding/.
#include <limits>

#include "graph/sources.h"
#include "interop/onnx/translation.h"
#include "ops/embedding/alias_table.h"
#include "ops/embedding/bag_lookup.h"
#include "ops/embedding/ids.h"

namespace lacuna::interop {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

std::optional<int64_t> padding_of(const Site& at) { return at.node.op_as<detail::Padded>()->padding; }

/// Input 0 is a table or a matrix.
Name rows_of_source(const Site& at, const Name& ids, std::optional<int64_t> padding) {
  if (at.inputs[0].table) return at.inputs[0].table->rows(ids, padding);
  OnnxGraph& onnx = at.onnx;
  const Name matrix = padding ? onnx.with_spare_row(at[0]) : at[0];
  return onnx.add("Gather", {matrix, checked_ids(onnx, ids, at.scalar(at.type(0).shape[0]), padding)});
}

Parts slices_without(OnnxGraph& onnx, const Name& ids, const Name& rows, std::optional<int64_t> padding) {
  if (!padding) return {ids, rows};
  const Name is_kept = onnx.add("Not", {onnx.add("Equal", {ids, onnx.integer(*padding)})});
  return {onnx.add("Compress", {ids, is_kept}, {{"axis", 0}}), onnx.add("Compress", {rows, is_kept}, {{"axis", 0}})};
}

/// The ops whose input 1 is Bags.
class BagRule {
 public:
  explicit BagRule(const Site& at) : at_(at), onnx_(at.onnx), bags_(at.inputs[1]), op_(*detail::BagOp::of(at.node)) {}

  Parts lookup() const {
    const Name rows = weighted(rows_of_source(at_, bags_.main, op_.options.padding_id));
    return scaled(sum_in_bags(op_.squares() ? onnx_.add("Mul", {rows, rows}) : rows, at_.node.type.shape[1]));
  }

  Parts gradient() const {
    Name rows = weighted(onnx_.add("Gather", {op_.squares() ? at_[2] : scaled(at_[0]), bags_.bag_numbers}));
    if (op_.squares()) {
      const Name looked_up = weighted(rows_of_source(at_, bags_.main, op_.options.padding_id));
      rows = onnx_.add("Mul", {rows, onnx_.add("Add", {looked_up, looked_up})});
    }
    return slices_without(onnx_, bags_.main, rows, op_.options.padding_id);
  }

 private:
  Name weighted(const Name& rows) const {
    return bags_.floats.empty() ? rows : onnx_.add("Mul", {rows, onnx_.unsqueeze(bags_.floats, 1)});
  }

  Name sum_in_bags(const Name& rows, const Dim& width) const {
    return onnx_.add_rows(onnx_.zeros(at_.lengths({at_.type(1).shape[0], width})), bags_.bag_numbers, rows);
  }

  /// Divides each bag's row by the combiner's divisor.
  Name scaled(const Name& rows) const {
    if (!op_.needs_scale()) return rows;
    Name counts = onnx_.add("Expand", {onnx_.number(1), onnx_.length(bags_.main, 0)});
    if (const std::optional<int64_t> padding = op_.options.padding_id)
      counts = onnx_.where(onnx_.add("Equal", {bags_.main, onnx_.integer(*padding)}), onnx_.number(0), counts);
    const Name weights = weighted(onnx_.unsqueeze(counts, 1));
    const Name divisors = op_.options.combiner == Combiner::MEAN
                              ? sum_in_bags(weights, 1)
                              : onnx_.add("Sqrt", {sum_in_bags(weighted(weights), 1)});
    return onnx_.where(onnx_.cast(divisors, Element::BOOL), onnx_.add("Div", {rows, divisors}), onnx_.number(0));
  }

  const Site& at_;
  OnnxGraph& onnx_;
  const Parts& bags_;
  detail::BagOp op_;
};

Parts last_ids_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name offsets = onnx.unsqueeze(at.inputs[0].offsets, 1), count = at.lengths({at.node.type.shape[1]});
  const Name ends = onnx.slice(offsets, 0, 1);
  const Name starts = onnx.add("Max", {onnx.slice(offsets, 0, 0, -1), onnx.add("Sub", {ends, count})});
  const Name places = onnx.add("Add", {starts, onnx.range(count)});
  const Name ids_then_padding = onnx.concat({at[0], onnx.integers({*padding_of(at)})}, 0);
  return onnx.add("Gather", {ids_then_padding, onnx.where(onnx.add("Less", {places, ends}), places, onnx.integer(-1))});
}

Parts indexed_slices_rule(const Site& at) {
  return slices_without(at.onnx, at.onnx.flatten(at[0]), at.reshape(at[1], at.node.type.shape), padding_of(at));
}

Parts empty_slices_rule(const Site& at) {
  return {at.onnx.integers({}), at.onnx.zeros(at.lengths(at.node.type.shape))};
}

Parts merge_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  std::vector<Name> rows;
  for (const Parts& term : at.inputs) rows.push_back(term.floats);
  // The outputs are the distinct ids, the first position of each, and each position's number among the distinct ids.
  const std::vector<Name> distinct = onnx.add_with_outputs(3, "Unique", {onnx.concat(at.all(), 0)}, {{"sorted", 0}});
  const Name none = onnx.zeros(onnx.concat({onnx.length(distinct[0], 0), at.lengths({at.node.type.shape[1]})}, 0));
  return {distinct[0], onnx.add_rows(none, distinct[2], onnx.concat(rows, 0))};
}

/// The terms are Dense or IndexedSlices, and the sum is Dense.
Parts dense_sum_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const bool starts_dense = at.type(0).kind == Kind::DENSE;
  Name total = starts_dense ? at[0] : onnx.zeros(at.lengths(at.node.type.shape));
  for (size_t i = starts_dense ? 1 : 0; i < at.inputs.size(); ++i) {
    total = at.type(i).kind == Kind::DENSE
                ? onnx.add("Add", {total, at[i]})
                : onnx.add_rows(total, checked_ids(onnx, at[i], at.scalar(at.node.type.shape[0])), at.inputs[i].floats);
  }
  return total;
}

/// `scores` is [examples, ids]. Sets each example's scores to -infinity at the ids that the input, which is Bags or
/// Ids, has for that example.
Name exclude(const Site& at, const Name& scores, size_t input) {
  OnnxGraph& onnx = at.onnx;
  Name examples = at.inputs[input].bag_numbers;
  if (examples.empty()) {
    const Name numbers = onnx.range(onnx.length(at[input], 0));
    examples = onnx.add("Expand",
                        {at.rank(input) == 1 ? numbers : onnx.unsqueeze(numbers, 1), at.lengths(at.type(input).shape)});
  }
  // The id -1 stands for none, and lands in a spare column.
  const Name count = onnx.length(scores, 1), padded = onnx.add("Pad", {scores, onnx.integers({0, 0, 0, 1})});
  const Name ids = checked_ids(onnx, onnx.flatten(at[input]), count, -1);
  const Name places = onnx.concat({onnx.unsqueeze(onnx.flatten(examples), 1), onnx.unsqueeze(ids, 1)}, 1);
  const Name lowest = onnx.add("Expand", {onnx.number(kMinusInfinity), onnx.length(ids, 0)});
  return onnx.slice(onnx.add("ScatterND", {padded, places, lowest}, {{"reduction", "add"}}), 1, 0, -1);
}

Name none_where_lowest(OnnxGraph& onnx, const Name& scores, const Name& ids) {
  return onnx.where(onnx.add("Equal", {scores, onnx.number(kMinusInfinity)}), onnx.integer(-1), ids);
}

Parts top_rows_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const OnnxTable* const table = at.inputs[0].table.get();
  const Name items = table != nullptr ? table->matrix() : at[0];
  Name scores = onnx.add("MatMul", {at[1], onnx.add("Transpose", {items}, {{"perm", Integers{1, 0}}})});
  if (at.inputs.size() > 2) {
    Site by_place = at;
    if (table != nullptr) by_place.inputs[2].main = table->places(at[2], -1);
    scores = exclude(by_place, scores, 2);
  }
  if (detail::is_keyed(at.nodes[at.node.inputs[0]])) {
    const Name keys = table->ids_at(onnx.range(onnx.length(items, 0)));
    scores = onnx.where(onnx.add("Equal", {keys, onnx.integer(-1)}), onnx.number(kMinusInfinity), scores);
  }
  // There may be fewer than k items.
  const int64_t k = at.node.type.shape[1].value();
  scores = onnx.add("Pad", {scores, onnx.integers({0, 0, 0, k}), onnx.number(kMinusInfinity)});
  const auto [best_scores, best_rows] = onnx.top_k(scores, k);
  const Name found = none_where_lowest(onnx, best_scores, best_rows);
  return table != nullptr ? table->ids_at(found) : found;
}

Parts top_row_scores_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name scores = onnx.sum(onnx.add("Mul", {rows_of_source(at, at[2], -1), onnx.unsqueeze(at[1], 1)}), {2});
  return onnx.where(onnx.add("Equal", {at[2], onnx.integer(-1)}), onnx.number(kMinusInfinity), scores);
}

Parts log_sum_exp_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name products = onnx.add("MatMul", {at[0], onnx.add("Transpose", {at[1]}, {{"perm", Integers{1, 0}}})});
  return onnx.add("ReduceLogSumExp", {onnx.add("Add", {products, at[2]})}, {{"axes", Integers{1}}});
}

const detail::AliasTable& sampler_of(const Site& at) { return *at.node.op_as<detail::WithSampler>()->table; }

/// One field of each column of the node's sampler, as a constant.
template <class Field>
Name sampler_field(const Site& at, Field detail::AliasTable::Column::*field) {
  std::vector<Field> values;
  for (const detail::AliasTable::Column& column : sampler_of(at).columns) values.push_back(column.*field);
  return at.onnx.constant(values, {std::ssize(values)});
}

Name sampler_size(const Site& at) { return at.onnx.integer(std::ssize(sampler_of(at).columns)); }

/// The alias method. A random number's whole part picks a column, and its fraction picks one of the column's two ids.
Name sample_any(const Site& at) {
  using Column = detail::AliasTable::Column;
  OnnxGraph& onnx = at.onnx;
  const Name blank = onnx.add("Expand", {onnx.number64(0), at.lengths(at.node.type.shape)});
  const Name random =
      onnx.add("Mul", {onnx.add("RandomUniformLike", {blank}), onnx.cast(sampler_size(at), Element::FLOAT64)});
  const Name column = onnx.cast(random, Element::INT64);
  const Name fraction = onnx.add("Sub", {random, onnx.cast(column, Element::FLOAT64)});
  const Name chance = onnx.cast(onnx.add("Gather", {sampler_field(at, &Column::own_chance), column}), Element::FLOAT64);
  return onnx.where(onnx.add("Less", {fraction, chance}), column,
                    onnx.add("Gather", {sampler_field(at, &Column::alias), column}));
}

Name sample_others(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Name all = onnx.add("Expand", {sampler_field(at, &detail::AliasTable::Column::log_probability),
                                       at.lengths({at.node.type.shape[0], 1})});
  const Name others = exclude(at, all, 0);
  // Multinomial refuses an empty batch, so it gets a spare row.
  const Name drawn =
      onnx.add("Multinomial", {onnx.with_spare_row(others)},
               {{"dtype", static_cast<int64_t>(Element::INT64)}, {"sample_size", at.node.type.shape[1].value()}});
  return none_where_lowest(onnx, onnx.add("ReduceMax", {others}, {{"axes", Integers{1}}}), onnx.slice(drawn, 0, 0, -1));
}

Parts log_probability_rule(const Site& at) {
  return at.onnx.add("Gather", {sampler_field(at, &detail::AliasTable::Column::log_probability),
                                checked_ids(at.onnx, at[0], sampler_size(at))});
}

}  // namespace

Rules embedding_rules() {
  using At = const Site&;
  // clang-format off
  return {
      {"lookup", [](At at) { return rows_of_source(at, at[1], padding_of(at)); }},
      {"as_dense", [](At at) { return at.inputs[0].table->matrix(); }},
      {"bag_lookup", [](At at) { return BagRule(at).lookup(); }},
      {"bag_lookup_gradient", [](At at) { return BagRule(at).gradient(); }},
      {"bag_squares_gradient", [](At at) { return BagRule(at).gradient(); }},
      {"last_ids", last_ids_rule},

      {"indexed_slices", indexed_slices_rule},
      {"empty_slices", empty_slices_rule},
      {"scale", [](At at) { return Parts(at[0], at.onnx.add("Mul", {at.inputs[0].floats, at[1]})); }},
      {"coalesce", merge_rule},
      {"merge", merge_rule},
      {"running_merge", merge_rule},
      {"to_dense", dense_sum_rule},
      {"add_n", dense_sum_rule},
      {"running_sum", dense_sum_rule},

      {"top_rows", top_rows_rule},
      {"top_row_scores", top_row_scores_rule},
      {"log_sum_exp", log_sum_exp_rule},
      {"sample", [](At at) { return at.inputs.empty() ? sample_any(at) : sample_others(at); }},
      {"log_probability", log_probability_rule},
  };
  // clang-format on
}

}  // namespace lacuna::interop
