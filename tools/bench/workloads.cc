#include "tools/bench/workloads.h"

#include <array>

namespace lacuna::bench {
namespace {

Dense logit_of(Dense x) { return reshape(dense("logit", x, 1), {-1}); }

Dense linear(Problem& work) {
  const Table weights = work.table("weights", 1 << 22, 1);
  return logistic_loss(sum(sum(lookup(weights, work.ids("ids", weights, {39})), 1), 1), work.labels());
}

Dense matrix_factorization(Problem& work) {
  const Table users = work.table("users", 1'000'000, 64);
  const Table items = work.table("items", 100'000, 64);
  return squared_loss(dot(lookup(users, work.ids("user", users)), lookup(items, work.ids("item", items))),
                      work.labels());
}

Dense bags(Problem& work) {
  const Table words = work.table("words", 1'000'000, 64);
  return logistic_loss(logit_of(mean(lookup(words, work.ids("ids", words, {32})), 1)), work.labels());
}

Dense perceptron_loss(Problem& work, std::vector<Dense> features) {
  features.push_back(work.numbers(13));
  const Dense hidden = dense("first", concat(features, 1), 256, {Activation::RELU});
  return logistic_loss(logit_of(dense("second", hidden, 128, {Activation::RELU})), work.labels());
}

/// The 26 fields share one table, as they do in the peers' programs.
Dense deep(Problem& work) {
  const Table fields = work.table("fields", 2'600'000, 16);
  return perceptron_loss(work, {reshape(lookup(fields, work.ids("ids", fields, {26}, 26)), {Dim::batch(), -1})});
}

Dense deep_with_many_tables(Problem& work) {
  std::vector<Dense> features(26 * work.times_tables());
  for (size_t i = 0; i < features.size(); ++i) {
    const Table table = work.table("table_" + std::to_string(i), 100'000, 16);
    features[i] = lookup(table, work.ids("field_" + std::to_string(i), table));
  }
  return perceptron_loss(work, features);
}

constexpr std::array<Recipe, 6> kRecipes{{{"linear", 1024, linear},
                                          {"mf", 4096, matrix_factorization},
                                          {"bags", 1024, bags},
                                          {"deep", 1024, deep},
                                          {"tables", 1024, deep_with_many_tables},
                                          {"tiny", 1, matrix_factorization}}};

}  // namespace

std::span<const Recipe> recipes() { return kRecipes; }

}  // namespace lacuna::bench
