// The kinds of flag, each of which refuses a bad value with a UsageError that names it.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "io/text/text.h"
#include "tools/cli/commands.h"

namespace lacuna::cli {

using FlagValue = const std::string&;

/// CLI11's own conversions read 010 as 8, wrap -1 round and let NaN through a range.
template <class Number, class Target>
void add_number(CLI::App& command, const std::string& flag, Target& target, Number low, Number high,
                const std::string& help) {
  const auto store = [=, &target](FlagValue text) {
    const std::optional<Number> number = io::parse<Number>(text);
    if (!(number >= low && number <= high)) {
      throw UsageError(fmt::format("{}: {} is not a {}number from {} to {}", flag, io::quote(text),
                                   std::is_integral_v<Number> ? "whole " : "", low, high));
    }
    target = *number;  // NOLINT(bugprone-optional-value-conversion): only some targets are optional.
  };
  command.add_option_function<std::string>(flag, store, help)->type_name(std::is_integral_v<Number> ? "N" : "X");
}

inline CLI::Option* add_choice(CLI::App& command, const std::string& flag, const std::vector<std::string>& choices,
                               const std::function<void(FlagValue)>& choose, const std::string& help) {
  const std::string list = fmt::format("{}", fmt::join(choices, ", "));
  const auto store = [=](FlagValue text) {
    if (std::ranges::count(choices, text) == 0)
      throw UsageError(fmt::format("{}: {} is not one of {}", flag, io::quote(text), list));
    choose(text);
  };
  return command.add_option_function<std::string>(flag, store, help + list)->type_name("NAME");
}

/// An empty value is nearly always a shell variable that was not set.
inline CLI::Option* add_text(CLI::App& command, const std::string& flag, std::string& target, const std::string& type,
                             const std::string& help) {
  const auto store = [flag, &target](FlagValue text) {
    if (text.empty()) throw UsageError(flag + " is empty");
    target = text;
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name(type);
}

inline void add_names(CLI::App& command, const std::string& flag, std::vector<std::string>& target,
                      const std::string& help) {
  const auto store = [&target](FlagValue text) {
    for (const std::string& name : CLI::detail::split(text, ',')) target.emplace_back(io::trim(name));
  };
  command.add_option(flag, help)->type_name("A,B")->take_all()->each(store);
}

inline CLI::Option* add_paths(CLI::App& command, const std::string& flag, std::vector<std::string>& target,
                              const std::string& help) {
  const auto store = [flag, &target](FlagValue text) {
    if (text.empty()) throw UsageError(flag + " is empty");
    target.push_back(text);
  };
  return command.add_option(flag, help)
      ->type_name("FILE")
      ->take_all()
      ->each(store)
      ->expected(1, -1)
      ->allow_extra_args();
}

/// For an enumeration whose values are in the order of `names`.
template <class Enum, class Target>
void add_enum(CLI::App& command, const std::string& flag, const std::vector<std::string>& names, Target& target,
              const std::string& help) {
  add_choice(
      command, flag, names,
      [names, &target](FlagValue name) { target = static_cast<Enum>(std::ranges::find(names, name) - names.begin()); },
      help);
}

}  // namespace lacuna::cli
