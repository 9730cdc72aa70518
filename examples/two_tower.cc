// A two-tower retriever: one tower encodes the items that a user has seen, the other the item that comes next. Each
// example's negatives are the other items of its batch. The sessions are generated: each stays within one topic.
#include <lacuna/lacuna.h>

#include <algorithm>
#include <iostream>
#include <random>
#include <vector>

using namespace lacuna;

namespace {

constexpr int64_t kTopics = 100;
constexpr int64_t kItemsInTopic = 10;
constexpr int64_t kItems = kTopics * kItemsInTopic;

struct Sessions {
  std::vector<int64_t> seen, offsets{0}, next;
};

Sessions sample_sessions(int count, std::mt19937& random) {
  Sessions sessions;
  for (int i = 0; i < count; ++i) {
    const auto topic = static_cast<int64_t>(random() % kTopics);
    std::vector<int64_t> of_topic;
    for (int64_t item = topic; item < kItems; item += kTopics) of_topic.push_back(item);
    std::ranges::shuffle(of_topic, random);
    sessions.next.push_back(of_topic.front());
    sessions.seen.insert(sessions.seen.end(), of_topic.end() - static_cast<int>(1 + random() % 5), of_topic.end());
    sessions.offsets.push_back(std::ssize(sessions.seen));
  }
  return sessions;
}

}  // namespace

int main() {
  Graph graph;
  Bags seen = graph.bags("seen");
  Ids next = graph.ids("next");
  Table items = graph.table("items", kItems, 32, init::normal(0.05));

  Dense history = bag_lookup(items, seen, {.combiner = Combiner::MEAN});
  Dense hidden = dense("hidden", history, 64, {.activation = Activation::RELU});
  Dense query = l2_normalize(dense("query", dropout(hidden, 0.1), 32));

  // [batch, batch] scores, in which row i's right answer is column i.
  Dense scores = matmul(query, l2_normalize(lookup(items, next)), {.transpose_b = true});
  Dense loss = softmax_cross_entropy(scores / 0.1, positions(next, 0));
  Update update = optim::LazyAdam({.learning_rate = optim::cosine_decay(0.01, 0, 300)}).minimize(loss);

  std::mt19937 random(1);
  Runtime runtime(graph, {.seed = 1});
  Step step = runtime.compile({loss}, update);
  for (int i = 0; i < 300; ++i) {
    const Sessions batch = sample_sessions(128, random);
    Result result = step({{seen, {batch.seen, batch.offsets}}, {next, batch.next}});
    if (i % 50 == 0) std::cout << "step " << i << ": loss " << result.scalar(loss) << '\n';
  }

  // Retrieval ranks the whole catalogue, without the items that each user has seen.
  constexpr int64_t kRetrieved = 10;
  Ids retrieved = nn::top_k(query, l2_normalize(as_dense(items)), kRetrieved, {.exclude = seen}).indices;
  const Sessions test = sample_sessions(500, random);
  Result result = runtime.compile({retrieved})({{seen, {test.seen, test.offsets}}});

  const std::span ranked(result.tensor(retrieved).values);
  double recall = 0;
  for (size_t i = 0; i < test.next.size(); ++i) {
    recall += metrics::recall_at_k(ranked.subspan(i * kRetrieved, kRetrieved), {&test.next[i], 1}, kRetrieved);
  }
  std::cout << "recall@10 " << recall / static_cast<double>(test.next.size()) << " (chance is 0.01)\n";
}
