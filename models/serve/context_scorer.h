// Scoring the candidates of a request, with the context's part of the model computed once.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "graph/system/per_thread.h"
#include "models/serve/context_split.h"
#include "models/serve/scorer.h"

namespace lacuna::models {

/// Does what a Scorer does, for requests with one set of columns in their context.
class ContextScorer {
 public:
  ContextScorer(const Model& model, Runtime& runtime, const io::Schema& schema, const Scorer& scorer,
                const std::vector<char>& in_context);

  bool serves(const Scorer& scorer, const std::vector<char>& in_context) const {
    return &scorer == &scorer_ && in_context == in_context_;
  }
  /// Sets the outputs of an encoded block. `batch` is working memory.
  void run(io::ParsedBlock& block, io::Batch& batch) const;

 private:
  /// Makes one side's feeds for one thread.
  class SideFeeder {
   public:
    SideFeeder(const ContextSplit::Part& part, const io::Schema& schema, const Ids& rows,
               std::span<const Dense> passed);
    std::span<const Feed> feeds(const io::Batch& batch, int64_t rows);

    std::vector<std::vector<float>> passed_values;

   private:
    const ContextSplit::Part& part_;
    Feeder feeder_;
    std::vector<int64_t> ids_;
    std::vector<Feed> feeds_;
  };
  struct Scratch {
    explicit Scratch(const ContextScorer& owner);

    SideFeeder candidates;
    SideFeeder context;
  };

  const Scorer& scorer_;
  io::Schema schema_;
  std::vector<char> in_context_;
  ContextSplit split_;
  /// This feed tells a step its batch size, even if it reads no column.
  Ids rows_ = split_.graph.ids("rows");
  Step candidates_step_;
  Step context_step_;
  mutable detail::Pool<Scratch> scratches_;
};

/// Makes ContextScorers when they are first needed. Finding one again takes no lock.
class ContextScorers {
 public:
  /// It borrows all three.
  ContextScorers(const Model& model, Runtime& runtime, const io::Schema& schema)
      : model_(model), runtime_(runtime), schema_(schema) {}

  /// Null if there is no room for another.
  const ContextScorer* find(const Scorer& scorer, const std::vector<char>& in_context);

 private:
  const Model& model_;
  Runtime& runtime_;
  const io::Schema& schema_;
  std::array<std::unique_ptr<const ContextScorer>, 16> made_;
  std::atomic<size_t> count_ = 0;
  std::mutex making_;
};

}  // namespace lacuna::models
