// `lacuna train` and `lacuna eval`: printing what the library says as it works.
#include <lacuna/distributed/world.h>

#include <csignal>
#include <optional>

#include "commands.h"
#include "console.h"
#include "flag_names.h"
#include "interrupts.h"
#include "progress_bar.h"

namespace lacuna::cli {
namespace {

void print_message(std::string_view program, const models::Message& message) {
  switch (message.kind) {
    case models::Message::INFO: return print_progress(message.text);
    case models::Message::NOTE: return print_progress("note: " + message.text);
    case models::Message::WARNING: return print_progress("warning: " + message.text);
    case models::Message::RESULT: return print_result(message.text + '\n');
    case models::Message::FAILURE: return print_progress(std::string(program) + ": " + message.text);
  }
}

}  // namespace

void train(std::string_view program, const models::TrainOptions& options, bool ignores_schema_flags) {
  // A reader of the progress that goes away must not cost the model or the report.
  std::signal(SIGPIPE, SIG_IGN);
  // A rank that the others do not wait for must not end a job that has trained without it.
  if (options.continue_) options.stragglers || options.reduction ? note_warnings() : exit_on_warnings();
  if (ignores_schema_flags && distributed::launched_rank() == 0)
    print_progress("note: the columns, their kinds and the task are those in " + options.resume +
                   ", whatever the flags say");
  // Every epoch ends with a message, which takes its bar away.
  std::optional<ProgressBar> bar;
  const auto on_message = [&](const models::Message& message) {
    bar.reset();
    print_message(program, message);
  };
  const auto on_progress = [&](const models::Progress& progress) {
    if (bar) return bar->show(progress);
    bar.emplace(progress);
  };
  models::train(options, {on_message, on_progress, pending_interrupt, with_flag_names});
}

void eval(std::string_view program, const models::EvaluateOptions& options) {
  const auto on_message = [&](const models::Message& message) { print_message(program, message); };
  models::evaluate(options, {.on_message = on_message, .reword = with_flag_names});
}

}  // namespace lacuna::cli
