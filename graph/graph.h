// A dataflow graph, and the handles that name its values.
#pragma once

#include <lacuna/graph/error.h>
#include <lacuna/graph/init.h>
#include <lacuna/graph/type.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna {

class Graph;
class Op;

namespace detail {
class ContextGuard;
class Nodes;
struct Access;
}  // namespace detail

/// A handle to one node's output, of any kind. A handle is cheap to copy, and keeps its graph alive.
/// A default-constructed handle refers to no node, and using it is an Error.
class Value {
 public:
  Value() = default;
  explicit operator bool() const { return nodes_ != nullptr; }

  Graph graph() const;
  /// The node's name, which is unique in its graph.
  const std::string& name() const;
  const Type& type() const;
  const Shape& shape() const { return type().shape; }

  template <class Handle>
  bool is() const {
    return Handle::accepts(*this);
  }
  /// Converts to a typed handle, as in `value.as<Dense>()`. Throws if the value is of another kind.
  template <class Handle>
  Handle as(SourceLocation where = {}) const {
    if (!is<Handle>()) refuse_cast(Handle::kName, where);
    Handle handle;
    static_cast<Value&>(handle) = *this;
    return handle;
  }

  /// True for two handles to one node. To compare elements, see `equal`.
  bool same_node(const Value& other) const { return nodes_ == other.nodes_ && index_ == other.index_; }

 private:
  friend struct detail::Access;
  static constexpr std::string_view kName = "Value";
  static bool accepts(const Value& /*value*/) { return true; }
  [[noreturn]] void refuse_cast(std::string_view wanted, SourceLocation where) const;

  std::shared_ptr<detail::Nodes> nodes_;
  int32_t index_ = 0;
};

/// A float32 tensor.
class Dense : public Value {
  friend class Value;
  static constexpr std::string_view kName = "Dense";
  static bool accepts(const Value& value) { return value.type().kind == Kind::DENSE; }
};

/// A float32 tensor that the Runtime stores and an optimizer changes.
class Parameter : public Dense {
  friend class Value;
  static constexpr std::string_view kName = "Parameter";
  static bool accepts(const Value& value);
};

/// An int64 tensor: rows of a table, class labels, positions.
class Ids : public Value {
  friend class Value;
  static constexpr std::string_view kName = "Ids";
  static bool accepts(const Value& value) { return value.type().kind == Kind::IDS; }
};

/// A list of ids for each example. The lists may differ in length.
class Bags : public Value {
  friend class Value;
  static constexpr std::string_view kName = "Bags";
  static bool accepts(const Value& value) { return value.type().kind == Kind::BAGS; }
};

/// An embedding table: rows of equal width that the Runtime stores. The cost of a step depends on the rows that the
/// step touches, and not on the size of the table.
class Table : public Value {
 public:
  /// How a table's values are stored. Lookups, sums, gradients and optimizer state are float32 in any case.
  enum class Precision : uint8_t {
    FLOAT32,
    /// Two bytes for a value. An update rounds at random, so that small changes add up, and the seed makes it
    /// repeatable.
    BFLOAT16,
    /// One byte for a value, and four for each row's scale and offset. Only a frozen table can have it.
    INT8
  };
  /// As files and messages spell them, in the order of Precision.
  static constexpr std::array<std::string_view, 3> kPrecisionNames{"float32", "bfloat16", "int8"};

  /// When a keyed table admits a key, and when it forgets one. A key is seen in each training step whose gradient for
  /// the table has it.
  struct KeyOptions {
    /// A key gets its row once this many steps have seen it. Until then it reads zeros.
    int64_t admit_after = 1;
    /// Forgets a key that this many updates of the table in a row have not seen.
    std::optional<int64_t> forget_after{};
    /// The most rows on all ranks together. Past it, the keys that were seen least recently go. A step with more
    /// distinct keys than this is refused.
    std::optional<int64_t> max_rows{};
    /// The same limit, for the keys that wait for admission.
    int64_t max_waiting = 4'000'000;
    /// These two mean the same as in VariableOptions.
    bool trainable = true;
    Precision precision = Precision::FLOAT32;
  };

  /// Throws for a keyed table, whose number of rows only a Runtime knows.
  int64_t rows() const;
  bool is_keyed() const;
  int64_t row_width() const;
  Precision precision() const;

 private:
  friend class Value;
  static constexpr std::string_view kName = "Table";
  static bool accepts(const Value& value) { return value.type().kind == Kind::TABLE; }
};

/// A sparse matrix with a table's shape, held as some rows and their row numbers. All other rows are zero. The gradient
/// of a lookup has this kind.
class IndexedSlices : public Value {
  friend class Value;
  static constexpr std::string_view kName = "IndexedSlices";
  static bool accepts(const Value& value) { return value.type().kind == Kind::INDEXED_SLICES; }
};

/// Changes to parameters and tables, made by an optimizer. `Update{a, b}` combines two updates into one step.
class [[nodiscard]] Update {
 public:
  Update() = default;
  Update(std::initializer_list<Update> parts);

 private:
  friend struct detail::Access;
  std::vector<Value> writes_;
};

struct VariableOptions {
  /// False freezes the parameter or table: no optimizer changes it.
  bool trainable = true;
  /// For a table. Values that are written or loaded are rounded to the nearest that it can hold.
  Table::Precision precision = Table::Precision::FLOAT32;
};

struct BagsOptions {
  bool weighted = false;
};

struct NameScopeOptions {
  /// True shares weights. Asking for a parameter or a table that the graph already has under that name then returns it,
  /// provided that the shape, the initializer and the options are the same. Asking for one name twice during the life
  /// of one NameScope is still an Error.
  bool shared = false;
};

/// While a NameScope exists, the names of new nodes start with "name/". Pictures draw those nodes in one box. Scopes
/// nest.
class [[nodiscard]] NameScope {
 public:
  NameScope(const Graph& graph, std::string_view name, NameScopeOptions options = {});
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope();

 private:
  std::unique_ptr<detail::ContextGuard> guard_;
};

/// Describes a computation. A Graph holds no weights: a Runtime holds them. Nodes can be added, but never removed or
/// changed.
/// A Graph is a handle, so a copy refers to the same graph. Only one thread at a time may use a graph.
class Graph {
 public:
  Graph();

  /// These add a feed that has a value for each example. Its shape is [batch] followed by `example_shape`.
  Dense input(std::string_view name, const Shape& example_shape = {}, SourceLocation where = {});
  Ids ids(std::string_view name, const Shape& example_shape = {}, SourceLocation where = {});
  Bags bags(std::string_view name, BagsOptions options = {}, SourceLocation where = {});

  /// These add a feed that has a value for each id of `bags`, such as its time. Its shape is the bags' ragged axis
  /// followed by `id_shape`. See ops/ragged.h.
  Dense input_along(std::string_view name, const Bags& bags, const Shape& id_shape = {}, SourceLocation where = {});
  Ids ids_along(std::string_view name, const Bags& bags, const Shape& id_shape = {}, SourceLocation where = {});

  /// These add a feed that is common to all examples, such as sampled negatives. Its shape is exactly `shape`.
  Dense shared_input(std::string_view name, const Shape& shape = {}, SourceLocation where = {});
  Ids shared_ids(std::string_view name, const Shape& shape = {}, SourceLocation where = {});
  /// `count` bags that are common to all examples, such as the neighbours of each node in a network.
  Bags shared_bags(std::string_view name, const Dim& count, BagsOptions options = {}, SourceLocation where = {});

  Parameter parameter(std::string_view name, const Shape& shape, const Initializer& initializer,
                      VariableOptions options = {}, SourceLocation where = {});
  Table table(std::string_view name, int64_t rows, int64_t row_width, const Initializer& initializer,
              VariableOptions options = {}, SourceLocation where = {});
  /// A table whose ids are any int64, with a row for each key that training has admitted. A key that has no row reads
  /// zeros. A new row's values depend only on the seed, the table's name and the key.
  Table keyed_table(std::string_view name, int64_t row_width, const Initializer& initializer,
                    const Table::KeyOptions& options = {}, SourceLocation where = {});

  Dense constant(double scalar, SourceLocation where = {});
  Dense constant(const Shape& shape, std::vector<float> row_major, SourceLocation where = {});

  /// Adds a node, or throws if the op refuses its inputs' types. See also `make_node`.
  Value add(std::shared_ptr<const Op> op, const std::vector<Value>& inputs, SourceLocation where = {});

  /// The parameters and tables, frozen ones too, in the order they were made. Optimizer state is not among them.
  std::vector<Value> variables() const;
  /// Those of `variables` that are not frozen.
  std::vector<Value> trainable_variables() const;
  /// The number of nodes.
  size_t size() const;

 private:
  friend struct detail::Access;
  explicit Graph(std::shared_ptr<detail::Nodes> nodes) : nodes_(std::move(nodes)) {}

  std::shared_ptr<detail::Nodes> nodes_;
};

}  // namespace lacuna
