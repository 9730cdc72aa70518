// From bags of any length to a padded matrix.
#include <fmt/format.h>
#include <lacuna/ops/embedding.h>

#include <algorithm>

#include "graph/runtime/frame.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/rows.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

struct LastIds final : Padded {
  LastIds(int64_t most, int64_t padding_id) : Padded(padding_id), count(most) {}
  std::string_view name() const override { return "last_ids"; }
  OpSettings settings() override { return {{"count", &count}, {"padding_id", &padding}}; }
  bool separates_examples(Inference& /*in*/) const override { return true; }

  Type infer(Inference& in) const override {
    if (count < 1) in.fail(fmt::format("the count must be at least 1, not {}", count));
    if (!padding) in.fail("there must be a padding id");
    return Type::ids({input_of_kind(in, 0, {Kind::BAGS}).shape[0], count});
  }

  void run(Kernel& kernel) const override {
    const Slot& bags = frame_of(kernel).input(0);
    int64_t* const out = kernel.output_ids().values.data();
    kernel.parallel_for(bags.shape[0], row_grain(count), [&](int64_t begin, int64_t end) {
      for (int64_t bag = begin; bag < end; ++bag) {
        const int64_t kept = std::min(count, bags.offsets[bag + 1] - bags.offsets[bag]);
        std::fill_n(std::copy_n(bags.ints + bags.offsets[bag + 1] - kept, kept, out + bag * count), count - kept,
                    *padding);
      }
    });
  }

  int64_t count;
};

}  // namespace

StoredOps last_ids_ops() { return {stored(LastIds(1, -1), 1)}; }

}  // namespace detail

Ids last_ids(Bags bags, int64_t count, LastIdsOptions options, SourceLocation where) {
  return make_node<Ids>(detail::LastIds(count, options.padding_id), {bags}, where);
}

}  // namespace lacuna
