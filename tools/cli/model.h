// The ready-made models. Each maps an example's ids, one for each feature, to a logit.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>
#include <string>
#include <vector>

namespace lacuna::cli {

inline constexpr int64_t kDefaultDim = 8;
inline constexpr int64_t kMaxDim = 4096;

struct ModelSpec {
  /// One of `model_names()`.
  std::string name{};
  /// The width of the factors; zero for a model that has none.
  int64_t dim = 0;
  int64_t feature_count = 0;
  int64_t table_rows = 0;
  double initial_bias = 0;
};

std::vector<std::string> model_names();
bool has_factors(const std::string& model_name);

struct Model {
  explicit Model(const ModelSpec& spec);

  Graph graph;
  /// [batch, feature_count]. An id of io::kUnseen contributes nothing.
  Ids ids;
  Dense logits;
};

}  // namespace lacuna::cli
