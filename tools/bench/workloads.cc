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

Dense flattened(Dense x) { return reshape(x, {Dim::batch(), -1}); }
Dense rectified(std::string_view name, Dense x, int64_t units) { return dense(name, x, units, {Activation::RELU}); }

Dense factorization_machine(Problem& work) {
  const Table factors = work.table("factors", 2'000'000, 16);
  const Table weights = work.table("weights", 2'000'000, 1);
  const Ids ids = work.ids("ids", factors, {39});
  const Dense rows = lookup(factors, ids);
  const Dense pairs = sum(square(sum(rows, 1)) - sum(square(rows), 1), 1) * 0.5;
  return logistic_loss(sum(flattened(lookup(weights, ids)), 1) + pairs, work.labels());
}

Dense skipgram(Problem& work) {
  const Table words = work.table("words", 200'000, 100);
  const Table contexts = work.table("contexts", 200'000, 100);
  const Dense word = lookup(words, work.ids("word", words));
  const Dense near = dot(word, lookup(contexts, work.ids("near", contexts)));
  const Dense far = dot(expand_dims(word, 1), lookup(contexts, work.ids("far", contexts, {5})));
  return mean(softplus(-near) + sum(softplus(far), 1));
}

/// The other examples' items are the negatives.
Dense two_towers(Problem& work) {
  const Table items = work.table("items", 500'000, 64);
  const Dense history = mean(lookup(items, work.ids("history", items, {20})), 1);
  const Dense query = l2_normalize(dense("second", rectified("first", history, 128), items.row_width()));
  const Ids next = work.ids("next", items);
  const Dense scores = matmul(query, l2_normalize(lookup(items, next)), {.transpose_b = true}) * 10;
  return softmax_cross_entropy(scores, positions(next, 0));
}

/// A Deep Interest Network: the candidate item decides how much each earlier item counts.
Dense deep_interest(Problem& work) {
  const Table items = work.table("items", 500'000, 32);
  const Dense item = lookup(items, work.ids("item", items));
  const Dense history = lookup(items, work.ids("history", items, {50}));
  const Dense candidate = broadcast_to(expand_dims(item, 1), history.shape());
  const Dense pairs = concat({history, candidate, history - candidate, history * candidate}, -1);
  const Dense weights = softmax(squeeze(dense("score", rectified("attend", pairs, 36), 1), -1));
  const Dense interest = sum(expand_dims(weights, -1) * history, 1);
  return logistic_loss(logit_of(rectified("top", concat({interest, item}, 1), 128)), work.labels());
}

/// Self-attention along axis 1 of `x`.
Dense attention(Dense x, int64_t heads, int64_t head_width, const SoftmaxOptions& options = {}) {
  const Dim length = x.shape()[1];
  const auto by_head = [&](std::string_view name) {
    return transpose(reshape(dense(name, x, heads * head_width), {Dim::batch(), length, heads, head_width}),
                     {0, 2, 1, 3});
  };
  const Dense queries = by_head("queries"), keys = by_head("keys"), values = by_head("values");
  const Dense scores = matmul(queries, keys, {.transpose_b = true}) * (1 / std::sqrt(head_width));
  return reshape(transpose(matmul(softmax(scores, options), values), {0, 2, 1, 3}), {Dim::batch(), length, -1});
}

/// One block of causal self-attention, with two heads.
Dense sasrec(Problem& work) {
  constexpr int64_t kLength = 50, kHeads = 2, kHeadWidth = 32, kUnits = kHeads * kHeadWidth;
  const Table items = work.graph.table("items", work.rows(100'000), kUnits, init::normal(0.05));
  const auto rows = [&](const std::string& name) { return lookup(items, work.ids(name, items, {kLength})); };
  Dense x = rows("history");
  std::vector<float> earlier;
  for (int64_t row = 0; row < kLength; ++row) {
    for (int64_t column = 0; column < kLength; ++column) earlier.push_back(column <= row ? 1 : 0);
  }
  const Dense mask = work.graph.constant({kLength, kLength}, earlier);
  x = layer_norm("first_norm", x + attention(x, kHeads, kHeadWidth, {.mask = mask}));
  x = layer_norm("second_norm", x + dense("second", rectified("first", x, kUnits), kUnits));
  const Dense next = dot(x, rows("next"));
  return mean(softplus(-next) + softplus(dot(x, rows("other"))));
}

Dense dlrm(Problem& work) {
  const Table table = work.table("fields", 1'300'000, 32);
  const Dense rows = lookup(table, work.ids("ids", table, {26}));
  const Dense bottom = rectified("bottom_2", rectified("bottom_1", work.numbers(13), 128), table.row_width());
  const Dense fields = concat({expand_dims(bottom, 1), rows}, 1);
  const Dense x = concat({bottom, flattened(matmul(fields, fields, {.transpose_b = true}))}, 1);
  return logistic_loss(logit_of(rectified("top_2", rectified("top_1", x, 256), 128)), work.labels());
}

/// AutoInt: two layers of attention among an example's 26 fields, each with two heads of width 8.
Dense field_attention(Problem& work) {
  const Table table = work.table("fields", 2'600'000, 16);
  Dense x = lookup(table, work.ids("ids", table, {26}, 26));
  for (const std::string_view layer : {"first", "second"}) {
    const NameScope scope(work.graph, layer);
    x = relu(attention(x, 2, 8) + dense("residual", x, 16));
  }
  return logistic_loss(logit_of(flattened(x)), work.labels());
}

constexpr std::array<Recipe, 13> kRecipes{{{"linear", 1024, linear},
                                           {"mf", 4096, matrix_factorization},
                                           {"bags", 1024, bags},
                                           {"deep", 1024, deep},
                                           {"fm", 1024, factorization_machine},
                                           {"skipgram", 4096, skipgram},
                                           {"towers", 1024, two_towers},
                                           {"din", 512, deep_interest},
                                           {"sasrec", 128, sasrec},
                                           {"dlrm", 1024, dlrm},
                                           {"autoint", 1024, field_attention},
                                           {"tables", 1024, deep_with_many_tables},
                                           {"tiny", 1, matrix_factorization}}};

}  // namespace

std::span<const Recipe> recipes() { return kRecipes; }

}  // namespace lacuna::bench
