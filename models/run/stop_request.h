// Whether the caller's callbacks want a run to stop.
#pragma once

#include <exception>
#include <optional>
#include <string>

#include "models/run/messages.h"

namespace lacuna::models {

/// The cause of a failure is all that the other ranks learn of it, so these words tell them what happened.
inline constexpr const char* kStoppedBy = "stopped by ";
inline constexpr const char* kToGoOn = "to go on, ";
/// True if the run was asked to stop, and its work is saved.
inline bool is_saved_stop(const std::string& cause) {
  const size_t stop = cause.find(kStoppedBy);
  return stop != std::string::npos && cause.find(kToGoOn, stop) != std::string::npos;
}

/// Remembers the first `stop_reason`. An exception from a callback is a reason too, so it does not interrupt a step or
/// a save.
class StopRequest {
 public:
  explicit StopRequest(const Messenger& outer) : outer_(outer) {
    if (outer.callbacks.on_message)
      callbacks_.on_message = [this](const Message& message) {
        call([&] { outer_.callbacks.on_message({message.kind, outer_.reworded(message.text)}); });
      };
    if (outer.callbacks.on_progress)
      callbacks_.on_progress = [this](const Progress& done) { call([&] { outer_.callbacks.on_progress(done); }); };
  }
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
  /// Takes over another rank's reason, unless there is one already.
  void take(const std::string& reason) { reason_ = reason_.value_or(reason); }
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
  Messenger messenger_{callbacks_, outer_.speaks};
  std::optional<std::string> reason_;
  std::exception_ptr failure_;
};

}  // namespace lacuna::models
