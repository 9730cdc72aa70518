#include "models/serve/requests.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "graph/system/prefetch.h"
#include "io/parse/block_pipeline.h"
#include "io/text/sparse_text.h"
#include "io/text/text.h"

namespace lacuna::models {
namespace {

constexpr size_t kNoPlace = -1;

bool needs_every_digit(const io::ColumnFeature& feature) {
  return feature.is_canonical && !feature.is_ordered() && !feature.is_companion();
}

/// The context is read as a part of the first row, but its errors name no row.
template <class Read>
void read_context(const io::TextBlock& request, const Read& read) try {
  read();
} catch (const Error& error) {
  std::string_view problem = error.what();
  if (const std::string row = request.place(1) + ": "; problem.starts_with(row)) problem.remove_prefix(row.size());
  throw Error(fmt::format("context: {}", problem));
}

}  // namespace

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
  for (const io::VectorColumn& column : schema.vectors) name_numbers_.push_back(column_names_.add(column.name));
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
  for (size_t column = 0; column < schema_.columns.size(); ++column) check_commas(column, layout.delimiter());
  return block_;
}

void RequestReader::prefetch_fields(std::span<const Field> row) {
  for (const Field& field : row) detail::prefetch(&field);
}

void RequestReader::add_row(std::span<const Field> row, io::BlockBuilder& builder) {
  builder.begin_row(block_.size() + 1);
  if (schema_.format != io::Format::CSV) return add_sparse_row(row, builder);
  const auto is_same = [](std::string_view a, std::string_view b) {
    // Most names are short, and need no call of memcmp.
    return a.size() == b.size() &&
           (!a.empty() && a.size() <= sizeof(uint64_t) ? io::as_word(a) == io::as_word(b) : a == b);
  };
  if (!is_matched_ || !std::ranges::equal(row, matched_names_, is_same, &Field::column_)) match_columns(row);
  const size_t shared = context_.size(), columns = schema_.columns.size(), all = name_numbers_.size();
  for (size_t column = 0; column < all; ++column) {
    const size_t place = places_[name_numbers_[column]];
    if (place < shared) {
      if (block_.size() == 0) read_context(block_.text, [&] { add_field(column, context_[place], builder); });
      continue;
    }
    const Field& field = row[place - shared];
    if (column >= columns || !schema_.columns[column].takes_any_text()) {
      add_field(column, field, builder);
    } else if (const auto* const text = std::get_if<std::string>(&field.value_)) {
      builder.add_later(column, io::trim(*text));
    } else {
      builder.add_later(column, text_of(field, needs_every_digit(schema_.columns[column])));
    }
  }
  builder.end_row();
}

void RequestReader::add_field(size_t column, const Field& field, io::BlockBuilder& builder) {
  if (column >= schema_.columns.size()) {
    const io::VectorCell cell = builder.vector_cell(column - schema_.columns.size());
    const auto* const numbers = std::get_if<std::vector<float>>(&field.value_);
    if (numbers == nullptr) return cell.read(text_of(field));
    return cell.read(std::ssize(*numbers), [&](int64_t i) { return (*numbers)[i]; });
  }
  const io::ColumnFeature& feature = schema_.columns[column];
  if (const std::optional<double> number = number_in(field); number && feature.is_numeric())
    return builder.add_number(column, io::to_float(*number));
  builder.add_cell(column, text_of(field, needs_every_digit(feature)));
  check_commas(column, '\0');
  // The rows of a batch may come from different sources, so none says how another writes its numbers.
  block_.numbers[column].clear();
}

void RequestReader::add_sparse_row(std::span<const Field> row, io::BlockBuilder& builder) {
  if (block_.size() == 0) {
    context_indices_.clear();
    for (const Field& field : context_) read_context(block_.text, [&] { add_sparse_feature(field, true, builder); });
    std::ranges::sort(context_indices_);
    block_.context_entries = std::ssize(block_.entries);
  }
  for (const Field& field : row) add_sparse_feature(field, false, builder);
  builder.end_row();
}

void RequestReader::add_sparse_feature(const Field& field, bool is_context, io::BlockBuilder& builder) {
  const std::string_view name = field.column_;
  const size_t colon = schema_.format == io::Format::LIBFFM ? name.find(':') : std::string_view::npos;
  const bool has_field = colon != std::string_view::npos;
  const std::optional<std::string_view> ffm_field = io::sparse_index(has_field ? name.substr(0, colon) : "");
  const std::optional<std::string_view> index = io::sparse_index(has_field ? name.substr(colon + 1) : name);
  if ((has_field || schema_.uses_fields()) && !(ffm_field && index))
    refuse_row(io::quote(name) + " is not field:index; the model was trained on lines of field:index:value");
  if (!index) refuse_row(io::quote(field.column_) + " is not an index; the model was trained on lines of index:value");
  const std::pair key(ffm_field.value_or(""), *index);
  if (is_context) context_indices_.push_back(key);
  if (!is_context && std::ranges::binary_search(context_indices_, key)) refuse_both(fmt::format("index {}", name));
  std::optional<double> number = number_in(field);
  if (!number && text_of(field).find(',') == std::string_view::npos) number = io::to_number(text_of(field));
  if (number ? std::isnan(*number) : io::is_missing(text_of(field))) return;
  if (!number || !std::isfinite(io::to_float(*number)))
    refuse_row(fmt::format("the value of index {} is not a finite number", *index));
  if (const float value = io::to_float(*number); value != 0) builder.add_feature(key.first, key.second, value);
}

void RequestReader::match_columns(std::span<const Field> row) {
  std::vector<std::string_view> names;
  names.reserve(context_.size() + row.size());
  for (const std::span<const Field> fields : {context_, row})
    std::ranges::transform(fields, std::back_inserter(names), &Field::column_);
  is_matched_ = false;
  places_.assign(column_names_.size(), kNoPlace);
  for (size_t place = 0; place < names.size(); ++place) {
    const int32_t name = column_names_.find(names[place]);
    const size_t earlier = name == io::kUnseen ? kNoPlace : std::exchange(places_[name], place);
    if (earlier == kNoPlace) continue;
    const std::string column = fmt::format("column {}", io::quote(names[place]));
    if (place < context_.size()) throw Error(fmt::format("context: {} is given twice", column));
    earlier < context_.size() ? refuse_both(column) : refuse_row(column + " is given twice");
  }
  for (int32_t name = 0; name < column_names_.size(); ++name) {
    if (places_[name] == kNoPlace) places_[name] = place_in_other_case(names, column_names_[name]);
  }
  if (!context_.empty()) mark_context();
  matched_names_.resize(row.size());
  std::ranges::transform(row, matched_names_.begin(), &Field::column_);
  is_matched_ = true;
}

size_t RequestReader::place_in_other_case(std::span<const std::string_view> names, std::string_view column) const {
  const auto matches = [&](std::string_view name) {
    return io::is_one_of(name, {column}) && column_names_.find(name) == io::kUnseen;
  };
  const size_t place = std::ranges::find_if(names, matches) - names.begin();
  if (std::ranges::count_if(names, matches) == 1 && std::ranges::count(places_, place) == 0) return place;
  refuse_row(
      fmt::format("there is no column {}; {} {}. For a missing value, give an empty text", io::quote(column),
                  context_.empty() ? "the row has" : "the context and the candidate have",
                  names.empty() ? "none" : io::quote_list(std::vector<std::string>(names.begin(), names.end()))));
}

void RequestReader::mark_context() {
  const size_t columns = schema_.columns.size(), crosses = schema_.crosses.size();
  std::vector<char>& marks = block_.in_context;
  for (size_t column = 0; column < name_numbers_.size(); ++column) {
    const char mark = places_[name_numbers_[column]] < context_.size() ? 1 : 0;
    // This happens if the context spells a name in another case, and only some candidates have the column too.
    if (std::exchange(marks[column < columns ? column : column + crosses], mark) != mark && block_.size() > 0)
      refuse_both(fmt::format("column {}", io::quote(column_names_[name_numbers_[column]])));
  }
  for (size_t i = 0; i < crosses; ++i)
    marks[columns + i] = std::min(marks[schema_.crosses[i].columns[0]], marks[schema_.crosses[i].columns[1]]);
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

void RequestReader::check_commas(size_t column, char delimiter) const {
  const io::NumberReader& numbers = block_.numbers[column];
  if (numbers.has_comma()) numbers.finish(block_.text.path, schema_.columns[column].name, delimiter);
}

void RequestReader::refuse_both(std::string_view what) const {
  refuse_row(fmt::format("{} is in both the context and the candidate", what));
}

void RequestReader::refuse_row(std::string_view problem) const { block_.text.fail(block_.size() + 1, problem); }

}  // namespace lacuna::models
