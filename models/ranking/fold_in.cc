#include "models/ranking/fold_in.h"

#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/ranking/candidate_sampler.h"

namespace lacuna::models {
namespace {

/// So many items stand for a larger catalog, and so many users for all of them.
constexpr int64_t kItemsDrawn = 4096, kUsersDrawn = 1024;
/// In units of the items' variance, so that the result does not depend on how a model scales its two towers.
constexpr double kPenalty = 3;

/// Adds the rows' mean to `mean`.
void add_mean(std::span<const float> rows, std::span<float> mean) {
  const auto count = static_cast<float>(rows.size()) / static_cast<float>(mean.size());
  for (size_t i = 0; i < rows.size(); ++i) mean[i % mean.size()] += rows[i] / count;
}

}  // namespace

FoldIn::FoldIn(const Towers& towers) : towers_(towers), mean_user_(towers.width), mean_item_(towers.width) {
  const Catalog& catalog = towers.catalog;
  const int64_t width = towers.width, trained = catalog.schema().columns()[USERS].rows;
  std::vector<int64_t> users(std::min(trained, kUsersDrawn));
  std::vector<History> histories;
  for (int64_t i = 0; i < std::ssize(users); ++i) users[i] = i * trained / std::ssize(users);
  for (const int64_t user : users) histories.push_back(catalog.histories[user]);
  add_mean(towers.vectors(USERS, users, histories), mean_user_);

  CandidateSampler sampler(catalog.popularity(), catalog.popularity(), kItemsDrawn);
  const std::vector<int64_t> items = sampler.choose({}, 0);
  std::vector<float> vectors = towers.vectors(ITEMS, items), corrections;
  std::vector<double> weights;
  for (const int64_t item : items) {
    corrections.push_back(sampler.correction(item, 0));
    weights.push_back(static_cast<double>(catalog.popularity()[item]) * std::exp(-corrections.back()));
  }
  const double total = std::reduce(weights.begin(), weights.end());
  for (size_t i = 0; i < vectors.size(); ++i)
    mean_item_[i % width] += static_cast<float>(vectors[i] * weights[i / width] / total);
  for (size_t i = 0; i < vectors.size(); ++i)
    variance_ +=
        std::pow(vectors[i] - mean_item_[i % width], 2) * weights[i / width] / total / static_cast<double>(width);

  Graph graph;
  queries_ = graph.input("queries", {width});
  const Dense matrix = graph.constant({std::ssize(items), width}, std::move(vectors));
  const Dense logits =
      matmul(queries_, matrix, {.transpose_b = true}) - graph.constant({std::ssize(items)}, std::move(corrections));
  means_ = matmul(softmax(logits), matrix);
  step_ = Runtime(graph, {.threads = 1}).compile({means_});
}

std::vector<float> FoldIn::vectors(std::span<const History> histories) const {
  constexpr int kSteps = 15;
  std::vector<float> targets(histories.size() * towers_.width);
  for (size_t i = 0; i < histories.size(); ++i) {
    std::vector<int64_t> items(histories[i].begin(), histories[i].end());
    std::ranges::sort(items);
    items.erase(std::unique(items.begin(), items.end()), items.end());
    add_mean(towers_.vectors(ITEMS, items), std::span(targets).subspan(i * towers_.width, towers_.width));
  }
  return fit(targets, kPenalty * variance_, kSteps);
}

std::vector<float> FoldIn::popular_vector() const {
  constexpr int kSteps = 300;
  constexpr double kSlightPenalty = 0.03;
  return fit(mean_item_, kSlightPenalty * variance_, kSteps);
}

/// Gradient descent, in which each vector has a rate of its own. A step that does not shorten the gradient is taken
/// back. Near the end, rounding would hide whether the loss itself had fallen.
std::vector<float> FoldIn::fit(std::span<const float> targets, double penalty, int steps) const {
  const size_t width = towers_.width, count = targets.size() / width;
  std::vector<float> best(targets.size()), gradients(targets.size());
  for (size_t i = 0; i < best.size(); ++i) best[i] = mean_user_[i % width];
  if (!(penalty > 0)) return best;
  std::vector<float> tried = best, gradient(width);
  std::vector<double> shortest(count, INFINITY), rates(count, 0.5 / penalty);
  for (int step = 0; step <= steps; ++step) {
    const std::vector<float> means = step_.value()({{queries_, tried}}).tensor(means_).values;
    for (size_t row = 0; row < count; ++row) {
      const size_t first = row * width;
      for (size_t i = 0; i < width; ++i)
        gradient[i] =
            means[first + i] - targets[first + i] + static_cast<float>(penalty) * (tried[first + i] - mean_user_[i]);
      const double length = std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0);
      rates[row] = length < shortest[row] ? std::min(1 / penalty, rates[row] * 1.2) : rates[row] * 0.4;
      if (length < shortest[row]) {
        shortest[row] = length;
        std::ranges::copy(gradient, &gradients[first]);
        std::copy_n(&tried[first], width, &best[first]);
      }
      for (size_t i = first; i < first + width; ++i) tried[i] = best[i] - static_cast<float>(rates[row]) * gradients[i];
    }
  }
  return best;
}

}  // namespace lacuna::models
