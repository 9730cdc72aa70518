// A program that makes every kind of call that a member of a group may have to skip.
#pragma once

#include "tests/distributed/faults.h"
#include "tests/distributed/models.h"

namespace lacuna::test {

inline constexpr int kProgramSteps = 40;

inline void append(Floats& all, const Floats& more) { all.insert(all.end(), more.begin(), more.end()); }

/// Trains, and now and then evaluates, reads and writes. Returns all that it saw. `before_step` is told whether the
/// step before was skipped.
inline Floats run_group_program(const World* world, bool is_sharded,
                                const std::function<void(int, bool)>& before_step = {}) {
  Recommender model(world != nullptr ? std::optional(strategy_for(*world, is_sharded)) : std::nullopt);
  Floats seen;
  bool was_skipped = false;
  for (int step = 0; step < kProgramSteps; ++step) {
    if (before_step) before_step(step, was_skipped);
    const Result result = model.train();
    was_skipped = result.skipped();
    seen.push_back(result.scalar(model.loss));
    append(seen, result.tensor(model.logits).values);
    if (step % 7 == 3) append(seen, model.evaluate());
    if (step % 11 == 5) seen.push_back(static_cast<float>(model.runtime.row_count(model.users)));
    if (step % 13 == 6) {
      Floats row = model.runtime.read_rows(model.items, {step}).values;
      std::ranges::reverse(row);
      model.runtime.write_rows(model.items, {step + 1}, row);
    }
    if (step == 20) model.runtime.write_rows(model.users, {5}, Floats{1, 2, 3});
    if (step % 9 == 4 && world != nullptr) {
      EXPECT_EQ(world->broadcast(step + world->rank()), step);
    }
  }
  append(seen, all_weights(model.runtime, model.graph));
  return seen;
}

inline Floats on_plain_ranks(int ranks, bool is_sharded) {
  Floats seen;
  on_ranks(ranks, [&](const World& world) {
    Floats own = run_group_program(&world, is_sharded);
    if (world.rank() == 0) seen = std::move(own);
  });
  return seen;
}

/// The environment variable LACUNA_GROUP_SEEDS asks for a longer campaign.
inline uint32_t group_seeds(uint32_t usual) {
  const char* const wanted = std::getenv("LACUNA_GROUP_SEEDS");
  return wanted != nullptr ? std::stoul(wanted) : seeds_to_try(usual);
}

}  // namespace lacuna::test
