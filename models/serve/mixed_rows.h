// Running a model on rows that have some columns of one row, and the other columns of another.
#pragma once

#include "io/parse/parsed_block.h"
#include "models/serve/scorer.h"

namespace lacuna::models {

/// One row of an encoded block.
struct EncodedRow {
  struct Item {
    io::BagEntry entry;
    int32_t origin;
    /// A position in `ColumnMap::names`, or kUnseen for an index that the model lacks.
    int32_t column;
    int64_t key;
  };

  /// About how much memory it takes.
  size_t bytes() const;

  std::vector<int64_t> ids;
  /// If the schema has crosses, what each single-valued feature gives to its pairs: a value's number, or its key.
  std::vector<int64_t> halves;
  /// The numbers, and then the vectors.
  std::vector<float> floats;
  std::vector<Item> items;
};

/// Which column each part of an encoded row comes from. A column is all the features of one name. In LIBSVM and libffm,
/// each index is a column.
class ColumnMap {
 public:
  /// It borrows the schema. Throws if that keeps no indices.
  explicit ColumnMap(const io::Schema& schema);

  const std::vector<std::string>& names() const { return names_; }
  std::vector<EncodedRow> rows_of(const io::ParsedBlock& block) const;
  /// A row of unknown values, missing numbers and vectors, and empty lists.
  EncodedRow blank_row() const;
  /// The columns in which two rows may differ, in ascending order.
  std::vector<int32_t> columns_of(const EncodedRow& first, const EncodedRow& second) const;

 private:
  friend class RowMixer;

  std::vector<int64_t> halves_of(const io::ParsedBlock& block) const;
  int64_t id_of_pair(size_t cross, int64_t first, int64_t second) const;

  const io::Schema& schema_;
  const detail::SchemaData& data_ = *detail::DatasetAccess::data(schema_);
  const std::span<const int64_t> first_rows_ = detail::DatasetAccess::first_rows(schema_);
  std::vector<std::string> names_;
  // These hold positions in `names_`.
  std::vector<int32_t> of_singles_;
  std::vector<int32_t> of_numbers_;
  std::vector<int32_t> of_vectors_;
  /// By an item's origin or, in LIBSVM and libffm, by its table row.
  std::vector<int32_t> of_items_;
};

/// For one thread. It borrows its arguments.
class RowMixer {
 public:
  RowMixer(const ColumnMap& columns, const Model& model, const Scorer& scorer);

  /// Adds a mixture. It has the cells of `own` in the columns that `is_own` marks, and those of `other` in the rest.
  void add(const EncodedRow& own, const EncodedRow& other);
  /// The model's outputs for the mixtures that were added since the last call.
  std::vector<float> take_outputs();

  /// By column, 0 or 1.
  std::vector<uint8_t> is_own;

 private:
  void add_bags(const EncodedRow& own, const EncodedRow& other);
  void run_batch();

  const ColumnMap& map_;
  const Scorer& scorer_;
  Scorer::Scratch scratch_;
  /// How many mixtures are in the scratch's batch.
  int64_t waiting_ = 0;
  std::vector<float> outputs_;
  // Working memory.
  std::vector<float> results_;
  std::vector<io::BagEntry> entries_;
  std::vector<int32_t> origins_;
  std::vector<int64_t> keys_;
};

}  // namespace lacuna::models
