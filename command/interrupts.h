// Ctrl-C, SIGTERM, SIGUSR1 and SIGHUP, which ask a training run to save and stop.
#pragma once

#include <optional>
#include <string>

namespace lacuna::cli {

/// The name of the signal that has come, if any. Until the first call, these signals end the process as usual. From
/// then on a signal is only noted. If SIGINT or SIGTERM comes again a moment later, it ends the process.
std::optional<std::string> pending_interrupt();

/// Until the first call of `pending_interrupt`, SIGTERM, SIGUSR1 and SIGHUP end the process at once, with the status
/// that says that the job can go on.
void exit_on_warnings();
/// Those three are only noted, from now on.
void note_warnings();

}  // namespace lacuna::cli
