// A Parquet file as a DataTable, through Arrow's library.
#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/properties.h>

#include <algorithm>
#include <span>

#include "graph/system/digest.h"
#include "io/tables/data_table.h"

namespace lacuna::io {
namespace {

/// Parquet stores a nested column as one column for each of its leaves.
void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

/// Gives every string, at any depth, the binary type that has the same layout.
void retype_strings_as_binary(ArrowSchema& type) {
  const std::string_view format = type.format;
  if (format == "u") type.format = "z";
  if (format == "U") type.format = "Z";
  if (format == "vu") type.format = "vz";
  // It may name an extension type that must be stored as strings.
  type.metadata = nullptr;
  for (ArrowSchema* const child : std::span(type.children, type.n_children)) retype_strings_as_binary(*child);
  if (type.dictionary != nullptr) retype_strings_as_binary(*type.dictionary);
}

class ParquetTable final : public DataTable {
 public:
  explicit ParquetTable(const std::string& file_path) {
    path = file_path;
    file_ = checked([&] { return arrow::io::ReadableFile::Open(path); });
    const std::unique_ptr<parquet::arrow::FileReader> reader = open_reader();
    metadata_ = reader->parquet_reader()->metadata();
    count_rows();
    std::shared_ptr<arrow::Schema> schema;
    check(reader->GetSchema(&schema));
    ArrowSchema exported{};
    check(arrow::ExportSchema(*schema, &exported));
    take_schema(exported);
  }

  Reader read(int64_t first, const std::vector<size_t>& columns) const override {
    const std::shared_ptr<parquet::arrow::FileReader> reader = open_reader();
    std::vector<int> leaves;
    for (const size_t column : columns) add_leaves(reader->manifest().schema_fields[column], leaves);
    int group = 0;
    for (; group < metadata_->num_row_groups() && first >= metadata_->RowGroup(group)->num_rows(); ++group)
      first -= metadata_->RowGroup(group)->num_rows();
    // One row group is open at a time. A reader of several could not join their dictionaries inside a list.
    std::shared_ptr<arrow::RecordBatchReader> batches;
    int64_t rows_left = 0;
    return [=, this]() mutable -> std::optional<TableSlice> {
      while (true) {
        if (const auto batch = batches ? checked([&] { return batches->Next(); }) : nullptr) {
          check_layout(*batch);
          rows_left -= batch->num_rows();
          ArrowArray exported{};
          check(arrow::ExportRecordBatch(*batch, &exported));
          TableSlice slice = slice_of_batch(exported, columns, names.size());
          first -= slice.drop_first(first);
          return slice;
        }
        if (rows_left != 0) fail(fmt::format("row group {} does not have the rows that the footer counts", group));
        if (group == metadata_->num_row_groups()) return std::nullopt;
        rows_left = metadata_->RowGroup(group)->num_rows();
        reader->set_batch_size(batch_size(group, leaves));
        batches = checked([&] { return reader->GetRecordBatchReader({group++}, leaves); });
      }
    };
  }

  uint64_t digest() const override { return detail::digest(metadata_->SerializeToString()); }

 private:
  /// Some writers leave the footer's own total at 0.
  void count_rows() {
    for (int group = 0; group < metadata_->num_row_groups(); ++group) {
      const int64_t count = metadata_->RowGroup(group)->num_rows();
      if (count < 0 || __builtin_add_overflow(rows, count, &rows)) fail("a row group has an impossible number of rows");
    }
    if (rows < metadata_->num_rows())
      fail(fmt::format("the footer counts {} rows, and its row groups have {}", metadata_->num_rows(), rows));
  }

  /// A damaged file could give offsets or indices that point outside their buffers. Strings are checked as binary
  /// values, since Arrow would refuse those that are not UTF-8.
  void check_layout(const arrow::RecordBatch& batch) const {
    // Exporting forgets the buffers' sizes, so those are checked first.
    check(batch.Validate());
    ArrowArray values{};
    ArrowSchema type{};
    check(arrow::ExportRecordBatch(batch, &values, &type));
    retype_strings_as_binary(type);
    check(checked([&] { return arrow::ImportRecordBatch(&values, &type); })->ValidateFull());
  }

  std::unique_ptr<parquet::arrow::FileReader> open_reader() const {
    // By default, a whole row group would be read into memory at once.
    parquet::ReaderProperties reading;
    reading.enable_buffered_stream();
    reading.set_buffer_size(64 << 10);
    reading.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties decoding;
    decoding.set_pre_buffer(false);
    // Spark's timestamps. In nanoseconds, those outside the years 1677 to 2262 would overflow.
    decoding.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
    // Or a UUID would be read as 16 bytes, unless Arrow wrote the file.
    decoding.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, reading, metadata_));
    return checked([&] { return builder.properties(decoding)->Build(); });
  }

  /// The number of rows that hold about a quarter of a million values.
  int64_t batch_size(int group, const std::vector<int>& leaves) const {
    const std::unique_ptr<parquet::RowGroupMetaData> about = metadata_->RowGroup(group);
    double values = 1;
    for (const int leaf : leaves) values += static_cast<double>(about->ColumnChunk(leaf)->num_values());
    return static_cast<int64_t>(std::clamp(0x1p18 * static_cast<double>(about->num_rows()) / values, 64.0, 16384.0));
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw Error(fmt::format("{}: cannot be read as Parquet: {}", path, cause));
  }

  void check(const arrow::Status& status) const {
    if (!status.ok()) fail(status.message());
  }

  /// Returns the value of a call that gives an `arrow::Result`. The library throws some of its errors instead.
  template <class Call>
  typename std::invoke_result_t<Call>::ValueType checked(const Call& call) const try {
    auto result = call();
    check(result.status());
    return std::move(result).ValueUnsafe();
  } catch (const parquet::ParquetException& error) {
    fail(error.what());
  }

  std::shared_ptr<arrow::io::ReadableFile> file_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
};

}  // namespace

std::shared_ptr<const DataTable> open_parquet(const std::string& path) { return std::make_shared<ParquetTable>(path); }

}  // namespace lacuna::io
