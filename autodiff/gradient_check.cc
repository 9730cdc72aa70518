#include <fmt/format.h>
#include <lacuna/autodiff/gradient_check.h>
#include <lacuna/autodiff/gradients.h>
#include <lacuna/ops/math.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"
#include "graph/node.h"
#include "graph/random.h"
#include "graph/runtime/state.h"

namespace lacuna {
namespace {

/// A weight for each element of the output. Equal ones would hide a wrong rule for, say, softmax, whose sum is
/// constant.
struct ProbeWeights final : detail::Builtin {
  std::string_view name() const override { return "probe_weights"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  bool is_random() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }
  void run(Kernel& kernel) const override {
    const std::span<float> out = kernel.output().values;
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      const float draw = 2 * kernel.uniform(i) - 1;
      out[i] = draw + std::copysign(0.5F, draw);
    }
  }
  void gradient(Backward& /*back*/) const override {}
};

/// The elements of a gradient that are not zero.
std::map<int64_t, double> nonzero_elements(const Result& result, const Value& gradient) {
  std::map<int64_t, double> elements;
  if (gradient.is<Dense>()) {
    const std::vector<float>& values = result.tensor(gradient.as<Dense>()).values;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (values[i] != 0) elements[i] = values[i];
    }
    return elements;
  }
  const SlicesTensor& slices = result.tensor(gradient.as<IndexedSlices>());
  const int64_t width = slices.values.shape[1];
  for (int64_t i = 0; i < std::ssize(slices.values.values); ++i) {
    elements[slices.indices[i / width] * width + i % width] += slices.values.values[i];
  }
  std::erase_if(elements, [](const auto& element) { return element.second == 0; });
  return elements;
}

std::vector<int64_t> elements_to_try(const std::map<int64_t, double>& claimed, int64_t size, int64_t most) {
  std::vector<int64_t> chosen;
  if (size > most) {
    const int64_t stride = detail::ceil_div(std::ssize(claimed), (most + 1) / 2);
    int64_t seen = 0;
    for (const auto& element : claimed) {
      if (seen++ % stride == 0) chosen.push_back(element.first);
    }
  }
  const int64_t spread = std::min(size, most) - std::ssize(chosen);
  const detail::RandomStream random(0, "elements");
  for (int64_t i = 0; i < spread; ++i) {
    chosen.push_back(i * size / spread + static_cast<int64_t>(random.bits(i) % (size / spread)));
  }
  return chosen;
}

class Checker {
 public:
  Checker(Dense output, const std::vector<Feed>& feeds, const GradientCheckOptions& options)
      : output_(output),
        weights_(make_node(ProbeWeights(), {output})),
        feeds_(feeds),
        options_(options),
        runtime_(output.graph(), {.seed = options.seed}),
        forward_(runtime_.compile({output_, weights_}, {})) {}

  void check(const Value& variable) {
    if (detail::is_keyed(detail::Access::node(variable)))
      throw Error(fmt::format("\"{}\" is keyed; check the gradients with a fixed table in its place", variable.name()));
    const Value gradient = gradients(sum(output_ * weights_), {variable}).front();
    const std::map<int64_t, double> claimed = nonzero_elements(run(runtime_.compile({gradient}, {})), gradient);
    const int64_t size = detail::element_count(detail::as_variable(variable)->shape);

    std::vector<Trial> trials;
    double largest = 0;
    for (const int64_t element : elements_to_try(claimed, size, options_.max_elements)) {
      Trial& trial = trials.emplace_back(measure(variable, element));
      trial.element = element;
      trial.claimed = claimed.contains(element) ? claimed.at(element) : 0;
      largest = std::max(largest, std::abs(trial.measured));
    }
    for (const Trial& trial : trials) {
      const double error = std::abs(trial.claimed - trial.measured);
      double excess = error == 0 ? 0 : error / (options_.tolerance * largest + trial.rounding);
      if (std::isnan(excess)) excess = std::numeric_limits<double>::infinity();
      if (excess <= worst_) continue;
      worst_ = excess;
      message_ = fmt::format("element {} of \"{}\": the gradient is {:.6g}, and finite differences give {:.6g}",
                             trial.element, variable.name(), trial.claimed, trial.measured);
    }
  }

  GradientCheck verdict() const {
    if (worst_ <= 1 && !output_moved_)
      return {false, "the output did not change with any element tried, so nothing was checked"};
    return {worst_ <= 1, message_};
  }

 private:
  struct Trial {
    double measured = 0;
    /// How far float32's rounding of the outputs may have moved `measured`.
    double rounding = 0;
    int64_t element = 0;
    double claimed = 0;
  };

  /// Every run is the first step, so that it draws the same random numbers.
  Result run(const Step& step) {
    Result result = step(feeds_);
    detail::Store::Updater store(detail::state_of(runtime_).store);
    detail::Store::Writer(store).set_step_count(0);
    return result;
  }

  /// Sets one element of a variable to `change(its value)`, and returns the value that it had.
  template <class Change>
  float replace(const Value& variable, int64_t element, const Change& change) {
    const detail::NodeId id = detail::Access::id(variable);
    detail::Store::Updater store(detail::state_of(runtime_).store);
    store.initialise({&id, 1});
    std::vector<float> values(store.view(id).width);
    const std::array row{element / std::ssize(values)};
    store.read_rows(id, row, std::as_writable_bytes(std::span(values)));
    float& value = values[element % std::ssize(values)];
    const float before = std::exchange(value, change(value));
    detail::Store::Writer(store).copy_in_rows(id, row, std::as_bytes(std::span(values)));
    return before;
  }

  Trial measure(const Value& variable, int64_t element) {
    const float original =
        replace(variable, element, [&](float value) { return static_cast<float>(value + options_.step); });
    const Result high = run(forward_);
    const float above =
        replace(variable, element, [&](float /*value*/) { return static_cast<float>(original - options_.step); });
    const Result low = run(forward_);
    const float below = replace(variable, element, [&](float /*value*/) { return original; });

    const std::vector<float>& weights = high.tensor(weights_).values;
    const std::vector<float>& highs = high.tensor(output_).values;
    const std::vector<float>& lows = low.tensor(output_).values;
    Trial trial;
    double largest_output = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (std::isfinite(highs[i])) largest_output = std::max<double>(largest_output, std::abs(highs[i]));
      if (highs[i] == lows[i]) continue;
      output_moved_ = true;
      trial.measured += weights[i] * (static_cast<double>(highs[i]) - lows[i]);
      trial.rounding = std::hypot(trial.rounding, highs[i]);
    }
    constexpr double kRounding = 4 * std::numeric_limits<float>::epsilon();
    trial.measured /= above - below;
    trial.rounding = kRounding * std::max(trial.rounding, largest_output) / (above - below);
    return trial;
  }

  Dense output_;
  Dense weights_;
  const std::vector<Feed>& feeds_;
  GradientCheckOptions options_;
  Runtime runtime_;
  Step forward_;
  double worst_ = -1;
  bool output_moved_ = false;
  std::string message_;
};

}  // namespace

GradientCheck check_gradients(Dense output, const std::vector<Value>& wrt, const std::vector<Feed>& feeds,
                              const GradientCheckOptions& options, SourceLocation where) {
  const detail::Composite call("check_gradients", {output}, where);
  if (wrt.empty()) call.fail("there is nothing to check");
  if (!(options.step > 0) || !(options.tolerance >= 0) || options.max_elements < 1) {
    call.fail("step and max_elements must be positive, and tolerance must not be negative");
  }
  for (const Value& variable : wrt) {
    const detail::Composite pair("check_gradients", {output, variable}, where);
    if (!variable.is<Parameter>() && !variable.is<Table>()) pair.fail("only a Parameter or a Table can be varied");
    if (variable.is<Table>() && variable.as<Table>().precision() != Table::Precision::FLOAT32)
      pair.fail("a table must be float32 to be varied, since another precision rounds the small changes away");
  }
  Checker checker(output, feeds, options);
  for (const Value& variable : wrt) checker.check(variable);
  return checker.verdict();
}

}  // namespace lacuna
