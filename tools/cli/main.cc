// The `lacuna` program: turns the outcome of a command into a message and an exit status.
#include <fmt/format.h>
#include <lacuna/models/training.h>

#include <csignal>
#include <new>

#include "console.h"
#include "dispatch.h"
#include "flag_names.h"

int main(int argc, char** argv) {
  using namespace lacuna::cli;
  // Past a file size limit, a write then fails with a message instead of ending the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    run_command(argc, argv);
    return 0;
  } catch (const lacuna::models::OptionError& error) {
    print_progress(fmt::format("lacuna: {}\nRun with --help for the usage.", with_flag_names(error.what())));
    return kExitUsage;
  } catch (const lacuna::models::RunError&) {
    // One rank has printed the cause.
  } catch (const std::bad_alloc&) {
    print_progress("lacuna: out of memory");
  } catch (const std::exception& error) {
    print_progress("lacuna: " + with_flag_names(error.what()));
  }
  return kExitFailure;
}
