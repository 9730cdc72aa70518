// `lacuna export`: a table with its keys.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "console.h"

namespace lacuna::cli {
namespace {

std::string tsv_cell(std::string_view text) { return delimited_cell(text, '\t'); }

bool is_utf8(std::string_view text) try {
  return !nlohmann::json(text).dump().empty();
} catch (const nlohmann::json::type_error&) {
  return false;
}

/// Readers split at white space and decode UTF-8. So these are written as in a URL: white space, the `reserved`
/// characters and, in a text that is not UTF-8, every byte that is not ASCII.
std::string word2vec_word(std::string_view text, std::string_view reserved = "%") {
  const bool escapes_non_ascii = !std::ranges::all_of(text, isascii) && !is_utf8(text);
  std::string word;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_escaped =
        byte <= ' ' || (escapes_non_ascii && !isascii(byte)) || reserved.find(letter) != reserved.npos;
    word += is_escaped ? fmt::format("%{:02X}", byte) : std::string(1, letter);
  }
  return word;
}

std::string word2vec_key(const io::Schema::Key& key, bool with_feature) {
  if (with_feature) return word2vec_word(key.feature, "%=") + '=' + word2vec_word(key.value);
  return key.value.empty() ? "%" : word2vec_word(key.value);
}

std::pair<int64_t, int64_t> rows_to_export(const io::Schema& schema, const std::string& column) {
  if (column.empty()) return {0, schema.is_keyed() ? std::numeric_limits<int64_t>::max() : schema.table_rows()};
  if (schema.is_hashed()) throw Error("the model is hashed, so its rows belong to no one column");
  constexpr size_t kMostNamed = 12;
  std::vector<std::string> names;
  for (const io::Schema::Column& candidate : schema.columns()) {
    if (candidate.name == column) return {candidate.first_row, candidate.first_row + candidate.rows};
    if (names.size() <= kMostNamed) names.push_back(names.size() < kMostNamed ? in_quotes(candidate.name) : "...");
  }
  throw Error(fmt::format("the model has no column {}; it has {}", in_quotes(column), fmt::join(names, ", ")));
}

/// Some rows of a table, in order. A keyed table is loaded, and any other is read from the file a piece at a time.
class ExportedRows {
 public:
  ExportedRows(const models::ModelFile& file, const Table& table, std::pair<int64_t, int64_t> range)
      : file_(file), table_(table), first_(range.first), size_(range.second - range.first) {
    if (!table.is_keyed()) return;
    file.load_weights(runtime_.emplace(table.graph(), RuntimeOptions{.threads = 1}));
    keys_ = runtime_->keys(table);
    std::erase_if(keys_, [&](int64_t key) { return key < range.first || key >= range.second; });
    size_ = std::ssize(keys_);
  }

  int64_t size() const { return size_; }
  /// The row, or the key, at a position.
  int64_t operator[](int64_t position) const { return runtime_ ? keys_[position] : first_ + position; }
  std::vector<float> read(int64_t begin, int64_t count) const {
    if (!runtime_) return file_.read_row_range(table_, first_ + begin, count).values;
    return runtime_->read_rows(table_, {keys_.begin() + begin, keys_.begin() + begin + count}).values;
  }
  std::vector<float> read(const Parameter& bias) const {
    return (runtime_ ? runtime_->read(bias) : file_.read(bias)).values;
  }

 private:
  const models::ModelFile& file_;
  Table table_;
  int64_t first_;
  int64_t size_;
  std::optional<Runtime> runtime_;
  std::vector<int64_t> keys_;
};

/// A user's or an item's vector with its features added, so that dot products are scores. Empty for a feature's row.
std::vector<float> whole_vector(const models::Predictor& ranking, const io::Schema::Key& key) {
  const std::vector<io::Schema::Column> ids = ranking.schema().columns();
  if (key.feature == ids[0].name) return ranking.user_vector(key.value);
  return key.feature == ids[1].name ? ranking.item_vector(key.value) : std::vector<float>();
}

}  // namespace

void export_table(const ExportOptions& options) {
  models::ModelFile file(options.model);
  const models::Model model(file.spec(), file.schema());
  note_if_unfinished(file, options.model);
  const bool wants_factors = options.table.empty() ? static_cast<bool>(model.factors) : options.table == "factors";
  if (wants_factors && !model.factors)
    throw Error(options.model + ": a linear model has no factors; its table is `weights`");
  if (!wants_factors && !model.weights)
    throw Error(options.model + ": a ranking model has no weights; its table is `factors`");
  const Table table = wants_factors ? model.factors : model.weights;
  // The numbers then give predictions in the label's own unit.
  const auto scale = static_cast<float>(wants_factors ? std::sqrt(file.spec().scale) : file.spec().scale);
  const ExportedRows rows(file, table, rows_to_export(file.schema(), options.column));
  const std::vector<float> biases = rows.read(model.bias);
  const bool is_tsv = options.format == "tsv";
  const int64_t width = table.row_width();

  std::string text = is_tsv ? "feature\tvalue" : fmt::format("{} {}", rows.size(), width);
  const std::vector<std::string>& classes = file.schema().classes();
  for (int64_t i = 0; is_tsv && i < width; ++i)
    text += '\t' + (wants_factors     ? fmt::format("factor_{}", i + 1)
                    : classes.empty() ? "weight"
                                      : tsv_cell("weight_" + classes[i]));
  if (is_tsv && !wants_factors && options.column.empty()) {
    text += "\n\tbias";
    for (const float bias : biases) text += fmt::format("\t{}", bias * scale);
  }
  text += '\n';
  const auto ranking =
      file.schema().task() == io::Task::RANKING ? std::optional(models::Predictor::load(options.model)) : std::nullopt;
  constexpr int64_t kRowsAtOnce = 1024;
  for (int64_t begin = 0; begin < rows.size(); begin += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows.size() - begin);
    std::vector<float> values = rows.read(begin, count);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = rows[begin + i];
      const io::Schema::Key key = file.schema().key(row);
      if (ranking) std::ranges::copy(whole_vector(*ranking, key), values.begin() + i * width);
      text += is_tsv ? tsv_cell(key.feature) + '\t' + tsv_cell(key.value) : word2vec_key(key, options.column.empty());
      for (const float number : std::span(values).subspan(i * width, width))
        fmt::format_to(std::back_inserter(text), "{}{}", is_tsv ? '\t' : ' ',
                       number * scale * file.schema().scale(row));
      text += '\n';
    }
    print_result(std::exchange(text, {}));
  }
  print_result(text);
}

}  // namespace lacuna::cli
