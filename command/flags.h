// The kinds of flag, each of which refuses a bad value with an OptionError that names it.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "commands.h"
#include "console.h"

namespace lacuna::cli {

using models::OptionError;
using FlagValue = const std::string&;

inline constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();

/// CLI11's own conversions read 010 as 8, wrap -1 round and let NaN through a range.
template <class Number, class Target>
void add_number(CLI::App& command, const std::string& flag, Target& target, Number low, Number high,
                const std::string& help) {
  const auto store = [=, &target](FlagValue text) {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc{} || end != text.data() + text.size() || !(number >= low && number <= high)) {
      throw OptionError(fmt::format("{}: {} is not a {}number from {} to {}", flag, in_quotes(text),
                                    std::is_integral_v<Number> ? "whole " : "", low, high));
    }
    target = number;
  };
  command.add_option_function<std::string>(flag, store, help)->type_name(std::is_integral_v<Number> ? "N" : "X");
}

inline CLI::Option* add_choice(CLI::App& command, const std::string& flag, const std::vector<std::string>& choices,
                               const std::function<void(FlagValue)>& choose, const std::string& help) {
  const std::string list = fmt::format("{}", fmt::join(choices, ", "));
  const auto store = [=](FlagValue text) {
    if (std::ranges::count(choices, text) == 0)
      throw OptionError(fmt::format("{}: {} is not one of {}", flag, in_quotes(text), list));
    choose(text);
  };
  return command.add_option_function<std::string>(flag, store, help + list)->type_name("NAME");
}

/// An empty value is nearly always a shell variable that was not set.
inline CLI::Option* add_text(CLI::App& command, const std::string& flag, std::string& target, const std::string& type,
                             const std::string& help) {
  const auto store = [flag, &target](FlagValue text) {
    if (text.empty()) throw OptionError(flag + " is empty");
    target = text;
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name(type);
}

inline CLI::Option* add_names(CLI::App& command, const std::string& flag, std::vector<std::string>& target,
                              const std::string& help) {
  const auto store = [&target](const CLI::results_t& texts) {
    target.clear();
    for (FlagValue text : texts) {
      for (const std::string& name : CLI::detail::split(text, ',')) target.emplace_back(CLI::detail::trim_copy(name));
    }
    return true;
  };
  return command.add_option(flag, CLI::callback_t(store), help)->type_name("A,B")->take_all();
}

inline CLI::Option* add_paths(CLI::App& command, const std::string& flag, std::vector<std::string>& target,
                              const std::string& help) {
  const auto store = [flag, &target](const CLI::results_t& texts) {
    if (std::ranges::count(texts, "") > 0) throw OptionError(flag + " is empty");
    target = texts;
    if (!std::filesystem::exists("-")) std::ranges::replace(target, std::string("-"), std::string("/dev/stdin"));
    return true;
  };
  CLI::Option* const option = command.add_option(flag, CLI::callback_t(store), help);
  return option->type_name("FILE")->take_all()->expected(1, -1)->allow_extra_args();
}

/// For an enumeration whose values are in the order of `all`, which must outlive the command.
template <class Enum, class Target>
void add_enum(CLI::App& command, const std::string& flag, std::span<const std::string_view> all, Target& target,
              const std::string& help) {
  std::vector<std::string> names(all.begin(), all.end());
  std::erase(names, "");
  add_choice(
      command, flag, names,
      [all, &target](FlagValue name) { target = static_cast<Enum>(std::ranges::find(all, name) - all.begin()); }, help);
}

/// Ends the help with `text` and the examples, which lack the names of the program and the command. An example is left
/// out if it has a flag that this program does not offer, so call this after adding the flags.
inline void add_examples(CLI::App& command, const std::vector<std::string>& examples, const std::string& text = "") {
  const auto is_missing = [&](FlagValue word) { return word.starts_with("--") && !command.get_option_no_throw(word); };
  std::vector<std::string> lines;
  for (const std::string& example : examples) {
    if (std::ranges::any_of(CLI::detail::split(example, ' '), is_missing)) continue;
    const size_t pipe = example.find("| "), begin = pipe == std::string::npos ? 0 : pipe + 2;
    lines.push_back(fmt::format("\n  {}{} {} {}", example.substr(0, begin), command.get_parent()->get_name(),
                                command.get_name(), example.substr(begin)));
  }
  command.footer(fmt::format("{}Example{}:{}", text, lines.size() > 1 ? "s" : "", fmt::join(lines, "")));
}

inline void add_threads_flag(CLI::App& command, int& threads) {
  constexpr int kMaxThreads = 1024;
  add_number(command, "--threads", threads, 1, kMaxThreads, "One for each core by default");
}

}  // namespace lacuna::cli
