// A long call into the library, during which other Python threads run and Ctrl-C is noticed.
#pragma once

#include <lacuna/io/interrupt.h>
#include <pybind11/pybind11.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace lacuna::python {

/// Texts come from users' files, which need not be UTF-8.
pybind11::str python_text(std::string_view text);

/// Call it when Python is about to exit. Each LongCall on another thread, now or later, then raises SystemExit, which
/// ends a thread in silence.
void stop_other_threads();

/// Lets go of the GIL until it is destroyed. If Python has exited by then, the thread sleeps until the process ends.
class [[nodiscard]] WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

/// Make it with the GIL held. Its functions are called without the GIL.
class LongCall {
 public:
  /// Runs `work` without the GIL. If Python code has raised meanwhile, that exception replaces any of `work`'s own.
  void run(const std::function<void()>& work);

  /// Runs Python code, unless the call is already stopping. An exception stops the work at its next `stop_reason`.
  void with_gil(const std::function<void()>& code);
  /// Runs Python's signal handlers, about ten times a second. Returns the name of the exception that ends the call.
  std::optional<std::string> stop_reason();
  /// Throws if there is a `stop_reason`.
  void stop_if_asked();

 private:
  std::chrono::steady_clock::time_point checked_at_ = std::chrono::steady_clock::now();
  std::optional<pybind11::error_already_set> raised_;
  std::optional<std::string> reason_;
};

}  // namespace lacuna::python
