// Gradient codes on plain vectors: the sum of all subsets' gradients, from short messages of only some workers.
//
// A batch is cut into as many subsets as there are workers. Each worker holds `load` of them, and sends a mixture of
// their gradients that is 1/`reduction` of a gradient long. Any `stragglers` of the messages may be missing, provided
// that load >= stragglers + reduction. (Ye and Abbe, "Communication-Computation Efficient Gradient Coding", 2018.)
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace lacuna::detail {
struct CodeDesign;
}

namespace lacuna::distributed {

/// The most workers that a code can have.
inline constexpr int kMostWorkers = 1 << 16;

enum class Scheme {
  /// Groups of `load` workers, the last taking the remainder, each with a code of its own. Its error does not grow
  /// with the number of workers, and every group may lose `stragglers`.
  GROUPED,
  /// Ye and Abbe's recursive polynomial code over all the workers.
  POLYNOMIAL,
  /// The same with a random matrix in place of the Vandermonde matrix.
  RANDOM,
  /// Tandon's codes, for a reduction of 1. The fractional one needs the load to divide the workers.
  CYCLIC_REPETITION,
  FRACTIONAL_REPETITION
};

struct CodeOptions {
  int stragglers = 0;
  int reduction = 1;
  /// stragglers + reduction by default. Each subset beyond that tolerates one more straggler.
  std::optional<int> load{};
  Scheme scheme = Scheme::GROUPED;
  /// POLYNOMIAL: a distinct number for each worker. By default the paper's: ±1, ±1.5, ±2... and 0 for an odd number of
  /// workers, ascending.
  std::vector<double> thetas{};
  /// A code whose `error_bound` is above this is refused.
  double tolerance = 1e-2;
};

template <class T>
concept CodedNumber = std::same_as<T, float> || std::same_as<T, double>;

/// Immutable, and the same wherever it is built from the same arguments. Workers and subsets count from 0.
class Code {
 public:
  /// Throws for an impossible code, an inaccurate one, and one with too many sets of survivors to check.
  Code(int workers, const CodeOptions& options);

  int workers() const;
  int load() const;
  int stragglers() const;
  int reduction() const;
  /// With float messages and any survivors, no decoded value is further from the true sum than this times the sum of
  /// each subset's largest magnitude.
  double error_bound() const;

  /// The `load` subsets that the worker holds.
  std::vector<int> subsets(int worker) const;
  /// A gradient is cut into `reduction` parts, the last padded with zeros. This is the weight of one subset's part in
  /// the worker's message.
  double coefficient(int worker, int subset, int part) const;
  /// The worker's message, from the gradients of its `subsets`, in that order and of one length.
  template <CodedNumber T>
  std::vector<T> encode(int worker, const std::vector<std::vector<T>>& gradients) const;

  bool can_decode(const std::vector<int>& survivors) const;
  /// [survivor][part]: the weight of each survivor's message in each part of the sum. Throws unless `can_decode`.
  std::vector<std::vector<double>> decoding_weights(const std::vector<int>& survivors) const;
  /// The sum of all subsets' gradients of that length, from messages by worker. A value that is within its own rounding
  /// error of zero is returned as zero. Throws unless `can_decode`.
  template <CodedNumber T>
  std::vector<T> decode(const std::map<int, std::vector<T>>& messages, int64_t length) const;

 private:
  std::shared_ptr<const detail::CodeDesign> design_;
};

}  // namespace lacuna::distributed
