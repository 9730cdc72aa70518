// Dropout and Gaussian noise.
#include "ops/dense/dropout.h"

#include <lacuna/ops/nn.h>
#include <lacuna/ops/shape.h>

#include "graph/runtime/frame.h"
#include "ops/dense/broadcast.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/dropout.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/functions-inl.h"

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

/// 31 random bits in each lane, from a hash of `key` and of the lane's number plus `first`.
template <class D>
HWY_INLINE auto random_bits(D /*d*/, uint64_t key, int64_t first) {
  const hn::RebindToUnsigned<D> words;
  const auto counter = hn::Add(hn::Iota(words, 0), hn::Set(words, static_cast<uint32_t>(key + first)));
  const auto bits =
      scramble(words, hn::Xor(scramble(words, counter), hn::Set(words, static_cast<uint32_t>(key >> 32))));
  return hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<1>(bits));
}

/// The method of Box and Muller.
void add_noise(const float* x, int64_t count, const RandomStream& random, int64_t first, float* out) {
  const uint64_t radius_key = random.bits(0), angle_key = random.bits(1);
  for_lanes(count, [&](auto d, int64_t i) HWY_ATTR {
    const auto uniform = [&](uint64_t key) HWY_ATTR {
      return hn::MulAdd(hn::ConvertTo(d, random_bits(d, key, first + i)), hn::Set(d, 0x1p-31F), hn::Set(d, 0x1p-32F));
    };
    const auto radius = hn::Sqrt(hn::Abs(hn::Mul(hn::Log(d, uniform(radius_key)), hn::Set(d, 2.0F))));
    const auto angle = hn::Mul(uniform(angle_key), hn::Set(d, 2 * std::numbers::pi_v<float>));
    hn::StoreU(hn::MulAdd(radius, hn::Cos(d, angle), hn::LoadU(d, x + i)), d, out + i);
  });
}

void drop(const float* x, int64_t count, uint64_t key, int64_t first, double rate, float* out) {
  const auto threshold = static_cast<int32_t>(rate * 0x1p31);
  const auto factor = static_cast<float>(1 / (1 - rate));
  for_lanes(count, [&](auto d, int64_t i) HWY_ATTR {
    const auto dropped = hn::Lt(random_bits(d, key, first + i), hn::Set(hn::RebindToSigned<decltype(d)>(), threshold));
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
HWY_EXPORT(add_noise);

/// No mask is stored: the gradient is the same op, drawing the forward node's random numbers again.
struct Dropout final : Elementwise {
  explicit Dropout(DropoutMask own) : mask(std::move(own)) {}
  std::string_view name() const override { return "dropout"; }
  OpSettings settings() override { return mask.settings(); }
  Type infer(Inference& in) const override {
    mask.check(in);
    return Elementwise::infer(in);
  }
  bool is_random() const override { return true; }
  bool equals(const Op& other) const override { return !mask.stream.empty() && Elementwise::equals(other); }
  std::optional<size_t> equal_input(Inference& /*in*/, bool training) const override {
    return !training || mask.rate == 0 ? std::optional<size_t>(0) : std::nullopt;
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const uint64_t key = mask.key(frame);
    const int64_t first = frame.elements_before(*frame.output);
    kernel.parallel_for(frame.output->size, kGrain, [&](int64_t begin, int64_t end) {
      mask.apply(frame.input(0).floats + begin, end - begin, key, first + begin, frame.output->floats + begin);
    });
  }

  void gradient(Backward& back) const override {
    back.add(0, make_node(Dropout(mask.again(back)), {back.output_gradient()}));
  }

  DropoutMask mask;
};

/// Adds standard normal numbers in training.
struct Noise final : Elementwise {
  std::string_view name() const override { return "gaussian_noise"; }
  bool is_random() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }
  std::optional<size_t> equal_input(Inference& /*in*/, bool training) const override {
    return training ? std::nullopt : std::optional<size_t>(0);
  }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const RandomStream random = frame.random(frame.output->node->written_name());
    const int64_t first = frame.elements_before(*frame.output);
    kernel.parallel_for(frame.output->size, kGrain / 4, [&](int64_t begin, int64_t end) {
      LACUNA_DISPATCH(add_noise)
      (frame.input(0).floats + begin, end - begin, random, first + begin, frame.output->floats + begin);
    });
  }
  void gradient(Backward& back) const override { back.add(0, back.output_gradient()); }
};

}  // namespace

void DropoutMask::check(Inference& in) const {
  if (!(rate >= 0 && rate < 1)) in.fail(fmt::format("the rate must be at least 0 and less than 1, not {}", rate));
}

DropoutMask DropoutMask::again(Backward& back) const {
  return {rate, stream.empty() && rate > 0 ? std::string(Access::node(back.output()).written_name()) : stream};
}

uint64_t DropoutMask::key(const Frame& frame) const {
  return frame.random(stream.empty() ? frame.output->node->written_name() : stream).bits(0);
}

void DropoutMask::apply(const float* x, int64_t count, uint64_t key, int64_t first, float* out) const {
  LACUNA_DISPATCH(drop)(x, count, key, first, rate, out);
}

StoredOps dropout_ops() { return {stored(Dropout(DropoutMask()), 1), stored(Noise(), 1)}; }

}  // namespace detail

Dense dropout(Dense x, double rate, SourceLocation where) {
  const detail::Composite call("dropout", {x}, where);
  return make_node(detail::Dropout(detail::DropoutMask{rate}), {x});
}

Dense nn::gaussian_noise(Dense x, const Operand& deviation, SourceLocation where) {
  const detail::Composite call("gaussian_noise", {x}, where);
  const Dense noise = deviation * make_node(detail::Noise(), {broadcast_to(x.graph().constant(0), x.shape())});
  if (noise.shape() != x.shape()) call.fail("the deviation does not broadcast to x");
  return x + noise;
}

}  // namespace lacuna
#endif
