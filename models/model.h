// A model: a graph whose feeds are tied to a schema's columns.
#pragma once

#include <lacuna/graph/runtime/runtime.h>
#include <lacuna/io/dataset.h>
#include <lacuna/models/scores.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::models {

/// Options that are out of range or contradict each other, whatever the files hold. A message names an option as it is
/// written in C++, such as {.hash_rows} or {.header = false}.
class OptionError : public Error {
 public:
  using Error::Error;
};

class Network;
/// A function that builds a model on a Network.
using Definition = std::function<void(Network&)>;

/// FM is a factorization machine: LINEAR plus the dot product of the factors of every pair of features. DEEPFM adds a
/// small perceptron over those factors. A ranking model is an FM whose only pairs join a user's factors with an item's.
/// SASREC is a ranking model that reads each user's items in order. DEEP is a perceptron over each column's vector.
/// AUTO is no model, but lets a trial choose between LINEAR and DEEP. NETWORK is a model of your own.
enum class ModelType { LINEAR, FM, DEEPFM, SASREC, DEEP, AUTO, NETWORK };
/// The ready-made ones, as files and messages spell them, in the order of ModelType.
inline constexpr std::array<std::string_view, 6> kModelNames{"linear", "fm", "deepfm", "sasrec", "deep", "auto"};

inline constexpr int64_t kDefaultDim = 8;
inline constexpr int64_t kDefaultDeepDim = 16;
inline constexpr int64_t kDefaultRankingDim = 64;
inline constexpr int64_t kMaxDim = 4096;

enum class OptimizerType { SGD, MOMENTUM, NESTEROV, ADAGRAD, ROW_WISE_ADAGRAD, ADAM, LAZY_ADAM, FTRL };
/// As files and messages spell them, in the order of OptimizerType.
inline constexpr std::array<std::string_view, 8> kOptimizerNames{
    "sgd", "momentum", "nesterov", "adagrad", "row_wise_adagrad", "adam", "lazy_adam", "ftrl"};

/// What is not set stays as the run has it.
struct OptimizerChoice {
  std::optional<OptimizerType> optimizer{};
  std::optional<double> learning_rate{};
};

struct StoredNetwork;

struct ModelSpec {
  std::string_view name() const {
    return type == ModelType::NETWORK ? "network" : kModelNames[static_cast<size_t>(type)];
  }
  bool has_factors() const { return type == ModelType::FM || type == ModelType::DEEPFM; }
  bool has_dim() const { return has_factors() || type == ModelType::SASREC || type == ModelType::DEEP; }
  /// True for the models with deep layers, whose files hold their graphs.
  bool is_deep() const { return type == ModelType::SASREC || type == ModelType::DEEP || type == ModelType::NETWORK; }

  ModelType type = ModelType::LINEAR;
  /// The width of the factors, of SASREC's layers, or of DEEP's vectors.
  int64_t dim = kDefaultDim;
  double initial_bias = 0;
  /// A ready-made regression predicts its output times this. Training picks a power of 4 near the labels' deviation, so
  /// that one learning rate suits labels in any unit.
  double scale = 1;
  /// How the columns' tables are stored. INT8 makes them frozen, and gives BFLOAT16 to a table of width 4 or less,
  /// whose rows would be no smaller in INT8.
  Table::Precision table_precision = Table::Precision::FLOAT32;
  /// With a keyed schema, when the tables admit and forget keys. `table_precision` decides their precision.
  Table::KeyOptions keys{};
  /// While a ranking learns from a further log, the share of their gradients that the known users and items get.
  double known_share = 1;
  /// The graph of a model that `is_deep`.
  std::shared_ptr<const StoredNetwork> network{};
  /// For a regression's first label. If it `has_long_tail`, that has decided the loss, and training draws in the few
  /// labels that lie far beyond the rest. If it `has_floor`, no prediction is negative until a label has been.
  Loss loss = Loss::SQUARED;
  bool has_long_tail = false;
  bool has_floor = false;
};

struct Model {
  /// A feed, and the part of an `io::Batch` that it takes.
  struct Input {
    /// The JOINT sources number the rows of all the columns together. The ALONG sources have a value for each item of a
    /// SEQUENCE. In a ranking, MEMBERS is one column's values for each user or item. The last three are only for
    /// training.
    enum Source {
      JOINT_IDS,
      JOINT_BAGS,
      JOINT_LIST,
      IDS,
      LIST,
      SEQUENCE,
      IDS_ALONG,
      NUMBERS_ALONG,
      NUMBER,
      VECTOR,
      MEMBERS,
      HISTORY,
      LABEL,
      CLASSES,
      WEIGHTS
    };

    bool is_along() const { return source == IDS_ALONG || source == NUMBERS_ALONG; }
    /// True if `position` is that of one column's separate bags.
    bool is_of_list() const { return source >= LIST && source <= NUMBERS_ALONG; }

    Value feed{};
    Source source = JOINT_IDS;
    /// Which of the batch's ids, separate bags, numbers, vectors or labels. For MEMBERS, the column.
    int64_t position = 0;
    /// What training saw of a NUMBER or a LABEL. A NUMBER is fed as its distance from the mean, in deviations, or as
    /// 0 while it has not varied.
    double mean = 0;
    double deviation = 1;
    /// For a SEQUENCE, a value along one, or a HISTORY: the most items that are read, which are the last.
    int64_t last = 0;
  };

  struct Output {
    int64_t width() const { return value.shape().size() == 1 ? 1 : value.shape()[1].value(); }

    std::string name{};
    /// [batch] or [batch, width]. For a label, these are its logits or its amounts.
    Dense value{};
    /// 0 is the schema's label, and 1 the first of its further labels.
    std::optional<int64_t> label{};
  };

  /// A table whose rows stand for values of the schema.
  struct ValueTable {
    Table table{};
    /// Its column's position in the schema. Row 0 then stands for strangers, and the column's values follow it. A joint
    /// table has no position, and holds the rows of every column.
    std::optional<int64_t> feature{};
  };

  struct Group {
    std::vector<Value> variables{};
    OptimizerChoice choice{};
  };

  /// What a ranking's loss is made from, besides its two outputs, which are the users' vectors and the items'.
  struct Ranking {
    /// The users' vectors, or one for each position of their histories.
    Dense queries{};
    /// What `l2` penalises, as [batch] and [items]. Either may be null.
    Dense user_squares{};
    Dense item_squares{};
  };

  Model() = default;
  /// Builds a ready-made model, or loads a stored one, with tables that fit the schema.
  Model(const ModelSpec& spec, const io::Schema& schema);

  /// The feed or the variable of this name, or a null handle.
  template <class Handle>
  Handle find(std::string_view name) const {
    const Value found = find_value(name);
    return found ? found.as<Handle>() : Handle();
  }
  /// The first input of this source, or null.
  const Input* input(Input::Source source) const;
  /// Only a Runtime knows the size of a keyed table.
  int64_t weight_count(const Runtime& runtime) const;

  Graph graph;
  std::vector<Input> inputs;
  /// The labels' come first, in the schema's order.
  std::vector<Output> outputs;
  std::vector<ValueTable> tables;
  /// Its handles are null unless the task is a ranking.
  Ranking ranking;

  /// The first label's mean log loss or squared error, which a run reports.
  Dense loss;
  /// What training lowers, and what it adds to that for each unit of `l2`. The second may be null.
  Dense objective;
  Dense penalty;
  /// If a label has a loss of the user's own or a `loss_type`, the labels' part of `objective`. It then decides when to
  /// stop.
  Dense own_loss;
  /// Set if the first label has a long tail, or another Loss than SQUARED.
  std::optional<Loss> loss_type;
  /// Variables with an optimizer or a rate of their own.
  std::vector<Group> groups;
  std::optional<double> clip_norm;

 private:
  Value find_value(std::string_view name) const;
};

/// Makes a model's feeds from batches. The feeds borrow the batch, and are valid until the next call.
class Feeder {
 public:
  /// Past the first of these, a number's distance grows only as its logarithm. Past the second, it stops growing.
  static constexpr float kFarDistance = 8, kFarthest = 1e6;

  Feeder(const Model& model, const io::Schema& schema);

  /// A number as a NUMBER feeds it.
  static float scaled(float number, double mean, double deviation);

  /// What the outputs need.
  std::span<const Feed> features(const io::Batch& batch);
  /// What the loss needs too. The weights are divided by `total_weight`, and the first label by `scale`.
  std::span<const Feed> all(const io::Batch& batch, double total_weight, double scale = 1);

 private:
  struct Part {
    Model::Input input;
    /// How many ids or numbers an example has in the batch.
    int64_t width = 0;
    /// If the column has a table of its own, the joint number of its first value.
    std::optional<int64_t> first_row{};
    /// The separate bags whose lengths a sequence, or a value along one, has.
    int64_t lengths_from = 0;
    std::vector<int64_t> ids{};
    std::vector<float> floats{};
    std::vector<int64_t> offsets{};
  };

  static BagsView feature_data(Part& part, const io::Batch& batch);
  static void copy_sequences(Part& part, const io::Batch& batch);

  /// Those of the features come first.
  std::vector<Part> parts_;
  std::vector<Feed> feeds_;
  size_t feature_count_ = 0;
};

}  // namespace lacuna::models
