// Running a model on rows, and measuring the result.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "tools/cli/model.h"

namespace lacuna::cli {

using RowFilter = std::function<bool(int64_t)>;

/// Calls `use(batch, the model's outputs)` on the rows that pass `keep`, in order. Throws NonFiniteError if an output
/// is not finite.
void for_each_output(Runtime& runtime, const Model& model, const io::Dataset& data, const RowFilter& keep,
                     const std::function<void(const io::Batch&, std::span<const float>)>& use);

/// A probability, or a label. In double precision, since a float rounds confident predictions to 1.
double prediction_from(float output, io::Task task, double scale);

/// Weighted, if the rows are.
struct Scores {
  /// "AUC 0.8123, log loss 0.4567", or "RMSE 0.85".
  std::string describe() const;

  io::Task task = io::Task::BINARY;
  int64_t examples = 0;
  /// The log loss, or the RMSE.
  double loss = 0;
  /// Only if both classes occur.
  std::optional<double> auc{};
};

Scores score(Runtime& runtime, const Model& model, double scale, const io::Dataset& data, const RowFilter& keep = {});

}  // namespace lacuna::cli
