#pragma once

namespace lacuna::cli {

/// From now on, the first SIGINT or SIGTERM is only noted. A second of the same kind ends the process.
void defer_interrupts();
/// The name of the signal that has come, or null.
const char* pending_interrupt();

}  // namespace lacuna::cli
