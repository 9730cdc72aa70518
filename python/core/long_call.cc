#include "long_call.h"

#include <lacuna/graph/error.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace lacuna::python {
namespace {

namespace py = pybind11;

std::atomic<std::thread::id> exiting_thread;
std::atomic<int> threads_without_gil = 0;
std::atomic<bool> has_been_called = false;

bool must_stop_for_exit() {
  const std::thread::id exiting = exiting_thread;
  return exiting != std::thread::id() && exiting != std::this_thread::get_id();
}

[[noreturn]] void raise_system_exit() {
  PyErr_SetNone(PyExc_SystemExit);
  throw py::error_already_set();
}

/// As a handler for `on_exit`, it skips the handlers and the static destructors that were registered before it.
void end_process(int status, void* /*unused*/) {
  std::fflush(nullptr);
  _exit(status);
}

// The destructors of oneTBB and of its allocator take locks, which a thread that the fork left behind may hold.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, []() noexcept {
  exiting_thread = std::thread::id();
  if (has_been_called) on_exit(end_process, nullptr);
});

}  // namespace

py::str python_text(std::string_view text) {
  return py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void stop_other_threads() {
  exiting_thread = std::this_thread::get_id();
  // A call that has not stopped, such as one that waits for a pipe, may still use static objects.
  on_exit([](int status, void*) { threads_without_gil > 0 ? end_process(status, nullptr) : void(); }, nullptr);
}

WithoutGil::WithoutGil() {
  has_been_called = true;
  ++threads_without_gil;
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  --threads_without_gil;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Python is ending this thread with pthread_exit. Unwinding further would free Python objects without the GIL.
    for (;;) pause();
  }
}

void LongCall::run(const std::function<void()>& work) {
  if (must_stop_for_exit()) raise_system_exit();
  try {
    const WithoutGil released;
    const io::InterruptCheck check([this] { stop_if_asked(); });
    work();
  } catch (...) {
    if (!reason_) throw;
  }
  if (raised_) throw *raised_;  // NOLINT(misc-throw-by-value-catch-by-reference): it is a copy that is thrown.
  if (reason_) raise_system_exit();
}

void LongCall::with_gil(const std::function<void()>& code) {
  if (!reason_ && must_stop_for_exit()) reason_ = "SystemExit";
  if (reason_) return;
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
