// An op's settings, as a list of its fields. Dumps, stored graphs and the test for equal ops all read that one list.
#pragma once

#include <lacuna/graph/type.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace lacuna {

/// The name and the address of one field of an op, as in `{"delta", &delta}`.
struct OpSetting {
  /// An enum field, as in `{"combiner", OpSetting::Choice(&combiner, kNames)}`. Its values must count up from 0, in the
  /// order of `value_names`, which must outlive the op.
  struct Choice {
    template <class Enum>
    Choice(Enum* address, std::span<const std::string_view> value_names)
        : field(address),
          names(value_names),
          index(static_cast<size_t>(*address)),
          set([](void* to, size_t value) { *static_cast<Enum*>(to) = static_cast<Enum>(value); }) {}
    std::string_view name() const { return index < names.size() ? names[index] : "?"; }

    void* field;
    std::span<const std::string_view> names;
    size_t index;
    void (*set)(void* field, size_t index);
  };

  std::string_view name;
  std::variant<bool*, int*, int64_t*, size_t*, float*, double*, std::optional<int64_t>*, std::string*, Dim*, Shape*,
               std::vector<int64_t>*, std::vector<float>*, Choice>
      field;
};

using OpSettings = std::vector<OpSetting>;

}  // namespace lacuna
