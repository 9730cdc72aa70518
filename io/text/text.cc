#include "io/text/text.h"

#include <fmt/format.h>
#include <lacuna/io/plain_text.h>

#include <algorithm>

namespace lacuna::io {

std::string quote(std::string_view text) {
  constexpr size_t kShownBytes = 80;
  std::string shown = "\"";
  for (const char letter : text.substr(0, kShownBytes)) {
    // "{." is how a message names an option, and a user's text must not pass for one.
    const bool is_escaped = letter == '\t' || letter == '\n' || (letter == '.' && shown.ends_with('{'));
    shown += is_escaped ? fmt::format("\\x{:02x}", letter) : std::string(1, letter);
  }
  return as_plain_text(shown, TextPlace::MESSAGE) + (text.size() > kShownBytes ? "...\"" : "\"");
}

std::string quote_list(std::span<const std::string> texts) {
  constexpr size_t kShownTexts = 12;
  std::string list;
  for (size_t i = 0; i < std::min(texts.size(), kShownTexts); ++i) {
    if (i > 0) list += ", ";
    list += quote(texts[i]);
  }
  return texts.size() > kShownTexts ? fmt::format("{} and {} more", list, texts.size() - kShownTexts) : list;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string_view trim_ends(std::string_view text) {
  // A file that has ", " between its cells comes here for each.
  if (text.size() > 1 && text[0] == ' ' && static_cast<signed char>(text[1]) > ' ' &&
      static_cast<signed char>(text.back()) > ' ')
    return {text.begin() + 1, text.end()};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\xC2\xA0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  return std::ranges::any_of(words,
                             [&](std::string_view word) { return std::ranges::equal(text, word, {}, lower, lower); });
}

}  // namespace lacuna::io
