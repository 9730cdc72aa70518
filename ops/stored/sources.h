// Feeds and variables in a stored graph. They are added again through Graph's own functions, which check them.
#pragma once

#include <lacuna/ops/stored_graph.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "graph/sources.h"

namespace lacuna::detail {

struct StoredFeed {
  static constexpr std::string_view kOp = "feed";
  static StoredFeed of(const Node& node) { return {node.type}; }
  OpSettings settings();
  Value add_to(Graph graph, const std::string& name) const;

  Type type{};
};

/// A parameter or a table.
struct StoredVariable {
  static constexpr std::string_view kOp = "variable";
  static StoredVariable of(const Node& node);
  /// The settings that every variable has.
  OpSettings settings();
  /// The settings that depend on those: the initializer's arguments, and a keyed table's options.
  OpSettings further_settings();
  Value add_to(Graph graph, const std::string& name, const LoadGraphOptions& options) const;

  enum class Form { PARAMETER, TABLE, KEYED_TABLE };
  Form form = Form::PARAMETER;
  /// For a table, the rows and the row width. A keyed table has 0 rows.
  Shape shape{};
  bool frozen = false;
  Table::Precision precision = Table::Precision::FLOAT32;
  Table::KeyOptions keys{};
  InitialValues::Rule rule = InitialValues::Rule::CONSTANT;
  /// The arguments of the function in `init`, but for `init::values`.
  std::array<double, 2> arguments{};
  std::vector<float> values{};
};

}  // namespace lacuna::detail
