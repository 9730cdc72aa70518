

#include "distributed/coded/protocol/backlog.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

using distributed::Code;
using distributed::Scheme;
using Doubles = std::vector<double>;

// Checking large codes takes minutes under the sanitizers, so it is left to the release build.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kSmallCodesOnly = true;
#else
constexpr bool kSmallCodesOnly = false;
#endif

/// Random gradients, their sum, and every worker's message.
template <class T>
struct Encoded {
  Encoded(Code of, int64_t length) : code(std::move(of)), sum(length) {
    std::mt19937 random(1);
    std::normal_distribution<T> normal;
    std::vector<std::vector<T>> gradients(code.workers(), std::vector<T>(length));
    for (std::vector<T>& gradient : gradients) {
      T largest = 0;
      for (int64_t i = 0; i < length; ++i) {
        sum[i] += gradient[i] = normal(random);
        largest = std::max(largest, std::abs(gradient[i]));
      }
      scale += largest;
    }
    for (int worker = 0; worker < code.workers(); ++worker) {
      std::vector<std::vector<T>> held;
      for (const int subset : code.subsets(worker)) held.push_back(gradients[subset]);
      messages[worker] = code.encode(worker, held);
      EXPECT_EQ(std::ssize(messages[worker]), (length + code.reduction() - 1) / code.reduction());
    }
  }

  /// The relative error, in the 2-norm, without the workers that are `lost`.
  double error_without(const std::function<bool(int)>& lost) const {
    std::map<int, std::vector<T>> arrived = messages;
    std::erase_if(arrived, [&](const auto& message) { return lost(message.first); });
    const std::vector<T> decoded = code.decode(arrived, std::ssize(sum));
    double error = 0;
    double norm = 0;
    double furthest = 0;
    for (size_t i = 0; i < sum.size(); ++i) {
      furthest = std::max(furthest, std::abs(decoded[i] - sum[i]));
      error += (decoded[i] - sum[i]) * (decoded[i] - sum[i]);
      norm += sum[i] * sum[i];
    }
    EXPECT_LE(furthest, code.error_bound() * scale);
    return std::sqrt(error / norm);
  }

  /// Over every set of that many stragglers.
  double worst_error(int stragglers, int* sets = nullptr) const {
    std::vector<char> lost(code.workers());
    std::fill_n(lost.begin(), stragglers, 1);
    double worst = 0;
    do {
      worst = std::max(worst, error_without([&](int worker) { return lost[worker] != 0; }));
      if (sets != nullptr) ++*sets;
    } while (std::prev_permutation(lost.begin(), lost.end()));
    return worst;
  }

  Code code;
  Doubles sum;
  double scale = 0;
  std::map<int, std::vector<T>> messages;
};

Doubles coefficients_of(const Code& code, int part) {
  Doubles all;
  for (int worker = 0; worker < code.workers(); ++worker) {
    for (int subset = 0; subset < code.workers(); ++subset) all.push_back(code.coefficient(worker, subset, part));
  }
  return all;
}

void expect_weights(const Code& code, const std::vector<int>& survivors, int part, const Doubles& expected) {
  const std::vector<Doubles> weights = code.decoding_weights(survivors);
  for (size_t i = 0; i < survivors.size(); ++i) EXPECT_NEAR(weights[i][part], expected[i], 1e-12);
}

TEST(Code, ReproducesThePapersExamplesOnFiveWorkers) {
  const Doubles thetas{-2, -1, 0, 1, 2};
  const Doubles first{2, 6, 12, 0, 0, 0, 2, 6, -3, 0, 0, 0, 2, -4, 2, 2, 0, 0, -3, 6, 6, 2, 0, 0, 12};
  const Code whole(5, {.stragglers = 2, .scheme = Scheme::POLYNOMIAL, .thetas = thetas});
  EXPECT_EQ(coefficients_of(whole, 0), first);
  EXPECT_EQ(whole.encode<double>(0, {{1}, {10}, {100}}), Doubles{2 + 60 + 1200});
  expect_weights(whole, {0, 1, 2}, 0, {0.5, -1, 0.5});
  expect_weights(whole, {4, 0, 3}, 0, {1 / 4.0, 1 / 12.0, -1 / 3.0});

  const Code halved(5, {.stragglers = 1, .reduction = 2, .scheme = Scheme::POLYNOMIAL, .thetas = thetas});
  EXPECT_EQ(coefficients_of(halved, 0), first);
  EXPECT_EQ(coefficients_of(halved, 1),
            (Doubles{-6, -6, 12, 0, 0, 0, 0, 12, 3, 0, 0, 0, 6, 0, -6, 0, 0, 0, -3, -12, 6, 6, 0, 0, -12}));
  expect_weights(halved, {0, 1, 2, 4}, 0, {1 / 8.0, 0, -1 / 4.0, 1 / 8.0});
  expect_weights(halved, {0, 1, 2, 4}, 1, {-1 / 8.0, 1 / 3.0, -1 / 4.0, 1 / 24.0});
}

class EverySurvivorSet : public testing::TestWithParam<Scheme> {};

TEST_P(EverySurvivorSet, DecodesOnUpToTenWorkers) {
  for (int n = 1; n <= (kSmallCodesOnly ? 6 : 10); ++n) {
    for (int d = 1; d <= n; ++d) {
      for (int m = 1; m <= d; ++m) {
        SCOPED_TRACE(testing::Message() << n << ' ' << d << ' ' << m);
        // The tolerance is for float messages, and some polynomial codes need double ones.
        const double tolerance = GetParam() == Scheme::POLYNOMIAL ? 1 : distributed::CodeOptions().tolerance;
        const Code code(n, {.reduction = m, .load = d, .scheme = GetParam(), .tolerance = tolerance});
        ASSERT_EQ(code.stragglers(), d - m);
        // With fewer stragglers than d - m, the survivors include one of these sets.
        const Encoded<double> encoded(code, 11);
        EXPECT_LT(encoded.worst_error(d - m), 1e-8);
        EXPECT_LT(encoded.worst_error(0), 1e-8);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Code, EverySurvivorSet, testing::Values(Scheme::GROUPED, Scheme::POLYNOMIAL, Scheme::RANDOM));

TEST(Code, TheDefaultStaysAccurateAtAnySize) {
  std::mt19937 random(2);
  for (int s = 0; s <= (kSmallCodesOnly ? 1 : 3); ++s) {
    for (int m = 1; m <= 3; ++m) {
      const int d = s + m;
      // Every size that a group can have.
      for (int n = d; n < 2 * d; ++n)
        EXPECT_LT(Encoded<float>(Code(n, {s, m}), 48).worst_error(s), 1e-5) << n << ' ' << s << ' ' << m;
      for (const int n : {97, 251, 256}) {
        // Every group loses s.
        const auto first_lost = static_cast<int>(random() % d);
        const auto lost = [&](int worker) { return worker < n / d * d && (worker + first_lost) % d < s; };
        EXPECT_LT(Encoded<float>(Code(n, {s, m}), 48).error_without(lost), 1e-5) << n << ' ' << s << ' ' << m;
      }
    }
  }
}

TEST(Code, ThePolynomialCodeOnTwentyEightWorkersIsUselessAndRefused) {
  EXPECT_ERROR(Code(28, {.stragglers = 2, .reduction = 2, .scheme = Scheme::POLYNOMIAL}), "cannot decode accurately");
  const Code forced(28, {.stragglers = 2, .reduction = 2, .scheme = Scheme::POLYNOMIAL, .tolerance = kInf});
  EXPECT_GT(Encoded<float>(forced, 64).worst_error(2), 1);
}

TEST(Code, TandonsCodesOnTwelveWorkersDecodeAll220SetsAndNoSmallerOne) {
  for (const Scheme scheme : {Scheme::CYCLIC_REPETITION, Scheme::FRACTIONAL_REPETITION, Scheme::GROUPED}) {
    const Encoded<float> encoded(Code(12, {.stragglers = 3, .scheme = scheme}), 9);
    int sets = 0;
    EXPECT_LT(encoded.worst_error(3, &sets), 1e-4);
    EXPECT_EQ(sets, 220);
    EXPECT_FALSE(encoded.code.can_decode({4, 5, 6, 7, 8, 9, 10, 11}));
    EXPECT_ERROR(encoded.error_without([](int worker) { return worker < 4; }), "without workers 0, 1, 2, 3");
  }
  EXPECT_EQ(Code(12, {.stragglers = 3, .scheme = Scheme::CYCLIC_REPETITION}).subsets(10), (std::vector{10, 11, 0, 1}));
  const Code fractional(4, {.stragglers = 1, .scheme = Scheme::FRACTIONAL_REPETITION});
  EXPECT_EQ(coefficients_of(fractional, 0), (Doubles{1, 1, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1}));
}

TEST(Code, LeavesNoResidueWhereTheSumIsZeroAndHidesNoInfinity) {
  const Code code(5, {.stragglers = 1, .reduction = 2});
  for (const float value : {0.7F, kInf}) {
    std::map<int, Floats> messages;
    for (const int worker : {0, 2, 3, 4}) messages[worker] = code.encode(worker, std::vector<Floats>(3, {value, 0}));
    const Floats sum = code.decode(messages, 2);
    EXPECT_EQ(std::isfinite(sum[0]), std::isfinite(value));
    EXPECT_EQ(sum[1] == 0, std::isfinite(value));
  }
}

TEST(Code, RefusesWhatCannotWorkAndSaysWhatCan) {
  EXPECT_ERROR(
      Code(8, {.stragglers = 2, .reduction = 2, .load = 3}),
      "stragglers + reduction <= load <= workers must hold; the nearest possible: (4, 2, 2), (3, 2, 1), (3, 1, 2)");
  EXPECT_ERROR(Code(3, {.stragglers = 2, .reduction = 2}), "the nearest possible: (3, 2, 1), (3, 1, 2)");
  EXPECT_ERROR(Code(3, {.stragglers = std::numeric_limits<int>::max(), .reduction = 2}), "(3, 2, 1)");
  EXPECT_ERROR(Code(0, {}), "from 1 to 65536 workers");
  EXPECT_ERROR(Code(3, {.stragglers = -1}), "stragglers must be at least 0");
  EXPECT_ERROR(Code(3, {.reduction = 0}), "reduction must be at least 1");
  EXPECT_ERROR(Code(5, {.stragglers = 1, .scheme = Scheme::FRACTIONAL_REPETITION}), "to divide the 5 workers");
  EXPECT_ERROR(Code(5, {.reduction = 2, .scheme = Scheme::CYCLIC_REPETITION}), "a reduction of 1");
  EXPECT_ERROR(Code(3, {.scheme = Scheme::POLYNOMIAL, .thetas = {1, 2, 1}}), "3 distinct finite numbers");
  EXPECT_ERROR(Code(256, {.stragglers = 3, .scheme = Scheme::RANDOM}), "too large to check");

  const Code code(3, {.stragglers = 1});
  EXPECT_ERROR(code.encode<float>(0, {{1}}), "2 subsets, not 1");
  EXPECT_ERROR(code.encode<float>(0, {{1}, {1, 2}}), "lengths differ");
  EXPECT_ERROR(code.encode<float>(3, {{1}, {1}}), "there is no worker 3");
  EXPECT_ERROR(code.decode<float>({{0, {1}}, {1, {1, 2}}}, 1), "worker 1's message");
  EXPECT_ERROR(code.can_decode({1, 1}), "twice");
}

TEST(Backlog, DropsSumsAndKeepsOneOfEachRunOfBroadcasts) {
  using Kind = detail::CoordinatorHeader::Kind;
  detail::Backlog backlog;
  for (int64_t call = 1; call < 2000; call += 2) {
    backlog.push(detail::header_only_message({Kind::BROADCAST, {.call = call}, call < 1500 ? 0.0 : 1.0}));
    backlog.push(detail::header_only_message({Kind::SUM, {.call = call + 1}}));
  }
  backlog.drop_before(2001, [](const detail::RoundId&) { return true; });
  EXPECT_LT(backlog.bytes(), 2000);
  std::vector<std::pair<Kind, int64_t>> kept;
  while (!backlog.empty()) {
    const detail::CoordinatorHeader header = detail::header_of<detail::CoordinatorHeader>(*backlog.pop());
    kept.emplace_back(header.kind, header.round_id.call);
  }
  EXPECT_EQ(kept, (std::vector<std::pair<Kind, int64_t>>{
                      {Kind::BROADCAST, 1499}, {Kind::BROADCAST, 1999}, {Kind::GAP, 2001}}));
}

}  // namespace
}  // namespace lacuna::test
