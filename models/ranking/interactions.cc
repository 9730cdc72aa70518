#include "models/ranking/interactions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "io/parse/block_pipeline.h"
#include "io/parse/file_layout.h"
#include "io/rows/reading.h"
#include "io/rows/row_times.h"
#include "io/rows/stored_rows.h"

namespace lacuna::models {
namespace {

/// Empty if the row lacks an id.
std::span<const int32_t> cells_of(const detail::StoredRows& stored, int64_t row) {
  const std::span<const int32_t> cells = stored.ids.values.subspan(stored.width * row, stored.width);
  return std::ranges::count(cells, io::kUnseen) > 0 ? cells.first(0) : cells;
}

struct Timed {
  io::RowTime time;
  int32_t user;
  int32_t item;
};

/// How often the time falls, rises and stays, from one of a user's rows to the next.
struct Steps {
  /// A few late rows do not change an export's direction, and shuffled rows have none.
  bool is_latest_first(bool otherwise) const { return falls + rises == 0 ? otherwise : falls >= 9 * rises; }

  int64_t falls = 0, rises = 0, ties = 0;
};

struct TimedFile {
  std::string path;
  /// The number of rows in this file and those before it.
  int64_t end = 0;
  std::vector<Timed> rows{};
  Steps steps{};
};

/// Reverses each file whose latest rows come first. `is_latest_first` is the direction of earlier logs, and becomes
/// that of these. It holds for a file whose own rows show none.
void turn_oldest_first(std::span<TimedFile> files, bool& is_latest_first, std::vector<std::string>& notes) {
  Steps all;
  for (auto& [path, end, rows, steps] : files) {
    std::ranges::stable_sort(rows, {}, &Timed::user);
    for (size_t i = 1; i < rows.size(); ++i) {
      const Timed &a = rows[i - 1], &b = rows[i];
      if (a.user == b.user) ++(b.time < a.time ? steps.falls : b.time > a.time ? steps.rises : steps.ties);
    }
    all.falls += steps.falls;
    all.rises += steps.rises;
  }
  is_latest_first = all.is_latest_first(is_latest_first);
  std::vector<std::string> reversed;
  for (TimedFile& file : files) {
    if (file.steps.ties == 0 || !file.steps.is_latest_first(is_latest_first)) continue;
    std::ranges::reverse(file.rows);
    reversed.push_back(file.path);
  }
  if (!reversed.empty())
    notes.push_back(
        io::name_of_files(reversed) +
        ": the log has its latest rows first, so among a user's rows of one time, the first counts as the latest");
}

/// Sorts by user and then by time. Equal times keep their order.
std::vector<Histories::Event> in_order(std::vector<TimedFile> files) {
  std::vector<Timed> timed;
  for (TimedFile& file : files) {
    const std::vector<Timed> rows = std::move(file.rows);
    timed.insert(timed.end(), rows.begin(), rows.end());
  }
  std::ranges::stable_sort(timed, {}, [](const Timed& one) { return std::pair(one.user, one.time); });
  std::vector<Histories::Event> sorted(timed.size());
  std::ranges::transform(timed, sorted.begin(), [](const Timed& one) {
    return Histories::Event{one.user, one.item, static_cast<double>(one.time)};
  });
  return sorted;
}

}  // namespace

Log::Log(const io::Dataset& data, const Catalog& catalog) : notes(data.notes()), known_items_(catalog.size(ITEMS)) {
  const detail::StoredRows& stored = detail::DatasetAccess::rows(data);
  std::array<int64_t, 2> columns{};
  std::array<std::vector<int32_t>, 2> members;
  for (const Side side : kSides) {
    columns[side] = static_cast<int64_t>(id_column(data.schema(), catalog.column(side)));
    if (columns[side] == stored.width) continue;
    const io::Vocabulary& ids = stored.schema->columns[columns[side]].values;
    int32_t next_unknown = catalog.ids(side).size();
    for (int32_t own = 0; own < ids.size(); ++own) {
      const int32_t member = catalog.ids(side).find(ids[own]);
      members[side].push_back(member != io::kUnseen ? member : next_unknown++);
    }
    if (side == USERS) user_ids_ = {ids.arrays(), stored.schema};
  }
  const std::span<const int64_t> first_rows = detail::DatasetAccess::first_rows(data.schema());
  const int32_t nameless = catalog.ids(USERS).find("");
  rows.reserve(stored.count);
  for (int64_t row = 0; row < stored.count; ++row) {
    const std::span<const int32_t> cells = cells_of(stored, row);
    if (cells.empty()) continue;
    const auto member = [&](Side side) { return members[side][cells[columns[side]] - first_rows[columns[side]]]; };
    rows.push_back({stored.width == 1 ? nameless : member(USERS), member(ITEMS),
                    stored.weights.values.empty() ? 1 : stored.weights.values[row]});
  }
  fill_in_weights();
  users_ = std::move(members[USERS]);
}

Log::Log(const std::vector<std::string>& paths, const Catalog& catalog, bool with_weight, int threads)
    : Log(io::Dataset(paths, catalog.log_schema(kSides, with_weight), {.extend = true, .threads = threads}), catalog) {}

void Log::fill_in_weights() {
  const auto is_missing = [](const Interaction& row) { return std::isnan(row.weight); };
  const int64_t missing = std::ranges::count_if(rows, is_missing);
  if (missing == 0) return;
  std::vector<float> given;
  for (const Interaction& row : rows) {
    if (!is_missing(row)) given.push_back(row.weight);
  }
  if (given.empty()) given = {1};
  const auto median = given.begin() + std::ssize(given) / 2;
  std::ranges::nth_element(given, median);
  for (Interaction& row : rows) row.weight = is_missing(row) ? *median : row.weight;
  notes.push_back(fmt::format("gave the median weight, {}, to {} with none", *median, io::counted(missing, "row")));
}

int64_t Log::find_user(std::string_view id) const {
  const int32_t own = user_ids_.find(id);
  return own == io::kUnseen ? io::kUnseen : users_[own];
}

std::vector<Histories::Event> Log::events(const io::Dataset& data, const std::vector<std::string>& paths,
                                          const std::string& column, Histories& known, int threads) {
  const std::string name = io::name_of_files(paths);
  io::Spool<io::RowTime> times;
  std::vector<TimedFile> files{{name}};
  const auto count_rows = [&](const io::ParsedBlock& block) {
    if (block.text.path != files.back().path) files.push_back({block.text.path, files.back().end});
    files.back().end += block.size();
  };
  if (column.empty()) {
    files[0].end = data.size();
  } else {
    known.date_order = io::read_times(paths, threads, data.schema(), column, times, count_rows, known.date_order);
  }
  if (files.back().end != data.size()) throw Error(name + ": the rows have changed while they were being read");
  int64_t timeless = 0, unknown = 0;
  auto next = rows.begin();
  auto file = files.begin();
  for (int64_t row = 0; row < data.size(); ++row) {
    if (cells_of(detail::DatasetAccess::rows(data), row).empty()) continue;
    while (row >= file->end) ++file;
    const Interaction pair = *next++;
    const io::RowTime time = column.empty() ? 0 : times.values[row];
    if (pair.item >= known_items_ || std::isnan(time)) {
      ++(std::isnan(time) ? timeless : unknown);
    } else if (is_positive(pair)) {
      file->rows.push_back({time, pair.user, pair.item});
    }
  }
  if (timeless > 0 && timeless == std::ssize(rows))
    throw Error(fmt::format("{}: no row has a time in column {}", name, io::quote(column)));
  if (unknown > 0 && unknown == std::ssize(rows)) throw Error(name + ": none of its items is in the model");
  if (timeless > 0) notes.push_back(fmt::format("{}: left out {} with no time", name, io::counted(timeless, "row")));
  if (unknown > 0)
    notes.push_back(fmt::format("{}: left out {} whose item is not in the model", name, io::counted(unknown, "row")));
  if (!column.empty()) turn_oldest_first(files, known.is_latest_first, notes);
  return in_order(std::move(files));
}

Log read_histories(const std::vector<std::string>& paths, Catalog& catalog, int threads) {
  const detail::SchemaData& model = *detail::DatasetAccess::data(catalog.schema());
  const std::string name = io::name_of_files(paths), &user = catalog.column(USERS), &item = catalog.column(ITEMS);
  std::string time = catalog.histories.time_column;
  std::vector<std::string> lacking;
  const auto choose_columns = [&](const io::Schema& guessed, io::SchemaOptions& options) {
    const auto has = [&](const std::string& column) {
      return !column.empty() && std::ssize(guessed.columns()) > 0 &&
             id_column(guessed, column) < detail::DatasetAccess::data(guessed)->columns.size();
    };
    for (const std::string& column : {user, time, model.weight}) {
      if (!column.empty() && !has(column)) lacking.push_back(column);
    }
    if (has(user)) options.ids.push_back(user);
    if (has(model.weight)) options.weight = model.weight;
    if (!has(time)) time.clear();
    options.columns = options.ids;
    for (const io::Schema::Column& column : has(user) ? std::vector<io::Schema::Column>() : guessed.columns()) {
      if (io::is_one_of(column.name, {item, time, model.weight})) continue;
      throw Error(fmt::format("{}: there is no column {}; if all the rows are one visitor's, leave out column {}", name,
                              io::quote(user), io::quote(column.name)));
    }
    for (const io::Schema::Column& column : guessed.columns()) {
      if (!io::is_one_of(column.name, {user, item, model.weight})) options.ignore.push_back(column.name);
    }
  };
  const auto require_same_columns = [&](const io::CsvHead& later) {
    for (const std::string& column : lacking) {
      if (later.has_column(column))
        later.fail(fmt::format("the first {{.history}} has no column {}; give it to all the files or to none",
                               io::quote(column)));
    }
  };
  io::SchemaOptions options{.task = io::Task::RANKING};
  options.format = io::Format::CSV;
  options.header = model.unnamed_columns == 0;
  options.pad_rows = model.pads_rows;
  options.ids = {item};
  options.threads = threads;
  const io::Schema items_only = catalog.log_schema(std::array{ITEMS}, false);
  const io::CsvHints like_log = io::hints_of(*detail::DatasetAccess::data(items_only), false);
  const io::Dataset data = detail::DatasetAccess::dataset(
      io::read_with_new_schema(paths, options, nullptr, choose_columns, &like_log, require_same_columns));

  const std::vector<io::ColumnFeature>& columns = detail::DatasetAccess::data(data.schema())->columns;
  if (columns.size() == 1) {
    catalog.add_visitor("");
  } else {
    const io::Vocabulary& ids = columns[id_column(data.schema(), user)].values;
    for (int32_t number = 0; number < ids.size(); ++number) catalog.add_visitor(ids[number]);
  }
  Log log(data, catalog);
  if (log.rows.empty()) throw Error(name + ": no row has both a user and an item");
  if (time.empty() && !catalog.histories.time_column.empty())
    log.notes.push_back(fmt::format("{}: there is no column {}, so each user's last row counts as the latest", name,
                                    io::quote(catalog.histories.time_column)));
  std::vector<bool> is_listed(catalog.size(USERS));
  for (const Interaction& row : log.rows) is_listed[row.user] = true;
  catalog.histories.forget(is_listed);
  catalog.histories.merge(log.events(data, paths, time, catalog.histories, threads));
  return log;
}

void append_own_items(const Histories& histories, std::vector<Interaction>& rows) {
  for (int32_t user = 0; !histories.has_repeats && user < histories.users(); ++user) {
    for (const int32_t item : histories[user]) rows.push_back({user, item, 1});
  }
}

ItemsByUser::ItemsByUser(std::span<const Interaction> rows, const Filter& keep) {
  for (const Interaction& row : rows) {
    if (keep && !keep(row)) continue;
    offsets_.resize(std::max(offsets_.size(), static_cast<size_t>(row.user) + 2));
    ++offsets_[row.user + 1];
  }
  std::inclusive_scan(offsets_.begin(), offsets_.end(), offsets_.begin());
  ends_.assign(offsets_.begin(), offsets_.end() - 1);
  items_.resize(offsets_.back());
  for (const Interaction& row : rows) {
    if (!keep || keep(row)) items_[ends_[row.user]++] = row.item;
  }
  for (size_t user = 0; user < ends_.size(); ++user) {
    const std::span own(items_.begin() + offsets_[user], items_.begin() + ends_[user]);
    std::ranges::sort(own);
    ends_[user] -= own.end() - std::unique(own.begin(), own.end());
  }
}

std::span<const int64_t> ItemsByUser::operator[](int64_t user) const {
  if (user < 0 || user >= std::ssize(ends_)) return {};
  return {items_.begin() + offsets_[user], items_.begin() + ends_[user]};
}

}  // namespace lacuna::models
