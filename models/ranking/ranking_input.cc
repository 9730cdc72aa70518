#include "models/ranking/ranking_input.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "io/parse/block_pipeline.h"
#include "io/rows/reading.h"
#include "models/kinds/training.h"
#include "models/network/stored_network.h"
#include "models/ranking/recommender.h"
#include "models/ranking/two_towers.h"

namespace lacuna::models {
namespace {

/// A value that only one user or item has says nothing about any other.
constexpr int64_t kLeastFeatureCount = 2;

/// Reads the files of a new model. One set of options names the columns of them all.
class NewFiles {
 public:
  explicit NewFiles(const TrainOptions& options) : options_(options), common_(options.schema) {
    common_.format = io::Format::CSV;
    common_.separate_bags = false;
    common_.threads = options.threads;
    common_.split_among = {};
  }

  io::Dataset log() {
    io::SchemaOptions schema = common_;
    schema.columns = schema.ids = {options_.user, options_.item};
    schema.numeric = schema.categorical = schema.multi = schema.text = {};
    std::erase_if(schema.ignore, [&](const std::string& name) {
      return io::is_one_of(name, {options_.user, options_.item, schema.weight});
    });
    std::set<std::string> found;
    io::Dataset data = detail::DatasetAccess::dataset(io::read_with_new_schema(options_.data, schema, &found));
    std::ranges::copy_if(found, std::inserter(found_, found_.end()),
                         [&](const std::string& name) { return std::ranges::count(schema.ignore, name) > 0; });
    if (data.schema().ids_per_example() != 2)
      throw OptionError("{.user} and {.item} must be two columns that are not the weight");
    return data;
  }

  io::Dataset features(const std::string& id_column, const std::vector<std::string>& paths) {
    io::SchemaOptions schema = common_;
    schema.task = io::Task::NONE;
    schema.weight.clear();
    schema.ids = {schema.header ? id_column : "1"};
    schema.min_count = std::max(schema.min_count, kLeastFeatureCount);
    return detail::DatasetAccess::dataset(io::read_with_new_schema(paths, schema, &found_));
  }

  void require_named_columns() const {
    for (const auto* names :
         {&common_.columns, &common_.ignore, &common_.numeric, &common_.categorical, &common_.multi, &common_.text}) {
      for (const std::string& name : *names) {
        if (found_.contains(name) || name == options_.user || name == options_.item) continue;
        throw Error(
            fmt::format("no file of {{.user_features}} or {{.item_features}} has a column {}", io::quote(name)));
      }
    }
  }

 private:
  const TrainOptions& options_;
  io::SchemaOptions common_;
  std::set<std::string> found_;
};

/// Ids that are spelled otherwise in the two files would leave the features unused, and nothing else would show it.
/// The first `known` members have the features that a resumed model stores.
void check_coverage(const Catalog& catalog, Side side, const io::Schema& log, const io::Schema& file, int64_t known,
                    const std::string& name, const Messenger& messenger) {
  const io::Vocabulary& logged = detail::DatasetAccess::data(log)->columns[id_column(log, catalog.column(side))].values;
  const io::Vocabulary& listed = detail::DatasetAccess::data(file)->columns[id_column(file)].values;
  std::vector<std::string> missing;
  for (int32_t id = 0; id < logged.size(); ++id) {
    if (listed.find(logged[id]) == io::kUnseen && catalog.ids(side).find(logged[id]) >= known)
      missing.emplace_back(logged[id]);
  }
  if (missing.empty()) return;
  const std::string problem = fmt::format("{}: there is no row for {} of the log's {}: {}", name, missing.size(),
                                          io::counted(logged.size(), kSideNames[side]), io::quote_list(missing));
  if (std::ssize(missing) == logged.size() && !catalog.has_features(side)) throw Error(problem);
  messenger.note(problem);
}

/// A day may well have only new users. But if its items are new too, they are most likely spelled in another way.
void note_new_ids(const Catalog& catalog, std::span<const Interaction> rows, int64_t known_items,
                  const std::string& name, const Messenger& messenger) {
  io::UnknownValues items{catalog.column(ITEMS), std::ssize(rows)};
  items.unknown = std::ranges::count_if(rows, [&](const Interaction& row) { return row.item >= known_items; });
  if (!items.is_nearly_all() || known_items == 0) return;
  items.example = catalog.ids(ITEMS)[static_cast<int32_t>(known_items)];
  items.known_example = catalog.ids(ITEMS)[0];
  messenger.note(name + ": " + items.describe());
}

/// Counts of plays and seconds watched have long tails, and a few pairs would outweigh all the rest. So a pair's weight
/// grows with its rows' total, but never past twice that of the median pair.
std::vector<Interaction> merge_pairs(std::vector<Interaction> rows, const std::string& name) {
  const auto order = [](const Interaction& row) { return static_cast<uint64_t>(row.mark()); };
  std::ranges::sort(rows, {}, [&](const Interaction& row) { return std::pair(order(row), row.weight); });
  std::vector<double> totals;
  for (const Interaction row : rows) {
    if (totals.empty() || order(row) != order(rows[totals.size() - 1])) {
      rows[totals.size()] = row;
      totals.push_back(0);
    }
    totals.back() += row.weight;
  }
  rows.resize(totals.size());
  rows.shrink_to_fit();

  std::vector<double> positive;
  std::ranges::copy_if(totals, std::back_inserter(positive), [](double total) { return total > 0; });
  if (positive.empty()) throw Error(name + ": no row has a user, an item and a weight above 0");
  const auto median = positive.begin() + std::ssize(positive) / 2;
  std::ranges::nth_element(positive, median);
  for (double& total : totals) total = total > 0 ? total / (total + *median) : 0;
  const double mean = std::reduce(totals.begin(), totals.end()) / static_cast<double>(totals.size());
  for (size_t i = 0; i < rows.size(); ++i) rows[i].weight = static_cast<float>(totals[i] / mean);
  return rows;
}

/// Builds a new model's graph. If the model reads histories, it puts the log in order.
void prepare_network(const TrainOptions& options, const io::Dataset& log, Log& rows, RankingInput& input) {
  const io::Schema& schema = input.catalog.schema();
  const Definition ready_made = [&](Network& net) { define_recommender(net, input.spec); };
  if (!input.spec.network)
    input.spec.network = store_network(options.network ? options.network : ready_made, input.spec, schema, {});
  const Model model = load_network(input.spec, schema);
  const Model::Input* const history = model.input(Model::Input::HISTORY);
  if (history == nullptr) return;
  std::string& time = input.catalog.histories.time_column;
  if (!options.time.empty()) time = options.time;
  if (time.empty()) throw OptionError("this model reads each user's items in order, so it needs {.time}");
  if (!schema.weight().empty())
    throw OptionError("{.weight} cannot go with a model that reads histories, in which every row counts alike");
  input.history_length = history->last;
  input.is_by_position = !is_by_example(model.ranking.queries);
  input.events = rows.events(log, options.data, time, input.catalog.histories, options.threads);
}

}  // namespace

RankingInput read_ranking_input(const TrainOptions& options, const ModelArchive* resumed, const Messenger& messenger) {
  NewFiles fresh(options);
  std::optional<Catalog> saved = resumed != nullptr ? resumed->catalog() : std::nullopt;
  const bool is_new = !saved;
  const io::Dataset log =
      is_new ? fresh.log()
             : io::Dataset(options.data, saved->log_schema(kSides, true), {.extend = true, .threads = options.threads});
  messenger.notes(log.notes());
  Catalog catalog = is_new ? Catalog(log.schema(), options.user) : std::move(*saved);
  const std::array known{catalog.size(USERS), catalog.size(ITEMS)};
  catalog.add_rows_for_log(log.schema());

  std::array<std::optional<io::Dataset>, 2> files;
  const std::array paths{&options.user_features, &options.item_features};
  for (const Side side : kSides) {
    if (paths[side]->empty()) continue;
    const io::Dataset& file =
        files[side].emplace(is_new ? fresh.features(catalog.column(side), *paths[side])
                                   : read_more_features(catalog, side, *paths[side], options.threads));
    check_coverage(catalog, side, log.schema(), file.schema(), known[side], io::name_of_files(*paths[side]), messenger);
    catalog.add_rows_for_features(side, file.schema());
  }
  if (is_new) fresh.require_named_columns();
  for (const Side side : kSides) {
    if (const std::optional<io::Dataset>& file = files[side])
      messenger.notes(catalog.set_features(side, *file, io::name_of_files(*paths[side])));
  }
  messenger.rows(options.data, log.size(), catalog.schema());
  Log rows(log, catalog);
  if (!is_new) note_new_ids(catalog, rows.rows, known[ITEMS], io::name_of_files(options.data), messenger);
  RankingInput input{std::move(catalog), {}, is_new ? model_of(options) : resumed->spec};
  if (input.spec.is_deep()) prepare_network(options, log, rows, input);
  messenger.notes({rows.notes.begin() + std::ssize(log.notes()), rows.notes.end()});
  input.pairs = merge_pairs(std::move(rows.rows), io::name_of_files(options.data));
  if (std::ssize(input.pairs) < log.size())
    messenger.info(
        fmt::format("the rows have {} of a user and an item", io::counted(std::ssize(input.pairs), "different pair")));
  return input;
}

}  // namespace lacuna::models
