// Writing a model of your own. See docs/networks.md.
#pragma once

#include <lacuna/models/model.h>

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::models {

class Builder;

struct TableOptions {
  /// Calls with the same column, width and name get the same table.
  std::string name = "table";
  /// Small random numbers by default.
  std::optional<Initializer> initializer{};
  /// False freezes the table, as for vectors that were trained elsewhere.
  std::optional<bool> trainable{};
};

struct PredictOptions {
  /// By default the run's own label has the run's task, and any other is binary.
  std::optional<io::Task> task{};
  std::optional<std::string> positive{};
  /// How much this label's loss counts beside the others.
  double weight = 1;
  /// Gives each example's loss, in place of the task's. It gets the logits and the labels or, in a regression, two
  /// amounts. If the output counts in deviations, so do those.
  std::function<Dense(Dense predicted, Dense label)> loss{};
  /// If true, a regression's output counts in deviations from the labels' mean, so that labels of any size train alike.
  /// By default, an output that can be any number is scaled so. One that only has a sign, as `softplus` gives, is
  /// multiplied by the labels' size. One with a range or an offset, as in `1 + 4 * sigmoid(x)`, is taken as it is.
  std::optional<bool> is_scaled{};
  /// If set, training uses this in place of the outputs.
  Dense in_training{};
};

struct SequenceOptions {
  /// The most items that are read, which are the last.
  int64_t last = std::numeric_limits<int64_t>::max();
};

/// Gives a model's columns as values of a graph, and takes its outputs. A `Definition` is called once on the top of the
/// first file, to learn which columns it uses and how, and again when the rows have been read. So it should do nothing
/// but build the model.
class Network {
 public:
  explicit Network(Builder& builder) : builder_(builder) {}

  /// For parameters, constants and NameScopes.
  Graph& graph();
  const io::Schema& schema() const;
  /// The names of the feature columns.
  std::vector<std::string> columns() const;

  /// [batch, width], for a column of any kind: its value's row, its bucket's, the mean of a list's rows, or a linear
  /// map of a vector. A value that training did not see gets a row that has learnt what strangers are like.
  Dense embed(std::string_view column, int64_t width, const TableOptions& options = {}, SourceLocation where = {});
  /// [batch, 1]: the number's distance from the training rows' mean, in deviations. A missing number gives 0.
  Dense number(std::string_view column, SourceLocation where = {});
  /// [batch, width], for a column whose cells are lists of so many numbers. A missing cell gives zeros.
  Dense vector(std::string_view column, int64_t width, SourceLocation where = {});

  /// A column of lists, with each list's items in their order and with no padding. See ops/ragged.h.
  Bags sequence(std::string_view column, const SequenceOptions& options = {}, SourceLocation where = {});
  // The next three give a row for each item of a `sequence`. Any column but the sequence's own must have lists that are
  // as long as the sequence's, or empty.

  /// [ids, width]: each item's row.
  Dense embed(std::string_view column, const Bags& sequence, int64_t width, const TableOptions& options = {},
              SourceLocation where = {});
  /// [ids, 1]: numbers such as ratings, as they are. A missing number gives 0.
  Dense numbers(std::string_view column, const Bags& sequence, SourceLocation where = {});
  /// [ids, 1]: how long before its list's latest time each time is, in seconds for dates. A missing time gives 0.
  Dense ages(std::string_view column, const Bags& sequence, SourceLocation where = {});

  // These three are the parts of `embed`. Look the ids up with {.padding_id = io::kUnseen}, which a hashed or keyed
  // model needs.

  /// [batch]
  Ids ids(std::string_view column, SourceLocation where = {});
  /// The items of a list, each weighted by one over their number.
  Bags bags(std::string_view column, SourceLocation where = {});
  Table table(std::string_view column, int64_t width, const TableOptions& options = {}, SourceLocation where = {});
  /// Gives equal values of these columns the same rows, as for an item and a history of items.
  void share(const std::vector<std::string>& columns);

  // One table for all the columns, as a factorization machine has. A handle is null if the schema has no such columns.

  /// [batch, schema().ids_per_example()]
  Ids joint_ids(SourceLocation where = {});
  /// The items of all the lists together or, if it is given, of one of `schema().separate_bags()`. In a
  /// ranking, 0 gives all the values of each user, and 1 those of each item.
  Bags joint_bags(std::optional<int64_t> separate = {}, SourceLocation where = {});
  Table joint_table(std::string_view name, int64_t width, const Initializer& initializer, SourceLocation where = {});

  // In the next functions, an empty `label` is the run's own. Naming any other column makes it a further label, which
  // may be missing in some rows. A run that names no label takes the first that is predicted.

  /// Takes the label's logits or amounts, as [batch], [batch, 1] or [batch, classes]. The loss, the scores and the
  /// link function follow the task. Returns the logits, or the amounts in the label's unit.
  Dense predict(Dense outputs, const PredictOptions& options = {}, SourceLocation where = {});
  Dense predict(std::string_view label, Dense outputs, const PredictOptions& options = {}, SourceLocation where = {});
  /// How many numbers `predict` takes for an example: one for each class of a multiclass label, and otherwise 1.
  int64_t width(std::string_view label = {}, SourceLocation where = {});
  /// [batch]: the labels, for a loss of your own. A class is its position, and a missing label is 0. A column that is
  /// not predicted is read as amounts, or by `classes` as classes.
  Dense label(std::string_view label = {}, SourceLocation where = {});
  Ids classes(std::string_view label = {}, SourceLocation where = {});
  /// [batch]: the examples' weights, which add up to about 1. The weight is 0 where the label is missing.
  Dense weights(std::string_view label = {}, SourceLocation where = {});

  // The next two are for Task::RANKING. Its columns are the two of ids, and those of the files of features, such as
  // "item.genre". A user's columns give [batch, width]. An item's give [items, width], for the items that a step needs.

  /// Each user's earlier items, oldest first by `TrainOptions::time`. An id is a row of the values that are
  /// [items, width]. With a history, the model learns each user's next item.
  Bags history(const SequenceOptions& options = {.last = 50}, SourceLocation where = {});
  /// Takes the vectors whose dot products are the scores, in place of `predict`. The loss is a sampled softmax over the
  /// items. `users` is [batch, width], or has a row for each id of the history. Each row then learns the item after its
  /// own, and the last row is the user's vector.
  void rank(Dense users, Dense items, SourceLocation where = {});

  /// A further result of predicting, such as a user's vector, as [batch] or [batch, width].
  void output(std::string_view name, Dense value, SourceLocation where = {});
  /// Adds a scalar to what training lowers or, for [batch], the examples' weighted mean.
  void add_loss(Dense loss, SourceLocation where = {});
  /// Adds [batch, width], or [items, width], to what `l2` penalises. `embed` adds the squares of its rows.
  void penalize(Dense squares, SourceLocation where = {});

  /// Gives variables an optimizer or a rate of their own. `scope` stands for the variables whose names start with it
  /// and a slash, or that have that name. A later call takes precedence.
  void optimize(std::string_view scope, const OptimizerChoice& choice, SourceLocation where = {});
  /// Scales all the gradients together, so that their norm is at most this.
  void clip(double max_norm, SourceLocation where = {});

 private:
  Builder& builder_;
};

}  // namespace lacuna::models
