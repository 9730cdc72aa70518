// Seeded random models: branching, sharing, tied tables and every kind of memory reuse.
#pragma once

#include "tests/support/support.h"

namespace lacuna::test {

struct RandomModel {
  explicit RandomModel(uint32_t seed) : random(seed) {
    const int64_t width = std::array{1, 5, 16, 40}[random() % 4];
    const int64_t batch = std::array{1, 7, 300, 900}[random() % 4];
    const Ids ids = graph.ids("ids");
    const Ids pairs = graph.ids("pairs", {2});
    const Bags bags = graph.bags("bags");
    const std::array tables{graph.table("a", kRows, width, init::normal(0.5)),
                            graph.table("b", kRows, width, init::normal(0.5))};
    const Parameter matrix = graph.parameter("matrix", {width, width}, init::glorot_uniform());
    const Parameter bias = graph.parameter("bias", {width}, init::normal(0.5));

    // A table that is read once has its update fused with the sum of its gradient.
    const Table single = graph.table("single", kRows, width, init::normal(0.5));
    std::vector<Dense> values{lookup(tables[0], ids) + mean(lookup(single, pairs), 1)};
    const auto any = [&] { return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 6)]; };
    for (size_t count = 10 + random() % 25; values.size() < count;) {
      const Dense x = any();
      const Dense y = any();
      const Table& table = tables[random() % 2];
      const std::array<std::function<Dense()>, 14> makers{
          [&] { return (x + y) * 0.5; },
          [&] { return tanh(x * y); },
          [&] { return sigmoid(x - bias); },
          [&] { return x + lookup(table, ids, {.padding_id = 0}); },
          [&] { return mean(lookup(table, pairs), 1); },
          [&] { return bag_lookup(table, bags, {.combiner = Combiner::MEAN}); },
          [&] { return dense(x, matrix, bias, {Activation::TANH}); },
          [&] { return width > 1 ? softmax(x) * y : y; },
          [&] { return dropout(x, 0.2); },
          [&] {
            return slice(concat({x, y}, 1), 1, width / 2, width);
          },
          [&] { return reshape(softplus(reshape(x, {-1})), x.shape()); },
          [&] { return where(greater(x, y), x, stop_gradient(y)); },
          [&] { return x - mean(y, 0); },
          [&] {
            return random() % 3 == 0
                       ? matmul(softmax(matmul(x, as_dense(table), {.transpose_b = true})), as_dense(table))
                       : -x;
          }};
      values.push_back(makers[random() % makers.size()]());
    }
    probe = values[random() % values.size()];
    loss = mean(square(values.back() + values.front()));
    for (size_t i = 0; i < values.size(); i += 3) loss = loss + mean(dot(values[i], any()));

    data = {random_ids(batch, kRows, random), random_ids(2 * batch, kRows, random), {}, {0}};
    while (std::ssize(data[3]) <= batch) data[3].push_back(data[3].back() + static_cast<int64_t>(random() % 4));
    data[2] = random_ids(data[3].back(), kRows, random);
    feeds = {{ids, data[0]}, {pairs, data[1]}, {bags, {data[2], data[3]}}};
  }

  static constexpr int64_t kRows = 30;
  std::mt19937 random;
  Graph graph;
  Dense loss;
  /// A value from the middle, which a fetch must keep from being overwritten.
  Dense probe;
  std::array<Ints, 4> data;
  std::vector<Feed> feeds;
};

inline constexpr std::array kMethods{AggregationMethod::ADD_N, AggregationMethod::TREE,
                                     AggregationMethod::EXPERIMENTAL_TREE, AggregationMethod::DEFAULT};

}  // namespace lacuna::test
