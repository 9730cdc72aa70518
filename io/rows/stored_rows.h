// What a Dataset holds. Rows are first written with codes in place of ids, since the schema is known only at the end,
// and are then encoded in place.
#pragma once

#include <lacuna/io/dataset.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "graph/store/store.h"
#include "graph/system/ranks.h"
#include "io/parse/bags.h"
#include "io/parse/unknown_values.h"
#include "io/rows/spool.h"
#include "io/schema/schema.h"

namespace lacuna::detail {

class Threads;

struct StoredRows {
  /// Label 0 is `labels`, and the others are `more_labels`.
  io::Spool<float>& label(size_t i) { return i == 0 ? labels : more_labels[i - 1]; }
  const io::Spool<float>& label(size_t i) const { return i == 0 ? labels : more_labels[i - 1]; }
  /// Whether other ranks hold the features of some of the rows.
  bool is_split() const { return parts.size() > 1; }
  /// The rows that a rank is to work on in a pass that takes them in order.
  RowInterval rows_of(int one_rank) const;
  /// Copies rows that this rank holds, on `threads` if there are any.
  void gather(std::span<const int64_t> rows, io::Batch& batch, const Threads* threads = nullptr) const;
  /// Copies this rank's share of a batch's rows.
  void gather_share(std::span<const int64_t> rows, io::Batch& batch, const Threads* threads = nullptr) const;

  // These two are collective if the rows are split.
  /// A hash that is equal for datasets with the same rows, however those are split.
  uint64_t fingerprint(const Ranks* team) const;
  /// The sum of the squares of all the bags' weights.
  double squared_bag_weights(const Ranks* team) const;

  std::shared_ptr<const SchemaData> schema;
  /// The number of rows on all ranks together. Every rank has all their labels and weights.
  int64_t count = 0;
  /// The rows whose features are here. The other arrays cover only these.
  RowInterval held;
  /// If the rows are split, those that each rank holds.
  std::vector<RowInterval> parts;
  /// This process's place among the ranks that share each batch.
  int rank = 0;
  int ranks = 1;

  /// `ids` has the shape [held.count, width].
  int64_t width = 0;
  io::Spool<int32_t> ids;
  io::Spool<io::BagEntry> entries;
  /// With a keyed schema, the keys of `ids` and `entries`, which then hold only `hash_of_key`.
  io::Spool<int64_t> id_keys;
  io::Spool<int64_t> entry_keys;
  /// Each entry's origin, if the schema has separate bags, or grows and has several columns with bags.
  io::Spool<int32_t> entry_origins;
  /// Where each row's entries end. Empty if the schema has no bags.
  io::Spool<int64_t> entry_ends;
  /// False if the rows were read only to be predicted, and so have neither labels nor weights.
  bool has_weights = false;
  /// Each of these is empty if it was not read.
  io::Spool<float> labels;
  std::deque<io::Spool<float>> more_labels;
  io::Spool<float> weights;
  /// [held.count, number columns]
  io::Spool<float> numbers;
  /// For each vector column, [held.count, its width].
  std::deque<io::Spool<float>> vectors;
  std::vector<std::string> notes;
  /// Under a new schema, the ordered columns in which some cells are no amounts. The cache does not keep this list.
  std::vector<std::string> columns_with_texts;
  std::vector<io::UnknownValues> unknown_values;
};

}  // namespace lacuna::detail

namespace lacuna::io {

inline int32_t hash_of_key(int64_t key) {
  return static_cast<int32_t>(key == kUnseen ? key : static_cast<int64_t>(detail::mix(key) >> 33));
}

/// Up to `most` of the row numbers below `rows`, spread evenly and in ascending order.
std::vector<int64_t> spread_rows(int64_t rows, int64_t most);

/// A feature's values, in the order in which they were met. They may also be counted.
struct CountedValues {
  int32_t add(const Vocabulary::Query& text, bool is_counted) {
    const int32_t code = texts.add(text);
    if (is_counted) count(code);
    return code;
  }
  /// Codes must be counted in the order in which they were added.
  void count(int32_t code) {
    if (code == std::ssize(counts)) counts.push_back(0);
    // The count stops at 2^32 - 1.
    counts[code] += counts[code] + 1 != 0 ? 1 : 0;
  }

  Vocabulary texts;
  std::vector<uint32_t> counts;
};

/// Adds the values of `from` to `to`, and empties `from`. Returns the new code for each old code.
std::vector<int32_t> move_values(CountedValues& from, CountedValues& to);

/// Collective. Replaces each feature's values with those of all the ranks, in the order in which one process would have
/// met them. Returns, for each feature, the new code for each old code; or an empty list, if they are the same.
std::vector<std::vector<int32_t>> merge_values(const detail::Ranks& ranks, std::vector<CountedValues>& features);

/// The data that turns codes into rows of a schema that grows. For a numeric column, a code is a float's bits. For any
/// other column, a code is the text's number in `values` or, if the schema is hashed, 31 bits of the text's hash.
struct Codes {
  /// By column.
  std::vector<CountedValues> values;
  /// If the rows are split, what `merge_values` returned for `values`.
  std::vector<std::vector<int32_t>> merged;
};

/// Adds the values that are common enough to `growing`, which is `rows.schema`. Then replaces the codes in `rows` with
/// table rows. It fits the columns of a new schema, and refines the buckets of any other. `name` is for errors. Returns
/// how many values of each column got no row on this rank. `ranks` is null unless the rows are split.
UnknownTally encode_rows(detail::StoredRows& rows, Codes& codes, detail::SchemaData& growing, bool is_new,
                         const std::string& name, const detail::Ranks* ranks);

}  // namespace lacuna::io
