// Summing IndexedSlices so that each row appears once: coalesce, and its n-input form.
#include <lacuna/ops/embedding.h>

#include "graph/builtin.h"
#include "ops/embedding/distinct_ids.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/rows.h"
#include "ops/embedding/slices.h"
#include "ops/embedding/sum_by_id.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

/// New rows go after the old ones, so a coalesced first term can grow into the sum without moving.
struct Merge final : Builtin {
  Merge(std::string_view label, bool is_running) : op_name(label), running(is_running) {}
  std::string_view name() const override { return op_name; }
  bool is_additive() const override { return true; }
  bool is_row_wise() const override { return true; }
  std::optional<size_t> equal_input(Inference& in, bool /*training*/) const override {
    return in.input_count() == 1 && in.type(0).coalesced ? std::optional<size_t>(0) : std::nullopt;
  }

  Type infer(Inference& in) const override {
    std::vector<Dim> most_rows;
    for (size_t i = 0; i < in.input_count(); ++i) {
      input_of_kind(in, i, {Kind::INDEXED_SLICES});
      if (in.type(i).shape[1] != in.type(0).shape[1]) in.fail("row widths differ");
      most_rows.push_back(in.type(i).shape[0]);
    }
    return slices_type(sum_of(most_rows), in.type(0).shape[1], true);
  }
  bool separates_examples(Inference& /*in*/) const override { return true; }

  Overwrite overwrites(size_t input, const Type& input_type, const Type& /*output_type*/) const override {
    if (input != 0 || !input_type.coalesced) return Overwrite::NEVER;
    return running ? Overwrite::ALWAYS : Overwrite::IF_FREE;
  }
  int64_t scratch_bytes(const Extents& extents) const override {
    const int64_t rows = extents.output[0];
    return rows * int64_t{sizeof(int64_t)} + DistinctIds::bucket_count(rows) * int64_t{sizeof(int32_t)};
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    Slot& out = *frame.output;
    const int64_t width = out.width();
    int64_t total = 0;
    for (const Slot* term : frame.inputs) total += term->row_count;
    if (total > DistinctIds::kMostIds) kernel.fail("one sum takes fewer than 2^31 rows");

    auto* targets = reinterpret_cast<int64_t*>(frame.scratch);
    DistinctIds distinct(std::span(reinterpret_cast<int32_t*>(targets + total), DistinctIds::bucket_count(total)),
                         out.ints);
    int64_t* next = targets;
    for (const Slot* term : frame.inputs) {
      for (const int64_t id : ids_of(*term)) *next++ = distinct.number(id);
    }
    out.row_count = distinct.count();

    const bool starts_coalesced = frame.input(0).node->type.coalesced;
    const int64_t kept = starts_coalesced ? frame.input(0).row_count : 0;
    parallel_copy(kernel, frame.input(0).floats, kept * width, out.floats);
    parallel_zero(kernel, out.floats + kept * width, (out.row_count - kept) * width);
    targets += kept;
    for (const Slot* term : frame.inputs.subspan(starts_coalesced ? 1 : 0)) {
      parallel_scatter_add(kernel, term->floats, width, std::span(targets, term->row_count), out.floats);
      targets += term->row_count;
    }
  }

  std::optional<Node> fused(Fusion& fusion, const Node& node) const override { return fuse_merge(fusion, node); }

  void gradient(Backward& back) const override {
    for (size_t i = 0; i < back.input_count(); ++i) back.add(i, back.output_gradient());
  }

  std::string_view op_name;
  bool running;
};

}  // namespace

IndexedSlices merge(const std::vector<Value>& terms, bool running) {
  return make_node<IndexedSlices>(Merge(running ? "running_merge" : "merge", running), terms);
}

bool is_merge(const Node& node) { return node.op_as<Merge>() != nullptr; }

StoredOps merge_ops() { return {stored(Merge("coalesce", false), 1)}; }

}  // namespace detail

IndexedSlices coalesce(IndexedSlices slices, SourceLocation where) {
  if (slices && slices.type().coalesced) return slices;
  return make_node<IndexedSlices>(detail::Merge("coalesce", false), {slices}, where);
}

}  // namespace lacuna
