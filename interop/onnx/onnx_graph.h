// An ONNX graph while it is being built. It uses operator set 17, and version 2 of ai.onnx.ml for LabelEncoder.
#pragma once

#include <lacuna/graph/type.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace lacuna::interop {

/// ONNX refers to each tensor by its name.
using Name = std::string;
using Integers = std::vector<int64_t>;
using Texts = std::vector<std::string>;

/// The numbers are those of ONNX's TensorProto.DataType.
enum class Element { FLOAT32 = 1, UINT8 = 2, INT64 = 7, STRING = 8, BOOL = 9, FLOAT64 = 11, BFLOAT16 = 16 };

class OnnxGraph {
 public:
  using Attributes = std::map<std::string, std::variant<int64_t, std::string, Integers, Texts>>;
  struct Operator {
    std::string type;
    std::vector<Name> inputs;
    std::vector<Name> outputs;
    Attributes attributes;
  };

  using Sink = std::function<void(std::span<const std::byte>)>;
  struct Initializer {
    Name name;
    Element element;
    Integers shape;
    /// Passes the bytes to the sink, a piece at a time. It is called when the file is written, so that a large table is
    /// never copied whole.
    std::function<void(const Sink&)> write;
  };

  struct Port {
    Name name;
    Element element;
    Shape shape;
    std::string meaning;
  };

  // If a port's or an initializer's name is taken, a number is appended to it.
  Name add_input(Port port);
  void add_output(const Name& value, Port port);
  Name add_initializer(Initializer initializer);

  Name add(std::string_view type, std::vector<Name> from, Attributes attributes = {});
  std::vector<Name> add_with_outputs(size_t count, std::string_view type, std::vector<Name> from,
                                     Attributes attributes);

  // Constants. The first three are scalars.
  Name number(float value);
  Name number64(double value);
  Name integer(int64_t value);
  Name integers(const Integers& values);
  Name constant(const std::vector<float>& values, Integers shape);
  Name constant(const Integers& values, Integers shape);

  // Short forms of operators.
  Name cast(const Name& x, Element to);
  Name where(const Name& condition, const Name& a, const Name& b) { return add("Where", {condition, a, b}); }
  Name unsqueeze(const Name& x, int64_t axis) { return add("Unsqueeze", {x, integers({axis})}); }
  Name flatten(const Name& x) { return add("Reshape", {x, integers({-1})}); }
  Name concat(std::vector<Name> parts, int64_t axis) { return add("Concat", std::move(parts), {{"axis", axis}}); }
  Name slice(const Name& x, int64_t axis, int64_t begin, int64_t end = INT64_MAX);
  Name sum(const Name& x, const Integers& axes, bool keeps_axes = false);
  Name zeros(const Name& shape) { return add("Expand", {number(0), shape}); }
  /// The length of an axis, as a vector of one element.
  Name length(const Name& x, int64_t axis) { return add("Shape", {x}, {{"start", axis}, {"end", axis + 1}}); }
  /// 0, 1, 2... up to a length, which is a vector of one element.
  Name range(const Name& count) { return add("Range", {integer(0), add("Squeeze", {count}), integer(1)}); }
  /// 1 / (1 + exp(-x)). ONNX Runtime's own Sigmoid is accurate only to about 1e-7, which is too coarse for a rare
  /// event.
  Name sigmoid(const Name& x);
  /// The values and the indices of the `k` largest elements in each row of a matrix.
  std::pair<Name, Name> top_k(const Name& matrix, int64_t k);
  /// A matrix with one more row, of zeros.
  Name with_spare_row(const Name& matrix) { return add("Pad", {matrix, integers({0, 0, 1, 0})}); }
  /// Adds each of `rows` to the row of `matrix` that its id names.
  Name add_rows(const Name& matrix, const Name& ids, const Name& rows);
  /// Replaces each element of `x` by the value of its key, or by -1 if it is no key.
  Name look_up(const Name& x, std::variant<Integers, Texts> keys, Integers values);

  /// Removes the operators and initializers that no output needs.
  void prune();

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Initializer> initializers;
  /// Each comes after those whose outputs it reads.
  std::vector<Operator> operators;

 private:
  Name unique(const Name& wanted);
  Name add_constant(Element element, Integers shape, std::span<const std::byte> bytes);

  std::set<Name> names_;
  std::map<std::string, Name> small_constants_;
};

}  // namespace lacuna::interop
