// Whether the caller's callbacks want a stream to stop.
#pragma once

#include <exception>
#include <optional>
#include <string>

#include "models/run/messages.h"

namespace lacuna::models {

/// Remembers the first `stop_reason`. An exception from a callback is a reason too, so it does not interrupt a step or
/// a save.
class StopRequest {
 public:
  explicit StopRequest(const Messenger& outer)
      : outer_(outer),
        callbacks_{
            .on_message = [this](const Message& message) { call([&] { outer_.say(message.kind, message.text); }); },
            .on_progress = [this](const Progress& progress) { call([&] { outer_.progress(progress); }); }} {}
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;

  /// Its callbacks throw no std::exception.
  const Messenger& messenger() const { return messenger_; }
  const std::optional<std::string>& reason() const { return reason_; }
  /// Asks the caller, unless there is a reason already. Returns true if that gives one.
  bool has_just_come() {
    if (reason_) return false;
    call([&] { reason_ = outer_.stop_reason(); });
    return reason_.has_value();
  }
  /// Throws what a callback has thrown, if anything.
  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  template <class Callback>
  void call(const Callback& callback) try {
    callback();
  } catch (const std::exception& error) {
    if (!failure_) failure_ = std::current_exception();
    if (!reason_) reason_ = fmt::format("an error in a callback ({})", cause_of(error));
  }

  const Messenger& outer_;
  Callbacks callbacks_;
  Messenger messenger_{callbacks_};
  std::optional<std::string> reason_;
  std::exception_ptr failure_;
};

}  // namespace lacuna::models
