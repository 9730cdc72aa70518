// The settings of ops whose classes are private to one source, for code that translates a graph into another form. Each
// function needs a node of the op that it names.
#pragma once

#include <lacuna/ops/math.h>

#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/node.h"

namespace lacuna::detail {

struct AliasTable;

/// For `sum` and `reduce_max`: the axes [first, second).
std::pair<size_t, size_t> reduced_axes(const Node& node);
const std::vector<int>& transposed_axes(const Node& node);
MatmulOptions matmul_options(const Node& node);
/// For `dense`: the name of its activation's op, or an empty text.
std::string_view activation_name(const Node& node);
/// For `sample` and `log_probability`.
const AliasTable& sampler_of(const Node& node);

}  // namespace lacuna::detail
