// Matrix factorization: learns ratings as dot products of user and item vectors, then recommends ten items to a user.
// The ratings are generated, from tastes and traits that the model is not shown. It also runs under mpirun.
#include <lacuna/lacuna.h>

#include <array>
#include <iostream>
#include <random>
#include <vector>

using namespace lacuna;

namespace {

constexpr int64_t kUsers = 200;
constexpr int64_t kItems = 300;

struct Ratings {
  std::vector<int64_t> user, item;
  std::vector<float> rating;
};

class Audience {
 public:
  Audience() {
    for (auto& vector : hidden_) vector = {normal_(random_), normal_(random_), normal_(random_)};
  }

  float liking(int64_t user, int64_t item) const {
    const auto& taste = hidden_[user];
    const auto& traits = hidden_[kUsers + item];
    return taste[0] * traits[0] + taste[1] * traits[1] + taste[2] * traits[2];
  }

  Ratings sample(int count) {
    Ratings ratings;
    for (int i = 0; i < count; ++i) {
      const int64_t user = ratings.user.emplace_back(random_() % kUsers);
      const int64_t item = ratings.item.emplace_back(random_() % kItems);
      ratings.rating.push_back(liking(user, item) + 0.1F * normal_(random_));
    }
    return ratings;
  }

 private:
  std::mt19937 random_{1};
  std::normal_distribution<float> normal_;
  std::array<std::array<float, 3>, kUsers + kItems> hidden_{};
};

}  // namespace

int main() {
  Graph graph;
  Ids user = graph.ids("user"), item = graph.ids("item");
  Dense rating = graph.input("rating");
  Table users = graph.table("users", kUsers, 32, init::normal(0.05));
  Table items = graph.table("items", kItems, 32, init::normal(0.05));
  Dense predicted = dot(lookup(users, user), lookup(items, item));
  Dense loss = mean(square(predicted - rating));

  optim::Adagrad optimizer({.learning_rate = 0.05, .aggregation_method = AggregationMethod::TREE});
  Update update = optimizer.minimize(loss);

  Audience audience;
  distributed::World world;
  Runtime runtime(graph, {.seed = 1});
  runtime.use(distributed::allreduce(world));
  Step step = runtime.compile({loss}, update);
  for (int i = 0; i < 1000; ++i) {
    const Ratings batch = audience.sample(256);
    Result result = step({{user, batch.user}, {item, batch.item}, {rating, batch.rating}});
    if (i % 200 == 0 && world.rank() == 0) std::cout << "step " << i << ": loss " << result.scalar(loss) << '\n';
  }

  if (world.rank() != 0) return 0;
  const Ratings fresh = audience.sample(2000);
  Result test = runtime.compile({predicted})({{user, fresh.user}, {item, fresh.item}});
  std::cout << "rmse " << metrics::rmse(test.tensor(predicted).values, fresh.rating) << " (the noise alone is 0.1)\n";

  // A user's vector against every item's.
  TopK best = top_k(matmul(lookup(users, user), as_dense(items), {.transpose_b = true}), 10);
  const std::vector<int64_t> someone{7};
  Result recommended = runtime.compile({best.indices})({{user, someone}});
  int in_true_top_10 = 0;
  std::cout << "top 10 for user 7:";
  for (const int64_t choice : recommended.tensor(best.indices).values) {
    std::cout << ' ' << choice;
    int better = 0;
    for (int64_t other = 0; other < kItems; ++other)
      better += audience.liking(7, other) > audience.liking(7, choice) ? 1 : 0;
    in_true_top_10 += better < 10 ? 1 : 0;
  }
  std::cout << "\nprecision@10 " << in_true_top_10 / 10.0 << '\n';
}
