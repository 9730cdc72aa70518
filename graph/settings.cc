#include "graph/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <type_traits>

#include "graph/random.h"

namespace lacuna {
namespace detail {
namespace {

uint64_t bits_in(double number) { return std::bit_cast<uint64_t>(number); }
uint64_t bits_in(int64_t number) { return number; }

template <class Number>
std::string summary_of(std::span<const Number> numbers, std::string_view separator) {
  if (numbers.size() <= 8) return fmt::to_string(fmt::join(numbers, separator));
  uint64_t digest = 0;
  for (const Number number : numbers) digest = mix(digest + 1 + bits_in(number));
  return fmt::format("{} values with digest {:016x}", numbers.size(), digest);
}

struct SettingText {
  std::string operator()(const bool* /*flag*/) const { return std::string(name); }
  std::string operator()(const OpSetting::Choice& choice) const { return std::string(choice.name()); }
  std::string operator()(const Shape* shape) const { return to_string(*shape); }
  std::string operator()(const Dim* dim) const { return named(to_string(*dim)); }
  std::string operator()(const std::optional<int64_t>* number) const { return named(number->value_or(0)); }
  std::string operator()(const std::vector<int64_t>* numbers) const { return named(summary(*numbers, " ")); }
  std::string operator()(const std::vector<float>* numbers) const { return named(summary(*numbers, " ")); }
  template <class Plain>
  std::string operator()(const Plain* value) const {
    return named(*value);
  }

  template <class Shown>
  std::string named(const Shown& value) const {
    return fmt::format("{}={}", name, value);
  }

  std::string_view name;
};

bool same_field(const OpSetting::Choice& a, const OpSetting::Choice& b) { return a.index == b.index; }

template <class T>
bool same_field(const T* a, const T* b) {
  if constexpr (std::is_floating_point_v<T>) {
    return bits_in(*a) == bits_in(*b);
  } else if constexpr (std::is_same_v<T, std::vector<float>>) {
    return std::ranges::equal(*a, *b, [](float x, float y) { return same_field(&x, &y); });
  } else {
    return a == b || *a == *b;
  }
}

}  // namespace

bool is_set(const OpSetting& setting) {
  if (const auto* flag = std::get_if<bool*>(&setting.field)) return **flag;
  if (const auto* number = std::get_if<std::optional<int64_t>*>(&setting.field)) return (*number)->has_value();
  if (const auto* text = std::get_if<std::string*>(&setting.field)) return !(*text)->empty();
  if (const auto* choice = std::get_if<OpSetting::Choice>(&setting.field)) return !choice->name().empty();
  return true;
}

bool same_settings(const Op& a, const Op& b) {
  return std::ranges::equal(settings_of(a), settings_of(b), [](const OpSetting& x, const OpSetting& y) {
    const auto equals_y = [&]<class Field>(const Field& field) { return same_field(field, std::get<Field>(y.field)); };
    return x.field.index() == y.field.index() && std::visit(equals_y, x.field);
  });
}

OpSetting find_setting(const Op& op, std::string_view name) {
  for (const OpSetting& setting : settings_of(op)) {
    if (setting.name == name) return setting;
  }
  throw Error(fmt::format("{} has no setting \"{}\"", op.name(), name));
}

std::string summary(std::span<const float> numbers, std::string_view separator) {
  return summary_of(numbers, separator);
}

std::string summary(std::span<const int64_t> numbers, std::string_view separator) {
  return summary_of(numbers, separator);
}

}  // namespace detail

std::string Op::attributes() const {
  std::vector<std::string> parts;
  for (const OpSetting& setting : detail::settings_of(*this)) {
    if (detail::is_set(setting)) parts.push_back(std::visit(detail::SettingText{setting.name}, setting.field));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace lacuna
