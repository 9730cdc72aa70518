// A model for the fuzzers to load into.
#pragma once

#include <lacuna/lacuna.h>

#include "graph/runtime/state.h"
#include "tests/fuzz/fuzz.h"

namespace lacuna::test {

/// A matrix "w" with Adam's moments and counter. One serves every input, since compiling a step takes long.
class Model {
 public:
  Model() : start_(variables()) {}

  /// Runs `load` on the state that the model began with. It must be refused whole, or leave a model that can step.
  template <class Load>
  bool loads(const Load& load) {
    size_t at = 0;
    for (const detail::Storage& variable : state().all_storage()) {
      for (std::byte& byte : variable.bytes) byte = start_[at++];
    }
    state().seed = 0;
    state().step_count = 0;
    if (!accepts([&] { load(runtime_); })) {
      require(variables() == start_ && state().seed == 0 && state().step_count == 0, "a refusal changes nothing");
      return false;
    }
    accepts(step_);
    return true;
  }

  detail::State& state() const { return detail::state_of(runtime_); }

 private:
  std::vector<std::byte> variables() const {
    std::vector<std::byte> bytes;
    for (const detail::Storage& variable : state().all_storage())
      bytes.insert(bytes.end(), variable.bytes.begin(), variable.bytes.end());
    return bytes;
  }

  Graph graph_;
  Dense loss_ = sum(square(graph_.parameter("w", {1, 2}, init::constant(1))));
  Runtime runtime_{graph_, {.serial = true}};
  Step step_ = runtime_.compile({}, optim::Adam().minimize(loss_));
  std::vector<std::byte> start_;
};

}  // namespace lacuna::test
