#include "io/features/labels.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr std::string_view kTwoClasses = "a label has two classes, unless you use {.task = Task::REGRESSION}";

/// -1, 0 or 1, for the usual spellings.
std::optional<double> usual_value(std::string_view text) {
  if (is_one_of(text, {"true", "yes", "t", "y"})) return 1;
  if (is_one_of(text, {"false", "no", "f", "n"})) return 0;
  const std::optional<double> number = to_number(text);
  return number == -1.0 || number == 0.0 || number == 1.0 ? number : std::nullopt;
}

}  // namespace

bool is_same_class(std::string_view a, std::string_view b) {
  for (std::string_view* text : {&a, &b}) text->remove_suffix(text->ends_with('.') ? 1 : 0);
  return is_one_of(a, {b}) || (usual_value(a) && usual_value(a) == usual_value(b)) ||
         (to_number(a) && to_number(a) == to_number(b));
}

int32_t LabelTexts::add(const Cell& cell) {
  constexpr int32_t kMostSpellings = 64;
  const int32_t number = texts_.add(cell.text);
  if (number == std::ssize(seen_)) {
    if (cell.text.empty()) cell.fail("is not a label; every row needs one");
    seen_.push_back({{cell.block.path}, cell.line, cell.column});
    // It names the first text that is one too many.
    if (number == kMostSpellings) find_classes({});
  }
  ++seen_[number].count;
  return number;
}

std::vector<int32_t> LabelTexts::merge(const detail::Ranks& ranks) {
  LabelTexts all;
  std::vector<int32_t> numbers;
  const auto write = [&](detail::Message& message) {
    message.put(std::ssize(seen_));
    for (int32_t i = 0; i < texts_.size(); ++i) {
      message.put_text(texts_[i]);
      message.put(seen_[i].count);
    }
  };
  ranks.all_gather("merge labels", write, [&](int from, detail::Reader& message) {
    for (auto left = message.get<int64_t>(); left > 0; --left) {
      const int32_t number = all.texts_.add(message.take_text());
      all.seen_.resize(all.texts_.size());
      all.seen_[number].count += message.get<int64_t>();
      if (from == ranks.rank()) numbers.push_back(number);
    }
  });
  *this = std::move(all);
  return numbers;
}

void LabelTexts::fail(int32_t text, std::string_view problem) const {
  Cell{seen_[text].file, seen_[text].line, seen_[text].column, texts_[text]}.fail(problem);
}

Classes LabelTexts::find_classes(const std::optional<std::string>& positive) const {
  std::optional<int32_t> second;
  std::array<int64_t, 2> counts{};
  for (int32_t i = 0; i < texts_.size(); ++i) {
    const bool is_first = is_same_class(texts_[i], texts_[0]);
    if (!is_first && !second) second = i;
    if (!is_first && !is_same_class(texts_[i], texts_[*second]))
      fail(i, fmt::format("is a third label, beside {} and {}; {}", quote(texts_[0]), quote(texts_[*second]),
                          kTwoClasses));
    counts[is_first ? 0 : 1] += seen_[i].count;
  }
  if (!second) fail(0, "is the class of every row; both classes must occur");
  const std::array<std::string, 2> both{std::string(texts_[0]), std::string(texts_[*second])};
  const auto with_positive = [&](bool is_first) { return Classes{both[is_first ? 0 : 1], both[is_first ? 1 : 0]}; };
  if (positive) {
    if (is_same_class(*positive, both[0]) || is_same_class(*positive, both[1]))
      return with_positive(is_same_class(*positive, both[0]));
    fail(0, fmt::format("and {} are the labels, so {} cannot be the positive one", quote(both[1]), quote(*positive)));
  }
  for (const int32_t i : {0, *second}) {
    if (is_missing(texts_[i]))
      fail(i, "looks like a missing label; if it is a class, name the positive one with {.positive}");
  }
  if (const auto first = to_number(both[0]), other = to_number(both[1]); first && other)
    return with_positive(*first > *other);
  if (usual_value(both[0]) || usual_value(both[1]))
    return with_positive(usual_value(both[0]).value_or(0.5) > usual_value(both[1]).value_or(0.5));
  return with_positive(counts[0] != counts[1] ? counts[0] < counts[1] : both[0] > both[1]);
}

std::vector<float> LabelTexts::values(const Classes& classes) const {
  const auto is_usual_negative = [](std::string_view text) { return usual_value(text).value_or(1) <= 0; };
  const bool are_usual = usual_value(classes.positive) == 1.0 && is_usual_negative(classes.negative);
  std::vector<float> values(texts_.size());
  for (int32_t i = 0; i < texts_.size(); ++i) {
    values[i] = is_same_class(texts_[i], classes.positive) ? 1 : 0;
    if (values[i] == 1 || is_same_class(texts_[i], classes.negative) || (are_usual && is_usual_negative(texts_[i])))
      continue;
    fail(i, fmt::format("is a label that training has not seen; it had {} and {}", quote(classes.positive),
                        quote(classes.negative)));
  }
  return values;
}

}  // namespace lacuna::io
