// The ready-made models. Each maps an example to a logit or, in a regression, to the label over `scale`.
#pragma once

#include <lacuna/graph/runtime/runtime.h>
#include <lacuna/io/dataset.h>

#include <cstdint>
#include <string>
#include <vector>

namespace lacuna::cli {

inline constexpr int64_t kDefaultDim = 8;
inline constexpr int64_t kMaxDim = 4096;
inline constexpr int64_t kMaxWeights = (int64_t{1} << 31) - 1;

struct ModelSpec {
  /// One of `model_names()`.
  std::string name{};
  /// The width of the factors; zero for a model that has none.
  int64_t dim = 0;
  double initial_bias = 0;
  /// A power of 4 near the labels' deviation, so that one learning rate serves labels in any unit.
  double scale = 1;
};

std::vector<std::string> model_names();
bool has_factors(const std::string& model_name);
/// Throws past kMaxWeights.
int64_t count_weights(const ModelSpec& spec, int64_t table_rows, int64_t ids_per_example);

struct Model {
  Model(const ModelSpec& spec, const io::Schema& schema);
  /// They borrow the batch.
  std::vector<Feed> feeds(const io::Batch& batch) const;

  Graph graph;
  /// Each is null if the schema has none.
  Ids ids;
  Bags bags;
  Table weights;
  Table factors;
  Parameter bias;
  Dense outputs;
  /// [batch, width]: the squares of the factors that each example uses or, if there are none, of the weights.
  Dense squares;
};

}  // namespace lacuna::cli
