// One table of ops, each with a definition in plain double-precision loops. It drives the value checks, the gradient
// checks and the empty batches.
#pragma once

#include <functional>
#include <ostream>

#include "tests/support/support.h"

namespace lacuna::test {

/// An index, padded with zeros.
struct At {
  int64_t i = 0, j = 0, k = 0, l = 0;
};

struct Array {
  double operator()(int64_t i = 0, int64_t j = 0, int64_t k = 0, int64_t l = 0) const {
    return values.at(((i * lengths[1] + j) * lengths[2] + k) * lengths[3] + l);
  }
  double operator()(At at) const { return (*this)(at.i, at.j, at.k, at.l); }

  /// Padded with ones.
  std::array<int64_t, 4> lengths{1, 1, 1, 1};
  Floats values{};
};

/// A case's inputs: as values of the graph, or as numbers. `ids` holds `id_at(example)`.
struct Symbolic {
  Dense a, b, c;
  Ids ids;
};
struct Numeric {
  Array a, b, c;
  int64_t batch;
};

inline constexpr int64_t kIdLimit = 5;
inline int64_t id_at(int64_t example) { return (example * example + 2) % kIdLimit; }

struct OpCase {
  std::string name;
  std::vector<Shape> inputs;
  Shape output;
  std::function<Dense(const Symbolic&)> build;
  std::function<double(const Numeric&, At)> reference;
  /// Its derivative jumps somewhere, so finite differences hold only for a few, well separated values.
  bool has_kinks = false;

  friend std::ostream& operator<<(std::ostream& out, const OpCase& op) { return out << op.name; }
};

std::vector<OpCase> op_cases();

/// A case in a graph. An input with a batch axis is looked up from a table, so that it can be varied like the others.
struct OpInstance {
  OpInstance(const OpCase& op, int64_t batch);
  Ints lengths(const Shape& shape) const;
  /// The feeds of a smaller batch.
  std::vector<Feed> first_examples(size_t count) const;

  Graph graph;
  Ids example = graph.ids("example");
  Ids id = graph.ids("id");
  Ints examples, id_values;
  std::vector<Feed> feeds;
  std::vector<Value> variables;
  Numeric numeric{};
  Dense output;
};

}  // namespace lacuna::test
