// The nodes that have no kernel, because their values are given: feeds, variables and constants.
#pragma once

#include <lacuna/graph/init.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/builtin.h"
#include "graph/node.h"
#include "graph/random.h"

namespace lacuna::detail {

struct InitialValues {
  using Fill = void(const RandomStream& random, std::span<const int64_t> shape, int64_t first, std::span<float> values);

  std::string description{};
  /// Fills `values` with the variable's elements, starting at element number `first`.
  std::function<Fill> fill{};
  /// The number of elements that the variable must have, if the initializer requires one.
  std::optional<int64_t> size{};

  /// The function in `init` that made this, and what it was given.
  enum class Rule { CONSTANT, NORMAL, UNIFORM, GLOROT_UNIFORM, VALUES, OTHER };
  Rule rule = Rule::OTHER;
  std::array<double, 2> arguments{};
  std::shared_ptr<const std::vector<float>> values{};
};

std::shared_ptr<const InitialValues> constant_values(double value);

class Source : public Builtin {
 public:
  explicit Source(Type type) : type_(std::move(type)) {}
  Type infer(Inference& /*in*/) const override { return type_; }
  void run(Kernel& /*kernel*/) const override {}
  void gradient(Backward& /*back*/) const override {}
  bool equals(const Op& /*other*/) const override { return false; }

 protected:
  Kind kind() const { return type_.kind; }

  Type type_;
};

struct Placeholder final : Source {
  using Source::Source;
  std::string_view name() const override { return "feed"; }
};

enum class Role { TRAINABLE, FROZEN, OPTIMIZER_STATE };

/// A parameter, a table or a counter. A counter has the kind Ids and starts at zero.
struct Variable final : Source {
  Variable(Type type, std::vector<int64_t> lengths, std::shared_ptr<const InitialValues> first_values, Role use,
           const Variable* of_variable = nullptr)
      : Source(std::move(type)),
        shape(std::move(lengths)),
        initial(std::move(first_values)),
        role(use),
        state_of(of_variable),
        keys(of_variable != nullptr && kind() == Kind::TABLE ? of_variable->keys : std::nullopt) {}
  std::string_view name() const override { return "variable"; }
  std::string attributes() const override;

  /// True if the two have the same kind, shape, initializer and options.
  bool is_like(const Variable& other) const;

  enum class Rows { UNDECIDED, ADJACENT, BESIDE_STATE };
  /// Asks that a table's rows may lie in this way, in every Store. The first request decides for good. Returns whether
  /// the decision is `wanted`.
  bool request(Rows wanted) const;

  /// The shape in storage. For a table it is [rows, row width], where a keyed table counts as having no rows.
  std::vector<int64_t> shape;
  std::shared_ptr<const InitialValues> initial;
  Role role;
  /// For optimizer state, the variable that it belongs to.
  const Variable* state_of;
  /// Set for a keyed table, and for its optimizer state.
  std::optional<Table::KeyOptions> keys;
  /// True for a table's optimizer state if a step updates only the rows that it looked up.
  bool is_updated_by_row = false;
  Table::Precision precision = Table::Precision::FLOAT32;

 private:
  mutable std::atomic<Rows> rows_ = Rows::UNDECIDED;
};

inline constexpr int64_t kMostStepsToWait = int64_t{1} << 31;

inline bool is_keyed(const Node& node) {
  const auto* variable = node.op_as<Variable>();
  return variable != nullptr && variable->keys;
}

/// A Dense constant uses `floats`, and an Ids constant uses `ids`.
struct Constant final : Source {
  Constant(Type type, std::vector<float> dense_values, std::vector<int64_t> id_values = {})
      : Source(std::move(type)), floats(std::move(dense_values)), ids(std::move(id_values)) {}
  std::string_view name() const override { return "constant"; }
  std::string attributes() const override;
  OpSettings settings() override { return {{"shape", &type_.shape}, {"floats", &floats}, {"ids", &ids}}; }
  void restore(Inference& in) override;
  // NOLINTNEXTLINE(bugprone-parent-virtual-call): unlike other sources, equal constants can be merged.
  bool equals(const Op& other) const override { return Builtin::equals(other); }

  std::vector<float> floats;
  std::vector<int64_t> ids;
};

/// The op of a Parameter or a Table; null for any other value.
inline const Variable* as_variable(const Value& value) { return Access::node(value).op_as<Variable>(); }

}  // namespace lacuna::detail
