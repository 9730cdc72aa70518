// What a picture shows, before it is written as DOT.
#pragma once

#include <lacuna/graph/picture/picture.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lacuna::detail {

/// What a box stands for, which decides its colour and shape.
enum class Look { FEED, VARIABLE, CONSTANT, FORWARD, BACKWARD, AGGREGATION, COMMUNICATION, UPDATE };

/// The pass that a box belongs to. A scope is drawn as a separate frame in the forward pass, in the backward pass and
/// among the updates.
inline Look pass_of(Look look) {
  return look < Look::FORWARD ? Look::FORWARD : look == Look::AGGREGATION ? Look::BACKWARD : look;
}

struct Box {
  /// Unique in the diagram.
  std::string name;
  Look look = Look::FORWARD;
  /// The op's name. For a feed or a variable, the node's name within its scope.
  std::string title{};
  std::string detail{};
  /// Scalar constants have no boxes. A node that reads one shows it here in its place among the inputs, as in "(1, x)".
  std::string operands{};
  /// The tooltip.
  std::string hint{};
  std::string source{};
  /// The scopes that the box lies in, outermost first.
  std::vector<std::string> scope{};
  /// If not zero, the first `collapse_depth` entries of `scope` name a scope that is to be drawn as one box.
  size_t collapse_depth = 0;
  /// For each entry of `scope`, the number of alike scopes that it stands for.
  std::vector<int64_t> scope_repeats{};
  /// The largest number of exchanges and global norms on any path to this box. A collapsed scope gets one box for each
  /// value of this number. Otherwise the scope would appear to feed itself through them.
  int64_t stage = 0;
  /// The number of alike boxes that this box stands for.
  int64_t repeats = 1;
  /// For a collapsed scope, the number of nodes in it.
  int64_t collapsed = 0;
  bool is_frozen = false;
  std::optional<double> seconds{};
};

struct Arrow {
  size_t from = 0;
  size_t to = 0;
  Kind kind = Kind::DENSE;
  /// The value's type. Empty if the arrow carries no value and only orders two boxes.
  std::string label{};
};

struct Diagram {
  /// True if the arrow carries a value from the forward pass to the backward pass or to an update.
  bool is_saved_value(const Arrow& arrow) const {
    const Look to = pass_of(boxes[arrow.to].look);
    return pass_of(boxes[arrow.from].look) == Look::FORWARD && (to == Look::BACKWARD || to == Look::UPDATE);
  }

  std::vector<Box> boxes;
  std::vector<Arrow> arrows;
  /// How many arrows of saved values were left out.
  size_t left_out = 0;
};

/// Makes a box for each node, after the boxes of the node's inputs. There are these exceptions:
/// - A scalar constant is written inside the boxes that read it.
/// - An update names its variable instead of having an arrow from the variable.
/// - Optimizer state is left out.
/// - The results of an exchange have no boxes, so their arrows start at the exchange.
Diagram diagram_of(const Graph& graph, const PictureOptions& options);

/// Sibling scopes that are to be drawn as one.
struct RepeatedScopes {
  /// For each copy of the scope, its boxes in all passes.
  std::vector<std::vector<size_t>> copies;
  /// True if the copies are all the siblings whose names differ only in their numbers.
  bool is_whole_family = false;
};

/// Finds sibling scopes at `depth` whose names differ only in their numbers and whose forward passes are the same.
std::vector<RepeatedScopes> find_repeated_scopes(const Diagram& diagram, size_t depth);

/// The box's name without its scope at `depth`. It is the same in each copy of a repeated scope.
std::string name_in_copy(const Box& box, size_t depth);

/// The result of `diagram_of`, abridged and collapsed as the options say.
Diagram picture_of(const Graph& graph, const PictureOptions& options);

/// The row of each box: the number of arrows on the longest path to the box. A cycle is cut at its first box.
std::vector<int64_t> rows_of_boxes(const Diagram& diagram);

/// Estimates how many rows of boxes all the arrows cross in total. The time to lay out a diagram depends on this
/// number.
int64_t length_of_arrows(const Diagram& diagram);

/// `with_sources` adds each node's file and line to its tooltip. The DOT then changes whenever those lines move.
std::string to_dot(const Diagram& diagram, bool with_sources);

}  // namespace lacuna::detail
