#include "ops/embedding/bag_lookup.h"

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>

#include <array>
#include <cmath>

#include "graph/passes/fusion.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/lookup.h"
#include "ops/embedding/rows.h"
#include "ops/embedding/slices.h"
#include "ops/embedding/sum_by_id.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

/// The base of the ops whose input 1 is Bags.
struct OnBags : Builtin {
  explicit OnBags(BagLookupOptions chosen) : options(chosen) {}

  OpSettings settings() override {
    static constexpr std::array<std::string_view, 4> kNames{"sum", "mean", "sqrt_n", "sum_of_squares"};
    return {{"combiner", OpSetting::Choice(&options.combiner, kNames)}, {"padding_id", &options.padding_id}};
  }
  void restore(Inference& in) override { options.padding_id = padding_for(Access::input(in, 0), options.padding_id); }
  bool separates_examples(Inference& /*in*/) const override { return true; }

  /// The type rule of an op that combines the rows of a table.
  Type combined_rows(Inference& in, bool squares) const {
    if (squares != (options.combiner == Combiner::SUM_OF_SQUARES)) in.fail("this op does not have that combiner");
    if (in.type(0).kind != Kind::TABLE && in.dense(0).shape.size() != 2) in.fail("rows are taken from a matrix");
    return Type::dense({input_of_kind(in, 1, {Kind::BAGS}).shape[0], in.type(0).shape.back()});
  }

  std::optional<SlotReader> reading_slots(BagOp::Job job) const {
    return SlotReader{BagOp{job, {options.combiner, padding_of_slots(options.padding_id)}}.make(), options.padding_id};
  }

  /// The weights of the bags' ids, or null if the bags are not weighted.
  static const float* weights_of(const Slot& bags) { return bags.node->type.weighted ? bags.floats : nullptr; }

  /// What the bag's weighted sum is multiplied by.
  float factor(const Slot& bags, int64_t bag) const {
    if (options.combiner == Combiner::SUM) return 1;
    const float* weights = weights_of(bags);
    const bool counts_all = weights == nullptr && !options.padding_id;
    double total = counts_all ? static_cast<double>(bags.offsets[bag + 1] - bags.offsets[bag]) : 0;
    for (int64_t i = bags.offsets[bag]; !counts_all && i < bags.offsets[bag + 1]; ++i) {
      if (bags.ints[i] == options.padding_id) continue;
      const double weight = weights != nullptr ? weights[i] : 1;
      total += options.combiner == Combiner::MEAN ? weight : weight * weight;
    }
    if (total == 0) return 0;
    return static_cast<float>(1 / (options.combiner == Combiner::MEAN ? total : std::sqrt(total)));
  }

  /// Sets the output's rows [begin, end) to those of `rows`, times their factors.
  void scale_bags(const Frame& frame, const float* rows, int64_t begin, int64_t end) const {
    const int64_t width = frame.output->width();
    for (int64_t bag = begin; bag < end; ++bag)
      scale_floats(rows + bag * width, factor(frame.input(1), bag), width, frame.output->floats + bag * width);
  }

  BagLookupOptions options;
};

/// Multiplies each bag's row by its factor.
struct BagScale final : OnBags {
  using OnBags::OnBags;
  std::string_view name() const override { return "bag_scale"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  Overwrite overwrites(size_t input, const Type& /*input_type*/, const Type& /*output_type*/) const override {
    return input == 0 ? Overwrite::IF_FREE : Overwrite::NEVER;
  }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    kernel.parallel_for(frame.output->rows(), row_grain(frame.output->width()),
                        [&](int64_t begin, int64_t end) { scale_bags(frame, frame.input(0).floats, begin, end); });
  }
};

/// Expands the gradient of each bag's row into IndexedSlices with one row for each id.
struct BagGradient final : OnBags, SlicesMaker {
  using OnBags::OnBags;
  std::string_view name() const override { return "bag_lookup_gradient"; }
  Type infer(Inference& in) const override { return slices_type(in.type(1).shape[1], in.dense(0).shape[1]); }
  int64_t scratch_bytes(const Extents& extents) const override {
    return extents.output[0] * int64_t{sizeof(int64_t) + sizeof(float)};
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& bags = frame.input(1);
    const float* weights = weights_of(bags);
    Slot& out = *frame.output;
    auto* owners = reinterpret_cast<int64_t*>(frame.scratch);
    auto* scales = reinterpret_cast<float*>(owners + out.shape[0]);
    int64_t count = 0;
    for (int64_t bag = 0; bag < bags.shape[0]; ++bag) {
      const float bag_factor = factor(bags, bag);
      for (int64_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i) {
        if (bags.ints[i] == options.padding_id) continue;
        out.ints[count] = bags.ints[i];
        owners[count] = bag;
        scales[count++] = weights != nullptr ? weights[i] * bag_factor : bag_factor;
      }
    }
    out.row_count = count;
    parallel_gather(kernel, {frame.input(0).floats, out.width(), std::span(owners, count), scales}, out.floats);
  }

  SlicesRecipe recipe(Fusion& fusion, const Node& node) const override {
    const NodeId bags = node.inputs[1];
    const int64_t width = node.type.shape[1].value();
    return {.ids = bags,
            .padding = options.padding_id,
            .values = options.combiner == Combiner::SUM
                          ? node.inputs[0]
                          : fusion.add(node, std::make_shared<BagScale>(options), node.inputs),
            .scales = fusion[bags].type.weighted ? bags : kNoNode,
            .layout = {.width = width, .run_step = width, .by_bag = true}};
  }
};

struct BagLookup final : OnBags {
  using OnBags::OnBags;
  std::string_view name() const override { return "bag_lookup"; }
  bool separates_examples(Inference& in) const override { return !depends_on_batch(in.type(0).shape); }
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override {
    return TileRule{{false, true}};
  }
  Type infer(Inference& in) const override { return combined_rows(in, false); }
  std::optional<SlotReader> on_slots() const override { return reading_slots(BagOp::Job::LOOKUP); }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& table = frame.input(0);
    const Slot& bags = frame.input(1);
    RowCheck check(bags, table, options.padding_id);
    const PickedRows picked(table.row_view(), ids_of(bags), weights_of(bags), options.padding_id);
    const int64_t ids_in_bag = bags.shape[1] / std::max<int64_t>(1, bags.shape[0]) + 1;
    kernel.parallel_for(bags.shape[0], ceil_div(frame_of(kernel).finer(picked_grain(picked.width())), ids_in_bag),
                        [&](int64_t begin, int64_t end) {
                          if (!check.passes(bags.offsets[begin], bags.offsets[end])) return;
                          sum_bags(picked.sub(0, bags.offsets[end]), {bags.offsets + begin, bags.offsets + end + 1},
                                   frame.output->floats + begin * picked.width());
                          if (options.combiner != Combiner::SUM) scale_bags(frame, frame.output->floats, begin, end);
                        });
    check.finish(kernel);
  }

  void gradient(Backward& back) const override {
    const auto slices = make_node<IndexedSlices>(BagGradient(options), {back.output_gradient(), back.input<Bags>(1)});
    back.add(0, gradient_from_slices(back.input<Value>(0), slices));
  }
};

/// Combiner::SUM_OF_SQUARES, or its gradient. The inputs are a table and bags. The gradient op takes the output's
/// gradient as a third input, and makes one row for each id. If there is a fourth input, it has the rows' names.
struct BagSquares final : OnBags {
  BagSquares(BagLookupOptions chosen, bool backward) : OnBags(chosen), is_gradient(backward) {}
  std::string_view name() const override { return is_gradient ? "bag_squares_gradient" : "bag_lookup"; }
  Type infer(Inference& in) const override {
    input_of_kind(in, 0, {Kind::TABLE});
    return is_gradient ? slices_type(in.type(1).shape[1], in.type(0).shape[0]) : combined_rows(in, true);
  }
  std::optional<SlotReader> on_slots() const override {
    return reading_slots(is_gradient ? BagOp::Job::GRADIENT : BagOp::Job::LOOKUP);
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& bags = frame.input(1);
    Slot& out = *frame.output;
    const int64_t width = out.width();
    check_rows(kernel, bags, frame.input(0), options.padding_id);
    const RowView table = frame.input(0).row_view();
    const int64_t* const names = frame.input(frame.inputs.size() > 3 ? 3 : 1).ints;
    const auto for_each_id = [&](int64_t bag, std::vector<float>& widened, const auto& body) {
      for (int64_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i) {
        const float weight = weights_of(bags) != nullptr ? bags.floats[i] : 1;
        if (const int64_t id = bags.ints[i]; id != options.padding_id)
          body(names[i], as_float32(table.sub(id, id + 1), widened).row(0), weight * weight);
      }
    };
    if (is_gradient) {
      out.row_count = 0;
      std::vector<float> widened;
      for (int64_t bag = 0; bag < bags.shape[0]; ++bag) {
        const float* const gradient = frame.input(2).floats + bag * width;
        for_each_id(bag, widened, [&](int64_t id, const float* row, float scale) {
          float* const made = out.floats + out.row_count * width;
          out.ints[out.row_count++] = id;
          for (int64_t k = 0; k < width; ++k) made[k] = 2 * scale * row[k] * gradient[k];
        });
      }
      return;
    }
    kernel.parallel_for(bags.shape[0], ceil_div(picked_grain(width), bags.shape[1] / (bags.shape[0] + 1) + 1),
                        [&](int64_t begin, int64_t end) {
                          std::fill(out.floats + begin * width, out.floats + end * width, 0.0F);
                          std::vector<float> widened;
                          for (int64_t bag = begin; bag < end; ++bag) {
                            float* const sums = out.floats + bag * width;
                            for_each_id(bag, widened, [&](int64_t /*id*/, const float* row, float scale) {
                              for (int64_t k = 0; k < width; ++k) sums[k] += scale * row[k] * row[k];
                            });
                          }
                        });
  }

  void gradient(Backward& back) const override {
    if (is_gradient) return Op::gradient(back);
    back.add(0, make_node<IndexedSlices>(BagSquares(options, true),
                                         {back.input<Table>(0), back.input<Bags>(1), back.output_gradient()}));
  }

  bool is_gradient;
};

}  // namespace

std::optional<BagOp> BagOp::of(const Node& node) {
  const auto* op = node.op_as<OnBags>();
  if (op == nullptr) return std::nullopt;
  if (node.op_as<BagScale>() != nullptr) return BagOp{Job::SCALE, op->options};
  return BagOp{node.type.kind == Kind::DENSE ? Job::LOOKUP : Job::GRADIENT, op->options};
}

std::shared_ptr<const Op> BagOp::make() const {
  if (job == Job::SCALE) return std::make_shared<BagScale>(options);
  if (squares()) return std::make_shared<BagSquares>(options, job == Job::GRADIENT);
  if (job == Job::GRADIENT) return std::make_shared<BagGradient>(options);
  return std::make_shared<BagLookup>(options);
}

StoredOps bag_ops() {
  return {stored(BagLookup(BagLookupOptions()), 2), stored(BagSquares({}, false), 2, "bag_squares")};
}

}  // namespace detail

Dense bag_lookup(Table table, Bags bags, BagLookupOptions options, SourceLocation where) {
  options.padding_id = detail::padding_for(detail::Access::node(table), options.padding_id);
  return detail::read_table(detail::BagOp{.options = options}.make(), {table, bags}, where);
}

Dense bag_lookup(Dense matrix, Bags bags, BagLookupOptions options, SourceLocation where) {
  const detail::Composite call("bag_lookup", {matrix, bags}, where);
  if (options.combiner == Combiner::SUM_OF_SQUARES)
    call.fail("only a table's rows can have the combiner SUM_OF_SQUARES");
  return make_node(detail::BagLookup(options), {matrix, bags});
}

}  // namespace lacuna
