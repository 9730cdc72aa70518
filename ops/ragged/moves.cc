// The ops that describe sequences, and those that copy their rows.
#include <fmt/format.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/ragged.h>
#include <lacuna/ops/shape.h>

#include <algorithm>

#include "ops/dense/arithmetic.h"
#include "ops/embedding/ids.h"
#include "ops/ragged/segments.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

/// Calls `body(the elements of input 0, those of the output, what stands for no element)`, for a Dense or for Ids.
template <class Body>
void with_elements(const Frame& frame, const Body& body) {
  if (frame.output->node->type.kind == Kind::IDS) return body(frame.input(0).ints, frame.output->ints, int64_t{-1});
  body(frame.input(0).floats, frame.output->floats, 0.0F);
}

/// A view of the bags' ids, or of their weights.
struct PartOfBags final : WithinBags {
  explicit PartOfBags(Kind of_output) : kind(of_output) {}
  std::string_view name() const override { return kind == Kind::IDS ? "ragged_ids" : "ragged_weights"; }
  Type infer(Inference& in) const override {
    if (kind == Kind::DENSE && !bags_type(in).weighted) in.fail("the bags have no weights");
    return {kind, {bags_type(in).shape[1]}};
  }
  bool is_view() const override { return true; }
  void run(Kernel& /*kernel*/) const override {}

  Kind kind;
};

struct Lengths final : WithinBags {
  std::string_view name() const override { return "ragged_lengths"; }
  Type infer(Inference& in) const override { return Type::ids({bags_type(in).shape[0]}); }
  void run(Kernel& kernel) const override {
    const Segments bags(frame_of(kernel).input(0));
    for (int64_t bag = 0; bag < bags.count; ++bag) frame_of(kernel).output->ints[bag] = bags.length(bag);
  }
};

struct PositionsInBags final : WithinBags {
  explicit PositionsInBags(bool counts_back) : from_end(counts_back) {}
  std::string_view name() const override { return "ragged_positions"; }
  OpSettings settings() override { return {{"from_end", &from_end}}; }
  Type infer(Inference& in) const override { return Type::ids({bags_type(in).shape[1]}); }
  void run(Kernel& kernel) const override {
    const Segments bags(frame_of(kernel).input(0));
    int64_t* out = frame_of(kernel).output->ints;
    for (int64_t bag = 0; bag < bags.count; ++bag) {
      for (int64_t i = 0, length = bags.length(bag); i < length; ++i) *out++ = from_end ? length - 1 - i : i;
    }
  }

  bool from_end;
};

struct Repeat final : WithinBags {
  std::string_view name() const override { return "ragged_repeat"; }
  Type infer(Inference& in) const override {
    const Type& x = input_of_kind(in, 0, {Kind::DENSE, Kind::IDS});
    if (x.shape.empty() || x.shape[0] != bags_type(in).shape[0]) in.fail("there must be a row for each bag");
    return with_rows(x, bags_type(in).shape[1]);
  }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Segments bags(frame.input(1));
    const int64_t width = row_size(frame.input(0));
    with_elements(frame, [&](const auto* x, auto* out, auto /*none*/) {
      bags.for_each_range(kernel, width, [&](int64_t begin, int64_t end) {
        for (int64_t bag = begin; bag < end; ++bag) {
          if (width == 1) std::fill_n(out + bags.start(bag), bags.length(bag), x[bag]);
          for (int64_t row = bags.start(bag); width > 1 && row < bags.start(bag + 1); ++row)
            std::copy_n(x + bag * width, width, out + row * width);
        }
      });
    });
  }
  void gradient(Backward& back) const override { back.add(0, ragged::sum(back.output_gradient())); }
};

struct Shift final : WithinBags {
  explicit Shift(int64_t positions) : by(std::clamp(positions, -kMaxElements, kMaxElements)) {}
  std::string_view name() const override { return "ragged_shift"; }
  OpSettings settings() override { return {{"by", &by}}; }
  void restore(Inference& /*in*/) override { *this = Shift(by); }
  Type infer(Inference& in) const override { return along_bags(in, 0, {Kind::DENSE, Kind::IDS}); }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Segments bags(frame.input(1));
    const int64_t width = row_size(frame.input(0));
    with_elements(frame, [&](const auto* x, auto* out, auto none) {
      bags.for_each_range(kernel, width, [&](int64_t begin, int64_t end) {
        for (int64_t bag = begin; bag < end; ++bag) {
          const int64_t first = bags.start(bag) * width, gap = std::min(std::abs(by), bags.length(bag)) * width;
          const int64_t kept = bags.length(bag) * width - gap;
          std::copy_n(x + first + (by < 0 ? gap : 0), kept, out + first + (by < 0 ? 0 : gap));
          std::fill_n(out + first + (by < 0 ? kept : 0), gap, none);
        }
      });
    });
  }
  void gradient(Backward& back) const override { back.add(0, ragged::shift(back.output_gradient(), -by)); }

  int64_t by;
};

/// The inputs are the sequences, a position for each or one for all, and the bags if the sequences are ragged.
struct GatherAt final : WithinBags {
  std::string_view name() const override { return "gather_at"; }
  Type infer(Inference& in) const override {
    Type type = input_of_kind(in, 0, {Kind::DENSE, Kind::IDS});
    if (in.input_count() > 2) {
      type = with_rows(along_bags(in, 0, {type.kind}), bags_type(in).shape[0]);
    } else {
      if (type.shape.size() < 2) in.fail("the sequences must be [batch, length, ...], or have a ragged first axis");
      type.shape.erase(type.shape.begin() + 1);
    }
    if (!in.ids(1).shape.empty() && in.ids(1).shape != Shape{type.shape[0]})
      in.fail("there must be one position for each sequence");
    return type;
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot &sequences = frame.input(0), &positions = frame.input(1);
    const Segments all =
        frame.inputs.size() > 2 ? Segments(frame.input(2)) : Segments(sequences.shape[0], sequences.shape[1]);
    const int64_t width = row_size(*frame.output);
    with_elements(frame, [&](const auto* x, auto* out, auto none) {
      for (int64_t i = 0; i < all.count; ++i) {
        const int64_t place = positions.shape.empty() ? 0 : i, position = positions.ints[place], length = all.length(i);
        if (length == 0) {
          std::fill_n(out + i * width, width, none);
          continue;
        }
        if (position < -length || position >= length)
          kernel.fail(fmt::format("position {} at {} is outside a sequence of {}", position,
                                  element_name(kernel, positions, place), length));
        std::copy_n(x + (all.start(i) + position + (position < 0 ? length : 0)) * width, width, out + i * width);
      }
    });
  }

  void gradient(Backward& back) const override {
    const Dense x = back.input(0), g = back.output_gradient();
    const auto asked = back.input<Ids>(1);
    Shape shape(x.shape().size(), 1);
    shape[0] = x.shape()[0];
    if (back.input_count() > 2) {
      const auto bags = back.input<Bags>(2);
      const Ids place = ragged::repeat(asked % maximum(ragged::lengths(bags), 1), bags);
      return back.add(0, where(reshape(equal(ragged::positions(bags), place), shape), ragged::repeat(g, bags), 0));
    }
    shape[1] = x.shape()[1];
    const Ids all = positions(x, 1), length = to_ids(sum(broadcast_to(x.graph().constant(1), all.shape())));
    const Dense is_taken = equal(expand_dims(all, 0), reshape(asked % maximum(length, 1), {-1, 1}));
    back.add(0, where(reshape(is_taken, shape), expand_dims(g, 1), 0));
  }
};

template <class Handle>
Handle gather_any(Handle x, Ids positions, SourceLocation where) {
  const Composite call("gather_at", {x, positions}, where);
  if (positions.shape().size() != 1) call.fail("the positions must be [batch]");
  const Bags bags = find_bags(x);
  return bags && positions.shape()[0] != x.shape()[0] ? make_node<Handle>(GatherAt(), {x, positions, bags})
                                                      : make_node<Handle>(GatherAt(), {x, positions});
}

template <class Handle>
Handle last_any(Handle x, SourceLocation where) {
  const Composite call("ragged::last", {x}, where);
  return make_node<Handle>(GatherAt(), {x, constant_id(x.graph(), -1), bags_of(call, x)});
}

template <class Handle>
Handle shift_any(Handle x, int64_t by, SourceLocation where) {
  const Composite call("ragged::shift", {x}, where);
  return make_node<Handle>(Shift(by), {x, bags_of(call, x)});
}

template <class Handle>
Handle repeat_any(Handle x, Bags bags, SourceLocation where) {
  const Composite call("ragged::repeat", {x, bags}, where);
  return make_node<Handle>(Repeat(), {x, bags});
}

}  // namespace

StoredOps ragged_move_ops() {
  return {stored(PartOfBags(Kind::IDS), 1),
          stored(PartOfBags(Kind::DENSE), 1),
          stored(Lengths(), 1),
          stored(PositionsInBags(false), 1),
          stored(Repeat(), 2),
          stored(Shift(0), 2),
          stored(GatherAt(), {2, 3})};
}

}  // namespace detail

Ids ragged::ids(Bags bags, SourceLocation where) {
  const Graph graph = detail::graph_of({bags}, "ragged::ids", where);
  // Errors about an id show this name.
  const std::string name = bags.name() + "/ids";
  const detail::Nodes& nodes = detail::Access::nodes(graph);
  if (nodes.has_name(name) && nodes[nodes.named(name)].op_as<detail::PartOfBags>() != nullptr)
    return detail::Access::value(graph, nodes.named(name)).as<Ids>();
  return detail::add_named(graph, std::make_shared<detail::PartOfBags>(Kind::IDS), {bags}, name, where).as<Ids>();
}

Dense ragged::weights(Bags bags, SourceLocation where) {
  const detail::Composite call("ragged::weights", {bags}, where);
  return make_node(detail::PartOfBags(Kind::DENSE), {bags});
}

Ids ragged::lengths(Bags bags, SourceLocation where) { return make_node<Ids>(detail::Lengths(), {bags}, where); }

Ids ragged::positions(Bags bags, PositionsOptions options, SourceLocation where) {
  return make_node<Ids>(detail::PositionsInBags(options.from_end), {bags}, where);
}

Dense ragged::repeat(Dense x, Bags bags, SourceLocation where) { return detail::repeat_any(x, bags, where); }
Ids ragged::repeat(Ids x, Bags bags, SourceLocation where) { return detail::repeat_any(x, bags, where); }
Dense ragged::last(Dense x, SourceLocation where) { return detail::last_any(x, where); }
Ids ragged::last(Ids x, SourceLocation where) { return detail::last_any(x, where); }
Dense ragged::shift(Dense x, int64_t by, SourceLocation where) { return detail::shift_any(x, by, where); }
Ids ragged::shift(Ids x, int64_t by, SourceLocation where) { return detail::shift_any(x, by, where); }
Dense gather_at(Dense x, Ids positions, SourceLocation where) { return detail::gather_any(x, positions, where); }
Ids gather_at(Ids ids, Ids positions, SourceLocation where) { return detail::gather_any(ids, positions, where); }

}  // namespace lacuna
