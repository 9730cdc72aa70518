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

using StoreTexts = std::function<void(const std::vector<std::string>&)>;

inline StoreTexts into(std::vector<std::string>& target) {
  return [&target](const std::vector<std::string>& texts) { target = texts; };
}

/// CLI11's own conversions read 010 as 8, wrap -1 round and let NaN through a range.
template <class Number>
Number parse_number(const std::string& flag, FlagValue text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc{} && end == text.data() + text.size()) return number;
  const char* const wanted = std::is_unsigned_v<Number> ? "a whole number of 64 bits that is not negative"
                             : error == std::errc::result_out_of_range ? "in range"
                             : std::is_integral_v<Number>              ? "a whole number"
                                                                       : "a number";
  throw OptionError(fmt::format("{}: {} is not {}", flag, in_quotes(text), wanted));
}

template <class Number, class Target>
void add_number(CLI::App& command, const std::string& flag, Target& target, Number low, Number high,
                const std::string& help) {
  const auto store = [=, &target](FlagValue text) {
    const auto number = parse_number<Number>(flag, text);
    if (!(number >= low && number <= high))
      throw OptionError(fmt::format("{} must be from {} to {}, not {}", flag, low, high, number));
    target = number;
  };
  command.add_option_function<std::string>(flag, store, help)->type_name(std::is_integral_v<Number> ? "N" : "X");
}

/// `choose` gets the value's position in `names`. An empty name is not offered.
inline CLI::Option* add_choice(CLI::App& command, const std::string& flag, std::span<const std::string_view> names,
                               const std::function<void(int64_t)>& choose, const std::string& help) {
  const std::vector<std::string_view> all(names.begin(), names.end());
  std::vector<std::string_view> offered = all;
  std::erase(offered, "");
  const std::string list = fmt::format("one of {}", fmt::join(offered, ", "));
  const auto store = [=](FlagValue text) {
    if (std::ranges::count(offered, text) == 0)
      throw OptionError(fmt::format("{}: {} is not {}", flag, in_quotes(text), list));
    choose(std::ranges::find(all, text) - all.begin());
  };
  return command.add_option_function<std::string>(flag, store, help + "; " + list)->type_name("NAME");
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

inline CLI::Option* add_names(CLI::App& command, const std::string& flag, const StoreTexts& store,
                              const std::string& help) {
  const CLI::callback_t split = [store](const CLI::results_t& texts) {
    std::vector<std::string> names;
    for (FlagValue text : texts) {
      for (const std::string& name : CLI::detail::split(text, ',')) names.push_back(CLI::detail::trim_copy(name));
    }
    store(names);
    return true;
  };
  return command.add_option(flag, split, help)->type_name("A,B")->take_all();
}

inline CLI::Option* add_paths(CLI::App& command, const std::string& flag, const StoreTexts& store,
                              const std::string& help) {
  const CLI::callback_t check = [flag, store](CLI::results_t paths) {
    if (std::ranges::count(paths, "") > 0) throw OptionError(flag + " is empty");
    if (!std::filesystem::exists("-")) std::ranges::replace(paths, std::string("-"), std::string("/dev/stdin"));
    store(paths);
    return true;
  };
  return command.add_option(flag, check, help)->type_name("FILE")->take_all()->expected(1, -1)->allow_extra_args();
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
