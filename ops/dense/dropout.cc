#include <lacuna/ops/layers.h>

#include "graph/runtime/frame.h"
#include "ops/dense/broadcast.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/dropout.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// MurmurHash3's 32-bit finaliser.
template <class D, class V>
HWY_INLINE V scramble(D d, V x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(d, 0x85EBCA6BU));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(d, 0xC2B2AE35U));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

/// Element i is kept or dropped by a hash of `key` and `first` + i.
void drop(const float* x, int64_t count, uint64_t key, int64_t first, double rate, float* out) {
  const auto threshold = static_cast<int32_t>(rate * 0x1p31);
  const auto factor = static_cast<float>(1 / (1 - rate));
  for_lanes(count, [&](auto d, int64_t i) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> words;
    const hn::RebindToSigned<decltype(d)> integers;
    const auto counter = hn::Add(hn::Iota(words, 0), hn::Set(words, static_cast<uint32_t>(key + first + i)));
    const auto bits =
        scramble(words, hn::Xor(scramble(words, counter), hn::Set(words, static_cast<uint32_t>(key >> 32))));
    const auto dropped = hn::Lt(hn::BitCast(integers, hn::ShiftRight<1>(bits)), hn::Set(integers, threshold));
    hn::StoreU(hn::IfThenZeroElse(hn::RebindMask(d, dropped), hn::Mul(hn::LoadU(d, x + i), hn::Set(d, factor))), d,
               out + i);
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <fmt/format.h>

namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(drop);

/// No mask is stored: the gradient is the same op, drawing the forward node's random numbers again.
struct Dropout final : Elementwise {
  Dropout(double drop_rate, std::string_view forward_node) : rate(drop_rate), stream(forward_node) {}
  std::string_view name() const override { return "dropout"; }
  OpSettings settings() override { return {{"rate", &rate}, {"as", &stream}}; }
  Type infer(Inference& in) const override {
    if (!(rate >= 0 && rate < 1)) in.fail(fmt::format("the rate must be at least 0 and less than 1, not {}", rate));
    return Elementwise::infer(in);
  }
  bool is_random() const override { return true; }
  bool equals(const Op& other) const override { return !stream.empty() && Elementwise::equals(other); }
  std::optional<size_t> equal_input(Inference& /*in*/, bool training) const override {
    return !training || rate == 0 ? std::optional<size_t>(0) : std::nullopt;
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const uint64_t key = frame.random(stream_of(*frame.output->node)).bits(0);
    const int64_t first = frame.elements_before(*frame.output);
    const auto apply = LACUNA_DISPATCH(drop);
    kernel.parallel_for(frame.output->size, kGrain, [&](int64_t begin, int64_t end) {
      apply(frame.input(0).floats + begin, end - begin, key, first + begin, rate, frame.output->floats + begin);
    });
  }

  void gradient(Backward& back) const override {
    back.add(0, make_node(Dropout(rate, stream_of(Access::node(back.output()))), {back.output_gradient()}));
  }

  std::string_view stream_of(const Node& node) const { return stream.empty() ? node.written_name() : stream; }

  double rate;
  /// Empty for the node's own name.
  std::string stream;
};

}  // namespace

StoredOps dropout_ops() { return {stored(Dropout(0, ""), 1)}; }

}  // namespace detail

Dense dropout(Dense x, double rate, SourceLocation where) {
  const detail::Composite call("dropout", {x}, where);
  return make_node(detail::Dropout(rate, ""), {x});
}

}  // namespace lacuna
#endif
