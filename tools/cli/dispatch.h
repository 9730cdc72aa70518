// Reads the command line, and runs the command that it names.
#pragma once

namespace lacuna::cli {

/// Throws an OptionError for bad usage. Whatever the command throws is passed on.
void run_command(int argc, char** argv);

}  // namespace lacuna::cli
