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
class Step;

namespace detail {
struct State;
class CompiledStep;
class Distribution;
struct FeedAccess;
CompiledStep& compiled_of(const Step& step);
State& state_of(const Runtime& runtime);
}  // namespace detail

/// The values of a Feed. Any contiguous range of T converts to this. A temporary vector is kept alive; any other range
/// is borrowed, and must outlive the call of the step.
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
/// feeds. Pass `shape` if the sizes leave a length ambiguous.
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
  /// True only on a late rank, which missed this training step and will be sent later weights. On a worker of a coded
  /// run, the fetched Dense values are then NaN and the others are empty. A member of a group gets the true values.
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

/// A compiled computation. It uses its Runtime's weights and keeps them alive. A copy of a Step is the same step.
///
/// Any number of threads may call the steps of one Runtime. Evaluation steps run side by side, and training steps take
/// turns. An evaluation sees the weights as they were before an update or as they are after it, never half of each.
class Step {
 public:
  /// Computes the fetches and then applies the update. A step that throws has changed nothing.
  /// Feeds of the graph that this step does not need are checked and otherwise ignored.
  Result operator()(std::span<const Feed> feeds = {}) const;
  Result operator()(std::initializer_list<Feed> feeds) const { return (*this)(std::span(feeds.begin(), feeds.end())); }

  /// A copy of the graph that runs, after all passes. Pass it to `to_text` or `to_dot`.
  Graph graph() const;
  /// The bytes of memory for intermediate values, as planned for the feeds so far. The result is zero before the first
  /// call. Calls that run side by side each use that much memory.
  int64_t planned_bytes() const;

 private:
  friend class Runtime;
  friend detail::CompiledStep& detail::compiled_of(const Step& step);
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
  /// The number of threads, at most 1,024. Zero means one for each core that the process may use, within its control
  /// group's CPU quota. After `use`, the ranks of a host divide those cores among them. With 1, each call runs wholly
  /// on its caller's thread.
  int threads = 0;
  /// False keeps common subexpressions and constant expressions as they were written.
  bool simplify = true;
  /// False runs each op by itself, on the whole batch at once. Fusing changes results only by rounding.
  bool fuse = true;
  /// True runs one node at a time on the calling thread, and reuses no memory. Tests compare the scheduler with this.
  bool serial = false;
  /// `compile` calls this once for each stage. The first stage is named "written", and is the part of the user's graph
  /// that the step needs. The others are the results of the passes. The function must not use the Runtime.
  std::function<void(std::string_view pass, const Graph& graph)> after_pass{};
  /// True lets `matmul`, `dense` and their gradients round their operands to bfloat16 where that is quicker: in large
  /// products, on a processor with AVX512-BF16 or AMX. The weights and the sums stay float32. It needs `fuse`.
  bool bfloat16_products = false;
};

/// Holds a graph's parameters, tables and optimizer state. A variable gets its memory and initial values when it is
/// first read, saved or used by a running step. If the variable is loaded or written before that, its initializer never
/// runs. The graph may go on growing after its Runtime is made.
class Runtime {
 public:
  explicit Runtime(const Graph& graph, const RuntimeOptions& options = {});
  Runtime(Runtime&&) = default;
  Runtime& operator=(Runtime&&) = default;

  /// Distributes the training steps. Call it once, before compiling any.
  void use(const Strategy& strategy);

  /// Compiles a step in evaluation mode: dropout is off and nothing changes. Dense, Ids and IndexedSlices can be
  /// fetched.
  Step compile(const std::vector<Value>& fetches);
  /// Compiles a step in training mode. Each call adds to `step_count`, even if the Update is empty.
  Step compile(const std::vector<Value>& fetches, const Update& update);

  /// The number of training steps that have finished. It drives schedules and random numbers.
  int64_t step_count() const;

  // These copy values out of and into the weights. The overloads without `rows` copy the whole table.
  // The `rows` of a keyed table are keys. Writing admits a key, as if the last step had seen it. Such a table is read
  // whole in the order of `keys`, and cannot be written whole.
  Tensor<float> read(const Parameter& parameter) const;
  void write(const Parameter& parameter, std::span<const float> values);
  Tensor<float> read_rows(const Table& table) const;
  Tensor<float> read_rows(const Table& table, const std::vector<int64_t>& rows) const;
  void write_rows(const Table& table, std::span<const float> values);
  void write_rows(const Table& table, const std::vector<int64_t>& rows, std::span<const float> values);
  /// The keys that have rows in a keyed table, in ascending order.
  std::vector<int64_t> keys(const Table& table) const;
  /// The number of rows that a table has now. Unlike `keys`, it does not go through them.
  int64_t row_count(const Table& table) const;

 private:
  friend detail::State& detail::state_of(const Runtime& runtime);
  std::shared_ptr<detail::State> state_;
};

}  // namespace lacuna
