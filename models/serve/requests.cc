#include "models/serve/requests.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "io/parse/block_pipeline.h"
#include "io/text/sparse_text.h"
#include "io/text/text.h"

namespace lacuna::models {

std::optional<double> RequestReader::number_in(const Field& field) {
  return std::visit(
      []<class Value>(const Value& value) -> std::optional<double> {
        if constexpr (std::is_arithmetic_v<Value>) return static_cast<double>(value);
        return std::nullopt;
      },
      field.value_);
}

RequestReader::RequestReader(const detail::SchemaData& schema) : schema_(schema) {
  for (const io::ColumnFeature& column : schema.columns) name_numbers_.push_back(column_names_.add(column.name));
  for (const io::VectorColumn& column : schema.vectors) vector_name_numbers_.push_back(column_names_.add(column.name));
  fields_.resize(column_names_.size());
  // Errors then start with "request:3:" for the third row.
  block_.text.path = "request";
}

io::ParsedBlock& RequestReader::read_lines(const io::FileLayout& layout, std::string_view lines) {
  block_.text.text = io::without_byte_order_mark(lines);
  block_.parse(layout);
  if (block_.error) std::rethrow_exception(block_.error);
  io::GapFinder gaps;
  gaps.add(block_);
  gaps.refuse_any(block_.text, true);
  check_commas(layout.delimiter());
  return block_;
}

void RequestReader::add_row(std::span<const Field> row, io::BlockBuilder& builder) {
  builder.begin_row(block_.size() + 1);
  if (schema_.format != io::Format::CSV) {
    for (const Field& field : row) add_sparse_feature(field, builder);
    return builder.end_row();
  }
  match_columns(row);
  for (size_t column = 0; column < name_numbers_.size(); ++column) {
    const Field& field = *fields_[name_numbers_[column]];
    if (const std::optional<double> number = number_in(field); number && schema_.columns[column].is_numeric()) {
      builder.add_number(column, io::to_float(*number));
    } else {
      const io::ColumnFeature& feature = schema_.columns[column];
      builder.add_cell(column,
                       text_of(field, feature.is_canonical && !feature.is_ordered() && !feature.is_companion()));
    }
  }
  for (size_t i = 0; i < vector_name_numbers_.size(); ++i)
    read_vector(*fields_[vector_name_numbers_[i]], builder.vector_cell(i));
  builder.end_row();
}

void RequestReader::read_vector(const Field& field, const io::VectorCell& cell) {
  const auto* const numbers = std::get_if<std::vector<float>>(&field.value_);
  if (numbers == nullptr) return cell.read(text_of(field));
  cell.read(std::ssize(*numbers), [&](int64_t i) { return (*numbers)[i]; });
}

void RequestReader::add_sparse_feature(const Field& field, io::BlockBuilder& builder) {
  const std::string_view name = field.column_;
  const size_t colon = schema_.format == io::Format::LIBFFM ? name.find(':') : std::string_view::npos;
  const bool has_field = colon != std::string_view::npos;
  const std::optional<std::string_view> ffm_field = io::sparse_index(has_field ? name.substr(0, colon) : "");
  const std::optional<std::string_view> index = io::sparse_index(has_field ? name.substr(colon + 1) : name);
  if ((has_field || schema_.uses_fields()) && !(ffm_field && index))
    refuse_row(io::quote(name) + " is not field:index; the model was trained on lines of field:index:value");
  if (!index) refuse_row(io::quote(field.column_) + " is not an index; the model was trained on lines of index:value");
  std::optional<double> number = number_in(field);
  if (!number && text_of(field).find(',') == std::string_view::npos) number = io::to_number(text_of(field));
  if (number ? std::isnan(*number) : io::is_missing(text_of(field))) return;
  if (!number || !std::isfinite(io::to_float(*number)))
    refuse_row(fmt::format("the value of index {} is not a finite number", *index));
  if (const float value = io::to_float(*number); value != 0) builder.add_feature(ffm_field.value_or(""), *index, value);
}

void RequestReader::match_columns(std::span<const Field> row) {
  std::ranges::fill(fields_, nullptr);
  for (const Field& field : row) {
    const int32_t column = column_names_.find(field.column_);
    if (column == io::kUnseen) continue;
    if (std::exchange(fields_[column], &field) != nullptr)
      refuse_row(fmt::format("column {} is given twice", io::quote(field.column_)));
  }
  for (int32_t column = 0; column < column_names_.size(); ++column) {
    if (fields_[column] == nullptr) fields_[column] = &field_in_other_case(row, column_names_[column]);
  }
}

const Field& RequestReader::field_in_other_case(std::span<const Field> row, std::string_view column) const {
  const auto matches = [&](const Field& field) {
    return io::is_one_of(field.column_, {column}) && column_names_.find(field.column_) == io::kUnseen;
  };
  const auto found = std::ranges::find_if(row, matches);
  if (found != row.end() && std::ranges::count_if(row, matches) == 1 && std::ranges::count(fields_, &*found) == 0)
    return *found;
  std::vector<std::string> given(row.size());
  std::ranges::transform(row, given.begin(), &Field::column_);
  refuse_row(fmt::format("there is no column {}; the row has {}. For a missing value, give an empty text",
                         io::quote(column), row.empty() ? "none" : io::quote_list(given)));
}

std::string_view RequestReader::text_of(const Field& field, bool refuses_rounded) {
  return std::visit(
      [&]<class Value>(const Value& value) -> std::string_view {
        if constexpr (std::is_floating_point_v<Value>) {
          if (std::isnan(value)) return {};
          if (std::abs(value) >= std::ldexp(Value{1}, std::numeric_limits<Value>::digits) && std::isfinite(value) &&
              refuses_rounded)
            refuse_row(fmt::format("column {}: {} {}", io::quote(field.column_), value, io::kRoundedId));
          // Adding zero turns -0 into 0. A large whole number keeps its digits, as an id must.
          return number_texts_.emplace_front(value == std::floor(value) ? fmt::format("{:.0f}", value + 0)
                                                                        : fmt::to_string(value));
        } else if constexpr (std::is_integral_v<Value>) {
          return number_texts_.emplace_front(fmt::to_string(value));
        } else if constexpr (std::is_same_v<Value, std::string>) {
          return io::trim(value);
        } else {
          refuse_row(fmt::format("column {} is given a vector, but is not a vector column", io::quote(field.column_)));
        }
      },
      field.value_);
}

void RequestReader::check_commas(char delimiter) const {
  for (size_t column = 0; column < schema_.columns.size(); ++column) {
    const io::NumberReader& numbers = block_.numbers[column];
    if (numbers.has_comma()) numbers.finish(block_.text.path, schema_.columns[column].name, delimiter);
  }
}

void RequestReader::refuse_row(std::string_view problem) const { block_.text.fail(block_.size() + 1, problem); }

}  // namespace lacuna::models
