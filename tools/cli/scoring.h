// Running a model on encoded rows, and measuring the result.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <span>
#include <vector>

#include "io/schema.h"
#include "tools/cli/model.h"

namespace lacuna::cli {

/// 0, 1, 2...
std::vector<int32_t> all_rows(const io::EncodedRows& features);
/// Replaces `ids` with those of the given rows, ready to feed.
void gather_ids(const io::EncodedRows& features, std::span<const int32_t> rows, std::vector<int64_t>& ids);
std::vector<float> gather_labels(std::span<const float> labels, std::span<const int32_t> rows);

/// One for each of `rows`. Throws NonFiniteError if one is not finite.
std::vector<float> compute_logits(Runtime& runtime, const Model& model, const io::EncodedRows& features,
                                  std::span<const int32_t> rows);

/// In double precision, since a float rounds confident predictions to 1.
double probability(float logit);

struct Scores {
  int64_t examples = 0;
  double auc = 0;
  double log_loss = 0;
};

/// Both classes must occur.
Scores score(std::span<const float> logits, std::span<const float> labels);

}  // namespace lacuna::cli
