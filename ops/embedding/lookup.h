// The lookup op, which fusion patterns look for.
#pragma once

#include <string_view>

#include "ops/embedding/ids.h"

namespace lacuna::detail {

/// Reads the rows that ids name. Input 0 is a Table or a Dense matrix, and input 1 is the Ids.
struct Lookup final : Padded {
  using Padded::Padded;
  std::string_view name() const override { return "lookup"; }
  Type infer(Inference& in) const override;
  bool separates_examples(Inference& in) const override;
  void run(Kernel& kernel) const override;
  void gradient(Backward& back) const override;
};

}  // namespace lacuna::detail
