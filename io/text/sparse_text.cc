#include "io/text/sparse_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "io/text/cell_values.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

/// Empty at the end of the line, or at a comment.
std::string_view take_token(std::string_view& line) {
  const auto is_space = [](char letter) { return letter == ' ' || letter == '\t'; };
  const auto* const begin = std::ranges::find_if_not(line, is_space);
  const auto* const end =
      std::find_if(begin, line.end(), [&](char letter) { return is_space(letter) || letter == '#'; });
  line = {end, line.end()};
  return {begin, end};
}

bool is_index(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char letter) { return letter >= '0' && letter <= '9'; });
}

}  // namespace

Format guess_format(const TextBlock& top) {
  constexpr int kMostLines = 100;
  std::string_view rest = top.text;
  for (int lines = 0; lines < kMostLines && !rest.empty(); ++lines) {
    std::string_view line = take_line(rest);
    const std::string_view label = take_token(line);
    std::string_view token = take_token(line);
    if (token.starts_with("qid:")) token = take_token(line);
    if (!label.empty() && !to_number(label)) break;
    if (token.empty()) continue;
    const int64_t colons = std::ranges::count(token, ':');
    if (colons == 0 || colons > 2 || !is_index(token.substr(0, token.find(':')))) break;
    return colons == 1 ? Format::LIBSVM : Format::LIBFFM;
  }
  return Format::CSV;
}

bool SparseRows::next() {
  while (!rest_.empty()) {
    ++line_;
    std::string_view line = take_line(rest_);
    std::string_view token = take_token(line);
    if (token.empty()) continue;
    label_ = token.find(':') == std::string_view::npos ? std::exchange(token, take_token(line)) : "";
    features_.clear();
    for (; !token.empty(); token = take_token(line)) {
      if (!token.starts_with("qid:")) add_feature(token);
    }
    return true;
  }
  return false;
}

void SparseRows::add_feature(std::string_view token) {
  std::string_view rest = token;
  const auto take_part = [&] {
    const size_t colon = rest.find(':');
    const std::string_view part = colon == std::string_view::npos ? "" : rest.substr(0, colon);
    rest.remove_prefix(colon + 1);
    return part;
  };
  const bool has_field = format_ == Format::LIBSVM || is_index(take_part());
  std::string_view index = take_part();
  const float value = to_float(to_number(rest).value_or(std::numeric_limits<double>::infinity()));
  if (!has_field || !is_index(index) || !std::isfinite(value) || rest.find(',') != std::string_view::npos) {
    block_.fail(line_, fmt::format("{} is not {}index:value, with a whole index and a finite value", quote(token),
                                   format_ == Format::LIBFFM ? "field:" : ""));
  }
  while (index.size() > 1 && index.front() == '0') index.remove_prefix(1);
  if (value != 0) features_.push_back({index, value});
}

}  // namespace lacuna::io
