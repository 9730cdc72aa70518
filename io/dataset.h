// From text files to batches of ids: delimited text, LIBSVM or libffm, plain or compressed. See docs/data.md.
#pragma once

#include <lacuna/graph/system/team.h>
#include <lacuna/graph/tensor.h>
#include <lacuna/io/checkpoint.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::detail {
struct SchemaData;
struct StoredRows;
struct DatasetAccess;
}  // namespace lacuna::detail

namespace lacuna::io {

/// CSV is any delimited text.
enum class Format { CSV, LIBSVM, LIBFFM };
/// NONE and RANKING have no label, and are read alike. RANKING marks a log of interactions for `lacuna train`.
enum class Task { BINARY, REGRESSION, MULTICLASS, NONE, RANKING };

/// MULTI is a list of categories. SPARSE is the indices and values of LIBSVM or libffm, which count as one column.
/// ORDERED is whole numbers or dates, each of which is both a category and an amount. VECTOR is a VectorColumn. TEXT
/// is sentences, each of which is a bag of words and pairs of words.
enum class ColumnKind { CATEGORICAL, NUMERIC, MULTI, SPARSE, ORDERED, VECTOR, TEXT };

/// The id of a value that the schema does not have. Pass kUnseen as the `padding_id` of a lookup.
inline constexpr int64_t kUnseen = -1;

/// A further column to predict. The fields mean the same as `label`, `task` and `positive` in SchemaOptions.
struct LabelOptions {
  std::string label{};
  Task task = Task::BINARY;
  std::optional<std::string> positive{};
};

/// A column whose cells are lists of `width` floats, such as a text's embedding. It has no rows in the table.
struct VectorColumn {
  std::string name{};
  int64_t width = 0;

  friend bool operator==(const VectorColumn&, const VectorColumn&) = default;
};

/// A column of lists that has an item for each item of the list `along`, or else none. A row with another number of
/// items is refused.
struct ParallelList {
  /// A list of NUMBERS gives bags whose weights are the numbers. For AGES, the items are numbers or dates, and each
  /// weight is the latest of them less the item, in seconds for dates. A missing item has the weight 0.
  enum Items { CATEGORIES, NUMBERS, AGES };

  std::string name{};
  std::string along{};
  Items items = CATEGORIES;
};

struct SchemaOptions {
  /// The column to predict. LIBSVM and libffm need none, and NONE and RANKING take none.
  std::string label{};
  Task task = Task::BINARY;
  /// The label of class 1. By default, 0 and 1 give 1; no and yes give yes; ham and spam give the rarer of the two.
  std::optional<std::string> positive{};
  /// A column of example weights.
  std::string weight{};

  /// By default the format is guessed from the first lines. If `header` is false, the columns are named 1, 2, 3...
  std::optional<Format> format{};
  bool header = true;

  /// The columns to use as features. The default is every column but the labels and the weight.
  std::vector<std::string> columns{};
  std::vector<std::string> ignore{};
  /// These lists set the kind of a column, which is otherwise guessed. A `multi` cell holds any number of categories.
  std::vector<std::string> numeric{};
  std::vector<std::string> categorical{};
  std::vector<std::string> multi{};
  char multi_separator = '|';

  /// Adds a feature for every pair of single-valued columns.
  bool cross = false;
  /// A value or a pair that occurs fewer times than this gets no row in the table.
  int64_t min_count = 1;
  /// Hashes all values into this many rows, in place of keeping vocabularies.
  std::optional<int64_t> hash_rows{};
  /// Also keeps the numbers of the columns that hold numbers, whole or not, rounded to float32, for `Batch::numbers`.
  /// The schema remembers this, so later files that are read with it keep their numbers too.
  bool keep_numbers = false;
  /// The number of threads that read the files. Zero means one for each core.
  int threads = 0;
  /// Give a World here, and its ranks read the files together: each parses and keeps a part of the rows. Every rank
  /// must make the Dataset, with the same files and options. All get the schema, the size and the row numbers that one
  /// process would get.
  distributed::Team split_among{};

  /// Guesses each column's kind from its values. If it is false, nothing is guessed: a column is categorical unless
  /// these options say otherwise, lists are split at `multi_separator`, and the values of LIBSVM are not scaled.
  bool guess_by_value = true;
  /// What stands between the cells. By default it is guessed.
  std::string delimiter{};
  /// Takes the cells that a short row lacks at its end as empty.
  bool pad_rows = false;
  /// Columns of ids, which are features whether or not `columns` lists them. Every id gets a row, whatever `min_count`
  /// is. 95.0 and 95 are one id, and an empty cell gives kUnseen.
  std::vector<std::string> ids{};
  /// Labels beside `label`, for a model with several tasks. Unlike `label`, they may be missing in some rows.
  std::vector<LabelOptions> more_labels{};
  /// Also gives each `multi` column, or each field of libffm, bags of its own. See `Batch::bags_of`.
  bool separate_bags = false;
  /// Groups of columns in which equal values get the same table row, such as {{"item", "history"}}. The values are read
  /// as those of `ids` are, but `min_count` drops rare ones unless `ids` names a column of the group.
  std::vector<std::vector<std::string>> shared_vocabularies{};
  /// The classes of `label`, in order, if they are known beforehand. They need not all occur, and any other label is
  /// refused.
  std::vector<std::string> classes{};
  /// These are features whether or not `columns` lists them. Their widths may add up to 16,384.
  std::vector<VectorColumn> vectors{};
  /// Both columns of each must be in `multi`. They imply `separate_bags`.
  std::vector<ParallelList> parallel_lists{};
  /// Columns of sentences, in case they are not guessed to be.
  std::vector<std::string> text{};
  /// With `keep_numbers`, a column of dates or times counts as numbers too: its seconds since 1970.
  bool keep_times = false;
};

/// How much of one column was unknown to a schema or a model. A list counts by its items.
struct UnknownValues {
  double share() const;
  /// True if there are 10 values or more, and nine tenths of them are unknown. The column is then most likely spelled
  /// otherwise than in training, unless its values never come again.
  bool is_nearly_all() const;
  /// A line for the user.
  std::string describe() const;

  std::string column{};
  int64_t values = 0;
  int64_t unknown = 0;
  /// An unknown value, and one that training had. Either may be empty.
  std::string example{};
  std::string known_example{};
};

/// Maps each value of each feature to a row of one embedding table. A Schema is immutable.
class Schema {
 public:
  Task task() const;
  /// The text of class 1.
  const std::string& positive_label() const;
  /// The classes of a multiclass task. A label is a position in this list. For any other task, the list is empty.
  const std::vector<std::string>& classes() const;
  int64_t table_rows() const;
  /// An example has one id for each single-valued column, then one for the bucket of each ORDERED column and for the
  /// weekday and the hour of each time, and then one for each crossed pair of columns.
  int64_t ids_per_example() const;
  /// An example has one number for each of `number_columns`.
  int64_t numbers_per_example() const;
  /// The numeric columns, those that were guessed to hold whole numbers, and any kept times, in the file's order.
  std::vector<std::string> number_columns() const;
  /// True if there are multi-valued columns, or the format is LIBSVM or libffm.
  bool has_bags() const;
  /// The names of `Batch::separate_bags`, in order. A field of libffm is named by its number.
  std::vector<std::string> separate_bags() const;
  /// In the order of `SchemaOptions::vectors`.
  const std::vector<VectorColumn>& vectors() const;

  /// The column that is predicted. It is empty for LIBSVM and libffm, and if the task has no label.
  const std::string& label() const;
  /// The column of example weights, or nothing.
  const std::string& weight() const;
  bool is_hashed() const;
  /// True for a model that learnt from a stream. Such a schema has no vocabularies, and `table_rows` is 0. Wherever
  /// this class speaks of a row, it then means a key of a keyed table. A Dataset cannot be read with such a schema.
  bool is_keyed() const;

  /// The fields mean the same as `label`, `task`, `positive_label` and `classes` above.
  struct Label {
    std::string label;
    Task task;
    std::string positive_label;
    std::vector<std::string> classes;
  };
  /// In the order of `SchemaOptions::more_labels`.
  std::vector<Label> more_labels() const;

  struct Column {
    std::string name;
    ColumnKind kind;
    /// The range of table rows that belong to this column, without an ORDERED column's buckets. In a hashed schema the
    /// range is empty. Columns that share a vocabulary have the same range.
    int64_t first_row;
    int64_t rows;
  };
  /// The columns that a row of data must have for a model to predict its label. The vector columns come last.
  std::vector<Column> columns() const;

  struct Key {
    std::string feature;
    std::string value;
  };
  /// The feature and the value that a row of the table stands for. No two rows have the same key. A cross of columns a
  /// and b is written "a*b". A hashed schema does not know the values, and gives the row's number. A keyed
  /// schema knows only the buckets, and for any other value gives "#" and the key in hexadecimal.
  Key key(int64_t row) const;
  /// The table row that a cell of a file would get, or kUnseen. `value` is one category, or a number if the column is
  /// numeric.
  int64_t row(std::string_view column, std::string_view value) const;
  /// The table row of the bucket that a cell of an ORDERED column would get, or kUnseen.
  int64_t bucket_row(std::string_view column, std::string_view value) const;
  /// What the values of a row's index in LIBSVM or libffm are multiplied by, before they become the weights of a bag.
  /// It is 1 for any other row, and for every row of a hashed schema.
  float scale(int64_t row) const;
  /// Describes the schema in text, with one line for the label and one for each column.
  std::string describe() const;

 private:
  friend struct detail::DatasetAccess;
  explicit Schema(std::shared_ptr<const detail::SchemaData> data);

  std::shared_ptr<const detail::SchemaData> data_;
  std::vector<int64_t> first_rows_;
};

/// Some rows of a Dataset, ready to feed. Its memory is kept from one `gather` to the next.
struct Batch {
  struct NamedBags {
    BagsView bags() const { return {ids, offsets, weights}; }

    std::string name{};
    std::vector<int64_t> ids{};
    std::vector<int64_t> offsets{};
    std::vector<float> weights{};
  };

  /// The items of all the `multi` columns together, or all the features of LIBSVM or libffm.
  BagsView bags() const { return {bag_ids, bag_offsets, bag_weights}; }
  /// Those of one `multi` column or one field, in the file's order. Throws unless the schema has `separate_bags`.
  BagsView bags_of(std::string_view name) const;

  /// [examples, ids_per_example]
  std::vector<int64_t> ids{};
  /// [examples, numbers_per_example], with NaN for a missing number. Empty unless `keep_numbers` was set.
  std::vector<float> numbers{};
  /// One weighted bag for each example. The bags are empty if the schema has none.
  std::vector<int64_t> bag_ids{};
  std::vector<int64_t> bag_offsets{};
  std::vector<float> bag_weights{};
  /// The examples' labels and weights. Without a weight column, the weights are 1. `labels` is empty if the task has no
  /// label, and both are empty under `{.labels = false}`.
  std::vector<float> labels{};
  std::vector<float> weights{};
  /// For each of the schema's `more_labels`, the examples' labels, with NaN for a missing one. Empty under
  /// `{.labels = false}`.
  std::vector<std::vector<float>> more_labels{};
  std::vector<NamedBags> separate_bags{};
  /// For each of the schema's `vectors`, [examples, width]. A missing vector is all zeros.
  std::vector<std::vector<float>> vectors{};
  /// For the library's own use: in a stream, the amounts of the columns whose buckets follow the rows.
  std::vector<float> amounts{};
};

struct ReadOptions {
  /// False reads no label and no weight. An empty row between others is then refused, because skipping it would pair
  /// the later rows with the wrong predictions.
  bool labels = true;
  /// Adds table rows for the values that the schema lacks, splits the buckets that are crowded, and adds classes. The
  /// Dataset then has a new, larger schema.
  bool extend = false;
  /// These three mean the same as in SchemaOptions.
  bool keep_numbers = false;
  int threads = 0;
  distributed::Team split_among{};
};

/// The rows of some text files, parsed once and kept in memory-mapped temporary files under TMPDIR. A Dataset is a
/// handle, so a copy refers to the same rows.
class Dataset {
 public:
  /// Infers a schema from the files. A path may be a folder of parts. Errors name the file, the line, the column and
  /// the text.
  Dataset(const std::vector<std::string>& paths, const SchemaOptions& options);
  /// Matches the files' columns to the schema's by name.
  Dataset(const std::vector<std::string>& paths, const Schema& schema, const ReadOptions& options = {});

  const Schema& schema() const { return schema_; }
  int64_t size() const;
  /// Lines to show the user, about what was skipped, guessed or not recognised.
  const std::vector<std::string>& notes() const;
  /// For each of the schema's columns, the values that got no table row.
  const std::vector<UnknownValues>& unknown_values() const;
  /// With `split_among`, every rank passes the same rows and gets only its share of them, to feed under
  /// `Batches::SHARES`. The ranks send no messages for this.
  void gather(std::span<const int64_t> rows, Batch& batch) const;

 private:
  friend struct detail::DatasetAccess;
  explicit Dataset(std::shared_ptr<const detail::StoredRows> rows);

  std::shared_ptr<const detail::StoredRows> rows_;
  Schema schema_;
};

/// While it exists, the Datasets that this thread reads from files are kept in `folder`. A later reading of the same
/// contents with the same options, in any process, maps them and parses nothing. A damaged entry is made again. The
/// folder's files may be removed at any time. An empty name turns the cache off.
class [[nodiscard]] RowCache {
 public:
  /// Makes the folder if it is missing.
  explicit RowCache(const std::string& folder);
  RowCache(const RowCache&) = delete;
  RowCache& operator=(const RowCache&) = delete;
  ~RowCache();

 private:
  std::string outer_;
};

struct EpochOptions {
  /// The most rows in a batch. The batches have about the same size, so that no example counts for more than another.
  int64_t batch_size = 256;
  /// `seed` and `epoch` decide the order of the rows.
  uint64_t seed = 0;
  int64_t epoch = 0;
  /// Skips this many batches, so that an interrupted run can go on in the middle of an epoch.
  int64_t first_batch = 0;
  /// False goes through the rows in order.
  bool shuffle = true;
  /// If set, the epoch leaves out each row for which this function returns false.
  std::function<bool(int64_t row)> keep{};
};

/// One pass over the row numbers [0, rows), in batches. An Epoch shuffles blocks of 1,024 rows, and then shuffles the
/// rows of up to 256 blocks at a time. A file that is larger than memory is therefore read in long runs.
class Epoch {
 public:
  Epoch(int64_t rows, EpochOptions options);
  /// Moves to the next batch. Returns false if no batch is left.
  bool next();
  std::span<const int64_t> rows() const { return std::span(window_).subspan(begin_, end_ - begin_); }

 private:
  void fill_window();

  int64_t row_count_;
  EpochOptions options_;
  std::vector<int64_t> blocks_;
  int64_t windows_ = 0;
  int64_t windows_done_ = 0;
  std::vector<int64_t> window_;
  int64_t batches_done_ = 0;
  int64_t begin_ = 0;
  int64_t end_ = 0;
};

/// Saves a checkpoint that also holds the schema.
void save_checkpoint(const Runtime& runtime, const Schema& schema, const std::string& path);
void save_checkpoint(const Runtime& runtime, const Schema& schema, const std::string& path, const UserData& user_data);
/// Reads only the schema of such a checkpoint, and no weights.
Schema load_schema(const std::string& path);
/// Loads a checkpoint that holds a schema. `schema` must be the saved schema, or extend it. A table that has one row
/// for each row of the schema gets the saved rows in their new places. The rows for new values keep their initial
/// values.
void load_checkpoint(Runtime& runtime, const Schema& schema, const std::string& path, const LoadOptions& options = {});

}  // namespace lacuna::io
