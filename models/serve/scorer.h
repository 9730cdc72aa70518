// Running a model's outputs on rows, and scoring them against the rows' labels.
#pragma once

#include <lacuna/models/model.h>

#include <deque>

#include "io/parse/parsed_block.h"
#include "models/serve/scoring.h"

namespace lacuna::models {

/// Computes a model's first few outputs. Any number of threads may use it at once, each with a Scratch of its own.
///
/// The results for some rows lie in one array: the first output of all the rows, then the second, and so on.
class Scorer {
 public:
  struct Scratch {
    Scratch(const Model& model, const io::Schema& schema) : feeder(model, schema) {}

    Feeder feeder;
    io::Batch batch;
  };

  Scorer(const Model& model, Runtime& runtime, const io::Schema& schema, size_t outputs);
  /// Takes the outputs that predict labels.
  Scorer(const Model& model, Runtime& runtime, const io::Schema& schema);

  /// How many examples to run at once, so that their values stay in the cache.
  int64_t batch_size() const { return batch_size_; }
  size_t size() const { return starts_.size() - 1; }
  const std::vector<Value>& fetches() const { return fetches_; }
  /// One output's part of the results.
  std::span<const float> part(std::span<const float> results, size_t output) const;

  /// Sets the results for the scratch's batch. Several ranks may make this call together.
  void run(Scratch& scratch, std::vector<float>& results) const;
  /// Sets the outputs of an encoded block. Throws NonFiniteError unless they are finite.
  void run(Scratch& scratch, io::ParsedBlock& block) const;
  /// The same with another step that fetches the same outputs. `feeds_of` is given each batch and its size.
  void run(const Step& step, const std::function<std::span<const Feed>(const io::Batch&, int64_t)>& feeds_of,
           io::Batch& batch, io::ParsedBlock& block) const;

 private:
  std::vector<Value> fetches_;
  io::Schema schema_;
  Step step_;
  /// For each output, the sum of the widths before it; and last, that of them all.
  std::vector<int64_t> starts_{0};
  int64_t batch_size_;
  /// False if a step involves other processes.
  bool is_local_;
};

/// Adds up the Scores of all the labels that a model predicts.
class LabelScores {
 public:
  /// It borrows the first two. The first label is its outputs times `scale`.
  LabelScores(const Model& model, const Scorer& scorer, const io::Schema& schema, double scale);

  void add(std::span<const float> results, const io::Batch& batch);
  void add(const io::ParsedBlock& block);
  double total_weight() const { return keepers_[0].total_weight(); }
  /// See `ScoreKeeper::finish`.
  Scores finish(const detail::Ranks* ranks = nullptr);

 private:
  const Model& model_;
  const Scorer& scorer_;
  std::deque<ScoreKeeper> keepers_;
};

}  // namespace lacuna::models
