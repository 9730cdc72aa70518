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

/// A scope has a frame of its own in the forward pass, in the backward pass and among the updates. This names which.
inline Look pass_of(Look look) {
  return look < Look::FORWARD ? Look::FORWARD : look == Look::AGGREGATION ? Look::BACKWARD : look;
}

struct Box {
  /// Unique.
  std::string name;
  Look look = Look::FORWARD;
  /// The op or, for a feed or a variable, its name within its scope.
  std::string title{};
  std::string detail{};
  /// If it reads single numbers, which have no boxes of their own: their places among its inputs, as in "(1, x)".
  std::string operands{};
  /// Shown under the pointer.
  std::string hint{};
  std::string source{};
  /// The scopes that it lies in, outermost first.
  std::vector<std::string> scope{};
  /// If not zero, this many of them name the scope that is to be collapsed.
  size_t collapse_depth = 0;
  /// The most communication nodes on a way to it. A scope is cut where this grows, or it would seem to feed itself.
  int64_t exchanges_before = 0;
  /// How many like boxes it stands for.
  int64_t repeats = 1;
  /// How many nodes it holds, if it is a collapsed scope.
  int64_t collapsed = 0;
  bool is_frozen = false;
  std::optional<double> seconds{};
};

struct Arrow {
  size_t from = 0;
  size_t to = 0;
  Kind kind = Kind::DENSE;
  /// The value's type; empty if the arrow only says what comes first.
  std::string label{};
};

struct Diagram {
  /// True if it brings a value that was kept from the forward pass.
  bool is_saved_value(const Arrow& arrow) const {
    const Look to = pass_of(boxes[arrow.to].look);
    return pass_of(boxes[arrow.from].look) == Look::FORWARD && (to == Look::BACKWARD || to == Look::UPDATE);
  }

  std::vector<Box> boxes;
  std::vector<Arrow> arrows;
  /// How many arrows of saved values were left out.
  size_t left_out = 0;
};

/// A box for each node, each after its inputs. A single number is named by its readers and a variable by its update, in
/// place of arrows; optimizer state is left out; and an exchange's results leave from the exchange itself.
Diagram diagram_of(const Graph& graph, const PictureOptions& options);

/// That diagram, abridged and collapsed as the options say.
Diagram picture_of(const Graph& graph, const PictureOptions& options);

/// For each box, the most arrows on a way to it.
std::vector<int64_t> rows_of_boxes(const Diagram& diagram);

/// About how many rows of boxes the arrows cross in all, which is what the time to lay a diagram out depends on.
int64_t length_of_arrows(const Diagram& diagram);

/// Source lines in the hints would make DOT differ whenever a line is added above.
std::string to_dot(const Diagram& diagram, bool with_sources);

}  // namespace lacuna::detail
