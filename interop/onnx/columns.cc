#include "interop/onnx/columns.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/io/plain_text.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>

#include "interop/onnx/spellings.h"
#include "interop/onnx/utf8.h"
#include "io/text/cell_values.h"
#include "io/text/text.h"
#include "io/text/words.h"

namespace lacuna::interop {
namespace {

/// Replaces each text by `first` plus its number in `values`, or by -1. ONNX cannot make a text canonical, so each
/// value gets a key for each of its usual spellings.
Name number_texts(OnnxGraph& onnx, const Name& texts, const io::ColumnFeature& column, const io::Vocabulary& values,
                  int64_t first) {
  io::Vocabulary listed;
  Texts keys;
  Integers numbers;
  for_each_spelling(column, values, [&](std::string text, int32_t number) {
    if (!io::is_utf8(text)) {
      throw Error(
          fmt::format("column {} cannot be exported to ONNX, because its value {} is not UTF-8; convert the data to "
                      "UTF-8, and train again",
                      io::quote(as_utf8(column.name)), io::quote(as_utf8(text))));
    }
    if (listed.add(text) < std::ssize(keys)) return;
    keys.push_back(std::move(text));
    numbers.push_back(first + number);
  });
  return onnx.look_up(texts, std::move(keys), std::move(numbers));
}

Name add_text_input(OnnxGraph& onnx, const io::ColumnFeature& column) {
  return onnx.add_input(
      {column.name, Element::STRING, {Dim::batch()}, column.holds_ids() ? "an id as text" : "the text of the cell"});
}

/// Some entries of each example's bag. Both tensors are [batch, entries], and an id of -1 is no entry.
struct Entries {
  Name ids;
  Name weights;
};

/// The key of two numbers is the first times this, plus the second.
constexpr int64_t kShift = int64_t{1} << 32;
constexpr int64_t kHour = 3'600, kDay = 24 * kHour;

class ColumnEncoder {
 public:
  ColumnEncoder(OnnxGraph& onnx, const detail::SchemaData& schema)
      : onnx_(onnx), schema_(schema), first_rows_(schema.first_rows()) {
    for (int64_t i = 0; i < std::ssize(schema_.columns); ++i) {
      switch (schema_.columns[i].encoding) {
        case io::Encoding::VOCABULARY: rows_.push_back(category(i)); break;
        case io::Encoding::BUCKETS: rows_.push_back(bucket(i)); break;
        case io::Encoding::MULTI: lists_.push_back(schema_.columns[i].holds_words() ? words(i) : list(i)); break;
        case io::Encoding::SPARSE: lists_.push_back(sparse_features()); break;
      }
    }
    for (size_t i = 0; i < schema_.crosses.size(); ++i) rows_.push_back(cross(i, rows_));
  }

  /// Does what a Feeder does.
  Parts feed(const models::Model::Input& input) {
    using enum models::Model::Input::Source;
    const int64_t position = input.position;
    switch (input.source) {
      case JOINT_IDS: {
        std::vector<Name> columns = rows_;
        for (Name& column : columns) column = onnx_.unsqueeze(column, 1);
        return onnx_.concat(columns, 1);
      }
      case JOINT_BAGS: return as_bags(lists_);
      case JOINT_LIST:
        return as_bags({schema_.uses_fields() ? of_field(schema_.columns[0].fields[position]) : lists_[position]});
      case IDS: return own_rows(position, rows_[position]);
      case LIST:
        return as_bags(
            {{own_rows(schema_.single_columns() + position, lists_[position].ids), lists_[position].weights}});
      case SEQUENCE:
        return as_bags(
            {{own_rows(schema_.single_columns() + position, lists_[position].ids), is_read(position, input.last)}},
            false);
      case IDS_ALONG:
      case NUMBERS_ALONG: {
        const int64_t column = schema_.single_columns() + position;
        const Name all = input.source == IDS_ALONG ? own_rows(column, lists_[position].ids) : lists_[position].weights;
        const Name mask = onnx_.cast(is_read(schema_.columns[column].along.value(), input.last), Element::BOOL);
        const Name some = onnx_.add("Compress", {all, onnx_.flatten(mask)});
        return input.source == IDS_ALONG ? some : onnx_.unsqueeze(some, 1);
      }
      case NUMBER: return scaled_number(input);
      default:
        const io::VectorColumn& column = schema_.vectors[position];
        return onnx_.add_input({column.name, Element::FLOAT32, {Dim::batch(), column.width}, "zeros if missing"});
    }
  }

 private:
  Name own_rows(int64_t position, const Name& rows) {
    const Name first = onnx_.integer(first_rows_[schema_.owner_of(position)] - 1);
    return onnx_.add("Max", {onnx_.add("Sub", {rows, first}), onnx_.integer(0)});
  }

  Name scaled_number(const models::Model::Input& input) {
    std::vector<std::string> names;
    for (const io::ColumnFeature& column : schema_.columns) {
      if (column.keeps_number()) names.push_back(column.name);
    }
    const std::string& name = names[input.position];
    if (!amounts_.contains(name))
      amounts_[name] = add_number_input(name + ":number", "the same cell as a number, or NaN");
    const Name centred = onnx_.add("Sub", {amounts_[name], onnx_.number(static_cast<float>(input.mean))});
    const Name distance =
        onnx_.add("Div", {centred, onnx_.number(input.deviation > 0 ? static_cast<float>(input.deviation) : INFINITY)});
    const Name known = onnx_.where(onnx_.add("IsNaN", {distance}), onnx_.number(0), distance);
    const Name far = onnx_.number(models::Feeder::kFarDistance), size = onnx_.add("Abs", {known});
    const Name beyond =
        onnx_.add("Div", {onnx_.add("Clip", {size, far, onnx_.number(models::Feeder::kFarthest)}), far});
    const Name damped = onnx_.add("Add", {onnx_.add("Min", {size, far}), onnx_.add("Log", {beyond})});
    return onnx_.unsqueeze(onnx_.add("Mul", {onnx_.add("Sign", {known}), damped}), 1);
  }

  Name rows_of_texts(int64_t position, const Name& texts) {
    const int64_t owner = schema_.owner_of(position);
    return number_texts(onnx_, texts, schema_.columns[position], schema_.columns[owner].values, first_rows_[owner]);
  }

  Name add_number_input(const std::string& name, const char* meaning) {
    return onnx_.add_input({name, Element::FLOAT32, {Dim::batch()}, meaning});
  }

  /// A float32 rounds a time by up to two minutes. That will do for dates, once each is moved that far past midnight.
  void add_seconds_input(const io::ColumnFeature& column) {
    const bool has_hour = std::ranges::any_of(schema_.columns, [&](const io::ColumnFeature& other) {
      return other.part == io::TimePart::HOUR && other.name == column.name;
    });
    const Name given = onnx_.add_input({column.name + ":seconds",
                                        has_hour ? Element::FLOAT64 : Element::FLOAT32,
                                        {Dim::batch()},
                                        "the same cell in seconds since 1970, or NaN"});
    amounts_[column.name] = has_hour ? onnx_.cast(given, Element::FLOAT32) : given;
    seconds_[column.name] =
        has_hour ? given : onnx_.add("Add", {onnx_.cast(given, Element::FLOAT64), onnx_.number64(128)});
  }

  /// An ordered column needs its text for the vocabulary, and its amount for the buckets. The amount is an input too,
  /// because Cast cannot read a date, and fails on a word.
  Name category(int64_t position) {
    const io::ColumnFeature& column = schema_.columns[position];
    const bool has_buckets = column.is_ordered() && schema_.companion_of(column.name);
    const bool holds_times = column.holds_dates();
    if (has_buckets && !holds_times && column.values.size() == 0) {
      const Name& amounts = amounts_[column.name] = add_number_input(column.name, "NaN if missing");
      return onnx_.add("Expand", {onnx_.integer(io::kUnseen), onnx_.length(amounts, 0)});
    }
    const Name texts = add_text_input(onnx_, column);
    if (has_buckets && holds_times) {
      add_seconds_input(column);
    } else if (has_buckets) {
      amounts_[column.name] = add_number_input(column.name + ":number", "the same cell as a number, or NaN");
    }
    Name rows = rows_of_texts(position, texts);
    if (!has_buckets || !column.is_canonical) return rows;
    return onnx_.where(onnx_.add("Less", {rows, onnx_.integer(0)}), rows_of_amounts(position), rows);
  }

  /// Finds a value by its amount, however its text is spelled. That works for whole numbers that a float32 holds, and
  /// for dates without a time.
  Name rows_of_amounts(int64_t position) {
    const io::ColumnFeature& column = schema_.columns[position];
    Integers amounts, rows;
    for (int32_t number = 0; number < column.values.size(); ++number) {
      const std::string_view text = column.values[number];
      const std::optional<int64_t> exact =
          column.holds_dates() ? io::DateText(text).seconds(io::DateOrder::UNKNOWN) : io::parse<int64_t>(text);
      if (!exact || (column.holds_dates() ? *exact % kDay != 0 || text.size() != 10
                                          : std::abs(*exact) >= 1 << 24 || text != std::to_string(*exact)))
        continue;
      amounts.push_back(static_cast<int64_t>(static_cast<float>(*exact)));
      rows.push_back(first_rows_[position] + number);
    }
    const Name given =
        column.part == io::TimePart::DAY
            ? onnx_.cast(onnx_.add("Mul", {whole_units(seconds_.at(column.name), kDay), onnx_.number64(kDay)}),
                         Element::FLOAT32)
            : amounts_.at(column.name);
    const Name whole = onnx_.cast(given, Element::INT64);
    const Name is_whole = onnx_.add("Equal", {onnx_.cast(whole, Element::FLOAT32), given});
    return onnx_.where(is_whole, onnx_.look_up(whole, std::move(amounts), std::move(rows)), onnx_.integer(io::kUnseen));
  }

  Name whole_units(const Name& x, double unit) {
    return onnx_.add("Floor", {onnx_.add("Div", {x, onnx_.number64(unit)})});
  }

  /// Does what `ColumnFeature::amount_at` does.
  Name place_in_cycle(const io::ColumnFeature& column) {
    const bool is_hour = column.part == io::TimePart::HOUR;
    const double period = is_hour ? 24 : 7;
    const Name count = onnx_.add(
        "Add", {whole_units(seconds_.at(column.name), is_hour ? kHour : kDay), onnx_.number64(column.amount_at(0))});
    const Name cycles = onnx_.add("Mul", {whole_units(count, period), onnx_.number64(period)});
    return onnx_.cast(onnx_.add("Sub", {count, cycles}), Element::FLOAT32);
  }

  Name bucket(int64_t position) {
    const io::ColumnFeature& column = schema_.columns[position];
    if (!column.is_companion()) amounts_[column.name] = add_number_input(column.name, "NaN if missing");
    const Name amounts = column.is_cyclic() ? place_in_cycle(column) : amounts_.at(column.name);
    // Every number is at or above the first of these edges, and NaN is at or above none.
    std::vector<float> edges{-std::numeric_limits<float>::infinity()};
    edges.insert(edges.end(), column.buckets.edges.begin(), column.buckets.edges.end());
    Integers rows{schema_.row_of(first_rows_, position, column.buckets.of(NAN))};
    for (size_t i = 0; i < edges.size(); ++i) rows.push_back(first_rows_[position] + column.buckets.number_at(i));
    const Name passes =
        onnx_.add("GreaterOrEqual", {onnx_.unsqueeze(amounts, 1), onnx_.constant(edges, {std::ssize(edges)})});
    return onnx_.add("Gather", {onnx_.integers(rows), onnx_.sum(onnx_.cast(passes, Element::INT64), {1})});
  }

  /// Pairs of table rows that have a row of their own.
  struct Pairs {
    void add(int64_t first, int64_t second, int64_t row) {
      keys.push_back(first * kShift + second);
      rows.push_back(row);
    }

    Integers keys, rows;
  };

  /// A row of -1 makes a key that no pair has.
  Name rows_of_pairs(const Name& firsts, const Name& seconds, Pairs known) {
    const Name keys = onnx_.add("Add", {onnx_.add("Mul", {firsts, onnx_.integer(kShift)}), seconds});
    return onnx_.look_up(keys, std::move(known.keys), std::move(known.rows));
  }

  Name cross(size_t position, const std::vector<Name>& rows) {
    const io::CrossFeature& feature = schema_.crosses[position];
    const auto [a, b] = feature.columns;
    Pairs pairs;
    for (int32_t number = 0; number < feature.pairs.size(); ++number) {
      io::ValuePair pair{};
      std::memcpy(&pair, feature.pairs[number].data(), sizeof pair);
      pairs.add(schema_.row_of(first_rows_, a, pair.first), schema_.row_of(first_rows_, b, pair.second),
                first_rows_[schema_.columns.size() + position] + number);
    }
    return rows_of_pairs(rows[a], rows[b], std::move(pairs));
  }

  Entries list(int64_t position) {
    const io::ColumnFeature& column = schema_.columns[position];
    const std::string& leader =
        column.along ? schema_.columns[schema_.single_columns() + *column.along].name : column.name;
    const Shape shape{Dim::batch(), Dim::symbol(leader + ".items")};
    if (column.lists_numbers()) {
      const bool are_ages = column.reading == io::Reading::AGE_LIST;
      const Name given = onnx_.add_input(
          {column.name + (are_ages ? ":ages" : ""), Element::FLOAT32, shape,
           are_ages ? "each list's latest time less each of its times, in seconds for dates; NaN if missing"
                    : "NaN if missing"});
      return {onnx_.add("Expand", {onnx_.integer(io::kUnseen), onnx_.add("Shape", {given})}),
              onnx_.where(onnx_.add("IsNaN", {given}), onnx_.number(0), given)};
    }
    const Name texts =
        onnx_.add_input({column.name, Element::STRING, shape, "the items of each list, padded with empty texts"});
    const Name is_item = is_not_empty(texts);
    return {rows_of_texts(position, texts), onnx_.add("Div", {is_item, count_of(is_item)})};
  }

  /// ONNX cannot split a text, so the caller does. The graph adds the pairs.
  Entries words(int64_t position) {
    const io::ColumnFeature& column = schema_.columns[position];
    const Name texts = onnx_.add_input({column.name + ":words",
                                        Element::STRING,
                                        {Dim::batch(), Dim::symbol(column.name + ".words")},
                                        "the words in lower case, without punctuation, padded with empty texts"});
    Texts known;
    Integers rows;
    Pairs pairs;
    const auto row_of = [&](std::string_view word) {
      return schema_.row_of(first_rows_, position, column.values.find(word));
    };
    for (int32_t number = 0; number < column.values.size(); ++number) {
      const std::string_view item = column.values[number];
      if (const size_t space = item.find(' '); space != item.npos) {
        pairs.add(row_of(item.substr(0, space)), row_of(item.substr(space + 1)), first_rows_[position] + number);
      } else {
        known.push_back(as_utf8(item));
        rows.push_back(first_rows_[position] + number);
      }
    }
    const Name ids = onnx_.look_up(texts, std::move(known), std::move(rows));
    const Name pair_ids = rows_of_pairs(onnx_.slice(ids, 1, 0, -1), onnx_.slice(ids, 1, 1), std::move(pairs));
    const Name is_word = is_not_empty(texts),
               of_pairs = onnx_.add("Mul", {onnx_.slice(is_word, 1, 1), onnx_.number(io::kWeightOfWordPair)});
    const Name weights = onnx_.concat({is_word, of_pairs}, 1);
    return {onnx_.concat({ids, pair_ids}, 1),
            onnx_.add("Div", {weights, onnx_.add("Sqrt", {count_of(onnx_.add("Mul", {weights, weights}))})})};
  }

  Name is_not_empty(const Name& texts) {
    return onnx_.cast(onnx_.add("Neg", {onnx_.look_up(texts, Texts{""}, {0})}), Element::FLOAT32);
  }
  Name count_of(const Name& is_item) { return onnx_.add("Max", {onnx_.sum(is_item, {1}, true), onnx_.number(1)}); }

  /// 1 at each of a sequence's last items, and otherwise 0. A sequence ends with its last text that is not empty.
  Name is_read(int64_t list, int64_t last) {
    const Name items_from_here =
        onnx_.add("CumSum", {lists_[list].weights, onnx_.integer(1)}, {{"reverse", int64_t{1}}});
    const Name is_inside = onnx_.add("Sign", {items_from_here});
    const Name places_left = onnx_.add("CumSum", {is_inside, onnx_.integer(1)}, {{"reverse", int64_t{1}}});
    return onnx_.where(onnx_.add("Greater", {places_left, onnx_.number(static_cast<float>(last))}), onnx_.number(0),
                       is_inside);
  }

  static Shape sparse_shape() { return {Dim::batch(), Dim::symbol("features")}; }

  Name sparse_rows() {
    const io::Vocabulary& values = schema_.columns[0].values;
    Integers indices, rows;
    for (int32_t number = 0; number < values.size(); ++number) {
      const std::optional<int64_t> index = io::parse<int64_t>(values[number]);
      if (!index) {
        return rows_of_texts(
            0, onnx_.add_input({"indices", Element::STRING, sparse_shape(),
                                "as texts, since some are too large for int64; padded with empty texts"}));
      }
      indices.push_back(*index);
      rows.push_back(number);
    }
    const Name given = onnx_.add_input({"indices", Element::INT64, sparse_shape(), "padded with -1"});
    return onnx_.look_up(given, std::move(indices), std::move(rows));
  }

  Entries sparse_features() {
    const io::ColumnFeature& column = schema_.columns[0];
    const Name rows = sparse_rows();
    const Name given = onnx_.add_input({"values", Element::FLOAT32, sparse_shape(), "of each index, padded with 0"});
    const Name values = onnx_.where(onnx_.add("IsNaN", {given}), onnx_.number(0), given);
    if (column.scales.exponents().empty()) return {rows, values};
    // The last factor is that of an unseen index.
    std::vector<float> factors(column.values.size() + 1);
    for (int32_t number = 0; number < std::ssize(factors); ++number) factors[number] = column.scales.factor(number);
    const Name picked = onnx_.add("Gather", {onnx_.constant(factors, {std::ssize(factors)}), rows});
    return {rows, onnx_.add("Mul", {values, picked})};
  }

  Entries of_field(int32_t field) {
    if (fields_.empty()) fields_ = onnx_.add_input({"fields", Element::INT64, sparse_shape(), "of each index"});
    const Name is_in_field = onnx_.add("Equal", {fields_, onnx_.integer(field)});
    return {onnx_.where(is_in_field, lists_[0].ids, onnx_.integer(io::kUnseen)), lists_[0].weights};
  }

  Parts as_bags(const std::vector<Entries>& lists, bool is_weighted = true) {
    std::vector<Name> ids, weights;
    for (const Entries& entries : lists) {
      ids.push_back(entries.ids);
      weights.push_back(entries.weights);
    }
    // The padding is left out, so that an empty list is an empty bag.
    const Name all_weights = onnx_.concat(weights, 1);
    const Name is_entry = onnx_.add("Not", {onnx_.add("Equal", {all_weights, onnx_.number(0)})});
    const Name ends = onnx_.add("CumSum", {onnx_.sum(onnx_.cast(is_entry, Element::INT64), {1}), onnx_.integer(0)});
    const auto entries_of = [&](const Name& all) { return onnx_.add("Compress", {all, onnx_.flatten(is_entry)}); };
    return Parts::bags(onnx_, entries_of(onnx_.concat(ids, 1)), onnx_.concat({onnx_.integers({0}), ends}, 0),
                       is_weighted ? entries_of(all_weights) : Name());
  }

  OnnxGraph& onnx_;
  const detail::SchemaData& schema_;
  std::vector<int64_t> first_rows_;
  /// The input that has the amounts of each column that has some.
  std::map<std::string, Name> amounts_;
  /// The same in float64, for times.
  std::map<std::string, Name> seconds_;
  /// By feature, with the joint numbers of their rows.
  std::vector<Name> rows_;
  std::vector<Entries> lists_;
  Name fields_;
};

}  // namespace

Name add_id_column(OnnxGraph& onnx, const io::ColumnFeature& column) {
  return number_texts(onnx, add_text_input(onnx, column), column, column.values, 0);
}

void give_columns(Translation& translation, const models::Model& model, const detail::SchemaData& schema) {
  ColumnEncoder encoder(translation.onnx, schema);
  for (const models::Model::Input& input : model.inputs) {
    if (input.source < models::Model::Input::LABEL) translation.give(input.feed, encoder.feed(input));
  }
}

}  // namespace lacuna::interop
