#include "models/file/starting.h"

#include <fmt/format.h>
#include <lacuna/models/model_file.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "graph/sources.h"
#include "io/checkpoint/pretrained.h"
#include "io/schema/schema.h"
#include "io/text/text.h"
#include "models/network/builder.h"

namespace lacuna::models {
namespace {

/// Finds the rows that one feature has in one table.
class FeatureRows {
 public:
  FeatureRows(const io::Schema& of_schema, const Model::ValueTable& one, int64_t of_feature)
      : schema(of_schema), table(one.table), feature(of_feature), first_(one.feature ? firsts_[feature] - 1 : 0) {}

  bool has_vocabulary() const { return !schema.is_hashed() && !schema.is_keyed(); }
  int64_t of_text(std::string_view text) const { return own(schema.row(column.name, text)); }
  int64_t of_amount(float amount) const {
    const int32_t bucket = column.buckets.of(amount);
    return own(schema.is_keyed() ? data.key_layout().key_of_bucket(feature, bucket)
                                 : data.row_of(firsts_, feature, bucket));
  }

  const io::Schema& schema;
  const Table table;
  const int64_t feature;
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const io::ColumnFeature& column = data.columns[feature];

 private:
  int64_t own(int64_t row) const { return row == io::kUnseen ? row : row - first_; }

  std::span<const int64_t> firsts_ = detail::DatasetAccess::first_rows(schema);
  int64_t first_;
};

/// Writes rows of a table, some at a time. Of two for one row, the first counts.
class RowWriter {
 public:
  RowWriter(Runtime& runtime, Table table) : runtime_(runtime), table_(std::move(table)) {}

  void add(int64_t row, std::span<const float> values) {
    if (row == io::kUnseen || !written_.insert(row).second) return;
    rows_.push_back(row);
    values_.insert(values_.end(), values.begin(), values.end());
    if (values_.size() >= 1 << 20) finish();
  }

  /// Returns how many rows have been written.
  int64_t finish() {
    if (!rows_.empty()) runtime_.write_rows(table_, rows_, values_);
    rows_.clear();
    values_.clear();
    return std::ssize(written_);
  }

 private:
  Runtime& runtime_;
  Table table_;
  std::unordered_set<int64_t> written_;
  std::vector<int64_t> rows_;
  std::vector<float> values_;
};

/// The last part of a table's name says which of its column's tables it is.
std::string_view role_of(const Table& table) {
  std::string_view name = table.name();
  if (name.starts_with("embed/")) name.remove_prefix(name.rfind('/') + 1);
  return name.ends_with("_buckets") ? name.substr(0, name.rfind('_')) : name;
}

/// Calls `use` with the new row and the old row of each value that either side can list.
void pair_rows(const FeatureRows& now, const FeatureRows& old, const std::function<void(int64_t, int64_t)>& use) {
  if (now.column.encoding == io::Encoding::BUCKETS) {
    std::vector<float> amounts(now.column.buckets.edges.begin(), now.column.buckets.edges.end());
    amounts.push_back(amounts.empty() ? 0 : std::nextafter(amounts[0], -INFINITY));
    amounts.push_back(NAN);
    for (const float amount : amounts) use(now.of_amount(amount), old.of_amount(amount));
    return;
  }
  const io::Vocabulary& values = (now.has_vocabulary() ? now : old).column.values;
  for (int32_t number = 0; number < values.size(); ++number)
    use(now.of_text(values[number]), old.of_text(values[number]));
}

/// Hashes and keys depend on the columns' positions.
bool numbers_values_alike(const detail::SchemaData& a, const detail::SchemaData& b) {
  return a.hash_rows == b.hash_rows && a.is_keyed == b.is_keyed && a.crosses.size() == b.crosses.size() &&
         std::ranges::equal(a.columns, b.columns, {}, &io::ColumnFeature::name, &io::ColumnFeature::name);
}

/// Whether the model looks a feature's values up in a table.
bool reads(const Model& model, const Model::ValueTable& one, const detail::SchemaData& data, int64_t feature) {
  const detail::Nodes& nodes = detail::Access::nodes(model.graph);
  std::vector<Value> ids;
  for (detail::NodeId id = 0; id < nodes.size(); ++id) {
    const std::vector<detail::NodeId>& inputs = nodes[id].inputs;
    if (inputs.size() > 1 && inputs[0] == detail::Access::id(one.table) && nodes[id].phase == detail::Phase::FORWARD)
      ids.push_back(detail::Access::value(model.graph, inputs[1]));
  }
  if (one.feature || ids.empty()) return one.feature == feature;
  const std::vector<bool> is_read = nodes_behind(ids);
  return std::ranges::any_of(model.inputs, [&](const Model::Input& input) {
    const int64_t column = input.position + (input.is_of_list() ? data.single_columns() : 0);
    return is_read[detail::Access::id(input.feed)] && input.source <= Model::Input::IDS_ALONG &&
           (input.source < Model::Input::IDS || data.owner_of(column) == feature);
  });
}

class Donor {
 public:
  explicit Donor(const std::string& path) : file_(path) { file_.load_weights(runtime_); }

  const io::Schema& schema() const { return file_.schema(); }

  /// For a variable whose rows stand for no values.
  bool give(const Value& variable, Runtime& runtime) const {
    const auto own = model_.find<Value>(variable.name());
    if (!own || detail::as_variable(own) == nullptr || own.type() != variable.type() ||
        detail::as_variable(own)->shape != detail::as_variable(variable)->shape)
      return false;
    variable.is<Table>() ? runtime.write_rows(variable.as<Table>(), runtime_.read_rows(own.as<Table>()).values)
                         : runtime.write(variable.as<Parameter>(), runtime_.read(own.as<Parameter>()).values);
    return true;
  }

  bool give(const Model::ValueTable& to, const io::Schema& schema, Runtime& runtime) const {
    const detail::SchemaData &now = *detail::DatasetAccess::data(schema),
                             &old = *detail::DatasetAccess::data(file_.schema());
    RowWriter writer(runtime, to.table);
    for (const Model::ValueTable& from : model_.tables) {
      if (role_of(from.table) != role_of(to.table) || from.table.row_width() != to.table.row_width()) continue;
      const auto copy = [&](int64_t new_row, int64_t old_row) {
        if (old_row == io::kUnseen) return;
        // A key that the old table lacks reads zeros.
        const std::vector<float> row = runtime_.read_rows(from.table, {old_row}).values;
        if (std::ranges::count(row, 0) < std::ssize(row)) writer.add(new_row, row);
      };
      for (int64_t i = 0; i < std::ssize(now.columns); ++i) {
        const auto same = std::ranges::find_if(old.columns, [&](const io::ColumnFeature& one) {
          return one.name == now.columns[i].name &&
                 (one.encoding == io::Encoding::BUCKETS) == (now.columns[i].encoding == io::Encoding::BUCKETS);
        });
        if (same == old.columns.end()) continue;
        const int64_t own = now.owner_of(i), other = old.owner_of(same - old.columns.begin());
        if (to.feature.value_or(own) == own && from.feature.value_or(other) == other)
          pair_rows({schema, to, own}, {file_.schema(), from, other}, copy);
      }
      if (to.feature && from.feature && to.table.name() == from.table.name()) copy(0, 0);
      if ((now.hash_rows == 0 && !now.is_keyed) || !numbers_values_alike(now, old)) continue;
      for (int64_t row = 0; row < now.hash_rows; ++row) copy(row, row);
      for (const int64_t key : old.is_keyed ? runtime_.keys(from.table) : std::vector<int64_t>()) copy(key, key);
    }
    return writer.finish() > 0;
  }

 private:
  ModelFile file_;
  Model model_ = file_.model();
  Runtime runtime_{model_.graph, {.threads = 1}};
};

}  // namespace

std::string start_from(const std::string& path, const Model& model, const io::Schema& schema, Runtime& runtime) {
  const Donor donor(path);
  std::vector<std::string> left;
  for (const Value& variable : model.graph.variables()) {
    const auto one = std::ranges::find_if(model.tables, [&](const auto& own) { return own.table.same_node(variable); });
    if (!(one != model.tables.end() ? donor.give(*one, schema, runtime) : donor.give(variable, runtime)))
      left.push_back(variable.name());
  }
  const int64_t all = std::ssize(model.graph.variables());
  if (std::ssize(left) == all)
    throw Error(path + ": none of its variables has the name and the shape of one of this model");
  const bool has_other_classes = !schema.classes().empty() && donor.schema().classes() != schema.classes();
  return fmt::format("{}{} gives {} of {}{}", path, has_other_classes ? ", whose outputs stand for other classes," : "",
                     all - std::ssize(left), io::counted(all, "variable"),
                     left.empty() ? "" : "; the others are " + io::quote_list(left));
}

std::string start_table(const std::string& wish, const Model& model, const io::Schema& schema, Runtime& runtime) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const auto column = std::ranges::find_if(data.columns, [&](const io::ColumnFeature& one) {
    return one.encoding != io::Encoding::BUCKETS && wish.starts_with(one.name + '=');
  });
  if (column == data.columns.end())
    throw OptionError(
        fmt::format("{{.start_tables}}: {} is not COLUMN=FILE for a column of categories or lists", io::quote(wish)));
  const std::string path = wish.substr(column->name.size() + 1);
  const int64_t feature = data.owner_of(column - data.columns.begin());
  // The widest is the one that holds a value's meaning, where the others may hold its bias.
  const Model::ValueTable* widest = nullptr;
  for (const Model::ValueTable& one : model.tables) {
    if (reads(model, one, data, feature) && (widest == nullptr || one.table.row_width() > widest->table.row_width()))
      widest = &one;
  }
  if (widest == nullptr)
    throw OptionError(fmt::format("{{.start_tables}}: column {} has no table", io::quote(column->name)));

  const FeatureRows rows(schema, *widest, feature);
  RowWriter writer(runtime, widest->table);
  io::read_vectors(path, widest->table.row_width(),
                   [&](std::string_view value, std::span<const float> row) { writer.add(rows.of_text(value), row); });
  const int64_t count = writer.finish();
  if (count == 0)
    throw Error(fmt::format("{}: it has none of the values of column {}, such as {}", path, io::quote(column->name),
                            io::quote(data.example_of(feature))));
  return fmt::format("{} gives {} to column {}{}", path, io::counted(count, "vector"), io::quote(column->name),
                     rows.has_vocabulary() ? ", which has " + io::counted(rows.column.size(), "value") : "");
}

}  // namespace lacuna::models
