// A small made-up log of a shop, with a column of each kind, and models of it.
#pragma once

#include <random>
#include <span>
#include <string>
#include <vector>

#include "tests/io/scratch.h"

namespace lacuna::test {

struct Visit {
  models::Row row() const { return {{"user", user}, {"color", color}, {"price", price}, {"tags", tags}}; }

  std::string user;
  std::string color;
  std::string price;
  std::string tags;
  int bought = 0;
  int weight = 1;
};

/// Some colors, prices and tags are missing.
inline std::vector<Visit> shop_visits(size_t count, unsigned seed) {
  const std::vector<std::string> colors{"red", "green", "a rather long name", ""};
  const std::vector<std::string> tags{"new", "sale|new", "gift|sale|eco", ""};
  std::mt19937 random(seed);
  std::vector<Visit> visits(count);
  for (Visit& visit : visits) {
    const size_t user = random() % 12;
    const size_t color = random() % colors.size();
    const size_t price = random() % 10;
    visit = {std::to_string(user), colors[color], price == 0 ? "" : std::to_string(price) + ".5",
             tags[random() % tags.size()]};
    visit.bought = random() % 16 < price + (user % 2 == color % 2 ? 5 : 0) ? 1 : 0;
    visit.weight = static_cast<int>(random() % 4);
  }
  return visits;
}

inline constexpr const char* kShopHeader = "bought,weight,user,color,price,tags\n";

inline std::string lines_of(const std::vector<Visit>& visits) {
  std::string text;
  for (const Visit& visit : visits) {
    text += std::to_string(visit.bought) + ',' + std::to_string(visit.weight) + ',' + visit.user + ',' + visit.color +
            ',' + visit.price + ',' + visit.tags + '\n';
  }
  return text;
}

inline std::vector<models::Row> rows_of(const std::vector<Visit>& visits) {
  std::vector<models::Row> rows;
  for (const Visit& visit : visits) rows.push_back(visit.row());
  return rows;
}

/// Writes shop.csv, and returns options that train the file "model" on it.
inline models::TrainOptions shop_training(models::ModelType type = models::ModelType::FM) {
  write_file("shop.csv", kShopHeader + lines_of(shop_visits(200, 1)));
  return {.data = {"shop.csv"},
          .schema = {.label = "bought",
                     .columns = {"user", "color", "price", "tags"},
                     .categorical = {"user"},
                     .multi = {"tags"}},
          .model = type,
          .learning_rate = 0.2,
          .epochs = 3,
          .batch_size = 20,
          .threads = 1,
          .out = "model"};
}

/// Every type of model: plain, with crosses, and with crosses and hashing.
inline std::vector<models::TrainOptions> shop_trainings() {
  std::vector<models::TrainOptions> all;
  for (const auto type : {models::ModelType::LINEAR, models::ModelType::FM, models::ModelType::DEEPFM}) {
    models::TrainOptions options = shop_training(type);
    all.push_back(options);
    options.schema.cross = true;
    all.push_back(options);
    options.schema.hash_rows = 61;
    all.push_back(options);
  }
  return all;
}

/// Some like the training rows, and some with values that training never saw.
inline std::vector<Visit> new_visits() {
  std::vector<Visit> visits = shop_visits(30, 2);
  visits.push_back({"99", "red", "-1e9", "rare|sale"});
  visits.push_back({"3", "mauve", "1e9", "rare"});
  visits.push_back({"99", "mauve", "NA", "new|new"});
  return visits;
}

inline models::Predictor trained(const models::TrainOptions& options) {
  models::train(options);
  return models::Predictor::load(options.out);
}

inline std::vector<double> predictions_for_files(const models::Predictor& predictor,
                                                 const std::vector<std::string>& paths, int threads = 1) {
  std::vector<double> all;
  predictor.predict_files(paths, [&](std::span<const double> some) { all.insert(all.end(), some.begin(), some.end()); },
                          {.threads = threads});
  return all;
}

}  // namespace lacuna::test
