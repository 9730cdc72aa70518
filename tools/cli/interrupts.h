// Ctrl-C and SIGTERM, which ask a training run to save and stop.
#pragma once

#include <optional>
#include <string>

namespace lacuna::cli {

/// The name of the signal that has come, if any. Until the first call, SIGINT and SIGTERM end the process as usual.
/// From then on the first of each kind is only noted, and a second ends the process.
std::optional<std::string> pending_interrupt();

}  // namespace lacuna::cli
