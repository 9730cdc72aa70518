#include <fmt/format.h>
#include <lacuna/models/embeddings.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "io/schema/schema.h"
#include "io/text/text.h"
#include "models/network/amounts.h"

namespace lacuna::models {
namespace {

/// The position of the feature that has a column's rows. A time, or a smooth amount, has only those of its buckets.
std::optional<int64_t> feature_named(const detail::SchemaData& data, const std::string& name) {
  const auto column = std::ranges::find(data.columns, name, &io::ColumnFeature::name);
  if (column == data.columns.end()) return std::nullopt;
  const std::optional<int32_t> buckets = column->size() == 0 && !data.is_keyed ? data.companion_of(name) : std::nullopt;
  return buckets.value_or(column - data.columns.begin());
}

/// A column's own table comes before one that all the columns share.
Model::ValueTable table_named(const Model& model, const ModelFile& file, const EmbeddingOptions& options) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(file.schema());
  const std::optional<int64_t> feature = feature_named(data, options.column);
  const std::string name = options.table.empty() && file.spec().has_factors() ? "factors" : options.table;
  std::vector<std::string> names;
  for (const Model::ValueTable& one : model.tables) {
    const bool has_column = !one.feature || (feature && one.feature == data.owner_of(*feature));
    if (name.empty() ? has_column : one.table.name() == name && (has_column || options.column.empty())) return one;
    names.push_back(one.table.name());
  }
  if (name == "factors" && file.spec().type == ModelType::LINEAR)
    throw Error(file.path() + ": a linear model has no factors; its table is `weights`");
  if (name == "weights" && file.schema().task() == io::Task::RANKING && !file.spec().is_deep())
    throw Error(file.path() + ": a ranking model has no weights; its table is `factors`");
  throw OptionError(fmt::format("choose an embedded {{.column}}, or a {{.table}} among {}", io::quote_list(names)));
}

/// The first row, and the one after the last.
std::pair<int64_t, int64_t> rows_of_column(const io::Schema& schema, const std::string& column) {
  if (column.empty()) return {0, schema.is_keyed() ? std::numeric_limits<int64_t>::max() : schema.table_rows()};
  if (schema.is_hashed()) throw Error("the model is hashed, so its rows belong to no one column");
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  if (const std::optional<int64_t> feature = feature_named(data, column)) {
    const auto firsts = detail::DatasetAccess::first_rows(schema).subspan(data.owner_of(*feature));
    return {firsts[0], firsts[1]};
  }
  std::vector<std::string> names;
  for (const io::Schema::Column& candidate : schema.columns()) names.push_back(candidate.name);
  throw Error(fmt::format("the model has no column {}; it has {}", io::quote(column), io::quote_list(names)));
}

/// Empty for a feature's row.
std::vector<float> with_features(const Predictor& ranking, const io::Schema::Key& key) {
  const std::vector<io::Schema::Column> ids = ranking.schema().columns();
  if (key.feature == ids[0].name) return ranking.user_vector(key.value);
  return key.feature == ids[1].name ? ranking.item_vector(key.value) : std::vector<float>();
}

}  // namespace

Embeddings::Embeddings(const std::string& model_path, const EmbeddingOptions& options)
    : Embeddings(ModelFile(model_path), options) {}

Embeddings::Embeddings(ModelFile file, const EmbeddingOptions& options)
    : file_(std::move(file)), model_(file_.model()) {
  const bool is_ranking = file_.schema().task() == io::Task::RANKING;
  const std::vector<io::Schema::Column> columns = file_.schema().columns();
  const bool wants_towers =
      is_ranking && options.table.empty() && (options.column == columns[0].name || options.column == columns[1].name);
  const auto [table, feature] = wants_towers ? Model::ValueTable() : table_named(model_, file_, options);
  table_ = table;
  width_ = wants_towers ? model_.outputs[0].width() : table_.row_width();
  const double scale = has_log_link(file_.spec().loss) || file_.spec().network ? 1 : file_.spec().scale;
  scale_ = static_cast<float>(are_factors() ? std::sqrt(scale) : scale);
  const std::span<const int64_t> firsts = detail::DatasetAccess::first_rows(file_.schema());
  int64_t end = 0;
  std::tie(first_row_, end) =
      feature ? std::pair(firsts[*feature], firsts[*feature + 1]) : rows_of_column(file_.schema(), options.column);
  size_ = end - first_row_;
  first_in_table_ = feature ? 1 : first_row_;
  if (wants_towers || (is_ranking && !file_.spec().is_deep())) ranking_ = Predictor::load(file_);
  if (wants_towers || (!table_.is_keyed() && !file_.has_deltas())) return;
  file_.load_weights(runtime_.emplace(model_.graph, RuntimeOptions{.threads = 1}));
  if (!table_.is_keyed()) {
    for (int64_t row = 0; row < size_; ++row) keys_.push_back(first_in_table_ + row);
    return;
  }
  keys_ = runtime_->keys(table_);
  std::erase_if(keys_, [&](int64_t key) { return key < first_row_ || key >= end; });
  size_ = std::ssize(keys_);
}

std::vector<float> Embeddings::read(int64_t first, int64_t count) const {
  if (first < 0 || count < 0 || count > size_ - first)
    throw Error(fmt::format("there are {} embeddings, so {} from position {} cannot be read", size_, count, first));
  std::vector<float> values =
      !table_    ? std::vector<float>(count * width_)
      : runtime_ ? runtime_->read_rows(table_, {keys_.begin() + first, keys_.begin() + first + count}).values
                 : file_.read_row_range(table_, first_in_table_ + first, count).values;
  for (int64_t i = 0; i < count; ++i) {
    const std::span<float> row = std::span(values).subspan(i * width(), width());
    if (ranking_) std::ranges::copy(with_features(*ranking_, key(first + i)), row.begin());
    for (float& number : row) number = number * scale_ * file_.schema().scale(row_at(first + i));
  }
  return values;
}

std::vector<float> Embeddings::biases() const {
  if (file_.spec().network) return {};
  const auto stored = model_.find<Parameter>("bias");
  std::vector<float> values = (runtime_ ? runtime_->read(stored) : file_.read(stored)).values;
  const double scale = file_.spec().scale;
  for (float& bias : values)
    bias = static_cast<float>(has_log_link(file_.spec().loss) ? bias + std::log(scale) : bias * scale);
  return values;
}

}  // namespace lacuna::models
