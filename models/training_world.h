// The ranks that `train` runs on, for a program that must work with the same ranks before or after it.
#pragma once

#include <lacuna/distributed/world.h>

namespace lacuna::models {

/// Like `World(options)`, but a job of one rank does not start MPI. A task can start MPI only once, so this leaves that
/// to the next command of the task's script.
distributed::World training_world(const distributed::WorldOptions& options = {});

}  // namespace lacuna::models
