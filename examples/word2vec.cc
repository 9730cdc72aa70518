// Word vectors by skip-gram with negative sampling, and the nearest neighbours of some words.
//
//   word2vec [TEXT_FILE [WORD...]]
#include <lacuna/lacuna.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>
#include <vector>

#include "corpus.h"

using namespace lacuna;

namespace {

constexpr int64_t kWidth = 64;
constexpr int64_t kWindow = 5;
constexpr int64_t kNegatives = 5;
constexpr int64_t kNeighbours = 5;

/// Leaves out the rare words, and most uses of the commonest, which say little about their neighbours.
std::vector<int64_t> thinned(const Corpus& corpus, std::mt19937& random) {
  const double threshold =
      static_cast<double>(corpus.text.size()) / std::min(3000.0, static_cast<double>(corpus.words.size()));
  std::uniform_real_distribution<double> uniform;
  std::vector<int64_t> kept;
  for (const int64_t id : corpus.text) {
    if (id != 0 && uniform(random) < std::sqrt(threshold / static_cast<double>(corpus.counts[id]))) kept.push_back(id);
  }
  return kept;
}

}  // namespace

int main(int argc, char** argv) try {
  const Corpus corpus = read_corpus(argc > 1 ? argv[1] : nullptr, 100'000);
  const int64_t vocabulary = std::ssize(corpus.words);
  std::vector<int64_t> asked;
  for (int i = 2; i < argc; ++i) {
    asked.push_back(std::ranges::find(corpus.words, argv[i]) - corpus.words.begin());
    if (asked.back() == vocabulary)
      throw Error(std::string(argv[i]) + " is not among the text's common words, which are in lower case");
  }
  for (int64_t i = 1; argc <= 2 && i < 10; ++i) asked.push_back(std::min<int64_t>(vocabulary, 1000) * i / 10);

  Graph graph;
  Ids word = graph.ids("word"), context = graph.ids("context");
  Table vectors = graph.table("vectors", vocabulary, kWidth, init::normal(0.02));
  Table contexts = graph.table("contexts", vocabulary, kWidth, init::zeros());
  Ids negatives = NegativeSampler(corpus.counts).sample(graph, {Dim::batch(), kNegatives});

  Dense vector = lookup(vectors, word);
  Dense true_score = dot(vector, lookup(contexts, context));
  Dense false_scores = dot(expand_dims(vector, 1), lookup(contexts, negatives));
  Dense loss = mean(softplus(-true_score) + sum(softplus(false_scores), 1));

  Runtime runtime(graph, {.seed = 1});
  Step step =
      runtime.compile({}, optim::RowWiseAdagrad({.learning_rate = 0.1, .initial_accumulator = 1e-9}).minimize(loss));
  std::mt19937 random(1);
  for (int pass = 0; pass < 25; ++pass) {
    const std::vector<int64_t> text = thinned(corpus, random);
    for (io::Epoch epoch(std::ssize(text), {.batch_size = 1024, .epoch = pass}); epoch.next();) {
      std::vector<int64_t> words, neighbours;
      for (const int64_t at : epoch.rows()) {
        // The nearer a neighbour, the likelier.
        const auto distance = static_cast<int64_t>(1 + std::min(random() % kWindow, random() % kWindow));
        const int64_t other = random() % 2 == 0 ? at - distance : at + distance;
        if (other < 0 || other >= std::ssize(text)) continue;
        words.push_back(text[at]);
        neighbours.push_back(text[other]);
      }
      step({{word, words}, {context, neighbours}});
    }
  }

  // By cosine. A word's nearest is itself.
  Dense similarity = matmul(l2_normalize(vector), l2_normalize(as_dense(vectors)), {.transpose_b = true});
  Ids nearest = top_k(similarity, 1 + kNeighbours).indices;
  const Tensor<int64_t> found = runtime.compile({nearest})({{word, asked}}).tensor(nearest);
  for (size_t i = 0; i < found.values.size(); ++i) {
    const size_t place = i % (1 + kNeighbours);
    std::cout << corpus.words[found.values[i]] << (place == 0 ? ": " : place == kNeighbours ? "\n" : " ");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
