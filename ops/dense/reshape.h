// The reshape op, which fusion patterns look through.
#pragma once

#include <lacuna/ops/shape.h>

#include <string>
#include <string_view>
#include <utility>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"

namespace lacuna::detail {

struct Reshape final : Builtin {
  explicit Reshape(Shape target) : shape(std::move(target)) {}
  std::string_view name() const override { return "reshape"; }
  bool is_additive() const override { return true; }
  OpSettings settings() override { return {{"shape", &shape}}; }
  Type infer(Inference& in) const override {
    input_of_kind(in, 0, {Kind::DENSE, Kind::IDS});
    if (element_count(shape) != element_count(in.type(0).shape)) in.fail("the elements do not fit " + to_string(shape));
    return {in.type(0).kind, shape};
  }
  std::shared_ptr<const Op> resized(const Shape& output) const override { return std::make_shared<Reshape>(output); }
  bool is_view() const override { return true; }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }
  void run(Kernel& /*kernel*/) const override {}
  void gradient(Backward& back) const override { back.add(0, reshape(back.output_gradient(), back.input(0).shape())); }

  Shape shape;
};

/// The op of `positions`. It has no input.
std::shared_ptr<const Op> positions_below(const Dim& length);

}  // namespace lacuna::detail
