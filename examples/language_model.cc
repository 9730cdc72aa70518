// A recurrent language model whose one table both embeds words and scores them. Each position adds a dense and a sparse
// term to that table's gradient, so it is trained and drawn once with each way of summing terms.
//
//   language_model [TEXT_FILE]
#include <lacuna/lacuna.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <span>
#include <vector>

#include "corpus.h"

using namespace lacuna;

namespace {

constexpr int64_t kWidth = 48;
constexpr int64_t kLength = 8;

/// The mean loss of predicting each word of a window from those before it.
Dense next_word_loss(Ids window, int64_t vocabulary) {
  Graph graph = window.graph();
  Table words = graph.table("words", vocabulary, kWidth, init::normal(0.1));
  Parameter recurrence = graph.parameter("recurrence", {kWidth, kWidth}, init::glorot_uniform());
  Dense every_word = as_dense(words);

  std::vector<Ids> at;
  {
    const NameScope scope(graph, "split");
    at = unstack(window, 1);
  }
  Dense state;
  std::vector<Dense> losses;
  for (int64_t i = 0; i < kLength; ++i) {
    const NameScope scope(graph, "position_" + std::to_string(i + 1));
    Dense word = lookup(words, at[i]);
    state = tanh(i == 0 ? word : word + matmul(state, recurrence));
    losses.push_back(softmax_cross_entropy(matmul(state, every_word, {.transpose_b = true}), at[i + 1]));
  }
  return add_n(losses) / kLength;
}

std::vector<int64_t> sample_windows(std::span<const int64_t> text, int count, std::mt19937& random) {
  if (std::ssize(text) <= kLength) throw Error("the text is too short");
  std::vector<int64_t> ids;
  for (int i = 0; i < count; ++i) {
    const std::span window = text.subspan(random() % (text.size() - kLength), kLength + 1);
    ids.insert(ids.end(), window.begin(), window.end());
  }
  return ids;
}

void train(const Corpus& corpus, const std::string& name, AggregationMethod method) {
  Graph graph;
  Ids window = graph.ids("window", {kLength + 1});
  Dense loss = next_word_loss(window, std::ssize(corpus.words));
  Runtime runtime(graph, {.seed = 1});
  Step step = runtime.compile({}, optim::Adam({.learning_rate = 0.01, .aggregation_method = method}).minimize(loss));

  const std::span text(corpus.text);
  const size_t held_out = text.size() / 10;
  std::mt19937 random(1);
  const auto start = std::chrono::steady_clock::now();
  while (runtime.step_count() < 500) step({{window, sample_windows(text.subspan(held_out), 32, random)}});
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;

  const Result test = runtime.compile({loss})({{window, sample_windows(text.first(held_out), 1000, random)}});
  std::printf("%-17s %10.3f %8.2f %12.0f\n", name.c_str(), std::exp(test.scalar(loss)), taken.count(),
              static_cast<double>(step.planned_bytes()) / 1024);
  io::save_picture(graph, name + ".svg", {.collapse = {"*"}});
}

}  // namespace

int main(int argc, char** argv) try {
  const Corpus corpus = read_corpus(argc > 1 ? argv[1] : nullptr, 4000);
  std::printf("%-17s %10s %8s %12s\n", "method", "perplexity", "seconds", "planned KiB");
  train(corpus, "add_n", AggregationMethod::ADD_N);
  train(corpus, "tree", AggregationMethod::TREE);
  train(corpus, "experimental_tree", AggregationMethod::EXPERIMENTAL_TREE);
  std::printf("An even guess has a perplexity of %zu. Each graph is drawn in METHOD.svg.\n", corpus.words.size());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
