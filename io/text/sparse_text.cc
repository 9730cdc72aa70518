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

std::optional<std::string_view> sparse_index(std::string_view text) {
  if (!is_index(text)) return std::nullopt;
  return text.substr(std::min(text.find_first_not_of('0'), text.size() - 1));
}

Format guess_format(const TextBlock& top) {
  constexpr int kMostLines = 100;
  std::string_view rest = top.text;
  for (int lines = 0; lines < kMostLines && !rest.empty(); ++lines) {
    std::string_view line = take_line(rest);
    const std::string_view label = take_token(line);
    std::string_view token = take_token(line);
    if (token.starts_with("qid:")) token = take_token(line);
    if (!label.empty() && !to_number(label.substr(0, label.find(',')))) break;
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
    if (token.empty()) {
      const EmptyLines empty(rest_, "\t");
      line_ += empty.count;
      rest_.remove_prefix(empty.bytes);
      continue;
    }
    label_ = token.find(':') == std::string_view::npos ? std::exchange(token, take_token(line)) : "";
    if (label_.find(',') != std::string_view::npos && !token.empty())
      block_.fail(line_, quote(label_) + " is a list of labels, and multi-label data cannot be learnt from");
    features_.clear();
    query_ = {};
    for (constexpr std::string_view kQuery = "qid:"; !token.empty(); token = take_token(line)) {
      if (token.starts_with(kQuery)) {
        query_ = token.substr(kQuery.size());
      } else {
        add_feature(token);
      }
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
  const std::optional<std::string_view> field = format_ == Format::LIBSVM ? "" : sparse_index(take_part());
  const std::optional<std::string_view> index = sparse_index(take_part());
  const std::optional<double> number = to_number(rest);
  // A missing value adds nothing, as a zero does.
  const float value = number && !std::isnan(*number)      ? to_float(*number)
                      : !rest.empty() && is_missing(rest) ? 0
                                                          : std::numeric_limits<float>::infinity();
  if (!field || !index || !std::isfinite(value) || rest.find(',') != std::string_view::npos) {
    block_.fail(line_, fmt::format("{} is not {}index:value, with a whole index and a finite value", quote(token),
                                   format_ == Format::LIBFFM ? "field:" : ""));
  }
  if (value != 0) features_.push_back({*field, *index, value});
}

}  // namespace lacuna::io
