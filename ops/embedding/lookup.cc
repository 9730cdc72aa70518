// Reading rows by id, and its reverse: pairing ids with rows to make IndexedSlices.
#include "ops/embedding/lookup.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/ragged.h>

#include <algorithm>

#include "graph/builtin.h"
#include "graph/passes/fusion.h"
#include "graph/sources.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/rows.h"
#include "ops/embedding/slices.h"
#include "ops/embedding/sum_by_id.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

/// Leaves out the rows whose id is the padding.
struct MakeSlices final : Padded, SlicesMaker {
  using Padded::Padded;
  std::string_view name() const override { return "indexed_slices"; }

  Type infer(Inference& in) const override {
    const Shape& ids = in.ids(0).shape;
    const Shape& values = in.dense(1).shape;
    if (values.size() != ids.size() + 1 || !std::equal(ids.begin(), ids.end(), values.begin())) {
      in.fail("the values must have the shape of the rows, then a row width");
    }
    return slices_type(element_count(ids), values.back());
  }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }
  int64_t scratch_bytes(const Extents& extents) const override {
    return padding ? extents.output[0] * int64_t{sizeof(int64_t)} : 0;
  }
  Overwrite overwrites(size_t input, const Type& /*input_type*/, const Type& /*output_type*/) const override {
    return input == 1 && !padding ? Overwrite::IF_FREE : Overwrite::NEVER;
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const std::span<const int64_t> ids = ids_of(frame.input(0));
    Slot& out = *frame.output;
    if (!padding || std::ranges::find(ids, *padding) == ids.end()) {
      out.row_count = std::ssize(ids);
      std::ranges::copy(ids, out.ints);
      return parallel_copy(kernel, frame.input(1).floats, out.float_count(), out.floats);
    }
    auto* kept = reinterpret_cast<int64_t*>(frame.scratch);
    int64_t count = 0;
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      out.ints[count] = ids[i];
      kept[count] = i;
      count += ids[i] == padding ? 0 : 1;
    }
    out.row_count = count;
    parallel_gather(kernel, {frame.input(1).floats, out.width(), std::span(kept, count)}, out.floats);
  }

  SlicesRecipe recipe(Fusion& fusion, const Node& node) const override {
    return trace_rows(fusion.nodes(), node.inputs[0], padding, node.inputs[1]);
  }

  void gradient(Backward& back) const override {
    back.add(1, make_node(Lookup(padding), {back.output_gradient(), back.input<Ids>(0)}));
  }
};

/// A whole table as a Dense. This is a copy unless the table is float32, and is sure to have no gaps between its rows.
struct AsDense final : Builtin {
  std::string_view name() const override { return "as_dense"; }
  void restore(Inference& in) override {
    input_of_kind(in, 0, {Kind::TABLE});
    if (is_keyed(Access::input(in, 0))) in.fail("a keyed table is not a matrix");
    read(*Access::input(in, 0).op_as<Variable>());
  }
  Type infer(Inference& in) const override { return Type::dense({rows, in.type(0).shape[0]}); }
  bool is_view() const override { return is_adjacent; }
  void run(Kernel& kernel) const override {
    const RowView table = frame_of(kernel).input(0).row_view();
    float*& out = frame_of(kernel).output->floats;
    if (is_adjacent) {
      out = table.row(0);
      return;
    }
    kernel.parallel_for(rows, row_grain(table.width), [&](int64_t begin, int64_t end) {
      copy_rows(table.sub(begin, end), {out + begin * table.width, end - begin, table.width, table.width});
    });
  }
  void gradient(Backward& back) const override { back.add(0, back.output_gradient()); }

  void read(const Variable& table) {
    rows = table.shape[0];
    is_adjacent = table.precision == Precision::FLOAT32 && table.request(Variable::Rows::ADJACENT);
  }

  int64_t rows = 0;
  bool is_adjacent = false;
};

}  // namespace

std::optional<SlicesRecipe> recipe_of_indexed_slices(const Nodes& nodes, const Node& node) {
  const auto* maker = node.op_as<MakeSlices>();
  if (maker == nullptr) return std::nullopt;
  return trace_rows(nodes, node.inputs[0], maker->padding, node.inputs[1]);
}

Type Lookup::infer(Inference& in) const {
  if (in.type(0).kind != Kind::TABLE && in.dense(0).shape.size() != 2) in.fail("rows are taken from a matrix");
  Shape shape = in.ids(1).shape;
  shape.push_back(in.type(0).shape.back());
  return Type::dense(shape);
}

bool Lookup::separates_examples(Inference& in) const {
  return !depends_on_batch(in.type(0).shape) && examples_lead(in, infer(in));
}

std::optional<SlotReader> Lookup::on_slots() const {
  return SlotReader{std::make_shared<Lookup>(padding_of_slots(padding)), padding};
}

void Lookup::run(Kernel& kernel) const {
  const Frame& frame = frame_of(kernel);
  const Slot& matrix = frame.input(0);
  const PickedRows picked(matrix.row_view(), ids_of(frame.input(1)), nullptr, padding);
  RowCheck check(frame.input(1), matrix, padding);
  kernel.parallel_for(std::ssize(picked.rows), frame_of(kernel).finer(picked_grain(picked.width())),
                      [&](int64_t begin, int64_t end) {
                        if (check.passes(begin, end))
                          gather_rows(picked.sub(begin, end), frame.output->floats + begin * picked.width());
                      });
  check.finish(kernel);
}

Value gradient_of_rows(const Value& source, Ids ids, std::optional<int64_t> padding, Dense gradient) {
  return gradient_from_slices(source, make_node<IndexedSlices>(MakeSlices(padding), {ids, gradient}));
}

Value gradient_from_slices(const Value& source, IndexedSlices slices) {
  return source.is<Table>() ? Value(slices) : to_dense(slices, source.shape()[0]);
}

void Lookup::gradient(Backward& back) const {
  back.add(0, gradient_of_rows(back.input<Value>(0), back.input<Ids>(1), padding, back.output_gradient()));
}

StoredOps lookup_ops() {
  return {stored(Lookup(std::nullopt), 2), stored(MakeSlices(std::nullopt), 2), stored(AsDense(), 1)};
}

}  // namespace detail

Dense lookup(Table table, Ids ids, LookupOptions options, SourceLocation where) {
  options.padding_id = detail::padding_for(detail::Access::node(table), options.padding_id);
  return detail::read_table(std::make_shared<detail::Lookup>(options.padding_id), {table, ids}, where);
}

Dense lookup(Table table, Bags bags, LookupOptions options, SourceLocation where) {
  const detail::Composite call("lookup", {table, bags}, where);
  return lookup(table, ragged::ids(bags), options);
}

Dense as_dense(Table table, SourceLocation where) {
  const detail::Composite call("as_dense", {table}, where);
  if (table.is_keyed()) call.fail("a keyed table is not a matrix");
  const auto op = std::make_shared<detail::AsDense>();
  op->read(*detail::as_variable(table));
  return detail::read_table(op, {table}, where);
}

Dense gather(Dense matrix, Ids rows, SourceLocation where) {
  const detail::Composite call("gather", {matrix, rows}, where);
  return make_node(detail::Lookup(std::nullopt), {matrix, rows});
}

IndexedSlices indexed_slices(Ids rows, Dense values, SourceLocation where) {
  return make_node<IndexedSlices>(detail::MakeSlices(std::nullopt), {rows, values}, where);
}

}  // namespace lacuna
