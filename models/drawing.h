// A picture of a ready-made model's training step. It needs no data, no weights and no mpirun.
#pragma once

#include <lacuna/graph/picture/picture.h>
#include <lacuna/models/training.h>

#include <optional>
#include <string>

namespace lacuna::models {

struct DrawOptions {
  /// Only the options that shape the step count. If `resume` names a model, its step is drawn; otherwise that of a new
  /// model of 10 columns.
  TrainOptions training{};
  /// Draws the step of one rank among so many.
  std::optional<int> ranks{};
  /// "forward", "written" (with the gradients), the name of a pass, or "final".
  std::string stage = "final";
  PictureOptions picture{};
  /// A .svg, .png, .dot or .txt file to write, if any.
  std::string out{};
};

/// Returns the picture as DOT.
std::string draw(const DrawOptions& options);

}  // namespace lacuna::models
