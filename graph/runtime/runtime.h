// Running a graph: a Runtime holds the weights and compiles Steps, which take Feeds and return Results.
#pragma once

#include <lacuna/graph/graph.h>
#include <lacuna/graph/tensor.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace lacuna {

class Runtime;

namespace detail {
class State;
class CompiledStep;
class Distribution;
struct FeedAccess;
State& state_of(const Runtime& runtime);
}  // namespace detail

/// Any contiguous range of T, made by conversion. A temporary vector is kept; anything else is borrowed, and must
/// outlive the step.
template <class T>
class FeedValues {
 public:
  template <std::convertible_to<std::span<const T>> Range>
  FeedValues(const Range& range) : values_(range) {}
  FeedValues(std::vector<T>&& temporary)
      : kept_(std::make_shared<const std::vector<T>>(std::move(temporary))), values_(*kept_) {}

 private:
  friend class Feed;
  std::shared_ptr<const std::vector<T>> kept_;
  std::span<const T> values_;
};

/// Data for one feed of one step, in row-major order. The lengths of symbolic axes are worked out from the sizes of the
/// feeds; where that is ambiguous, give the shape.
class Feed {
 public:
  Feed(Dense feed, const FeedValues<float>& values);
  Feed(Dense feed, const FeedValues<float>& values, std::vector<int64_t> shape);
  Feed(Ids feed, const FeedValues<int64_t>& ids);
  Feed(Ids feed, const FeedValues<int64_t>& ids, std::vector<int64_t> shape);
  Feed(Bags feed, BagsView bags);

 private:
  friend struct detail::FeedAccess;
  Value feed_;
  BagsView data_;
  std::shared_ptr<const void> kept_;
  std::optional<std::vector<int64_t>> shape_;
};

/// Owns the values that a step fetched. All were computed from the weights as they were before the step's update.
class Result {
 public:
  /// True only on a late worker of a coded run, which missed this step and will be sent later weights. Dense values are
  /// then NaN, and others are empty.
  bool skipped() const { return skipped_; }

  /// The value of a fetch with exactly one element.
  float scalar(const Dense& fetch) const;

  // On a temporary Result these return a copy, so that nothing dangles.
  const Tensor<float>& tensor(const Dense& fetch) const&;
  const Tensor<int64_t>& tensor(const Ids& fetch) const&;
  const SlicesTensor& tensor(const IndexedSlices& fetch) const&;
  template <class Handle>
  auto tensor(const Handle& fetch) && {
    return std::as_const(*this).tensor(fetch);
  }

 private:
  friend class detail::CompiledStep;
  using Data = std::variant<Tensor<float>, Tensor<int64_t>, SlicesTensor>;
  const Data& find(const Value& fetch) const;

  std::vector<std::pair<Value, Data>> values_;
  bool skipped_ = false;
};

/// A compiled computation. It shares its Runtime's weights and keeps them alive; its copies are the same step.
/// Calls from several threads on one Runtime take turns.
class Step {
 public:
  /// Computes the fetches and then applies the update. A step that throws has changed nothing.
  /// Feeds of the graph that this step does not need are checked and otherwise ignored.
  Result operator()(std::span<const Feed> feeds = {}) const;
  Result operator()(std::initializer_list<Feed> feeds) const { return (*this)(std::span(feeds.begin(), feeds.end())); }

  /// A copy of the graph that runs, after all passes: for `to_text` and `to_dot`.
  Graph graph() const;
  /// The memory for intermediate values, as planned for the feeds so far. Zero before the first call.
  int64_t planned_bytes() const;

 private:
  friend class Runtime;
  explicit Step(std::shared_ptr<detail::CompiledStep> compiled) : compiled_(std::move(compiled)) {}

  std::shared_ptr<detail::CompiledStep> compiled_;
};

/// How several processes train together. Made by the functions in `distributed`.
class Strategy {
 public:
  explicit Strategy(std::shared_ptr<const detail::Distribution> distribution)
      : distribution_(std::move(distribution)) {}

 private:
  friend class Runtime;
  std::shared_ptr<const detail::Distribution> distribution_;
};

struct RuntimeOptions {
  /// Decides every random number. The same seed gives the same bytes on any number of threads.
  uint64_t seed = 0;
  /// At most 1,024. Zero means one for each core that the process may use, within its control group's CPU quota. After
  /// `use`, those are divided among the ranks that share them.
  int threads = 0;
  /// False keeps common subexpressions and constant expressions as they were written.
  bool simplify = true;
  /// False runs each op by itself. Fusing changes results only by rounding.
  bool fuse = true;
  /// True runs one node at a time on the calling thread, each value in memory of its own: the scheduler's reference.
  bool serial = false;
  /// Called by `compile` with the graph as it was "written", less what the step does not need, and then with each
  /// pass's name and result. It must not use the Runtime.
  std::function<void(std::string_view pass, const Graph& graph)> after_pass{};
};

/// Holds a graph's parameters, tables and optimizer state, each initialised when first used. The graph may go on
/// growing after its Runtime is made.
class Runtime {
 public:
  explicit Runtime(const Graph& graph, const RuntimeOptions& options = {});
  Runtime(Runtime&&) = default;
  Runtime& operator=(Runtime&&) = default;

  /// Distributes the training steps. Call it once, before compiling any.
  void use(const Strategy& strategy);

  /// A step in evaluation mode: dropout is off and nothing changes. Dense, Ids and IndexedSlices can be fetched.
  Step compile(const std::vector<Value>& fetches);
  /// A step in training mode. It counts as a step even if the Update is empty.
  Step compile(const std::vector<Value>& fetches, const Update& update);

  /// The number of training steps that have finished. It drives schedules and random numbers.
  int64_t step_count() const;

  // Copies out of and into the weights. Without `rows`, the whole table.
  Tensor<float> read(const Parameter& parameter) const;
  void write(const Parameter& parameter, std::span<const float> values);
  Tensor<float> read_rows(const Table& table) const;
  Tensor<float> read_rows(const Table& table, const std::vector<int64_t>& rows) const;
  void write_rows(const Table& table, std::span<const float> values);
  void write_rows(const Table& table, const std::vector<int64_t>& rows, std::span<const float> values);

 private:
  friend detail::State& detail::state_of(const Runtime& runtime);
  std::shared_ptr<detail::State> state_;
};

}  // namespace lacuna
