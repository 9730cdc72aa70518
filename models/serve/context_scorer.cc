#include "models/serve/context_scorer.h"

#include "graph/runtime/compiled_step.h"
#include "graph/runtime/feeds.h"
#include "graph/system/fork.h"

namespace lacuna::models {
namespace {

Model model_with(const std::vector<Model::Input>& inputs) {
  Model model;
  model.inputs = inputs;
  return model;
}

}  // namespace

// The feeds are kept, as a Feeder's are. They are those that are passed, the rows, the ids, and the Feeder's.
ContextScorer::SideFeeder::SideFeeder(const ContextSplit::Part& part, const io::Schema& schema, const Ids& rows,
                                      std::span<const Dense> passed)
    : passed_values(passed.size()), part_(part), feeder_(model_with(part.inputs), schema) {
  for (size_t i = 0; i < passed.size(); ++i) {
    passed_values[i].resize(detail::element_count(passed[i].shape()).value());
    feeds_.emplace_back(passed[i], passed_values[i]);
  }
  feeds_.emplace_back(rows, ids_);
  if (part.ids) feeds_.emplace_back(part.ids, ids_);
}

std::span<const Feed> ContextScorer::SideFeeder::feeds(const io::Batch& batch, int64_t rows) {
  using detail::FeedAccess;
  const size_t width = batch.ids.size() / rows, count = part_.slots.size(), first = passed_values.size();
  ids_.resize(rows * std::max<size_t>(1, count));
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < count; ++i) ids_[row * count + i] = batch.ids[row * width + part_.slots[i]];
  }
  size_t next = first;
  FeedAccess::data(feeds_[next++]).ids = std::span(ids_).first(rows);
  if (part_.ids) FeedAccess::data(feeds_[next++]).ids = ids_;
  for (const Feed& feed : feeder_.features(batch)) {
    if (next == feeds_.size()) feeds_.push_back(feed);
    FeedAccess::data(feeds_[next++]) = FeedAccess::data(feed);
  }
  return feeds_;
}

ContextScorer::Scratch::Scratch(const ContextScorer& owner)
    : candidates(owner.split_.parts[ContextSplit::CANDIDATES], owner.schema_, owner.rows_, owner.split_.passed),
      context(owner.split_.parts[ContextSplit::CONTEXT], owner.schema_, owner.rows_, {}) {}

ContextScorer::ContextScorer(const Model& model, Runtime& runtime, const io::Schema& schema, const Scorer& scorer,
                             const std::vector<char>& in_context)
    : scorer_(scorer),
      schema_(schema),
      in_context_(in_context),
      split_(model, schema, scorer.fetches(), in_context),
      candidates_step_(runtime.compile(split_.parts[ContextSplit::CANDIDATES].fetches)),
      context_step_(runtime.compile(split_.parts[ContextSplit::CONTEXT].fetches)) {}

void ContextScorer::run(io::ParsedBlock& block, io::Batch& batch) const {
  const detail::Pool<Scratch>::Loan scratch = scratches_.borrow(*this);
  if (std::vector<std::vector<float>>& passed = scratch->candidates.passed_values; !passed.empty()) {
    block.gather(schema_, 0, 1, batch);
    detail::compiled_of(context_step_)
        .evaluate(scratch->context.feeds(batch, 1), [&](const detail::Workspace& workspace) {
          for (size_t i = 0; i < passed.size(); ++i)
            std::copy_n(workspace.fetched(i).floats, passed[i].size(), passed[i].begin());
        });
  }
  if (split_.repeats_context) block.repeat_context(schema_);
  scorer_.run(
      candidates_step_, [&](const io::Batch& some, int64_t rows) { return scratch->candidates.feeds(some, rows); },
      batch, block);
}

const ContextScorer* ContextScorers::find(const Scorer& scorer, const std::vector<char>& in_context) {
  for (size_t i = 0; i < made_.size(); ++i) {
    if (i == count_) {
      const detail::NoFork no_fork;
      const std::lock_guard lock(making_);
      if (i == count_) {
        made_[i] = std::make_unique<const ContextScorer>(model_, runtime_, schema_, scorer, in_context);
        ++count_;
      }
    }
    if (made_[i]->serves(scorer, in_context)) return made_[i].get();
  }
  return nullptr;
}

}  // namespace lacuna::models
