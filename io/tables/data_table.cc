#include "io/tables/data_table.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include "io/text/byte_source.h"
#include "io/text/csv.h"
#include "io/text/text.h"

namespace lacuna::io {

TableSlice slice_of_batch(ArrowArray& batch, std::span<const size_t> positions, size_t width) {
  struct Owned {
    ArrowArray batch;
    std::vector<const ArrowArray*> columns{};
  };
  // Arrow allows its structs to be moved by copying their bytes.
  const std::shared_ptr<Owned> owned(new Owned{std::exchange(batch, {})}, [](Owned* gone) {
    gone->batch.release(&gone->batch);
    delete gone;
  });
  owned->columns.resize(width);
  for (int64_t i = 0; i < std::min(std::ssize(positions), owned->batch.n_children); ++i)
    owned->columns[positions[i]] = owned->batch.children[i];
  return {owned->batch.offset, owned->batch.length, {owned, &owned->columns}};
}

void DataTable::take_schema(ArrowSchema& schema) {
  const std::unique_ptr<ArrowSchema, void (*)(ArrowSchema*)> owned(&schema, schema.release);
  if (std::string_view(schema.format) != "+s")
    throw Error(fmt::format("{}: the Arrow stream holds a single column, and not a table", path));
  if (std::cmp_greater(schema.n_children, kMostColumns))
    throw Error(fmt::format("{}: more than the limit of {} columns", path, kMostColumns));
  for (const ArrowSchema* column : std::span(schema.children, schema.n_children)) {
    const std::string_view name = trim(column->name != nullptr ? column->name : "");
    // pandas gives this name to an index that has none. In a CSV file it has no name, and so is left out.
    names.emplace_back(name.starts_with("__index_level_") ? "" : name);
    types.push_back(type_of(*column));
  }
}

std::shared_ptr<const DataTable> open_table(const std::string& path) {
  if (std::shared_ptr<const DataTable> table = find_arrow_table(path)) return table;
  if (!is_parquet_file(path)) return nullptr;
#ifdef LACUNA_WITH_PARQUET
  return open_parquet(path);
#else
  throw Error(path +
              ": this build of Lacuna cannot read Parquet; build it with -DLACUNA_WITH_PARQUET=ON, which needs Arrow's "
              "Parquet library, or load the table in Python, or save it as CSV");
#endif
}

}  // namespace lacuna::io
