// What a sample of a column's numbers shows: where to cut its buckets, and whether the numbers are amounts or ids.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/schema/buckets.h"

namespace lacuna::io {

struct alignas(8) LabelledNumber {
  float number;
  float label;
};

class NumberSample {
 public:
  /// No number may be NaN.
  explicit NumberSample(std::vector<LabelledNumber> rows);

  int64_t size() const { return count_; }
  bool varies() const { return distinct_.size() > 1; }
  /// A range that holds the edges and all but a few of the numbers.
  Buckets::Range range(std::span<const double> edges) const;
  /// The edges of buckets of about equal counts. `rows` is the number of rows that the sample stands for.
  std::vector<double> edges(int64_t rows) const;
  /// True if nearby numbers have more similar labels than chance would give them. `has_own_effects` is what
  /// `variation` found.
  bool follows_order(bool has_own_effects) const;
  struct Variation {
    /// True if the numbers within a bucket differ in their labels by more than chance.
    bool varies_within = false;
    /// If so, the part of the numbers' effect on the labels that the buckets account for.
    double share_of_buckets = 1;
  };
  Variation variation(std::span<const double> edges) const;
  bool has_fractions() const;
  bool repeats_often() const { return 4 * std::ssize(distinct_) <= count_; }

 private:
  struct Distinct {
    float number;
    int64_t count;
    double mean_label;
  };

  /// In ascending order.
  std::vector<Distinct> distinct_;
  int64_t count_;
  /// The sum of the squares of the labels' distances from their number's mean label.
  double noise_ = 0;
};

}  // namespace lacuna::io
