// The mathematics of one code over a cycle of workers, of which member w holds the subsets w .. w + load - 1.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lacuna::detail {

struct GroupSize {
  /// The messages that decoding takes.
  int needed() const { return members - load + parts; }

  int members = 0;
  int load = 0;
  int parts = 0;
};

/// Every message is V's column for its sender, times a matrix whose last `parts` rows are the parts of the sum.
struct GroupCode : GroupSize {
  /// One for each part, of the member's subset number `held`, from 0 to load - 1.
  std::span<const double> coefficients(int member, int held) const {
    return std::span(encoding).subspan((int64_t{member} * load + held) * parts, parts);
  }
  /// [survivor, part], for `needed()` survivors.
  std::vector<double> decoding_weights(std::span<const int> survivors) const;

  /// [member, held, part]
  std::vector<double> encoding{};
  /// [member, needed]: V's columns.
  std::vector<double> basis{};
  /// As `Code::error_bound`, or some figure above the tolerance for a code that is not within it.
  double error_bound = 0;
};

// Each of these checks every set of survivors, and throws if there are too many to check.

GroupCode polynomial_code(GroupSize size, std::span<const double> thetas, double tolerance);
/// The most accurate of some seeded draws of V.
GroupCode random_code(GroupSize size, double tolerance);

}  // namespace lacuna::detail
