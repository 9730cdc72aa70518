// Calling oneDNN, which is loaded when a product first needs it.
//
// It is not linked, because it brings OpenMP. Under OMP_PROC_BIND or OMP_PLACES, OpenMP's runtime would pin the first
// thread of every program that links Lacuna to one core. It could also displace the runtime that PyTorch ships.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <string_view>

/// A function of oneDNN's C interface.
#define LACUNA_DNNL(name)                                                                                 \
  ([] {                                                                                                   \
    static auto* const found = reinterpret_cast<decltype(&(name))>(::lacuna::detail::dnnl_symbol(#name)); \
    return found;                                                                                         \
  }())
#define LACUNA_DNNL_CHECKED(name, ...) ::lacuna::detail::require_dnnl_success(LACUNA_DNNL(name)(__VA_ARGS__), #name)

namespace lacuna::detail {

/// Throws if the library or the symbol is missing.
void* dnnl_symbol(const char* name);
void require_dnnl_success(dnnl_status_t status, std::string_view function);

/// While it lives, oneDNN plans and runs for the calling thread alone. The program's own setting comes back afterwards.
class [[nodiscard]] OneOnednnThread {
 public:
  OneOnednnThread();
  OneOnednnThread(const OneOnednnThread&) = delete;
  OneOnednnThread& operator=(const OneOnednnThread&) = delete;
  ~OneOnednnThread();

 private:
  int before_;
};

}  // namespace lacuna::detail
