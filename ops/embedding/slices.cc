// scale and to_dense, and sums with a dense result.
#include "ops/embedding/slices.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/math.h>

#include <algorithm>
#include <functional>

#include "graph/builtin.h"
#include "graph/passes/fusion.h"
#include "ops/dense/arithmetic.h"
#include "ops/dense/matmul.h"
#include "ops/dense/window.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/rows.h"
#include "ops/embedding/sum_by_id.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

void scatter_into_output(const Kernel& kernel, const Slot& slices) {
  const Slot& out = *frame_of(kernel).output;
  check_rows(kernel, slices, out);
  parallel_scatter_add(kernel, slices.floats, slices.width(), ids_of(slices), out.floats);
}

struct EmptySlices final : Builtin {
  explicit EmptySlices(int64_t row_width) : width(row_width) {}
  std::string_view name() const override { return "empty_slices"; }
  OpSettings settings() override { return {{"width", &width}}; }
  Type infer(Inference& /*in*/) const override { return slices_type(0, width, true); }
  void run(Kernel& kernel) const override { frame_of(kernel).output->row_count = 0; }

  int64_t width;
};

struct Scale final : Builtin {
  std::string_view name() const override { return "scale"; }
  bool is_row_wise() const override { return true; }
  Type infer(Inference& in) const override {
    if (!in.dense(1).shape.empty()) in.fail("the factor must be a scalar");
    return input_of_kind(in, 0, {Kind::INDEXED_SLICES});
  }
  bool separates_examples(Inference& /*in*/) const override { return true; }
  Overwrite overwrites(size_t input, const Type& /*input_type*/, const Type& /*output_type*/) const override {
    return input == 0 ? Overwrite::IF_FREE : Overwrite::NEVER;
  }

  void run(Kernel& kernel) const override {
    const Slot& slices = frame_of(kernel).input(0);
    Slot& out = *frame_of(kernel).output;
    const float factor = kernel.input(1).values[0];
    out.row_count = slices.row_count;
    if (out.ints != slices.ints) std::ranges::copy(ids_of(slices), out.ints);
    kernel.parallel_for(out.float_count(), kGrain, [&](int64_t begin, int64_t end) {
      scale_floats(slices.floats + begin, factor, end - begin, out.floats + begin);
    });
  }

  void gradient(Backward& back) const override {
    const Dense g = back.output_gradient();
    if (back.needs(0)) back.add(0, g * back.input(1));
    if (back.needs(1)) back.add(1, sum(g * to_dense(back.input<IndexedSlices>(0), g.shape()[0])));
  }
};

struct ToDense final : Builtin {
  explicit ToDense(Dim row_count) : rows(std::move(row_count)) {}
  std::string_view name() const override { return "to_dense"; }
  OpSettings settings() override { return {{"rows", &rows}}; }
  Type infer(Inference& in) const override {
    return Type::dense({rows, input_of_kind(in, 0, {Kind::INDEXED_SLICES}).shape[1]});
  }
  bool separates_examples(Inference& /*in*/) const override { return !depends_on_batch(rows); }
  std::shared_ptr<const Op> resized(const Shape& output) const override { return std::make_shared<ToDense>(output[0]); }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    parallel_zero(kernel, frame.output->floats, frame.output->size);
    scatter_into_output(kernel, frame.input(0));
  }
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    return fuse_scatter(fusion, node, Overwrite::NEVER);
  }
  void gradient(Backward& back) const override { back.add(0, back.output_gradient()); }

  Dim rows;
};

/// The Dense terms come first, and there is at least one.
struct AddN final : Builtin {
  explicit AddN(bool is_running) : running(is_running) {}
  std::string_view name() const override { return running ? "running_sum" : "add_n"; }
  /// Only a gradient has terms that are IndexedSlices.
  void restore(Inference& in) override {
    for (size_t i = 0; i < in.input_count(); ++i) in.dense(i);
  }
  bool is_additive() const override { return true; }

  Type infer(Inference& in) const override {
    const Type& first = in.dense(0);
    for (size_t i = 1; i < in.input_count(); ++i) {
      const Type& term = in.type(i);
      const bool fits = term.kind == Kind::INDEXED_SLICES ? first.shape.size() == 2 && term.shape[1] == first.shape[1]
                                                          : term == first;
      if (!fits) in.fail("shapes differ");
    }
    return first;
  }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    return cut_like_output(in, output);
  }

  Overwrite overwrites(size_t input, const Type& input_type, const Type& output_type) const override {
    // The first two are read before anything is written.
    if (input > 1 || input_type != output_type) return Overwrite::NEVER;
    return running ? Overwrite::ALWAYS : Overwrite::IF_FREE;
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const auto is_dense = [](const Slot* term) { return term->node->type.kind == Kind::DENSE; };
    const auto dense_terms = frame.inputs.first(std::ranges::count_if(frame.inputs, is_dense));
    if (dense_terms.size() == 1) {
      parallel_copy(kernel, dense_terms[0]->floats, frame.output->size, frame.output->floats);
    } else {
      add_terms(kernel, dense_terms);
    }
    for (const Slot* slices : frame.inputs.subspan(dense_terms.size())) scatter_into_output(kernel, *slices);
  }

  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    if (fusion[node.inputs.back()].type.kind == Kind::DENSE && node.inputs.size() > 1) {
      if (std::optional<Node> products = fuse_summed_products(fusion, node)) return products;
      if (std::optional<Node> in_parts = fuse_padded_terms(fusion, node)) return in_parts;
      return read_through_views(fusion, node, Views::ROWS_OR_REPEATS);
    }
    return fuse_scatter(fusion, node, running ? Overwrite::ALWAYS : Overwrite::IF_FREE);
  }

  void gradient(Backward& back) const override {
    for (size_t i = 0; i < back.input_count(); ++i) back.add(i, back.output_gradient());
  }

  bool running;
};

}  // namespace

IndexedSlices empty_slices(Graph graph, int64_t row_width) {
  return graph.add(std::make_shared<EmptySlices>(row_width), {}).as<IndexedSlices>();
}

bool is_dense_sum(const Nodes& nodes, const Node& node) {
  return node.op_as<AddN>() != nullptr && nodes[node.inputs.back()].type.kind == Kind::DENSE;
}

bool is_to_dense(const Node& node) { return node.op_as<ToDense>() != nullptr; }

Value sum_terms(std::vector<Value> terms, bool running) {
  std::stable_partition(terms.begin(), terms.end(), std::mem_fn(&Value::is<Dense>));
  if (terms.front().is<Dense>()) return make_node(AddN(running), terms);
  return merge(terms, running);
}

StoredOps slices_ops() { return {stored(Scale(), 2), stored(ToDense(0), 1), stored(AddN(false), {1, kAnyNumber})}; }

}  // namespace detail

IndexedSlices scale(IndexedSlices slices, Dense scalar, SourceLocation where) {
  return make_node<IndexedSlices>(detail::Scale(), {slices, scalar}, where);
}

IndexedSlices scale(IndexedSlices slices, double factor, SourceLocation where) {
  const detail::Composite call("scale", {slices}, where);
  return scale(slices, slices.graph().constant(factor));
}

Dense to_dense(IndexedSlices slices, const Dim& rows, SourceLocation where) {
  return make_node(detail::ToDense(rows), {slices}, where);
}

Dense add_n(const std::vector<Dense>& terms, SourceLocation where) {
  return make_node(detail::AddN(false), {terms.begin(), terms.end()}, where);
}

}  // namespace lacuna
