#include "keywords.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/models/option_names.h>
#include <lacuna/models/option_table.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <type_traits>
#include <vector>

namespace lacuna::python {
namespace {

namespace py = pybind11;

template <class T>
constexpr std::string_view kWanted = std::is_same_v<T, bool>       ? "True or False"
                                     : std::is_same_v<T, char>     ? "one character"
                                     : std::is_unsigned_v<T>       ? "a whole number that is not negative"
                                     : std::is_integral_v<T>       ? "a whole number"
                                     : std::is_floating_point_v<T> ? "a number"
                                                                   : "a string";

template <class T>
T value_of(std::string_view keyword, const py::handle& value) {
  py::detail::make_caster<T> caster;
  // With conversions, any value would pass for a bool.
  if (!caster.load(value, !std::is_same_v<T, bool>))
    throw py::type_error(fmt::format("{}= must be {}, not {}", keyword, kWanted<T>, std::string(py::repr(value))));
  return py::detail::cast_op<T>(caster);
}

}  // namespace

int64_t choice_of(std::string_view keyword, std::span<const std::string_view> names, const std::string& text) {
  const auto found = std::ranges::find(names, text);
  if (found != names.end() && !text.empty()) return found - names.begin();
  std::vector<std::string_view> offered(names.begin(), names.end());
  std::erase(offered, "");
  throw models::OptionError(fmt::format("{}=\"{}\" is not one of {}", keyword, text, fmt::join(offered, ", ")));
}

models::TrainOptions train_options(const py::dict& keywords) {
  using models::Option;
  models::TrainOptions options;
  for (const auto& keyword : keywords) {
    const Option* const option = models::find_option(std::string(py::str(keyword.first)));
    if (option == nullptr)
      throw py::type_error("train() got an unexpected keyword argument " + std::string(py::repr(keyword.first)));
    if (keyword.second.is_none()) continue;
    const auto convert = [&]<class T>(const T& /*type*/) -> Option::Value {
      if (option->field.choices.empty()) return value_of<T>(option->name, keyword.second);
      return choice_of(option->name, option->field.choices, value_of<std::string>(option->name, keyword.second));
    };
    const Option::Value value = std::visit(convert, option->field.type);
    option->check(value);
    option->field.set(options, value);
  }
  return options;
}

py::dict describe_keywords() {
  using models::OptionRules;
  using py::literals::operator""_a;
  py::dict all;
  for (const models::Option& option : models::option_table()) {
    const OptionRules::Files files = option.rules.files;
    const char* const kind = files == OptionRules::ROWS                                            ? "rows"
                             : files == OptionRules::COLUMN_INPUTS                                 ? "column_paths"
                             : files != OptionRules::NO_FILES                                      ? "path"
                             : std::holds_alternative<std::vector<std::string>>(option.field.type) ? "names"
                             : option.placeholder == "COLUMN" || option.name == "positive"         ? "name"
                                                                                                   : "plain";
    all[py::str(option.name)] =
        py::dict("kind"_a = kind, "needs"_a = option.rules.needs,
                 "is_settled"_a = option.rules.on_resume == OptionRules::SETTLED,
                 "choices"_a = std::vector(option.field.choices.begin(), option.field.choices.end()));
  }
  return all;
}

std::string with_keywords(std::string_view message) {
  return models::with_option_names(message, [](std::string_view name, std::string_view value) {
    if (name == "header") return std::string("no_header=True");
    return value.empty() ? fmt::format("{}=", name) : fmt::format("{}=\"{}\"", name, value);
  });
}

}  // namespace lacuna::python
