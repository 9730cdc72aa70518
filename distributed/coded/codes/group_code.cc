#include "distributed/coded/codes/group_code.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/random.h"

namespace lacuna::detail {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
/// The multiplications that checking a code may take: a second or two.
constexpr double kCheckingBudget = 4e9;

/// Solves A x = `wanted`, where A is the top square of these members' columns of V, or its transpose.
Eigen::MatrixXd solve_on_members(const GroupCode& code, std::span<const int> members, const Eigen::MatrixXd& wanted,
                                 bool transposed) {
  const int64_t count = std::ssize(members);
  Eigen::MatrixXd v(count, count);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t k = 0; k < count; ++k)
      (transposed ? v(i, k) : v(k, i)) = code.basis[int64_t{members[i]} * code.needed() + k];
  }
  return v.partialPivLu().solve(wanted);
}

int subset_held(const GroupSize& size, int member, int held) { return (member + held) % size.members; }

/// The members that do not hold the subset.
std::vector<int> lacking(const GroupSize& size, int subset) {
  std::vector<int> members(size.members - size.load);
  for (int i = 0; i < std::ssize(members); ++i) members[i] = (subset + 1 + i) % size.members;
  return members;
}

/// Sets the coefficients of one subset to `value(member, part)`.
template <class Value>
void set_coefficients(GroupCode& code, int subset, const Value& value) {
  code.encoding.resize(int64_t{code.members} * code.load * code.parts);
  for (int held = 0; held < code.load; ++held) {
    const int member = (subset - held + code.members) % code.members;
    for (int part = 0; part < code.parts; ++part)
      code.encoding[(int64_t{member} * code.load + held) * code.parts + part] = value(member, part);
  }
}

/// What rounding the messages to float can do, plus what the weights miss of an exact inverse, for the worst subset.
double error_of_set(const GroupCode& code, std::span<const int> survivors) {
  // Half an epsilon for a message, half for the result, and up to one for a small value that is taken for zero.
  constexpr double kRounding = 2.0 * std::numeric_limits<float>::epsilon();
  const std::vector<double> weights = code.decoding_weights(survivors);
  const int64_t parts = code.parts;
  double worst = 0;
  std::vector<double> error(code.members);
  std::vector<double> decoded(code.members * parts);
  for (int64_t part = 0; part < parts; ++part) {
    std::ranges::fill(error, 0);
    std::ranges::fill(decoded, 0);
    for (size_t i = 0; i < survivors.size(); ++i) {
      for (int held = 0; held < code.load; ++held) {
        const int subset = subset_held(code, survivors[i], held);
        for (int64_t from = 0; from < parts; ++from) {
          const double term = weights[i * parts + part] * code.coefficients(survivors[i], held)[from];
          decoded[subset * parts + from] += term;
          error[subset] += kRounding * std::abs(term);
        }
      }
    }
    for (int64_t i = 0; i < std::ssize(decoded); ++i)
      error[i / parts] += std::abs(decoded[i] - (i % parts == part ? 1 : 0));
    for (const double subset_error : error)
      worst = std::isnan(subset_error) ? kUnbounded : std::max(worst, subset_error);
  }
  return worst;
}

double survivor_sets(const GroupSize& size) {
  double sets = 1;
  for (int i = 0; i < size.load - size.parts; ++i) sets = sets * (size.members - i) / (i + 1);
  return sets;
}

double cost_of_checking(const GroupSize& size) {
  constexpr double kCostOfAnySolve = 2000;
  const double needed = size.needed();
  const double solves = survivor_sets(size) + (size.members > size.load ? size.members : 0);
  return solves * (kCostOfAnySolve + needed * (needed * needed / 3 + 4.0 * size.load * size.parts * size.parts));
}

void require_checkable(const GroupSize& size) {
  if (cost_of_checking(size) <= kCheckingBudget) return;
  throw Error(fmt::format(
      "a code over {} workers that may lose {} is too large to check for accuracy; use the grouped scheme, fewer "
      "stragglers, or a number of workers that the load, {}, divides",
      size.members, size.load - size.parts, size.load));
}

/// It stops at the first set that is past `enough`.
double error_of_worst_set(const GroupCode& code, double enough) {
  std::vector<char> survives(code.members);
  std::fill_n(survives.begin(), code.needed(), 1);
  std::vector<int> survivors;
  double worst = 0;
  do {
    survivors.clear();
    for (int member = 0; member < code.members; ++member) {
      if (survives[member] != 0) survivors.push_back(member);
    }
    worst = std::max(worst, error_of_set(code, survivors));
  } while (worst <= enough && std::prev_permutation(survives.begin(), survives.end()));
  return worst;
}

/// Where every member holds every subset, the first members send the parts as they are and, with one part, all do.
std::vector<double> draw_basis(const GroupSize& size, int draw) {
  const RandomStream random(draw, "gradient code");
  const int64_t needed = size.needed();
  std::vector<double> basis(size.members * needed);
  for (int64_t i = 0; i < std::ssize(basis); ++i) {
    // A sum of uniforms is near enough normal and, unlike a logarithm, the same on every machine.
    constexpr int kTerms = 4;
    for (int term = 0; term < kTerms; ++term) basis[i] += random.uniform(i * kTerms + term) - 0.5;
    if (size.members == size.load && (needed == 1 || i < needed * needed))
      basis[i] = i / needed % needed == i % needed ? 1 : 0;
  }
  return basis;
}

/// A subset's coefficients are the one mixture of V's rows that has one of the last `parts` rows once, the others of
/// those not at all, and is zero for the members that lack the subset.
void derive_encoding(GroupCode& code) {
  const int64_t free_rows = code.members - code.load;
  const auto v = [&](int64_t row, int64_t member) { return code.basis[member * code.needed() + row]; };
  for (int subset = 0; subset < code.members; ++subset) {
    const std::vector<int> absent = lacking(code, subset);
    Eigen::MatrixXd mixture(free_rows, code.parts);
    for (int64_t i = 0; i < free_rows; ++i) {
      for (int part = 0; part < code.parts; ++part) mixture(i, part) = -v(free_rows + part, absent[i]);
    }
    if (free_rows > 0) mixture = solve_on_members(code, absent, mixture, true);
    set_coefficients(code, subset, [&](int member, int part) {
      double value = v(free_rows + part, member);
      for (int64_t row = 0; row < free_rows; ++row) value += mixture(row, part) * v(row, member);
      return value;
    });
  }
}

/// Step u of the paper's recursion multiplies by x and subtracts a multiple of the first polynomial. These are the
/// multiples, for the first polynomial with these roots.
std::vector<double> recursion_multiples(std::span<const double> roots, int parts) {
  // From the highest degree down. Only these terms of a polynomial reach the ones that are cancelled.
  std::vector<double> first(parts);
  first[0] = 1;
  for (const double root : roots) {
    for (int k = parts - 1; k > 0; --k) first[k] -= root * first[k - 1];
  }
  std::vector<double> current = first;
  std::vector<double> multiples(parts);
  for (int part = 1; part < parts; ++part) {
    multiples[part] = current[part];
    for (int k = part; k < parts; ++k) current[k] -= multiples[part] * first[k - part];
  }
  return multiples;
}

/// Products of many differences would take a float message out of range. A power of two changes no rounding.
void rescale_extreme_members(GroupCode& code) {
  constexpr int kHarmlessExponent = 16;
  const int64_t count = int64_t{code.load} * code.parts;
  for (int64_t member = 0; member < code.members; ++member) {
    const std::span<double> coefficients = std::span(code.encoding).subspan(member * count, count);
    int exponent = 0;
    std::frexp(std::ranges::max(coefficients, {}, [](double x) { return std::abs(x); }), &exponent);
    if (std::abs(exponent) <= kHarmlessExponent) continue;
    for (const std::span<double> values :
         {coefficients, std::span(code.basis).subspan(member * code.needed(), code.needed())}) {
      for (double& value : values) value = std::ldexp(value, -exponent);
    }
  }
}

}  // namespace

std::vector<double> GroupCode::decoding_weights(std::span<const int> survivors) const {
  Eigen::MatrixXd last_rows = Eigen::MatrixXd::Zero(needed(), parts);
  for (int part = 0; part < parts; ++part) last_rows(needed() - parts + part, part) = 1;
  const Eigen::MatrixXd solution = solve_on_members(*this, survivors, last_rows, false);
  std::vector<double> weights(solution.size());
  for (int64_t i = 0; i < solution.size(); ++i) weights[i] = solution(i / parts, i % parts);
  return weights;
}

GroupCode polynomial_code(GroupSize size, std::span<const double> thetas, double tolerance) {
  require_checkable(size);
  GroupCode code{size};
  for (const double theta : thetas) {
    for (int power = 0; power < size.needed(); ++power)
      code.basis.push_back(power == 0 ? 1 : code.basis.back() * theta);
  }
  for (int subset = 0; subset < size.members; ++subset) {
    std::vector<double> roots;
    for (const int member : lacking(size, subset)) roots.push_back(thetas[member]);
    const std::vector<double> multiples = recursion_multiples(roots, size.parts);
    set_coefficients(code, subset, [&](int member, int part) {
      // As a product of differences, which loses nothing to cancellation.
      double value = 1;
      for (int step = 1; step <= part; ++step) value = value * thetas[member] - multiples[step];
      for (const double root : roots) value *= thetas[member] - root;
      return value;
    });
  }
  rescale_extreme_members(code);
  code.error_bound = error_of_worst_set(code, tolerance);
  return code;
}

GroupCode random_code(GroupSize size, double tolerance) {
  constexpr double kMostDraws = 256;
  // These leave nothing to draw.
  const bool is_plain = size.members == size.load && (size.parts == 1 || size.parts == size.load);
  require_checkable(size);
  const double draws = is_plain ? 1 : std::min(kMostDraws, kCheckingBudget / cost_of_checking(size));
  GroupCode best;
  for (int draw = 0; draw + 1 <= draws; ++draw) {
    GroupCode code{size};
    code.basis = draw_basis(size, draw);
    derive_encoding(code);
    code.error_bound = error_of_worst_set(code, draw == 0 ? tolerance : std::min(tolerance, best.error_bound));
    if (draw == 0 || code.error_bound < best.error_bound) best = std::move(code);
  }
  return best;
}

}  // namespace lacuna::detail
