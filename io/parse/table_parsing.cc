// From a block of a table to a ParsedBlock. A cell counts as the text that it would have in a file, but a number that
// is wanted as a number is taken as it is.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "io/parse/parsed_block.h"

namespace lacuna::io {
namespace {

class SliceParser {
 public:
  SliceParser(ParsedBlock& block, const FileLayout& layout, BlockBuilder& builder, TextArena& arena,
              const TableSlice& slice)
      : block_(block), layout_(layout), builder_(builder), arena_(arena), slice_(slice) {
    for (size_t column = 0; column < layout.columns.size(); ++column) {
      const ColumnFeature& feature = layout.schema.columns[column];
      const ArrowCells own = cells(layout.columns[column]);
      (feature.takes_any_text() ? by_column_ : by_row_)
          .push_back({column, feature, feature.is_canonical ? own : own.as_stored()});
    }
  }

  void parse() {
    for (int64_t first = 0; first < slice_.count; first += kRowsAtOnce) {
      const int64_t count = std::min(kRowsAtOnce, slice_.count - first);
      for (int64_t row = first; row < first + count; ++row) add_row(row);
      for (const Input& input : by_column_) add_column(input, first, count);
    }
  }

 private:
  /// Columns that cannot fail are added one at a time, for this many rows.
  static constexpr int64_t kRowsAtOnce = 128;

  struct Input {
    size_t column;
    const ColumnFeature& feature;
    ArrowCells cells;
  };

  ArrowCells cells(size_t position) const { return block_.table.cells(slice_, position); }

  void add_row(int64_t row) {
    line_ = block_.text.first_line + block_.size();
    builder_.begin_row(line_);
    for (const Input& input : by_row_) {
      if (input.feature.encoding == Encoding::SPARSE) {
        add_sparse_features(input, row);
      } else if (input.feature.encoding == Encoding::MULTI) {
        add_list(input, row);
      } else if (input.cells.type().is_number()) {
        builder_.add_number(input.column, to_float(input.cells.number(row)));
      } else {
        builder_.add_cell(input.column, number_cell(input.cells, row, input.feature.name).text);
      }
    }
    for (size_t i = 0; i < layout_.vectors.size(); ++i) add_vector(i, row);
    if (layout_.weight) add_weight(cells(*layout_.weight), row);
    if (layout_.group) block_.groups.push_back(cells(*layout_.group).text(row, arena_));
    builder_.end_row();
    for (size_t label = 0; label < layout_.labels.size(); ++label) add_label(label, row);
  }

  void add_column(const Input& input, int64_t first, int64_t count) {
    if (input.feature.is_companion()) {
      for (int64_t i = 0; i < count; ++i) amounts_[i] = amount(input, first + i);
      return builder_.add_amounts(input.column, std::span(amounts_).first(count));
    }
    const std::span texts = std::span(texts_).first(count);
    input.cells.texts(first, texts, arena_);
    if (input.feature.is_canonical && !input.feature.is_ordered()) refuse_rounded_ids(input, first, texts);
    builder_.add_cells(input.column, texts);
  }

  /// pandas turns a column of integers into floats as soon as one is missing.
  void refuse_rounded_ids(const Input& input, int64_t first, std::span<const std::string_view> texts) const {
    if (input.cells.type().kind != ArrowType::Kind::FLOAT) return;
    const double limit = input.cells.type().width == sizeof(double) ? 0x1p53 : 0x1p24;
    for (int64_t i = 0; i < std::ssize(texts); ++i) {
      if (const double size = std::abs(input.cells.number(first + i)); !(size >= limit) || std::isinf(size)) continue;
      Cell{block_.text, line_ + 1 + i - std::ssize(texts), input.feature.name, texts[i]}.fail(kRoundedId);
    }
  }

  /// What `amount_in` gives for the cell's text, which in most cases need not be written.
  float amount(const Input& input, int64_t row) {
    const ArrowType& type = input.cells.type();
    const bool wants_number = input.feature.reading == Reading::WHOLE_NUMBER;
    if (!wants_number && type.is_time()) return input.feature.amount_at(input.cells.seconds(row));
    if (wants_number && type.is_number()) {
      // Under the first recipe, whether a fraction counts in such a column depends on its spelling.
      const double number = input.cells.number(row);
      if (input.feature.is_canonical || type.is_integer() || number == std::trunc(number)) return to_float(number);
    }
    const std::string_view text = input.cells.text(row, arena_);
    const float found = input.feature.amount_in(text, builder_.rules_of(input.column));
    if (std::isnan(found) && !input.feature.is_cyclic()) block_.unknown[input.column].add_unreadable(text);
    return found;
  }

  void add_list(const Input& input, int64_t row) {
    if (layout_.head->shape(layout_.columns[input.column]) != CellShape::LIST)
      return builder_.add_cell(input.column, input.cells.text(row, arena_));
    const auto [begin, end] = input.cells.items(row);
    items_.resize(end - begin);
    input.cells.child(0).texts(begin, items_, arena_);
    builder_.add_items(input.column, items_);
  }

  void add_vector(size_t column, int64_t row) {
    const VectorCell cell = builder_.vector_cell(column);
    const ArrowCells lists = cells(layout_.vectors[column]);
    if (lists.type().shape() != CellShape::LIST) return cell.read(lists.text(row, arena_));
    const ArrowCells items = lists.child(0);
    const std::pair range = lists.items(row);
    if (range.second > range.first && !items.type().is_number())
      cell.fail("the list's items are not floats or integers; convert them");
    cell.read(range.second - range.first, [&](int64_t i) { return to_float(items.number(range.first + i)); });
  }

  void add_sparse_features(const Input& input, int64_t row) {
    const ArrowCells indices = input.cells.child(0), values = input.cells.child(1);
    for (auto [i, end] = input.cells.items(row); i < end; ++i) {
      const std::string_view index = indices.text(i, arena_);
      const float value = to_float(values.number(i));
      if (index.starts_with('-') || std::isinf(value)) {
        Cell{block_.text, line_, layout_.head->names[layout_.columns[0]],
             fmt::format("{}:{}", index, values.text(i, arena_))}
            .fail("is not an index from 0 up with a finite value");
      }
      if (value != 0 && !std::isnan(value)) builder_.add_feature({}, index, value);
    }
  }

  void add_weight(const ArrowCells& weights, int64_t row) {
    const float weight = finite_number(weights, row).value_or(-1);
    if (weight >= 0) return block_.weights.push_back(weight);
    block_.add_weight(number_cell(weights, row, layout_.schema.weight), layout_.schema.task);
  }

  void add_label(size_t label, int64_t row) {
    const ArrowCells labels = cells(layout_.label_positions[label]);
    const LabelColumn& column = layout_.labels[label];
    if (column.task != Task::REGRESSION) return block_.add_label(layout_, label, labels.text(row, arena_));
    if (const std::optional<float> value = finite_number(labels, row))
      return block_.labels[label].values.push_back(*value);
    block_.add_label(layout_, label, number_cell(labels, row, column.name).text);
  }

  static std::optional<float> finite_number(const ArrowCells& numbers, int64_t row) {
    if (!numbers.type().is_number()) return std::nullopt;
    const float number = to_float(numbers.number(row));
    return std::isfinite(number) ? std::optional(number) : std::nullopt;
  }

  /// A cell whose text is to be read as a number. Only a file has decimal commas.
  Cell number_cell(const ArrowCells& from, int64_t row, const std::string& name) {
    const Cell cell{block_.text, line_, name, from.text(row, arena_)};
    if (cell.text.find(',') != std::string_view::npos)
      cell.fail("is not a plain number such as -1234.5; convert the column to numbers");
    return cell;
  }

  ParsedBlock& block_;
  const FileLayout& layout_;
  BlockBuilder& builder_;
  TextArena& arena_;
  const TableSlice& slice_;
  std::vector<Input> by_row_;
  std::vector<Input> by_column_;
  int64_t line_ = 0;
  std::array<std::string_view, kRowsAtOnce> texts_{};
  std::array<float, kRowsAtOnce> amounts_{};
  std::vector<std::string_view> items_;
};

}  // namespace

void parse_table(ParsedBlock& block, const FileLayout& layout, BlockBuilder& builder) {
  TextArena arena(block.spare_texts);
  for (const TableSlice& slice : block.table.slices) SliceParser(block, layout, builder, arena, slice).parse();
}

}  // namespace lacuna::io
