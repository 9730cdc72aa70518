// ArrowTable, and the paths by which the rest of the library finds one.
#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/io/arrow.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <system_error>

#include "graph/system/digest.h"
#include "graph/system/fork.h"
#include "io/tables/data_table.h"

namespace lacuna::detail {

class MemoryTable final : public io::DataTable {
 public:
  MemoryTable(ArrowArrayStream& stream, const std::string& name) {
    path = fmt::format("<{}>", name);
    const auto check = [&](int code) {
      if (code == 0) return;
      const char* const cause = stream.get_last_error(&stream);
      throw Error(fmt::format("{}: the Arrow stream failed: {}", path,
                              cause != nullptr ? cause : std::generic_category().message(code)));
    };
    ArrowSchema schema{};
    check(stream.get_schema(&stream, &schema));
    take_schema(schema);
    std::vector<size_t> all(names.size());
    std::iota(all.begin(), all.end(), 0);
    for (ArrowArray batch{}; check(stream.get_next(&stream, &batch)), batch.release != nullptr;) {
      const bool has_null_rows = io::has_nulls(batch), has_all_columns = batch.n_children == std::ssize(all);
      const io::TableSlice& slice = batches_.emplace_back(io::slice_of_batch(batch, all, all.size()));
      const auto is_short = [&](const ArrowArray* column) { return column->length < slice.first + slice.count; };
      if (!has_all_columns || std::ranges::any_of(*slice.columns, is_short))
        throw Error(fmt::format("{}: batch {} does not have the stream's columns", path, batches_.size()));
      if (has_null_rows)
        throw Error(fmt::format("{}: batch {} has whole rows that are null; drop them", path, batches_.size()));
      rows += slice.count;
    }
  }

  Reader read(int64_t first, const std::vector<size_t>& /*columns*/) const override {
    return [this, first, next = batches_.begin()]() mutable -> std::optional<io::TableSlice> {
      if (next == batches_.end()) return std::nullopt;
      io::TableSlice slice = *next++;
      first -= slice.drop_first(first);
      return slice;
    };
  }

  uint64_t digest() const override {
    constexpr int64_t kRowsHashed = 16;
    std::forward_list<std::string> texts;
    io::TextArena arena(texts);
    uint64_t sum = rows;
    const auto add = [&](std::string_view text) { sum = detail::digest(text, sum); };
    for (size_t column = 0; column < names.size(); ++column) {
      add(names[column]);
      int64_t left = types[column].shape() == io::CellShape::VALUE ? kRowsHashed : 0;
      for (auto batch = batches_.begin(); batch != batches_.end() && left > 0; ++batch) {
        const io::ArrowCells cells(types[column], *(*batch->columns)[column], batch->first);
        for (int64_t row = 0; row < batch->count && left > 0; ++row, --left) add(cells.text(row, arena));
      }
    }
    return sum;
  }

 private:
  std::vector<io::TableSlice> batches_;
};

}  // namespace lacuna::detail

namespace lacuna::io {
namespace {

/// Paths belong to the whole process, as those of files do. This list keeps no table alive.
struct LiveTables {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<const DataTable>> by_path;
};

LiveTables& live_tables() {
  static LiveTables tables;
  return tables;
}

}  // namespace

ArrowTable::ArrowTable(ArrowArrayStream* stream, const std::string& name) {
  if (stream == nullptr || stream->release == nullptr)
    throw Error(fmt::format("<{}>: the Arrow stream is null, or has been read and released", name));
  const std::unique_ptr<ArrowArrayStream, void (*)(ArrowArrayStream*)> owned(stream, stream->release);
  const auto table = std::make_shared<detail::MemoryTable>(*stream, name);
  const detail::NoFork no_fork;
  LiveTables& live = live_tables();
  const std::lock_guard lock(live.mutex);
  std::erase_if(live.by_path, [](const auto& entry) { return entry.second.expired(); });
  for (int number = 2; live.by_path.contains(table->path); ++number) table->path = fmt::format("<{} {}>", name, number);
  live.by_path[table->path] = table_ = table;
}

const std::string& ArrowTable::path() const { return table_->path; }
int64_t ArrowTable::rows() const { return table_->rows; }

std::shared_ptr<const DataTable> find_arrow_table(const std::string& path) {
  const detail::NoFork no_fork;
  LiveTables& live = live_tables();
  const std::lock_guard lock(live.mutex);
  const auto found = live.by_path.find(path);
  return found == live.by_path.end() ? nullptr : found->second.lock();
}

}  // namespace lacuna::io
