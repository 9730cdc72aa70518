#include "long_call.h"

#include <lacuna/graph/error.h>

namespace lacuna::python {

namespace py = pybind11;

py::str python_text(std::string_view text) {
  return py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void LongCall::run(const std::function<void()>& work) {
  try {
    const py::gil_scoped_release released;
    const io::InterruptCheck check([this] { stop_if_asked(); });
    work();
  } catch (...) {
    if (!raised_) throw;
  }
  if (raised_) throw *raised_;  // NOLINT(misc-throw-by-value-catch-by-reference): it is a copy that is thrown.
}

void LongCall::with_gil(const std::function<void()>& code) {
  if (raised_) return;
  const py::gil_scoped_acquire acquired;
  try {
    code();
  } catch (const py::error_already_set& error) {
    raised_ = error;
    reason_ = py::str(error.type().attr("__name__"));
  }
}

std::optional<std::string> LongCall::stop_reason() {
  constexpr auto kInterval = std::chrono::milliseconds(100);
  if (std::chrono::steady_clock::now() - checked_at_ < kInterval) return reason_;
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  });
  checked_at_ = std::chrono::steady_clock::now();
  return reason_;
}

void LongCall::stop_if_asked() {
  if (const std::optional<std::string> reason = stop_reason()) throw Error("stopped by " + *reason);
}

}  // namespace lacuna::python
