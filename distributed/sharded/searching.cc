#include "distributed/sharded/searching.h"

#include <algorithm>
#include <array>
#include <vector>

#include "ops/embedding/top_rows.h"

namespace lacuna::detail {

struct Searching::State {
  ShardedRows rows;
  int64_t k;
  int64_t own_queries = 0;

  // The queries of all the ranks, and where each rank's start. The excluded rows are this owner's, by slot or by key.
  std::vector<float> queries{};
  std::vector<int64_t> starts{};
  std::vector<int64_t> offsets{};
  std::vector<int64_t> excluded{};
  /// This owner's answers to those.
  ScoredRows found{};
};

namespace {

class Queries final : public Parcel {
 public:
  explicit Queries(std::shared_ptr<Searching::State> state) : state_(std::move(state)) {}
  std::string_view contents() const override { return "queries"; }

  void send(const Kernel& kernel, std::span<const Slot* const> inputs, std::span<Message* const> to) override {
    const Slot& queries = *inputs[0];
    state_->own_queries = queries.shape[0];
    std::vector<std::vector<int64_t>> slots(to.size()), ends(to.size());
    if (inputs.size() > 1) state_->rows.check(kernel, *inputs[1], -1);
    for (int64_t query = 0, i = 0; query < queries.shape[0]; ++query) {
      for (; inputs.size() > 1 && i < inputs[1]->offsets[query + 1]; ++i) {
        if (inputs[1]->ints[i] == -1) continue;
        const Shard::Place place = state_->rows.shard.place_of(inputs[1]->ints[i]);
        slots[place.owner].push_back(place.slot);
      }
      for (size_t owner = 0; owner < to.size(); ++owner) ends[owner].push_back(std::ssize(slots[owner]));
    }
    for (size_t owner = 0; owner < to.size(); ++owner) {
      to[owner]->put_list<int64_t>(ends[owner]);
      to[owner]->put_list<int64_t>(slots[owner]);
      to[owner]->put_all<float>(std::span(queries.floats, queries.size));
    }
  }

  void receive(std::span<Reader> from) override {
    Searching::State& state = *state_;
    state.queries.clear();
    state.excluded.clear();
    state.starts = state.offsets = {0};
    for (Reader& message : from) {
      const std::span ends = message.take_list<int64_t>(), slots = message.take_list<int64_t>();
      message.require(ends.empty()
                          ? slots.empty()
                          : ends.front() >= 0 && ends.back() == std::ssize(slots) && std::ranges::is_sorted(ends),
                      "its excluded rows do not fit its queries");
      for (const int64_t end : ends) state.offsets.push_back(std::ssize(state.excluded) + end);
      std::ranges::copy(slots, std::back_inserter(state.excluded));
      std::ranges::copy(message.take<float>(std::ssize(ends) * state.rows.width()), std::back_inserter(state.queries));
      state.starts.push_back(state.starts.back() + std::ssize(ends));
    }
  }

  void show(const Kernel& /*kernel*/, std::span<const int64_t> /*most*/, Slot& /*out*/) override {}

 private:
  std::shared_ptr<Searching::State> state_;
};

struct SearchShard final : Builtin {
  explicit SearchShard(std::shared_ptr<Searching::State> shared) : state(std::move(shared)) {}
  std::string_view name() const override { return "top_rows_of_shard"; }
  Type infer(Inference& /*in*/) const override { return Type::dense({0}); }
  bool is_random() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }
  std::optional<SlotReader> on_slots() const override { return SlotReader(); }

  void run(Kernel& kernel) const override {
    ScoredRows& found = state->found = ScoredRows(state->starts.back() * state->k);
    top_rows_of({.queries = state->queries,
                 .offsets = state->offsets,
                 .excluded = state->excluded,
                 .k = state->k,
                 .rows = found.rows,
                 .scores = found.scores},
                frame_of(kernel).input(0), kernel);
  }

  std::shared_ptr<Searching::State> state;
};

class BestOfOwners final : public Parcel {
 public:
  explicit BestOfOwners(std::shared_ptr<Searching::State> state) : state_(std::move(state)) {}
  std::string_view contents() const override { return "best rows"; }

  void send(const Kernel& /*kernel*/, std::span<const Slot* const> /*inputs*/, std::span<Message* const> to) override {
    for (size_t rank = 0; rank < to.size(); ++rank) {
      const int64_t first = state_->starts[rank] * state_->k, count = state_->starts[rank + 1] * state_->k - first;
      to[rank]->put_all<int64_t>(std::span(state_->found.rows).subspan(first, count));
      to[rank]->put_all<float>(std::span(state_->found.scores).subspan(first, count));
    }
  }

  void receive(std::span<Reader> from) override {
    ScoredRows all;
    const int64_t count = state_->own_queries * state_->k;
    for (Reader& message : from) {
      std::ranges::copy(message.take<int64_t>(count), std::back_inserter(all.rows));
      std::ranges::copy(message.take<float>(count), std::back_inserter(all.scores));
    }
    best_ = merge_top_rows(all, state_->own_queries, state_->k);
  }

  void show(const Kernel& /*kernel*/, std::span<const int64_t> /*most*/, Slot& out) override {
    out.ints = best_.rows.data();
  }

 private:
  std::shared_ptr<Searching::State> state_;
  ScoredRows best_;
};

}  // namespace

Searching::Searching(ShardedRows rows, int64_t k) : state_(std::make_shared<State>(State{std::move(rows), k})) {}

std::shared_ptr<Parcel> Searching::queries() const { return std::make_shared<Queries>(state_); }
std::shared_ptr<const Op> Searching::search() const { return std::make_shared<SearchShard>(state_); }
std::shared_ptr<Parcel> Searching::best_rows() const { return std::make_shared<BestOfOwners>(state_); }

}  // namespace lacuna::detail
