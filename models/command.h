// The `lacuna` command as a function, for a program with a model of its own.
#pragma once

#include <lacuna/models/training.h>

namespace lacuna::models {

/// Runs the command that the arguments name, and returns the exit status. It prints results and errors, and handles
/// signals, so call it once, from `main`.
///
/// With `define`, `train` and `graph` use that model in place of the ready-made ones. `defaults` gives the defaults of
/// their flags. A flag replaces its default, and so does a flag that takes a list. With --resume, an option that the
/// model stores comes from the model, and not from `defaults`.
int run_command(int argc, char** argv, const Definition& define = {}, const TrainOptions& defaults = {});

}  // namespace lacuna::models
