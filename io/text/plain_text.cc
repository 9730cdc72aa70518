#include <fmt/format.h>
#include <lacuna/io/plain_text.h>

#include <algorithm>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

/// The bytes of the UTF-8 character that `text` starts with, or 0 if it starts with none.
size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0; };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  // These bounds leave out overlong forms, surrogates and what lies past U+10FFFF.
  const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (lead < 0xC2 || lead > 0xF4 || byte(1) < least || byte(1) > most) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  return length;
}

/// `character` is one of UTF-8, or a byte that is part of none.
bool is_control_character(std::string_view character) {
  const auto code = static_cast<unsigned char>(character.back());
  if (character.size() > 1 && character.front() != '\xC2') return false;
  return (code < ' ' && code != '\t' && code != '\n') || (code >= 0x7F && code < 0xA0);
}

/// A program that splits cells at another delimiter than ours may start one after these.
bool may_end_cell(char letter) { return letter == ';' || letter == '\t' || letter == '\n'; }

bool starts_like_formula(char letter) { return letter == '=' || letter == '+' || letter == '-' || letter == '@'; }

/// A number, or a cell's address such as `B12` or `$B$12`.
bool is_spreadsheet_operand(std::string_view text) {
  const auto skip = [&](size_t most, const auto& is_skipped) {
    size_t count = 0;
    while (count < std::min(most, text.size()) && is_skipped(text[count])) ++count;
    text.remove_prefix(count);
    return count > 0;
  };
  const auto is_dollar = [](char letter) { return letter == '$'; };
  const auto is_letter = [](char letter) { return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'; };
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  if (text.find_first_not_of("0123456789.,%eE") == kNotFound && text.find_first_of("0123456789") != kNotFound)
    return true;
  skip(1, is_dollar);
  if (!skip(3, is_letter)) return false;
  skip(1, is_dollar);
  return skip(7, is_digit) && text.empty();
}

/// Whether a spreadsheet would compute a cell that starts with `=`, `+`, `-` or `@`.
bool is_formula(std::string_view cell) {
  if (cell.front() == '=') return true;
  const std::string_view rest = trim(cell.substr(1));
  if (!rest.starts_with('-') && parse<double>(rest)) return false;
  // Operators, calls, and references to other sheets and programs.
  if (rest.find_first_of("=+*^&<>(|![{\"") != kNotFound) return true;
  // Ids often have the signs below. With a word among their operands, there is nothing to compute.
  constexpr std::string_view kCommonSigns = "-/:";
  if (cell.front() == '@' || rest.find_first_not_of("0123456789.,%") == kNotFound) return false;
  bool has_operand = false;
  for (size_t begin = 0, end = 0; begin < rest.size(); begin = end + 1) {
    end = std::min(rest.find_first_of(kCommonSigns, begin), rest.size());
    const std::string_view operand = trim(rest.substr(begin, end - begin));
    if (!operand.empty() && !is_spreadsheet_operand(operand)) return false;
    has_operand = has_operand || !operand.empty();
  }
  return has_operand;
}

/// Where the sign of a formula is, if `text` starts with one, and otherwise `kNotFound`. `is_whole` says that `text` is
/// a whole cell, and not what follows another delimiter in one.
size_t sign_of_formula(std::string_view text, bool is_whole) {
  const std::string_view piece = trim(text.substr(0, std::ranges::find_if(text, may_end_cell) - text.begin()));
  std::string_view whole = is_whole ? trim(text) : piece;
  while (whole.starts_with('\n')) whole = trim(whole.substr(1));
  for (const std::string_view cell : {piece, whole}) {
    if (!cell.empty() && starts_like_formula(cell.front()) && is_formula(cell)) return cell.data() - text.data();
  }
  return kNotFound;
}

}  // namespace

std::string as_plain_text(std::string_view text, TextPlace place) {
  const auto is_ordinary = [](char letter) { return letter >= ' ' && letter < '\x7f' && letter != ';'; };
  if (text.empty() ||
      (text.front() != ' ' && !starts_like_formula(text.front()) && std::ranges::all_of(text, is_ordinary)))
    return std::string(text);

  std::string plain;
  plain.reserve(text.size());
  size_t sign = kNotFound;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    if (place != TextPlace::MESSAGE && (at == 0 || may_end_cell(text[at - 1]))) {
      const size_t found = sign_of_formula(rest, at == 0);
      if (found != kNotFound && place == TextPlace::CELL) plain += '\'';
      if (found != kNotFound && place == TextPlace::WORD) sign = at + found;
    }
    const std::string_view character = rest.substr(0, std::max<size_t>(1, character_length(rest)));
    if (at == sign || is_control_character(character)) {
      for (const unsigned char byte : character)
        plain += place == TextPlace::WORD ? fmt::format("%{:02X}", byte) : fmt::format("\\x{:02x}", byte);
    } else {
      plain += character;
    }
    at += character.size();
  }
  return plain;
}

bool is_utf8(std::string_view text) {
  while (!text.empty() && character_length(text) > 0) text.remove_prefix(character_length(text));
  return text.empty();
}

}  // namespace lacuna::io
