// A model for the fuzzers to load into.
#pragma once

#include <lacuna/lacuna.h>

#include "tests/fuzz/fuzz.h"
#include "tests/support/stored.h"

namespace lacuna::test {

/// A matrix "w" with Adam's moments and counter. One serves every input, since compiling a step takes long.
class Model {
 public:
  Model() : start_(variables()) {}

  /// Runs `load` on the state that the model began with. It must be refused whole, or leave a model that can step.
  template <class Load>
  bool loads(const Load& load) {
    reset();
    if (!accepts([&] { load(runtime_); })) {
      require(variables() == start_ && detail::Store::Reader(state().store).seed() == 0 && runtime_.step_count() == 0,
              "a refusal changes nothing");
      return false;
    }
    accepts(step_);
    return true;
  }

  detail::State& state() const { return detail::state_of(runtime_); }

 private:
  std::vector<std::byte> variables() const { return stored_bytes(runtime_); }

  void reset() {
    detail::Store::Updater::Load load{.seed = 0, .step_count = 0};
    std::span<const std::byte> rest = start_;
    for (const detail::VariableInfo& variable : detail::Store::Updater(state().store).place_all()) {
      load.fills.push_back({variable.id, detail::source_of(rest)});
      rest = rest.subspan(variable.bytes());
    }
    detail::Store::Updater(state().store).load(load);
  }

  Graph graph_;
  Dense loss_ = sum(square(graph_.parameter("w", {1, 2}, init::constant(1))));
  Runtime runtime_{graph_, {.serial = true}};
  Step step_ = runtime_.compile({}, optim::Adam().minimize(loss_));
  std::vector<std::byte> start_;
};

}  // namespace lacuna::test
