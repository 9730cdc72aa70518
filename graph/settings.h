// Reading the settings of an op.
#pragma once

#include <lacuna/graph/op.h>

#include <span>
#include <string>
#include <string_view>

namespace lacuna::detail {

/// The fields must only be read.
inline OpSettings settings_of(const Op& op) { return const_cast<Op&>(op).settings(); }

inline OpSettings joined(OpSettings first, const OpSettings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// False for a flag that is off, an optional number that is absent, and an empty text or choice. Dumps and stored
/// graphs leave those out.
bool is_set(const OpSetting& setting);

/// Numbers are compared by their bits, since 0 and -0 compare equal but divide differently.
bool same_settings(const Op& a, const Op& b);

/// Throws if the op has no such setting.
OpSetting find_setting(const Op& op, std::string_view name);

template <class T>
const T& setting(const Op& op, std::string_view name) {
  return *std::get<T*>(find_setting(op, name).field);
}

/// A few numbers as they are, or a digest of many.
std::string summary(std::span<const float> numbers, std::string_view separator);
std::string summary(std::span<const int64_t> numbers, std::string_view separator);

}  // namespace lacuna::detail
