// Turns a Predictor's request into a parsed block.
#pragma once

#include <lacuna/models/predictor.h>

#include <forward_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/parse/parsed_block.h"

namespace lacuna::models {

/// Reads requests for one thread. The block that a function returns borrows from the request, and is valid until the
/// next call.
class RequestReader {
 public:
  /// The schema must outlive the reader.
  explicit RequestReader(const detail::SchemaData& schema);

  template <class Rows>
  io::ParsedBlock& read_rows(const Rows& rows, std::span<const Field> context = {}) {
    io::BlockBuilder builder(block_, schema_);
    number_texts_.clear();
    if (!context.empty() || !context_.empty()) is_matched_ = false;
    context_ = context;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i + 1 < rows.size()) prefetch_fields(rows[i + 1]);
      add_row(rows[i], builder);
    }
    builder.add_waiting();
    return block_;
  }
  io::ParsedBlock& read_lines(const io::FileLayout& layout, std::string_view lines);

 private:
  static void prefetch_fields(std::span<const Field> row);
  void add_row(std::span<const Field> row, io::BlockBuilder& builder);
  void add_sparse_row(std::span<const Field> row, io::BlockBuilder& builder);
  /// `column` counts the schema's columns and then its vector columns.
  void add_field(size_t column, const Field& field, io::BlockBuilder& builder);
  void add_sparse_feature(const Field& field, bool is_context, io::BlockBuilder& builder);
  /// Sets `places_`.
  void match_columns(std::span<const Field> row);
  size_t place_in_other_case(std::span<const std::string_view> names, std::string_view column) const;
  void mark_context();
  /// Nothing if the field is a text or a vector.
  static std::optional<double> number_in(const Field& field);
  /// With `refuses_rounded`, a float must be small enough to hold every digit of an id.
  std::string_view text_of(const Field& field, bool refuses_rounded = false);
  void check_commas(size_t column, char delimiter) const;
  [[noreturn]] void refuse_both(std::string_view what) const;
  [[noreturn]] void refuse_row(std::string_view problem) const;

  const detail::SchemaData& schema_;
  /// The columns' distinct names, and the number of the name of each column and then of each vector column.
  io::Vocabulary column_names_;
  std::vector<int32_t> name_numbers_;
  io::ParsedBlock block_;
  std::span<const Field> context_;
  /// For each name, the position of its field among the context's fields and then the row's. Most rows have the names
  /// of the row before, in the same order, and need no matching.
  std::vector<size_t> places_;
  std::vector<std::string> matched_names_;
  bool is_matched_ = false;
  /// For LIBSVM or libffm, the fields and indices of the context, in order.
  std::vector<std::pair<std::string_view, std::string_view>> context_indices_;
  /// The texts of numbers that were given for categorical columns.
  std::forward_list<std::string> number_texts_;
};

}  // namespace lacuna::models
