// Learning curves, and their plot.
#pragma once

#include <lacuna/models/scores.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lacuna::models {

struct CurvePoint {
  double epoch = 0;
  double loss = 0;
};

/// A ranking's point has its NDCG.
inline CurvePoint point_of(int64_t epoch, const Scores& scores) {
  return {static_cast<double>(epoch), scores.ranking ? scores.ranking->ndcg_at_10 : scores.loss};
}

/// Summarises the losses of any number of steps as the means of at most 64 equal stretches of steps.
class Curve {
 public:
  void add(CurvePoint step);
  std::vector<CurvePoint> points() const;

 private:
  struct Stretch {
    CurvePoint total{};
    int64_t steps = 0;
  };
  std::vector<Stretch> stretches_;
  int64_t steps_in_stretch_ = 1;
};

struct Curves {
  io::Task task = io::Task::BINARY;
  /// The training steps' log losses or, for a regression, their squared errors.
  Curve trial{};
  Curve final{};
  /// These two hold log losses, RMSEs or NDCGs.
  std::vector<CurvePoint> held_out{};
  std::optional<CurvePoint> test{};
  /// True if `held_out` is of the validation rows, and not of a trial.
  bool has_validation = false;
};

std::string to_svg(const Curves& curves);

}  // namespace lacuna::models
