// Matrix products of every shape, while signals rain on the threads that compute them.
#include <sched.h>
#include <sys/time.h>

#include <atomic>
#include <bit>
#include <csignal>
#include <filesystem>
#include <numeric>

#include "ops/simd/onednn.h"
#include "tests/support/simd_targets.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

/// While it lives, a handler runs every 100 microseconds, and writes over the stack below the code that it interrupts.
class SignalStorm {
 public:
  SignalStorm() : old_handler_(std::signal(SIGALRM, handle)) { set_timer(100); }
  SignalStorm(const SignalStorm&) = delete;
  SignalStorm& operator=(const SignalStorm&) = delete;
  ~SignalStorm() {
    set_timer(0);
    std::signal(SIGALRM, SIG_IGN);
    std::signal(SIGALRM, old_handler_);
  }

  static inline std::atomic<int64_t> signals = 0;

 private:
  static void handle(int /*signal*/) {
    std::array<volatile char, 2048> stack{};
    stack[0] = 1;
    ++signals;
  }
  static void set_timer(int microseconds) {
    const itimerval timer{{0, microseconds}, {0, microseconds}};
    ::setitimer(ITIMER_REAL, &timer, nullptr);
  }

  void (*old_handler_)(int);
};

/// Each way to multiply, for any lengths: the four transpositions, batched or not, and a dense layer.
struct Products {
  Products() {
    for (const Shape& batches : {Shape{}, Shape{2}}) {
      for (const int transposes : {0, 1, 2, 3}) {
        const MatmulOptions options{(transposes & 1) != 0, (transposes & 2) != 0};
        const auto feed = [&](const char* name, Dim rows, Dim columns, bool transposed) {
          Shape shape = batches;
          shape.insert(shape.end(), {transposed ? columns : rows, transposed ? rows : columns});
          return graph.shared_input(name + std::to_string(all.size()), shape);
        };
        const Dense a = feed("a", m, k, options.transpose_a), b = feed("b", k, n, options.transpose_b);
        all.push_back({a, b, matmul(a, b, options), options, batches.empty() ? 1 : 2});
      }
    }
    all.push_back({all[0].a, all[0].b, dense(all[0].a, all[0].b, bias), {}, 1, true});
  }

  struct Form {
    Dense a, b, product;
    MatmulOptions options;
    int64_t batches = 1;
    bool has_bias = false;
  };

  Graph graph;
  Dim m = Dim::symbol("m"), k = Dim::symbol("k"), n = Dim::symbol("n");
  Dense bias = graph.shared_input("bias", {n});
  std::vector<Form> all;
};

struct Problem {
  /// Small whole numbers, whose sums are exact in any order.
  static Floats whole_numbers(int64_t count, std::mt19937& random) {
    Floats values(count);
    for (float& value : values) value = static_cast<float>(random() % 7) - 3;
    return values;
  }

  std::vector<Feed> feeds(const Products& products, const Products::Form& form) const {
    const auto shape = [&](int64_t rows, int64_t columns, bool transposed) {
      Ints lengths{transposed ? columns : rows, transposed ? rows : columns};
      if (form.batches > 1) lengths.insert(lengths.begin(), form.batches);
      return lengths;
    };
    return {{form.a, a, shape(m, k, form.options.transpose_a)},
            {form.b, b, shape(k, n, form.options.transpose_b)},
            {products.bias, bias}};
  }

  Floats by_definition(const Products::Form& form) const {
    Floats out(form.batches * m * n);
    const int64_t a_step = form.options.transpose_a ? m : 1, b_step = form.options.transpose_b ? 1 : n;
    for (int64_t e = 0; e < std::ssize(out); ++e) {
      const int64_t batch = e / n / m, i = e / n % m, j = e % n;
      const float* const row = a.data() + batch * m * k + (k == 0 ? 0 : form.options.transpose_a ? i : i * k);
      const float* const column = b.data() + batch * k * n + (k == 0 ? 0 : form.options.transpose_b ? j * k : j);
      float sum = form.has_bias ? bias[j] : 0;
      for (int64_t p = 0; p < k; ++p) sum += row[p * a_step] * column[p * b_step];
      out[e] = sum;
    }
    return out;
  }

  int64_t m, k, n;
  Floats a{}, b{}, bias{};
};

/// Lengths on both sides of every block, vector, panel and tile.
Problem random_lengths(std::mt19937& random, int64_t most_multiplications) {
  constexpr std::array kLengths{0,  1,  1,  2,  3,  4,  5,  6,   7,   8,   9,   13,  15, 16,
                                17, 27, 32, 33, 49, 64, 65, 127, 129, 255, 257, 300, 530};
  const auto any = [&] { return kLengths[random() % kLengths.size()]; };
  while (true) {
    Problem problem{any(), any(), any()};
    if (problem.m * problem.k * problem.n <= most_multiplications) return problem;
  }
}

TEST(Products, AreExactOnEveryInstructionSetUnderAFastTimer) {
  const Products products;
  Runtime runtime(products.graph, {.threads = 2});
  std::vector<Step> steps;
  for (const Products::Form& form : products.all) steps.push_back(runtime.compile({form.product}));
  std::mt19937 random(1);
  const SignalStorm storm;
  for (size_t i = 0; i < seeds_to_try(720); ++i) {
    const Products::Form& form = products.all[i % steps.size()];
    Problem problem = i < steps.size() ? Problem{64, 255, 32} : random_lengths(random, 600'000);
    problem.a = Problem::whole_numbers(form.batches * problem.m * problem.k, random);
    problem.b = Problem::whole_numbers(form.batches * problem.k * problem.n, random);
    problem.bias = Problem::whole_numbers(problem.n, random);
    const Floats expected = problem.by_definition(form);
    on_each_simd_target([&] {
      for (int call = 0; call < 3; ++call) {
        ASSERT_TRUE(steps[i % steps.size()](problem.feeds(products, form)).tensor(form.product).values == expected)
            << problem.m << " x " << problem.k << " x " << problem.n << ", form " << i % steps.size();
      }
    });
  }
  EXPECT_GT(SignalStorm::signals, 500);
}

/// To 8 significant bits, with ties to even.
Floats rounded_to_bfloat16(Floats values) {
  for (float& value : values) {
    int exponent = 0;
    const float fraction = std::frexp(value, &exponent);
    value = std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
  }
  return values;
}

TEST(Products, InBfloat16AreThoseOfTheRoundedOperandsUnderAFastTimer) {
  const Products products;
  Runtime runtime(products.graph, {.threads = 2, .bfloat16_products = true});
  std::mt19937 random(3);
  const SignalStorm storm;
  for (size_t i = 0; i < 54; ++i) {
    const Products::Form& form = products.all[i % products.all.size()];
    // Every other round has enough rows for b to be packed. The last has short, odd depths, which are not rounded.
    const bool is_small = i >= 45;
    const auto from = [&](int64_t least, int64_t range) { return least + static_cast<int64_t>(random() % range); };
    const int64_t depth = is_small ? from(1, 63) | 1 : i % 4 == 0 ? 16 * from(2, 2) : from(64, 40);
    Problem problem{from(i / 9 % 2 == 0 ? 32 : 192, 40), depth, from(64, 80)};
    problem.a = Problem::whole_numbers(form.batches * problem.m * problem.k, random);
    problem.b = Problem::whole_numbers(form.batches * problem.k * problem.n, random);
    problem.bias = Problem::whole_numbers(problem.n, random);
    // Numbers of up to 11 bits, many of which are ties. The sums are still exact.
    for (float& value : i % 2 == 0 ? problem.a : problem.b) value += static_cast<float>(random() % 2000);
    Problem rounded = problem;
    rounded.a = rounded_to_bfloat16(problem.a);
    rounded.b = rounded_to_bfloat16(problem.b);
    const Floats exact = problem.by_definition(form), of_rounded = rounded.by_definition(form);
    const Step step = runtime.compile({form.product});
    on_each_simd_target([&] {
      EXPECT_TRUE(step(problem.feeds(products, form)).tensor(form.product).values ==
                  (detail::uses_bfloat16_products() && !is_small ? of_rounded : exact))
          << problem.m << " x " << problem.k << " x " << problem.n << ", form " << i % products.all.size();
    });
  }
}

TEST(Products, KeepNanAndInfinity) {
  // The last 4 columns are multiplied by groups of depths, of which the last overlaps the one before.
  constexpr int64_t kRows = 32, kDepth = 41, kColumns = 68;
  Graph graph;
  const Dense x = graph.input("x", {kDepth});
  const Dense product = matmul(x, graph.constant({kDepth, kColumns}, Floats(kDepth * kColumns, 1)));
  for (const bool may_round : {false, true}) {
    Runtime runtime(graph, {.bfloat16_products = may_round});
    for (const float odd : {std::bit_cast<float>(0x7FFFFFFFU), std::bit_cast<float>(0x7F800001U), -kInf}) {
      Floats rows(kRows * kDepth);
      for (int64_t row = 0; row < kRows; ++row) rows[row * kDepth + kDepth - 1 - row] = odd;
      on_each_simd_target([&] {
        EXPECT_THAT(runtime.compile({product})({{x, rows}}).tensor(product).values,
                    near(Floats(kRows * kColumns, odd)));
      });
    }
  }
}

/// A layer that is large enough for oneDNN in float32. Its weights are the product of a column and a row, so its
/// outputs are quick to work out.
struct WideLayer {
  static constexpr int64_t kRows = 200, kInputs = 515, kUnits = 1030;

  Floats outputs(const RuntimeOptions& options) const {
    Runtime runtime(graph, options);
    return runtime.compile({y}, update)({{x, rows}}).tensor(y).values;
  }

  Floats by_definition() const {
    Floats out;
    for (int64_t i = 0; i < kRows; ++i) {
      const float total = std::inner_product(column.begin(), column.end(), rows.begin() + i * kInputs, 0.0F);
      for (const float factor : row) out.push_back(total * factor + factor);
    }
    return out;
  }

  std::mt19937 random{4};
  Floats rows = Problem::whole_numbers(kRows * kInputs, random);
  Floats column = Problem::whole_numbers(kInputs, random), row = Problem::whole_numbers(kUnits, random);
  Graph graph;
  Dense x = graph.input("x", {kInputs});
  Parameter bias = graph.parameter("bias", {kUnits}, init::values(row));
  Dense y = dense(x, matmul(graph.constant({kInputs, 1}, column), graph.constant({1, kUnits}, row)), bias);
  Update update = optim::Sgd().minimize(mean(y));
};

TEST(Products, OfAWideLayerAreExactUnderAFastTimerAndEqualOnAnyThreads) {
  WideLayer layer;
  const SignalStorm storm;
  for (const bool may_round : {false, true})
    EXPECT_TRUE(layer.outputs({.threads = 2, .bfloat16_products = may_round}) == layer.by_definition());
  layer.rows = random_floats(std::ssize(layer.rows), layer.random);
  for (const bool may_round : {false, true}) {
    EXPECT_TRUE(layer.outputs({.threads = 1, .bfloat16_products = may_round}) ==
                layer.outputs({.threads = 5, .bfloat16_products = may_round}));
  }
}

/// Each test has a process of its own under ctest, so oneDNN and its OpenMP are loaded here.
TEST(Products, NeitherBindTheCallerNorStartThreadsUnderOpenMpsVariables) {
  const auto cores_and_threads = [] {
    cpu_set_t cores{};
    sched_getaffinity(0, sizeof cores, &cores);
    return std::pair(CPU_COUNT(&cores), std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}));
  };
  const auto before = cores_and_threads();
  setenv("OMP_PROC_BIND", "true", 1);
  setenv("OMP_NUM_THREADS", "4", 1);
  const WideLayer layer;
  EXPECT_TRUE(layer.outputs({.threads = 1}) == layer.by_definition());
  EXPECT_EQ(cores_and_threads(), before);
  unsetenv("OMP_PROC_BIND");
  unsetenv("OMP_NUM_THREADS");
}

TEST(Products, OfAnEvaluationDoNotDependOnTheOtherRows) {
  std::mt19937 random(5);
  for (const int64_t units : {1, 3, 8, 36, 140}) {
    Graph graph;
    const Dense x = graph.input("x", {50});
    const Dense y = dense("layer", x, units);
    Runtime runtime(graph, {.threads = 2});
    const Step step = runtime.compile({y});
    const Floats rows = random_floats(int64_t{300} * 50, random);
    on_each_simd_target([&] {
      const Floats all = step({{x, rows}}).tensor(y).values;
      for (const int64_t count : {1, 5, 9, 100}) {
        EXPECT_EQ(step({{x, Floats(rows.begin(), rows.begin() + count * 50)}}).tensor(y).values,
                  Floats(all.begin(), all.begin() + count * units));
      }
    });
  }
}

TEST(Products, GiveTheSameBytesOnAnyNumberOfThreads) {
  const Products products;
  std::mt19937 random(2);
  for (size_t i = 0; i < 90; ++i) {
    const Products::Form& form = products.all[i % products.all.size()];
    Problem problem = random_lengths(random, 3'000'000);
    // Threads cut the rows.
    problem.m = 96 + static_cast<int64_t>(random() % 500);
    problem.n = std::min<int64_t>(problem.n, i % 2 == 0 ? 3 : 70);
    problem.a = random_floats(form.batches * problem.m * problem.k, random);
    problem.b = random_floats(form.batches * problem.k * problem.n, random);
    problem.bias = random_floats(problem.n, random);
    const std::vector<Feed> feeds = problem.feeds(products, form);
    Runtime one(products.graph, {.threads = 1, .bfloat16_products = i % 5 == 0});
    Runtime many(products.graph, {.threads = 5, .bfloat16_products = i % 5 == 0});
    on_each_simd_target([&] {
      EXPECT_TRUE(one.compile({form.product})(feeds).tensor(form.product) ==
                  many.compile({form.product})(feeds).tensor(form.product))
          << problem.m << " x " << problem.k << " x " << problem.n << ", form " << i % products.all.size();
    });
  }
}

}  // namespace
}  // namespace lacuna::test
