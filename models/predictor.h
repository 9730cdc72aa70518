// Predictions from a trained model, in any program and on any number of threads. See docs/serving.md.
#pragma once

#include <lacuna/models/model_file.h>
#include <lacuna/models/scores.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace lacuna::io {
struct FileLayout;
}

namespace lacuna::models {

class OwnServing;
class RequestReader;

/// One cell of a row. It keeps copies of the name and the value.
///
/// A text is read as it would be in a file: "3.5" in a numeric column, "red|blue" in a list, "" for a missing value. A
/// number or a truth value is the same value as any text for it. NaN is a missing value.
class Field {
 public:
  Field(std::string_view name, std::string_view text) : column_(name), value_(std::string(text)) {}
  Field(std::string_view name, float number) : column_(name), value_(number) {}
  Field(std::string_view name, double number) : column_(name), value_(number) {}
  template <std::signed_integral Integer>
  requires(!std::same_as<Integer, char>) Field(std::string_view name, Integer number)
      : column_(name), value_(int64_t{number}) {}
  template <std::unsigned_integral Integer>
  requires(!std::same_as<Integer, bool>) Field(std::string_view name, Integer number)
      : column_(name), value_(uint64_t{number}) {}
  template <std::same_as<bool> Bool>
  Field(std::string_view name, Bool truth) : column_(name), value_(std::string(truth ? "true" : "false")) {}
  /// For a vector column. No numbers stand for a missing vector.
  Field(std::string_view name, std::span<const float> numbers)
      : column_(name), value_(std::vector<float>(numbers.begin(), numbers.end())) {}

 private:
  friend class RequestReader;

  std::string column_;
  std::variant<std::string, float, double, int64_t, uint64_t, std::vector<float>> value_;
};

/// A field for each of the model's columns, in any order. Fields of other columns are ignored. For a model of LIBSVM or
/// libffm files, a field's name is a feature's index, and features that are zero may be left out. A deepfm model of
/// libffm files needs "field:index" as the name, and the other models of such files accept it.
using Row = std::vector<Field>;

/// Where the lines of some text have each column. It is made by `Predictor::layout`, and may be used on any thread.
class LineLayout {
 public:
  /// True if the line that it was made from is a header. If not, that line is a row, and may be predicted too.
  bool has_header() const;

 private:
  friend class Predictor;
  explicit LineLayout(std::shared_ptr<const io::FileLayout> layout) : layout_(std::move(layout)) {}

  std::shared_ptr<const io::FileLayout> layout_;
};

struct FileOptions {
  /// Zero means one for each core.
  int threads = 0;
  /// Is given a line for the user about each thing that was skipped, guessed or not recognised.
  std::function<void(const std::string& note)> on_note{};
  /// For a ranking model: logs of the items that each user already has, which are not ranked for that user.
  std::vector<std::string> exclude{};
  /// After the files of a prediction, or of a labelled evaluation, is told how much of each column the model knew.
  std::function<void(const std::vector<io::UnknownValues>& columns)> on_unknown{};
};

/// For a ranking model: files like those of its training, with the features of new users and items, or newer features
/// of known ones.
struct FeatureFiles {
  std::vector<std::string> users{};
  std::vector<std::string> items{};
  /// Logs of what some users have done, whether or not training saw them. Those users are known by these rows alone,
  /// and do not get these items. A file of one visitor needs no column of users, and the visitor's id is then empty.
  std::vector<std::string> histories{};
};

struct Recommendation {
  std::string item;
  /// Higher is better. For a user it compares only with that user's other scores. For a similar item it is a cosine.
  double score;
};

struct RecommendOptions {
  /// The most items to return.
  int64_t top = 10;
  /// Items to leave out. The model need not have them.
  std::vector<std::string> exclude{};
  /// If not empty, only these items are ranked, such as the new ones or those in stock. Unknown ones are left out.
  std::vector<std::string> among{};
  /// If not empty, the user is known by these items, oldest first, as in `FeatureFiles::histories`. Unknown items are
  /// left out, and it throws if all are unknown.
  std::vector<std::string> history{};
};

/// Many requests at once.
struct Queries {
  /// False recommends items to users, and true finds the items that are similar to other items.
  bool similar_items = false;
  /// True asks for each of the model's users or items, after any that are named. If the model was loaded with
  /// histories, the users are those of the histories.
  bool all = false;
  std::vector<std::string> ids{};
  /// Files whose user column, or item column, has more ids.
  std::vector<std::string> files{};
  int64_t top = 10;
  /// If there are any of these files, only the items in their item column are ranked.
  std::vector<std::string> among_files{};
  /// These two are as in RecommendOptions, and count for every id.
  std::vector<std::string> exclude{};
  std::vector<std::string> history{};
};

/// One of the things that a model gives for a row.
struct Output {
  /// A label's prediction has the name of its column.
  std::string name;
  int64_t width;
  /// For a multiclass label, the class whose probability each number is.
  std::vector<std::string> classes;
};

/// By name, each as [rows, width].
using Outputs = std::map<std::string, std::vector<double>, std::less<>>;

/// Why some rows got their predictions. A row's base and its parts add up to the amount of a regression, or else to the
/// log odds of its prediction.
struct Explanation {
  /// The amount or the probability. In a multiclass task, it is that of the likeliest class.
  std::vector<double> predictions;
  /// In a multiclass task, that class's position in `schema().classes()`. Otherwise it is empty.
  std::vector<int64_t> classes;
  /// What the model gives with every column hidden.
  std::vector<double> bases;
  /// [rows, `explained_columns`]: each column's Shapley value.
  std::vector<double> parts;
};

struct Importance {
  std::string column;
  /// How much the log loss, or a regression's RMSE, rises when the column is shuffled among the rows. It may be
  /// negative.
  double loss_increase;
};

/// A loaded model. It is a handle: its copies share the weights. Every function may be called from any number of
/// threads at once, and a request runs wholly on the thread that makes it.
///
/// A prediction is the probability of `schema().positive_label()`, or a regression's label. In a multiclass task, a row
/// gets one prediction for each of `schema().classes()`, which is that class's probability. A ranking model predicts
/// the score of a user and an item, or -infinity for an item that it lacks. A value that training did not see counts
/// as a typical stranger. A row that cannot be read throws an Error that names the row, the column and the text.
class Predictor {
 public:
  /// Takes any file of `lacuna train` or `lacuna pack`. It reads every checksum, and refuses a damaged file.
  static Predictor load(const std::string& path, const FeatureFiles& features = {}, const FileOptions& options = {});
  static Predictor load(const ModelFile& file, const FeatureFiles& features = {}, const FileOptions& options = {});

  /// The model's type and size, and whether it is packed and finished.
  const ModelFile& file() const;
  /// The task, the label, and the columns that a row must have.
  const io::Schema& schema() const;
  /// The same for a person: a line about the model, and one for each column.
  std::string describe() const;

  /// These two return one number, so they throw for a multiclass model.
  double predict(std::span<const Field> row) const;
  double predict(std::initializer_list<Field> row) const { return predict(std::span(row.begin(), row.end())); }
  /// A batch costs less for each row.
  std::vector<double> predict_batch(std::span<const Row> rows) const;

  /// The first output is what the other functions predict. Further labels and a Network's named outputs follow it.
  const std::vector<Output>& outputs() const;
  /// Like `predict_batch` and `predict_files`, for all the outputs.
  Outputs predict_outputs(std::span<const Row> rows) const;
  void predict_outputs(const std::vector<std::string>& paths, const std::function<void(const Outputs&)>& use,
                       const FileOptions& options = {}) const;

  /// Like `predict_batch`, for rows that share some columns, as when one user is scored against many items. `context`
  /// has the shared columns, and each candidate has all the others. The context is read and computed once.
  std::vector<double> predict_candidates(std::span<const Field> context, std::span<const Row> candidates) const;
  std::vector<double> predict_candidates(std::initializer_list<Field> context, std::span<const Row> candidates) const {
    return predict_candidates(std::span(context.begin(), context.end()), candidates);
  }
  /// The same for all the outputs.
  Outputs predict_outputs(std::span<const Field> context, std::span<const Row> candidates) const;
  Outputs predict_outputs(std::initializer_list<Field> context, std::span<const Row> candidates) const {
    return predict_outputs(std::span(context.begin(), context.end()), candidates);
  }

  /// Reads the first line of a file that is like the training file. That is its header or, if it has none, any row.
  LineLayout layout(std::string_view first_line) const;
  /// A prediction for each row of the text, which has no header. Blank lines are skipped; in a layout of
  /// one column they are refused, since such a line could be a missing value.
  std::vector<double> predict_lines(const LineLayout& layout, std::string_view lines) const;

  /// Gives `use` the predictions for the rows of some files, in order and some at a time. It reads in bounded memory,
  /// and does not wait for more input before it answers, so a path may be a pipe. If it throws, the predictions that
  /// `use` was given before belong to the first rows.
  void predict_files(const std::vector<std::string>& paths, const std::function<void(std::span<const double>)>& use,
                     const FileOptions& options = {}) const;
  /// Measures the model on labelled files. `group` names a column, such as the user, within whose values to measure the
  /// AUC as well; it need not be one of the model's. In LIBSVM and libffm files it can be "qid". For a ranking
  /// model the files are a log, and `options.exclude` should name the training log, unless the model keeps histories.
  Scores evaluate(const std::vector<std::string>& paths, const std::string& group = {},
                  const FileOptions& options = {}) const;

  // The next four explain the first output, and throw for a ranking model. See docs/explaining.md.

  /// The schema's columns or, for LIBSVM and libffm, its indices.
  std::vector<std::string> explained_columns() const;
  /// Like `predict_batch` and `predict_files`, with each column's part in each prediction.
  Explanation explain(std::span<const Row> rows) const;
  void explain(const std::vector<std::string>& paths, const std::function<void(const Explanation&)>& use,
               const FileOptions& options = {}) const;
  /// Measures the columns on labelled files, and puts the most important first. If `picture` names an .svg file, it
  /// draws them there too.
  std::vector<Importance> importance(const std::vector<std::string>& paths, const std::string& picture = {},
                                     const FileOptions& options = {}) const;

  /// For each column, how many values the model did not know, in all that it has predicted since it was loaded or this
  /// was last called. A service should call it now and then, and log each column that `is_nearly_all` unknown.
  std::vector<io::UnknownValues> take_unknown_values() const;

  // These two are for a model that is saved with deltas. See docs/streaming.md.

  /// Takes the next delta of the model's chain, while other threads go on predicting. Each request sees the model
  /// wholly before or wholly after; `predict_files` and `evaluate` do so for each row. A delta that is damaged, out of
  /// order or from another chain is refused, and changes nothing. `file()` still describes the model as it was loaded.
  void apply_delta(const std::string& path) const;
  /// The path at which training saves the delta that `apply_delta` needs next. Once a file is there, it is whole.
  /// While that name is taken by a delta of an older model, this gives another name, which has no file.
  /// If the chain has been folded into a later full save, this is the model's own path, which `apply_delta` takes too.
  /// Throws if a model with other columns, classes or shapes has replaced this one. That must then be loaded anew.
  std::string next_delta() const;

  // The rest is for a ranking model, and throws for any other. Items come best first.

  /// A user that the model does not have gets the items that are popular with everyone.
  std::vector<Recommendation> recommend(std::string_view user, const RecommendOptions& options = {}) const;
  /// The other items whose vectors are nearest by cosine. Throws if the model does not have the item.
  std::vector<Recommendation> similar_items(std::string_view item, const RecommendOptions& options = {}) const;

  using UseRecommendations = std::function<void(std::string_view id, std::span<const Recommendation>)>;
  /// Gives `use` the answer for each distinct id, in order. It runs on several threads, and costs far less for each id.
  void recommend_each(const Queries& queries, const UseRecommendations& use, const FileOptions& options = {}) const;

  /// The dot product of these two is the pair's score, so they can fill an index for approximate search.
  std::vector<float> user_vector(std::string_view user) const;
  std::vector<float> item_vector(std::string_view item) const;

 private:
  class Loaded;
  const OwnServing* own_serving() const;
  explicit Predictor(std::shared_ptr<Loaded> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<Loaded> loaded_;
};

}  // namespace lacuna::models
