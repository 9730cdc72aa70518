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
  io::ParsedBlock& read_rows(const Rows& rows) {
    io::BlockBuilder builder(block_, schema_);
    number_texts_.clear();
    for (const std::span<const Field> row : rows) {
      add_row(row, builder);
      check_commas('\0');
      // The rows of a batch may come from different sources, so none says how another writes its numbers.
      for (io::NumberReader& numbers : block_.numbers) numbers.clear();
    }
    return block_;
  }
  io::ParsedBlock& read_lines(const io::FileLayout& layout, std::string_view lines);

 private:
  void add_row(std::span<const Field> row, io::BlockBuilder& builder);
  void add_sparse_feature(const Field& field, io::BlockBuilder& builder);
  void read_vector(const Field& field, const io::VectorCell& cell);
  /// Sets `fields_`.
  void match_columns(std::span<const Field> row);
  const Field& field_in_other_case(std::span<const Field> row, std::string_view column) const;
  /// Nothing if the field is a text or a vector.
  static std::optional<double> number_in(const Field& field);
  /// With `refuses_rounded`, a float must be small enough to hold every digit of an id.
  std::string_view text_of(const Field& field, bool refuses_rounded = false);
  void check_commas(char delimiter) const;
  [[noreturn]] void refuse_row(std::string_view problem) const;

  const detail::SchemaData& schema_;
  /// The columns' distinct names, and for each of the schema's features, the number of its name.
  io::Vocabulary column_names_;
  std::vector<int32_t> name_numbers_;
  std::vector<int32_t> vector_name_numbers_;
  io::ParsedBlock block_;
  /// The field of each name in the row that is being read.
  std::vector<const Field*> fields_;
  /// The texts of numbers that were given for categorical columns.
  std::forward_list<std::string> number_texts_;
};

}  // namespace lacuna::models
