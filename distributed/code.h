// Gradient codes on plain vectors. A code recovers the sum of all gradients from short messages of only some workers.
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
  /// The workers form groups of `load`, and the last group also takes the remainder. Each group has a code of its own,
  /// and may lose `stragglers` workers. The error does not grow with the number of workers.
  GROUPED,
  /// Ye and Abbe's recursive polynomial code over all the workers.
  POLYNOMIAL,
  /// Like POLYNOMIAL, with a random matrix in place of the Vandermonde matrix.
  RANDOM,
  /// Tandon's two codes, which need a reduction of 1. For FRACTIONAL_REPETITION, the load must divide the number of
  /// workers.
  CYCLIC_REPETITION,
  FRACTIONAL_REPETITION
};

struct CodeOptions {
  int stragglers = 0;
  int reduction = 1;
  /// The number of subsets that each worker holds: stragglers + reduction by default. With each further subset, the
  /// code tolerates one more straggler.
  std::optional<int> load{};
  Scheme scheme = Scheme::GROUPED;
  /// For POLYNOMIAL only: a distinct number for each worker. The default is the paper's numbers in ascending order: ±1,
  /// ±1.5, ±2..., and also 0 if the number of workers is odd.
  std::vector<double> thetas{};
  /// A code whose `error_bound` is above this is refused.
  double tolerance = 1e-2;
};

template <class T>
concept CodedNumber = std::same_as<T, float> || std::same_as<T, double>;

/// A gradient code. It is immutable, and the same arguments build the same code in every process. Workers and subsets
/// count from 0.
class Code {
 public:
  /// Throws if the code is impossible or inaccurate, or has too many sets of survivors to check its accuracy.
  Code(int workers, const CodeOptions& options);

  int workers() const;
  int load() const;
  int stragglers() const;
  int reduction() const;
  /// Bounds the error of decoding float messages, for any survivors. Take the largest magnitude in each subset's
  /// gradient, and add these up. No decoded value is further from the true sum than `error_bound()` times that total.
  double error_bound() const;

  /// The `load` subsets that the worker holds.
  std::vector<int> subsets(int worker) const;
  /// The weight that one part of one subset's gradient has in the worker's message. A gradient is cut into `reduction`
  /// parts, and the last part is padded with zeros.
  double coefficient(int worker, int subset, int part) const;
  /// Returns the worker's message. `gradients` has one gradient for each of `subsets(worker)`, in that order. All the
  /// gradients must have the same length.
  template <CodedNumber T>
  std::vector<T> encode(int worker, const std::vector<std::vector<T>>& gradients) const;

  bool can_decode(const std::vector<int>& survivors) const;
  /// [survivor][part]: the weight of each survivor's message in each part of the sum. Throws unless `can_decode`.
  std::vector<std::vector<double>> decoding_weights(const std::vector<int>& survivors) const;
  /// Returns the sum of all subsets' gradients. `messages` maps each survivor to its message, and `length` is the
  /// length of a gradient. A value that is within its own rounding error of zero is returned as zero. Throws unless
  /// `can_decode`.
  template <CodedNumber T>
  std::vector<T> decode(const std::map<int, std::vector<T>>& messages, int64_t length) const;

 private:
  std::shared_ptr<const detail::CodeDesign> design_;
};

}  // namespace lacuna::distributed
