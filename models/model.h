// The ready-made models, as graphs.
#pragma once

#include <lacuna/graph/runtime/runtime.h>
#include <lacuna/io/dataset.h>

#include <array>
#include <cstdint>
#include <functional>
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
enum class ModelType { LINEAR, FM, DEEPFM };
/// As files and messages spell them, in the order of ModelType.
inline constexpr std::array<std::string_view, 3> kModelNames{"linear", "fm", "deepfm"};

inline constexpr int64_t kDefaultDim = 8;
inline constexpr int64_t kDefaultRankingDim = 64;
inline constexpr int64_t kMaxDim = 4096;

struct ModelSpec {
  std::string_view name() const { return kModelNames[static_cast<size_t>(type)]; }
  bool has_factors() const { return type != ModelType::LINEAR; }

  ModelType type = ModelType::LINEAR;
  /// The width of the factors, if it has any.
  int64_t dim = kDefaultDim;
  double initial_bias = 0;
  /// A regression predicts its output times this. Training picks a power of 4 near the labels' deviation, so that one
  /// learning rate suits labels in any unit.
  double scale = 1;
  /// How `weights` and `factors` are stored. INT8 makes them frozen, and gives BFLOAT16 to a table of width 4 or less,
  /// whose rows would be no smaller in INT8.
  Table::Precision table_precision = Table::Precision::FLOAT32;
  /// With a keyed schema, when the tables admit and forget keys. `table_precision` decides their precision.
  Table::KeyOptions keys{};
};

/// A graph from a batch of a Dataset to one output for each example. A handle that the model has no use for is null.
///
/// In a ranking model, a bag holds the table rows of one user or one item, and `outputs` is [batch, dim]: their sum.
/// A pair's score is the dot product of the item's sum with the user's sum plus `bias`.
struct Model {
  /// Throws if the model would have more than 2^40 weights.
  Model(const ModelSpec& spec, const io::Schema& schema);
  /// The feeds borrow the batch.
  std::vector<Feed> feeds(const io::Batch& batch) const;

  Graph graph;
  Ids ids;
  Bags bags;
  Table weights;
  Table factors;
  Parameter bias;
  /// [batch]: the logit of a binary task, or a regression's label divided by `ModelSpec::scale`. For a multiclass task
  /// it is [batch, classes], and holds their logits.
  Dense outputs;
  /// [batch, width], for an L2 penalty: the squares of the factors that each example uses, summed. A linear model has
  /// those of its weights.
  Dense squares;
  /// For DEEPFM, one for each of the schema's separate bags, if it has several.
  std::vector<Bags> separate_bags;

  /// [batch, slots]: 1 where the model has learnt nothing of an example's value. A slot is one of the example's ids or,
  /// last, all its lists together. In `outputs`, such a slot reads its row of the two frozen parameters, which stand
  /// for a typical stranger. A ranking has none of these, and nor has a model of LIBSVM, libffm or format version 3.
  Dense unknown;
  Parameter unknown_weights;
  Parameter unknown_factors;
  /// What training uses in place of `outputs`. An unknown value reads zeros, and the pairs of `cross` learn slowly.
  Dense training_outputs;
};

}  // namespace lacuna::models
