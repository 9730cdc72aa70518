// Saving a graph as bytes, and reading it back. docs/file-formats.md gives the format and its limits.
#pragma once

#include <lacuna/graph/op.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lacuna {

inline constexpr size_t kMostGraphBytes = size_t{256} << 20;

/// The nodes that `roots` depend on, as written. Throws an Error naming an op that cannot be stored, such as some of
/// those that `gradients` adds.
/// The bytes hold no weights. They hold the numbers of an `init::values` only up to 65,536 for a variable. A larger
/// variable must get its weights from a checkpoint, and using it before then is an Error.
std::string save_graph(const std::vector<Value>& roots);

/// What may change about a table as its graph is loaded.
struct TableForm {
  /// A keyed table ignores this.
  int64_t rows = 0;
  /// Set for a keyed table. Its `trainable` and `precision` are ignored, in favour of `options`.
  std::optional<Table::KeyOptions> keys{};
  VariableOptions options{};
};

struct LoadGraphOptions {
  /// Called for each table, with the form that it was saved in. A table from `init::values` starts as zeros if its
  /// number of rows changes, since the values no longer say which row is which.
  std::function<void(const std::string& name, int64_t row_width, TableForm& form)> revise_table{};
};

struct LoadedGraph {
  Graph graph;
  /// In the order that `save_graph` was given.
  std::vector<Value> roots;
};

/// Checks every node as if a program were adding it, and throws an Error for bytes that are damaged. The graph can be
/// used and extended like any other.
LoadedGraph load_graph(std::string_view bytes, const LoadGraphOptions& options = {});

namespace detail {
void register_op(std::function<std::shared_ptr<Op>()> make);
}

/// Lets this program save and load graphs that have an op of your own. A loaded op is a copy of `example`, with the
/// fields that `Op::settings` lists read from the bytes. Registering a class again does nothing, and registering a
/// second class under one name is an Error.
template <class ConcreteOp>
void register_op(const ConcreteOp& example) {
  static_assert(
      sizeof(ConcreteOp) == sizeof(Op) || !std::is_same_v<decltype(&ConcreteOp::settings), decltype(&Op::settings)>,
      "an op that has fields must list them in settings() to be stored");
  detail::register_op([example] { return std::make_shared<ConcreteOp>(example); });
}

}  // namespace lacuna
