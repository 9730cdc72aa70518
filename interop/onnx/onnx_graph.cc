#include "interop/onnx/onnx_graph.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "interop/onnx/utf8.h"

namespace lacuna::interop {

Name OnnxGraph::unique(const Name& wanted) {
  Name name = as_utf8(wanted);
  for (int number = 2; name.empty() || !names_.insert(name).second; ++number)
    name = fmt::format("{}_{}", as_utf8(wanted), number);
  return name;
}

Name OnnxGraph::add_input(Port port) {
  port.name = unique(port.name);
  return inputs.emplace_back(std::move(port)).name;
}

void OnnxGraph::add_output(const Name& value, Port port) {
  port.name = unique(port.name);
  operators.push_back({"Identity", {value}, {port.name}, {}});
  outputs.push_back(std::move(port));
}

Name OnnxGraph::add_initializer(Initializer initializer) {
  initializer.name = unique(initializer.name);
  return initializers.emplace_back(std::move(initializer)).name;
}

Name OnnxGraph::add(std::string_view type, std::vector<Name> from, Attributes attributes) {
  return add_with_outputs(1, type, std::move(from), std::move(attributes))[0];
}

std::vector<Name> OnnxGraph::add_with_outputs(size_t count, std::string_view type, std::vector<Name> from,
                                              Attributes attributes) {
  std::vector<Name> made(count);
  for (Name& name : made) name = unique(fmt::format("/{}_{}", type, operators.size()));
  operators.push_back({std::string(type), std::move(from), made, std::move(attributes)});
  return made;
}

Name OnnxGraph::add_constant(Element element, Integers shape, std::span<const std::byte> bytes) {
  constexpr size_t kSmallBytes = 64;
  const std::string copy(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const auto make = [&] {
    return add_initializer({fmt::format("/constant_{}", initializers.size()), element, shape,
                            [copy](const Sink& sink) { sink(std::as_bytes(std::span(copy))); }});
  };
  if (copy.size() > kSmallBytes) return make();
  Name& known = small_constants_[fmt::format("{}[{}]", static_cast<int>(element), fmt::join(shape, ",")) + copy];
  if (known.empty()) known = make();
  return known;
}

Name OnnxGraph::number(float value) { return constant(std::vector{value}, {}); }
Name OnnxGraph::integer(int64_t value) { return constant(Integers{value}, {}); }
Name OnnxGraph::integers(const Integers& values) { return constant(values, {std::ssize(values)}); }

Name OnnxGraph::number64(double value) {
  return add_constant(Element::FLOAT64, {}, std::as_bytes(std::span(&value, 1)));
}

Name OnnxGraph::constant(const std::vector<float>& values, Integers shape) {
  return add_constant(Element::FLOAT32, std::move(shape), std::as_bytes(std::span(values)));
}

Name OnnxGraph::constant(const Integers& values, Integers shape) {
  return add_constant(Element::INT64, std::move(shape), std::as_bytes(std::span(values)));
}

Name OnnxGraph::cast(const Name& x, Element to) { return add("Cast", {x}, {{"to", static_cast<int64_t>(to)}}); }

Name OnnxGraph::slice(const Name& x, int64_t axis, int64_t begin, int64_t end) {
  return add("Slice", {x, integers({begin}), integers({end}), integers({axis})});
}

Name OnnxGraph::sum(const Name& x, const Integers& axes, bool keeps_axes) {
  return add("ReduceSum", {x, integers(axes)}, {{"keepdims", int64_t{keeps_axes}}});
}

Name OnnxGraph::sigmoid(const Name& x) {
  return add("Reciprocal", {add("Add", {add("Exp", {add("Neg", {x})}), number(1)})});
}

std::pair<Name, Name> OnnxGraph::top_k(const Name& matrix, int64_t k) {
  // ONNX Runtime's TopK divides by the number of rows, so an empty batch would end the process.
  const std::vector<Name> best = add_with_outputs(2, "TopK", {with_spare_row(matrix), integers({k})}, {});
  return {slice(best[0], 0, 0, -1), slice(best[1], 0, 0, -1)};
}

// ScatterND would be shorter, but a runtime may run that on several threads, which loses terms where an id repeats.
Name OnnxGraph::add_rows(const Name& matrix, const Name& ids, const Name& rows) {
  const Name targets = add("Expand", {unsqueeze(ids, 1), add("Shape", {rows})});
  return add("ScatterElements", {matrix, targets, rows}, {{"reduction", "add"}});
}

Name OnnxGraph::look_up(const Name& x, std::variant<Integers, Texts> keys, Integers values) {
  Attributes attributes{{"default_int64", int64_t{-1}}};
  std::visit(
      [&](auto& all) {
        // A LabelEncoder must have a key.
        if (all.empty()) all.emplace_back();
        values.resize(all.size(), -1);
        attributes[keys.index() == 0 ? "keys_int64s" : "keys_strings"] = std::move(all);
      },
      keys);
  attributes["values_int64s"] = std::move(values);
  return add("LabelEncoder", {x}, std::move(attributes));
}

void OnnxGraph::prune() {
  std::set<Name> needed;
  for (const Port& port : outputs) needed.insert(port.name);
  const auto is_unused = [&](const Operator& op) {
    return std::ranges::none_of(op.outputs, [&](const Name& name) { return needed.contains(name); });
  };
  std::for_each(operators.rbegin(), operators.rend(), [&](const Operator& op) {
    if (!is_unused(op)) needed.insert(op.inputs.begin(), op.inputs.end());
  });
  std::erase_if(operators, is_unused);
  std::erase_if(initializers, [&](const Initializer& initializer) { return !needed.contains(initializer.name); });
}

}  // namespace lacuna::interop
