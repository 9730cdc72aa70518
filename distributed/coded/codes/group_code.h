// The mathematics of one code over a cycle of workers. Member w of the cycle holds the subsets w .. w + load - 1.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lacuna::detail {

struct GroupSize {
  /// The number of messages that decoding needs.
  int needed() const { return members - load + parts; }

  int members = 0;
  int load = 0;
  int parts = 0;
};

/// The code is defined by a matrix V with one column for each member. A member's message is that column times a second
/// matrix, whose last `parts` rows are the parts of the sum.
struct GroupCode : GroupSize {
  /// The coefficients that a member gives to one of its subsets, one for each part. `held` picks the subset, and runs
  /// from 0 to load - 1.
  std::span<const double> coefficients(int member, int held) const {
    return std::span(encoding).subspan((int64_t{member} * load + held) * parts, parts);
  }
  /// The weights of the survivors' messages, as [survivor, part]. There must be `needed()` survivors.
  std::vector<double> decoding_weights(std::span<const int> survivors) const;

  /// The coefficients, as [member, held, part].
  std::vector<double> encoding{};
  /// [member, needed]: V's columns.
  std::vector<double> basis{};
  /// See `Code::error_bound`. If the code is not within the tolerance, this is only some figure above the tolerance.
  double error_bound = 0;
};

// Each of these checks the error for every set of survivors, and throws if there are too many sets to check.

GroupCode polynomial_code(GroupSize size, std::span<const double> thetas, double tolerance);
/// Draws V at random from several fixed seeds, and returns the most accurate code.
GroupCode random_code(GroupSize size, double tolerance);

}  // namespace lacuna::detail
