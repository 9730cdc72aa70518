#include "tests/ops/op_cases.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "graph/dim_algebra.h"

namespace lacuna::test {
namespace {

using In = const Symbolic&;
using Ref = const Numeric&;
using Term = std::function<double(int64_t)>;
using Cases = std::vector<OpCase>;

constexpr bool kKinks = true;
/// A full vector, a four and singles, on every target.
constexpr int64_t kWide = 23;

double total(int64_t count, const Term& term) {
  double result = 0;
  for (int64_t n = 0; n < count; ++n) result += term(n);
  return result;
}

double average(int64_t count, const Term& term) {
  return count == 0 ? 0 : total(count, term) / static_cast<double>(count);
}

double nth_largest(int64_t count, int64_t rank, const Term& term) {
  std::vector<double> terms(count + 1, -kInf);
  for (int64_t n = 0; n < count; ++n) terms[n] = term(n);
  std::sort(terms.rbegin(), terms.rend());
  return terms[rank];
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

Cases elementwise_cases(const Dim& b) {
  const Shape wide{b, kWide};
  const auto unary = [&](const char* name, Dense (*op)(Dense, SourceLocation), double (*function)(double)) {
    return OpCase{
        name, {wide}, wide, [op](In x) { return op(x.a, {}); }, [function](Ref x, At at) { return function(x.a(at)); }};
  };
  return {
      unary("relu", relu, [](double x) { return std::max(x, 0.0); }),
      unary("sigmoid", sigmoid, logistic),
      unary("tanh", tanh, [](double x) { return std::tanh(x); }),
      unary("softplus", softplus, [](double x) { return std::log(1 + std::exp(x)); }),
      unary("log_sigmoid", nn::log_sigmoid, [](double x) { return std::log(logistic(x)); }),
      unary("abs", nn::abs, [](double x) { return std::abs(x); }),
      unary("silu", nn::silu, [](double x) { return x * logistic(x); }),
      unary("gelu", nn::gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }),
      {"gelu_slope",
       {wide},
       wide,
       [](In x) { return gradients(sum(nn::gelu(x.a)), {x.a})[0].as<Dense>(); },
       [](Ref x, At at) {
         const double v = x.a(at);
         return std::erfc(-v / std::numbers::sqrt2) / 2 + v * std::exp(-v * v / 2) / std::sqrt(2 * std::numbers::pi);
       }},
      {"clip",
       {wide},
       wide,
       [](In x) { return nn::clip(x.a, -0.1, 0.1) + nn::clip(x.a, -7, 7); },
       [](Ref x, At at) { return std::clamp(x.a(at), -0.1, 0.1) + x.a(at); }},
      unary("exp", exp, [](double x) { return std::exp(x); }),
      unary("square", square, [](double x) { return x * x; }),
      {"log", {wide}, wide, [](In x) { return log(x.a + 3); }, [](Ref x, At at) { return std::log(x.a(at) + 3); }},
      {"sqrt", {wide}, wide, [](In x) { return sqrt(3 + x.a); }, [](Ref x, At at) { return std::sqrt(x.a(at) + 3); }},
      {"negate", {wide}, wide, [](In x) { return -x.a; }, [](Ref x, At at) { return -x.a(at); }},
      {"add", {wide, wide}, wide, [](In x) { return x.a + x.b; }, [](Ref x, At at) { return x.a(at) + x.b(at); }},
      {"subtract_row",
       {wide, {kWide}},
       wide,
       [](In x) { return x.a - x.b; },
       [](Ref x, At at) { return x.a(at) - x.b(at.j); }},
      {"multiply_column",
       {{b, 1}, wide},
       wide,
       [](In x) { return x.a * x.b; },
       [](Ref x, At at) { return x.a(at.i) * x.b(at); }},
      {"divide", {wide, wide}, wide, [](In x) { return x.a / x.b; }, [](Ref x, At at) { return x.a(at) / x.b(at); }},
      {"divide_by_scalar",
       {wide, {}},
       wide,
       [](In x) { return x.a / x.b; },
       [](Ref x, At at) { return x.a(at) / x.b(); }},
      {"multiply_interleaved_axes",
       {{b, 1, 3, 1}, {4, 1, 5}},
       {b, 4, 3, 5},
       [](In x) { return x.a * x.b; },
       [](Ref x, At at) { return x.a(at.i, 0, at.k) * x.b(at.j, 0, at.l); }},
      {"add_n",
       {wide, wide, wide},
       wide,
       [](In x) {
         return add_n({x.a, x.b, x.c, x.a});
       },
       [](Ref x, At at) { return 2 * x.a(at) + x.b(at) + x.c(at); }},
      {"where_less",
       {wide, {kWide}, {b, 1}},
       wide,
       [](In x) { return where(less(x.a, 0), x.b, x.c); },
       [](Ref x, At at) { return x.a(at) < 0 ? x.b(at.j) : x.c(at.i); }},
      {"where_greater",
       {wide},
       wide,
       [](In x) { return where(greater(x.a, 0), 7, x.a); },
       [](Ref x, At at) { return x.a(at) > 0 ? 7 : x.a(at); }},
      {"equal",
       {wide},
       wide,
       [](In x) { return equal(relu(x.a), x.a) * x.a; },
       [](Ref x, At at) { return std::max(0.0, x.a(at)); }},
      {"maximum",
       {wide},
       wide,
       [](In x) { return maximum(x.a, 0.1); },
       [](Ref x, At at) { return std::max(x.a(at), 0.1); }},
      {"minimum",
       {wide},
       wide,
       [](In x) { return minimum(0.1, x.a); },
       [](Ref x, At at) { return std::min(x.a(at), 0.1); }},
      {"not_equal_id",
       {{b}},
       {b},
       [](In x) { return not_equal(x.ids, 3) * x.a; },
       [](Ref x, At at) { return id_at(at.i) != 3 ? x.a(at) : 0; }},
      {"equal_ids",
       {{b, 6}},
       {b, 6},
       [b](In x) {
         return equal(reshape(x.ids, {b, 1}), positions(x.a, 1)) * x.a;
       },
       [](Ref x, At at) { return id_at(at.i) == at.j ? x.a(at) : 0; }},
  };
}

Cases reduction_cases(const Dim& b) {
  const Shape cube{b, 3, 7};
  const auto flat = [](Ref x) { return [&x](int64_t n) -> double { return x.a.values[n]; }; };
  return {
      {"sum_all", {cube}, {}, [](In x) { return sum(x.a); }, [=](Ref x, At) { return total(x.batch * 21, flat(x)); }},
      {"norm",
       {{b, 3, kWide}},
       {b, 3},
       [](In x) { return nn::norm(x.a); },
       [](Ref x, At at) {
         return std::sqrt(total(kWide, [&](int64_t n) { return std::pow(x.a(at.i, at.j, n), 2); }));
       }},
      {"norm_of_middle_axis",
       {cube},
       {b, 1, 7},
       [](In x) { return nn::norm(x.a, 1, {.keep_axis = true}); },
       [](Ref x, At at) { return std::sqrt(total(3, [&](int64_t n) { return std::pow(x.a(at.i, n, at.k), 2); })); }},
      {"sum_examples",
       {cube},
       {3, 7},
       [](In x) { return sum(x.a, 0); },
       [](Ref x, At at) { return total(x.batch, [&](int64_t n) { return x.a(n, at.i, at.j); }); }},
      {"sum_middle_kept",
       {cube},
       {b, 1, 7},
       [](In x) { return sum(x.a, 1, {.keep_axis = true}); },
       [](Ref x, At at) { return total(3, [&](int64_t n) { return x.a(at.i, n, at.k); }); }},
      {"mean_all",
       {cube},
       {},
       [](In x) { return mean(x.a); },
       [=](Ref x, At) { return average(x.batch * 21, flat(x)); }},
      {"mean_examples",
       {{b, 2}},
       {2},
       [](In x) { return mean(x.a, 0); },
       [](Ref x, At at) { return average(x.batch, [&](int64_t n) { return x.a(n, at.i); }); }},
      {"mean_last",
       {{b, kWide}},
       {b},
       [](In x) { return mean(x.a, -1); },
       [](Ref x, At at) { return average(kWide, [&](int64_t n) { return x.a(at.i, n); }); }},
      {"max_all",
       {{b, 9}},
       {},
       [](In x) { return reduce_max(x.a); },
       [=](Ref x, At) { return nth_largest(x.batch * 9, 0, flat(x)); },
       kKinks},
      {"max_examples",
       {{b, 9}},
       {9},
       [](In x) { return reduce_max(x.a, 0); },
       [](Ref x, At at) { return nth_largest(x.batch, 0, [&](int64_t n) { return x.a(n, at.i); }); },
       kKinks},
      {"max_last",
       {{b, kWide}},
       {b},
       [](In x) { return reduce_max(x.a, 1); },
       [](Ref x, At at) { return nth_largest(kWide, 0, [&](int64_t n) { return x.a(at.i, n); }); },
       kKinks},
      {"top_k",
       {{b, kWide}},
       {b, 4},
       [](In x) { return top_k(x.a, 4).values; },
       [](Ref x, At at) { return nth_largest(kWide, at.j, [&](int64_t n) { return x.a(at.i, n); }); },
       kKinks},
      {"top_k_of_rows",
       {{b, 3}, {7, 3}},
       {b, 2},
       [](In x) { return nn::top_k(x.a, x.b, 2).values; },
       [](Ref x, At at) {
         return nth_largest(
             7, at.j, [&](int64_t row) { return total(3, [&](int64_t n) { return x.a(at.i, n) * x.b(row, n); }); });
       },
       kKinks},
      // The sampler has one id, which an example gets unless that id is its own.
      {"sample_others",
       {{b, 3}},
       {b, 3},
       [](In x) {
         return x.a * equal(NegativeSampler({0, 0, 0, 9, 0}).sample(x.ids, 3), 3);
       },
       [](Ref x, At at) { return id_at(at.i) == 3 ? 0 : x.a(at); }},
      {"dot",
       {{b, kWide}, {b, kWide}},
       {b},
       [](In x) { return dot(x.a, x.b); },
       [](Ref x, At at) { return total(kWide, [&](int64_t n) { return x.a(at.i, n) * x.b(at.i, n); }); }},
      {"dot_broadcast",
       {cube, {b, 1, 7}},
       {b, 3},
       [](In x) { return dot(x.a, x.b); },
       [](Ref x, At at) { return total(7, [&](int64_t n) { return x.a(at.i, at.j, n) * x.b(at.i, 0, n); }); }},
  };
}

/// [2, 4] times [4, 3], with each operand transposed or not, and with a batch axis or not.
OpCase matmul_case(const Dim& b, bool ta, bool tb, bool batch_a, bool batch_b) {
  const auto shape = [&](bool batched, bool transposed, int64_t rows, int64_t columns) {
    Shape matrix = transposed ? Shape{columns, rows} : Shape{rows, columns};
    if (batched) matrix.insert(matrix.begin(), b);
    return matrix;
  };
  const auto element = [](const Array& x, bool batched, bool transposed, At at) {
    if (transposed) std::swap(at.j, at.k);
    return batched ? x(at) : x(at.j, at.k);
  };
  return {std::string("matmul_") + (batch_a ? "batched" : "shared") + (ta ? "T_" : "_") +
              (batch_b ? "batched" : "shared") + (tb ? "T" : ""),
          {shape(batch_a, ta, 2, 4), shape(batch_b, tb, 4, 3)},
          {b, 2, 3},
          [=](In x) {
            return matmul(x.a, x.b, {ta, tb});
          },
          [=](Ref x, At at) {
            return total(4, [&](int64_t n) {
              return element(x.a, batch_a, ta, {at.i, at.j, n}) * element(x.b, batch_b, tb, {at.i, n, at.k});
            });
          }};
}

Cases product_cases(const Dim& b) {
  const auto layer = [&](const char* name, int64_t units, Activation activation, double (*function)(double)) {
    return OpCase{name,
                  {{b, 3}, {3, units}, {units}},
                  {b, units},
                  [=](In x) { return dense(x.a, x.b, x.c, {activation}); },
                  [=](Ref x, At at) {
                    return function(x.c(at.j) + total(3, [&](int64_t n) { return x.a(at.i, n) * x.b(n, at.j); }));
                  },
                  activation == Activation::RELU};
  };
  Cases cases{
      layer("dense_one_unit", 1, Activation::NONE, [](double x) { return x; }),
      layer("dense_relu", 2, Activation::RELU, [](double x) { return std::max(x, 0.0); }),
      layer("dense_sigmoid", 5, Activation::SIGMOID, logistic),
      layer("dense_tanh_in_several_tiles", 260, Activation::TANH, [](double x) { return std::tanh(x); }),
      {"dense_on_sequences",
       {{b, 2, 3}, {3, 4}, {4}},
       {b, 2, 4},
       [](In x) { return dense(x.a, x.b, x.c); },
       [](Ref x, At at) { return x.c(at.k) + total(3, [&](int64_t n) { return x.a(at.i, at.j, n) * x.b(n, at.k); }); }},
      {"matmul_over_examples",
       {{b, 3}, {b, 4}},
       {3, 4},
       [](In x) { return matmul(x.a, x.b, {.transpose_a = true}); },
       [](Ref x, At at) { return total(x.batch, [&](int64_t n) { return x.a(n, at.i) * x.b(n, at.j); }); }},
      {"matmul_both_transposed_in_several_tiles",
       {{2, 270}, {b, 2}},
       {270, b},
       [](In x) {
         return matmul(x.a, x.b, {true, true});
       },
       [](Ref x, At at) { return total(2, [&](int64_t n) { return x.a(n, at.i) * x.b(at.j, n); }); }},
  };
  for (int bits = 4; bits < 16; ++bits) cases.push_back(matmul_case(b, bits & 1, bits & 2, bits & 4, bits & 8));
  return cases;
}

Cases movement_cases(const Dim& b) {
  const auto scattered = [](Ref x, At at) {
    return total(x.batch, [&](int64_t n) { return id_at(n) == at.i ? x.a(n, at.j) : 0; });
  };
  return {
      {"reshape",
       {{b, 3, 4}},
       {b * 6, 2},
       [](In x) {
         return reshape(x.a, {-1, 2});
       },
       [](Ref x, At at) { return x.a.values[at.i * 2 + at.j]; }},
      {"expand_and_broadcast",
       {{b, 9}},
       {b, 5, 9},
       [](In x) {
         return broadcast_to(expand_dims(x.a, -2), {x.a.shape()[0], 5, 9});
       },
       [](Ref x, At at) { return x.a(at.i, at.k); }},
      {"squeeze_and_broadcast",
       {{3, 1, 1}},
       {b, 3, 4},
       [](In x) {
         return broadcast_to(squeeze(x.a, 1), {x.ids.shape()[0], 3, 4});
       },
       [](Ref x, At at) { return x.a(at.j); }},
      {"transpose",
       {{b, 40}},
       {40, b},
       [](In x) { return transpose(x.a); },
       [](Ref x, At at) { return x.a(at.j, at.i); }},
      {"transpose_axes",
       {{b, 2, 3, 4}},
       {3, b, 4, 2},
       [](In x) {
         return transpose(x.a, {2, 0, -1, 1});
       },
       [](Ref x, At at) { return x.a(at.j, at.l, at.i, at.k); }},
      {"concat_middle",
       {{b, 2, 9}, {b, 1, 9}},
       {b, 3, 9},
       [](In x) {
         return concat({x.a, x.b}, 1);
       },
       [](Ref x, At at) { return at.j < 2 ? x.a(at) : x.b(at.i, 0, at.k); }},
      {"concat_examples",
       {{b, 3}, {2, 3}},
       {b + 2, 3},
       [](In x) {
         return concat({x.a, x.b}, 0);
       },
       [](Ref x, At at) { return at.i < x.batch ? x.a(at) : x.b(at.i - x.batch, at.j); }},
      {"slice",
       {{b, 7, 5}},
       {b, 4, 5},
       [](In x) { return slice(x.a, -2, 2, 4); },
       [](Ref x, At at) { return x.a(at.i, at.j + 2, at.k); }},
      {"slice_from_the_end",
       {{b, 7}},
       {b, 2},
       [](In x) { return slice(x.a, 1, -3, 2); },
       [](Ref x, At at) { return x.a(at.i, at.j + 4); }},
      {"gather",
       {{kIdLimit, kWide}},
       {b, kWide},
       [](In x) { return gather(x.a, x.ids); },
       [](Ref x, At at) { return x.a(id_at(at.i), at.j); }},
      {"to_dense",
       {{b, 100}},
       {kIdLimit, 100},
       [](In x) { return to_dense(indexed_slices(x.ids, x.a), kIdLimit); },
       scattered},
      {"coalesce",
       {{b, 100}},
       {kIdLimit, 100},
       [](In x) { return to_dense(coalesce(indexed_slices(x.ids, x.a)), kIdLimit); },
       scattered},
      {"scale",
       {{b, kWide}, {}},
       {kIdLimit, kWide},
       [](In x) { return to_dense(scale(indexed_slices(x.ids, x.a), x.b), kIdLimit); },
       [=](Ref x, At at) { return scattered(x, at) * x.b(); }},
  };
}

Cases layer_and_loss_cases(const Dim& b) {
  const Shape wide{b, kWide};
  const auto partition = [](Ref x, int64_t row) {
    return total(kWide, [&](int64_t n) { return std::exp(x.a(row, n)); });
  };
  const auto cross_entropy = [=](Ref x, int64_t row) { return std::log(partition(x, row)) - x.a(row, id_at(row)); };
  const auto log_loss = [](double logit, double label) {
    return -label * std::log(logistic(logit)) - (1 - label) * std::log(1 - logistic(logit));
  };
  return {
      {"softmax",
       {wide},
       wide,
       [](In x) { return softmax(x.a); },
       [=](Ref x, At at) { return std::exp(x.a(at)) / partition(x, at.i); }},
      {"log_softmax",
       {wide},
       wide,
       [](In x) { return nn::log_softmax(x.a); },
       [=](Ref x, At at) { return x.a(at) - std::log(partition(x, at.i)); }},
      {"softmax_masked",
       {wide, {kWide}},
       wide,
       [](In x) { return softmax(x.a, {.mask = greater(x.b, 0)}); },
       [](Ref x, At at) {
         const auto weight = [&](int64_t n) { return x.b(n) > 0 ? std::exp(x.a(at.i, n)) : 0; };
         return weight(at.j) / total(kWide, weight);
       }},
      {"l2_normalize",
       {wide},
       wide,
       [](In x) { return l2_normalize(x.a); },
       [](Ref x, At at) {
         return x.a(at) / std::sqrt(total(kWide, [&](int64_t n) { return std::pow(x.a(at.i, n), 2); }));
       }},
      {"layer_norm",
       {wide, {kWide}, {kWide}},
       wide,
       [](In x) { return layer_norm(x.a, x.b, x.c, {.epsilon = 0.5}); },
       [](Ref x, At at) {
         const double centre = average(kWide, [&](int64_t n) { return x.a(at.i, n); });
         const double variance = average(kWide, [&](int64_t n) { return std::pow(x.a(at.i, n) - centre, 2); });
         return (x.a(at) - centre) / std::sqrt(variance + 0.5) * x.b(at.j) + x.c(at.j);
       }},
      {"dropout_in_evaluation",
       {wide},
       wide,
       [](In x) { return dropout(x.a, 0.3); },
       [](Ref x, At at) { return x.a(at); }},
      {"logistic_loss",
       {wide, wide},
       wide,
       [](In x) { return logistic_loss(x.a, sigmoid(x.b), {.reduction = Reduction::NONE}); },
       [=](Ref x, At at) { return log_loss(x.a(at), logistic(x.b(at))); }},
      {"logistic_loss_weighted",
       {{b}, {b}},
       {},
       [](In x) { return logistic_loss(x.a, equal(x.ids, 3), {.weights = square(x.b)}); },
       [=](Ref x, At) {
         const auto weight = [&](int64_t n) { return x.b(n) * x.b(n); };
         const double weighted =
             total(x.batch, [&](int64_t n) { return weight(n) * log_loss(x.a(n), id_at(n) == 3 ? 1 : 0); });
         return x.batch == 0 ? 0 : weighted / total(x.batch, weight);
       }},
      {"softmax_cross_entropy",
       {wide},
       {},
       [](In x) { return softmax_cross_entropy(x.a, x.ids); },
       [=](Ref x, At) { return average(x.batch, [&](int64_t n) { return cross_entropy(x, n); }); }},
      {"softmax_cross_entropy_with_soft_labels",
       {wide, wide, {b}},
       {b},
       [](In x) {
         return nn::softmax_cross_entropy(x.a, sigmoid(x.b) / kWide,
                                          {.weights = x.c + 3, .reduction = Reduction::NONE});
       },
       [=](Ref x, At at) {
         return (x.c(at.i) + 3) * average(kWide, [&](int64_t n) {
                  return logistic(x.b(at.i, n)) * (std::log(partition(x, at.i)) - x.a(at.i, n));
                });
       }},
      {"softmax_cross_entropy_weighted",
       {wide, {b}},
       {b},
       [](In x) { return softmax_cross_entropy(x.a, x.ids, {.weights = x.b + 3, .reduction = Reduction::NONE}); },
       [=](Ref x, At at) { return cross_entropy(x, at.i) * (x.b(at.i) + 3); }},
      {"squared_loss_with_a_weight_for_each_row",
       {{b, 2}, {b, 2}, {b}},
       {},
       [](In x) { return squared_loss(x.a, x.b, {.weights = x.c + 3, .reduction = Reduction::SUM}); },
       [](Ref x, At) {
         return total(x.batch * 2,
                      [&](int64_t n) { return (x.c(n / 2) + 3) * std::pow(x.a.values[n] - x.b.values[n], 2); });
       }},
  };
}

/// Distinct, evenly spaced in magnitude from 0.3 to 2, and shuffled.
Floats spread_values(int64_t count, std::mt19937& random) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = (0.3F + 1.7F * static_cast<float>(i) / static_cast<float>(count)) * (i % 2 == 0 ? 1.0F : -1.0F);
  }
  std::shuffle(values.begin(), values.end(), random);
  return values;
}

}  // namespace

OpInstance::OpInstance(const OpCase& op, int64_t batch) : examples(batch), id_values(batch) {
  std::mt19937 random(1);
  std::iota(examples.begin(), examples.end(), 0);
  std::ranges::transform(examples, id_values.begin(), id_at);
  Symbolic symbolic{.a = {}, .b = {}, .c = {}, .ids = id};
  feeds = first_examples(batch);
  numeric.batch = batch;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const Shape& shape = op.inputs[i];
    const std::string name(1, "abc"[i]);
    Array& array = *std::array{&numeric.a, &numeric.b, &numeric.c}[i];
    Dense& value = *std::array{&symbolic.a, &symbolic.b, &symbolic.c}[i];
    std::ranges::copy(lengths(shape), array.lengths.begin());
    array.values = spread_values(detail::element_count(array.lengths), random);
    if (detail::is_constant(shape)) {
      value = variables.emplace_back(graph.parameter(name, shape, init::values(array.values))).as<Dense>();
    } else {
      const Table table =
          graph.table(name, batch, array.lengths[1] * array.lengths[2] * array.lengths[3], init::values(array.values));
      variables.push_back(table);
      value = reshape(lookup(table, example), shape);
    }
  }
  output = op.build(symbolic);
}

Ints OpInstance::lengths(const Shape& shape) const { return detail::evaluate(shape, {{"batch", numeric.batch}}); }

std::vector<Feed> OpInstance::first_examples(size_t count) const {
  return {{example, std::span(examples).first(count)}, {id, std::span(id_values).first(count)}};
}

std::vector<OpCase> op_cases() {
  Cases all;
  for (const auto family : {elementwise_cases, reduction_cases, product_cases, movement_cases, layer_and_loss_cases}) {
    for (OpCase& op : family(Dim::batch())) all.push_back(std::move(op));
  }
  return all;
}

}  // namespace lacuna::test
