#include "ops/simd/onednn_library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/graph/error.h>
#include <sched.h>

#include <string>
#include <utility>
#include <vector>

#include "graph/system/fork.h"

#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_THREADPOOL
#include <oneapi/dnnl/dnnl_threadpool.h>
#endif

namespace lacuna::detail {
namespace {

/// OpenMP's runtime may bind a thread when it is loaded or first called there. This undoes that.
template <class Call>
auto without_binding(const Call& call) {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  const auto result = call();
  sched_setaffinity(0, sizeof cores, &cores);
  return result;
}

/// Sets the number of threads that oneDNN uses for the calling thread's work. Returns the old number.
int exchange_onednn_threads([[maybe_unused]] int threads) {
  int before = 1;
#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
  // oneDNN is bound to the program's own OpenMP runtime, if there is one.
  const auto bound = [](const char* name) {
    void* const own = dlsym(RTLD_DEFAULT, name);
    return own != nullptr ? own : dnnl_symbol(name);
  };
  static auto* const get = reinterpret_cast<int (*)()>(bound("omp_get_max_threads"));
  static auto* const set = reinterpret_cast<void (*)(int)>(bound("omp_set_num_threads"));
  thread_local bool has_called = false;
  before = std::exchange(has_called, true) ? get() : without_binding(get);
  set(threads);
#elif DNNL_CPU_RUNTIME == DNNL_RUNTIME_THREADPOOL
  LACUNA_DNNL(dnnl_threadpool_interop_get_max_concurrency)(&before);
  LACUNA_DNNL(dnnl_threadpool_interop_set_max_concurrency)(threads);
#endif
  return before;
}

}  // namespace

void* dnnl_symbol(const char* name) {
  const NoFork no_fork;
  static void* const library = [] {
    std::vector<std::string> failures;
    for (const char* const path : {LACUNA_ONEDNN_FOLDER "/" LACUNA_ONEDNN_LIBRARY, LACUNA_ONEDNN_LIBRARY}) {
      if (void* const loaded = without_binding([&] { return dlopen(path, RTLD_NOW | RTLD_LOCAL); })) return loaded;
      failures.emplace_back(dlerror());
    }
    throw Error(fmt::format("cannot load oneDNN: {}", fmt::join(failures, "; ")));
  }();
  void* const found = dlsym(library, name);
  if (found == nullptr) throw Error(fmt::format("{} has no function {}", LACUNA_ONEDNN_LIBRARY, name));
  return found;
}

void require_dnnl_success(dnnl_status_t status, std::string_view function) {
  if (status != dnnl_success)
    throw Error(fmt::format("oneDNN's {} failed with status {}", function, static_cast<int>(status)));
}

OneOnednnThread::OneOnednnThread() : before_(exchange_onednn_threads(1)) {}
// NOLINTNEXTLINE(bugprone-exception-escape): only the first call can fail, and the constructor has made that.
OneOnednnThread::~OneOnednnThread() { exchange_onednn_threads(before_); }

}  // namespace lacuna::detail
