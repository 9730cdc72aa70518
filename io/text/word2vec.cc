#include "io/text/word2vec.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/io/plain_text.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "io/text/cell_values.h"

namespace lacuna::io {
namespace {

/// Undoes the percent-encoding of `lacuna export`. A word that it cannot have written stays as it is, such as 100% or
/// caf%C3%A9.
std::string decoded_word(std::string_view word) {
  constexpr std::string_view kDigits = "0123456789ABCDEF", kEscapedSigns = "%=+-@\x7f";
  if (word == "%") return {};
  std::string value;
  bool escapes_non_ascii = false;
  for (size_t i = 0; i < word.size(); ++i) {
    value += word[i];
    if (word[i] != '%') continue;
    if (i + 2 >= word.size() || word.substr(i + 1, 2).find_first_not_of(kDigits) != std::string_view::npos)
      return std::string(word);
    const size_t byte = 16 * kDigits.find(word[i + 1]) + kDigits.find(word[i + 2]);
    value.back() = static_cast<char>(byte);
    if (byte > ' ' && byte < 0x80 && kEscapedSigns.find(value.back()) == std::string_view::npos)
      return std::string(word);
    escapes_non_ascii |= byte >= 0x80;
    i += 2;
  }
  const bool is_foreign = escapes_non_ascii && is_utf8(value) && as_plain_text(value, TextPlace::MESSAGE) == value;
  return is_foreign ? std::string(word) : value;
}

/// A no-break space is part of a word.
void split_at_blanks(std::string_view line, std::vector<std::string_view>& parts) {
  const auto is_blank = [](char letter) { return letter == ' ' || letter == '\t'; };
  parts.clear();
  for (auto end = line.begin(); end != line.end();) {
    const auto begin = std::find_if_not(end, line.end(), is_blank);
    end = std::find_if(begin, line.end(), is_blank);
    if (begin != end) parts.emplace_back(begin, end);
  }
}

}  // namespace

void read_word2vec(const std::string& path, int64_t width,
                   const std::function<void(std::string_view word, std::span<const float> row)>& use) {
  const TextBlock file{path};
  std::optional<uint64_t> promised;
  uint64_t rows = 0;
  std::vector<std::string_view> parts;
  std::vector<float> row;
  for_each_line(path, [&](std::string_view text, int64_t line) {
    split_at_blanks(text, parts);
    if (parts.empty()) return;
    const auto refuse_width = [&](std::string_view has, int64_t own) {
      file.fail(line, fmt::format("{} {}, but the width {} is needed", has, counted(own, "number"), width));
    };
    // With a width of 1, the line "7 2" is a row.
    if (rows == 0 && !promised && parts.size() == 2 && (width > 1 || parts[1] == "1")) {
      const std::optional<int64_t> own = parse<int64_t>(parts[1]);
      promised = own ? parse<uint64_t>(parts[0]) : std::nullopt;
      if (promised && own != width) refuse_width("the file's vectors have", own.value_or(0));
      if (promised) return;
    }
    // Some words of GloVe have spaces.
    const int64_t word_parts = std::ssize(parts) - width;
    if (word_parts < 1 || (word_parts > 1 && to_number(parts[word_parts - 1])))
      refuse_width("the line has a word and", std::ssize(parts) - 1);
    row.clear();
    for (const std::string_view number : std::span(parts).subspan(word_parts)) {
      row.push_back(to_float(to_number(number).value_or(NAN)));
      if (!std::isfinite(row.back()) || number.find(',') != std::string_view::npos)
        file.fail(line, quote(number) + " is not a finite number such as -0.25; a line must be a word and its numbers");
    }
    const std::string_view word(parts[0].begin(), parts[word_parts - 1].end());
    promised ? use(decoded_word(word), row) : use(word, row);
    ++rows;
  });
  if (promised && rows != promised)
    throw Error(fmt::format("{}: the first line says {} vectors, but the file has {}", path, *promised, rows));
  if (!promised && rows == 0) throw Error(path + ": the file is empty");
}

}  // namespace lacuna::io
