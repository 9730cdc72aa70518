#include "io/schema/labels.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <variant>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr int32_t kMostClasses = 4096;
constexpr std::string_view kTwoClasses =
    "a label has two classes, unless you use {.task = Task::MULTICLASS} or {.task = Task::REGRESSION}";

/// -1, 0 or 1, for the usual spellings.
std::optional<double> usual_value(std::string_view text) {
  if (is_one_of(text, {"true", "yes", "t", "y"})) return 1;
  if (is_one_of(text, {"false", "no", "f", "n"})) return 0;
  const std::optional<double> number = to_number(text);
  return number == -1.0 || number == 0.0 || number == 1.0 ? number : std::nullopt;
}

/// Nothing if the two classes' texts do not show it.
std::optional<bool> is_first_positive(std::string_view first, std::string_view second) {
  if (to_number(first) && to_number(second)) return to_number(first) > to_number(second);
  if (!usual_value(first) && !usual_value(second)) return std::nullopt;
  return usual_value(first).value_or(0.5) > usual_value(second).value_or(0.5);
}

std::optional<float> fraction_in(std::string_view text) {
  const float number = to_float(to_number(text).value_or(0));
  return number > 0 && number < 1 ? std::optional(number) : std::nullopt;
}

/// Orders the classes of a multiclass task: numbers by value, and then other texts by their bytes.
using ClassKey = std::variant<double, std::string_view>;

ClassKey key_of(std::string_view text) {
  const std::optional<double> number = to_number(text);
  // A double does not keep the digits of a larger code.
  return number && std::abs(*number) < 0x1p53 ? ClassKey(*number) : ClassKey(text);
}

/// Finds the classes of a multiclass task, whose texts it borrows.
class ClassFinder {
 public:
  explicit ClassFinder(const std::vector<std::string>& classes) : classes_(classes) {
    for (const std::string& text : classes) positions_.emplace(key_of(text), positions_.size());
  }

  /// Another letter case will do, if it fits only one class.
  std::optional<size_t> find(std::string_view text) const {
    if (const auto found = positions_.find(key_of(text)); found != positions_.end()) return found->second;
    const auto is_alike = [&](const std::string& one) { return is_one_of(one, {text}); };
    if (std::ranges::count_if(classes_, is_alike) != 1) return std::nullopt;
    return std::ranges::find_if(classes_, is_alike) - classes_.begin();
  }

 private:
  const std::vector<std::string>& classes_;
  std::map<ClassKey, size_t> positions_;
};

}  // namespace

Classes listed_classes(const std::vector<std::string>& texts, Task task, const std::optional<std::string>& positive) {
  if (texts.size() < 2 || std::ssize(texts) > (task == Task::BINARY ? 2 : kMostClasses))
    throw Error(task == Task::BINARY ? "{.classes} must list 2 classes, unless you use {.task = Task::MULTICLASS}"
                                     : fmt::format("{{.classes}} must list from 2 to {} classes", kMostClasses));
  std::set<ClassKey> keys;
  for (const std::string& text : texts) {
    if (text.empty() || trim(text) != text) throw Error(fmt::format("{{.classes}}: {} is no label", quote(text)));
    if (!keys.insert(key_of(text)).second ||
        (task == Task::BINARY && keys.size() == 2 && is_same_class(text, texts[0])))
      throw Error(fmt::format("{{.classes}} lists {} twice", quote(text)));
  }
  if (task == Task::MULTICLASS) return {.all = texts};
  if (positive && !is_same_class(*positive, texts[0]) && !is_same_class(*positive, texts[1]))
    throw Error(fmt::format("{{.positive}} is {}, which is not among {{.classes}}", quote(*positive)));
  const bool is_first =
      positive ? is_same_class(*positive, texts[0]) : is_first_positive(texts[0], texts[1]).value_or(false);
  return {texts[is_first ? 0 : 1], texts[is_first ? 1 : 0]};
}

bool names_class(std::string_view text, const Classes& classes) {
  if (!classes.all.empty()) return ClassFinder(classes.all).find(text).has_value();
  return is_same_class(text, classes.positive) || is_same_class(text, classes.negative);
}

bool is_same_class(std::string_view a, std::string_view b) {
  for (std::string_view* text : {&a, &b}) text->remove_suffix(text->ends_with('.') ? 1 : 0);
  return is_one_of(a, {b}) || (usual_value(a) && usual_value(a) == usual_value(b)) ||
         (to_number(a) && to_number(a) == to_number(b));
}

void require_label(const Cell& cell) {
  if (cell.text.empty()) cell.fail("is not a label; every row needs one");
}

std::set<std::string> stray_labels(std::span<const std::string_view> labels,
                                   const std::optional<std::string>& positive) {
  std::map<std::string_view, int64_t> counts;
  for (const std::string_view label : labels) ++counts[label];
  if (counts.empty()) return {};
  const auto likeliest = [&](const auto& rank) {
    return std::ranges::max_element(counts, {}, [&](const auto& one) { return std::pair(rank(one.first), one.second); })
        ->first;
  };
  const std::string_view first = likeliest([](std::string_view /*text*/) { return 0; });
  const auto rank_as_second = [&](std::string_view text) {
    if (is_same_class(text, first)) return 0;
    if (positive && is_same_class(text, *positive)) return 3;
    if (usual_value(first) && usual_value(text)) return 2;
    // Beside 0, a 2 may be a class, but a word is none.
    return (!positive && is_missing(text)) || (!positive && to_number(first) && !to_number(text)) ? 0 : 1;
  };
  const std::string_view other = likeliest(rank_as_second), second = rank_as_second(other) > 0 ? other : first;
  std::array<std::set<std::string>, 2> strays;
  std::array<int64_t, 2> rows{};
  for (const auto& [text, count] : counts) {
    const double number = to_number(text).value_or(-1);
    const std::array fits{is_same_class(text, first) || is_same_class(text, second),
                          !positive && number >= 0 && number <= 1};
    for (size_t reading = 0; reading < fits.size(); ++reading) {
      if (fits[reading]) continue;
      strays[reading].emplace(text);
      rows[reading] += count;
    }
  }
  const size_t best = rows[1] < rows[0] ? 1 : 0;
  return rows[best] <= std::max<int64_t>(1, std::ssize(labels) / 10) ? strays[best] : std::set<std::string>();
}

float LabelTexts::add(const Cell& cell) {
  constexpr int32_t kMostSpellings = 64;
  // "none" may well be one of many classes.
  if (may_be_missing_ && (task_ == Task::BINARY ? is_missing(cell.text) : cell.text.empty()))
    return std::numeric_limits<float>::quiet_NaN();
  if (task_ == Task::BINARY && texts_.size() > kMostSpellings) {
    // The sign tells `translate` that this is the label itself.
    if (const std::optional<float> fraction = fraction_in(cell.text)) return -*fraction;
  }
  const int32_t number = texts_.add(cell.text);
  if (number == std::ssize(seen_)) {
    require_label(cell);
    if (number == kMostClasses)
      cell.fail(fmt::format("is past the limit of {} classes; for an amount, use {{.task = Task::REGRESSION}}",
                            kMostClasses));
    seen_.push_back({{.path = cell.block.path, .is_table = cell.block.is_table}, cell.line});
    // It names the first text that is one too many.
    if (task_ == Task::BINARY && number >= kMostSpellings) find_classes({});
  }
  ++seen_[number].count;
  return static_cast<float>(number);
}

std::vector<int32_t> LabelTexts::merge(const detail::Ranks& ranks) {
  LabelTexts all({.name = name_, .task = task_, .may_be_missing = may_be_missing_});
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
  Cell{seen_[text].file, seen_[text].line, name_, texts_[text]}.fail(problem);
}

/// Two numbers are two classes, whatever their values.
bool LabelTexts::are_fractions() const {
  std::set<double> numbers;
  std::optional<int32_t> stray;
  for (int32_t i = 0; i < texts_.size(); ++i) {
    if (const double number = to_number(texts_[i]).value_or(-1); number >= 0 && number <= 1) {
      numbers.insert(number);
    } else if (!stray) {
      stray = i;
    }
  }
  if (stray && numbers.size() > 2 && numbers.size() + 2 >= seen_.size())
    fail(*stray, "is no probability, as the other labels are; if they are amounts, use {.task = Task::REGRESSION}");
  return !stray && numbers.size() > 2;
}

Classes LabelTexts::find_many_classes() const {
  std::map<ClassKey, std::string_view> first_spellings;
  for (int32_t i = 0; i < texts_.size(); ++i) first_spellings.emplace(key_of(texts_[i]), texts_[i]);
  if (first_spellings.size() < 2)
    fail(0, "is the class of every row; at least two classes must occur, or be listed in {.classes}");
  Classes classes;
  for (const auto& [key, text] : first_spellings) classes.all.emplace_back(text);
  return classes;
}

Classes LabelTexts::find_classes(const std::optional<std::string>& positive) const {
  if (size() == 0) throw Error(fmt::format("column {} has no label in any row", quote(name_)));
  if (task_ == Task::MULTICLASS) return find_many_classes();
  if (!positive && are_fractions()) return {};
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
  if (!second) fail(0, "is the class of every row; both classes must occur, or be listed in {.classes}");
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
  const bool is_rarer = counts[0] != counts[1] ? counts[0] < counts[1] : both[0] > both[1];
  return with_positive(is_first_positive(both[0], both[1]).value_or(is_rarer));
}

void LabelTexts::add_new_classes(Classes& classes) const {
  for (int32_t i = 0; i < texts_.size();) {
    const ClassFinder known(classes.all);
    while (i < texts_.size() && known.find(texts_[i])) ++i;
    if (i == texts_.size()) return;
    if (is_missing(texts_[i])) fail(i, "looks like a missing label, and training had no such class");
    if (std::ssize(classes.all) == kMostClasses) fail(i, fmt::format("is past the limit of {} classes", kMostClasses));
    classes.all.emplace_back(texts_[i++]);
  }
}

std::vector<float> LabelTexts::values(const Classes& classes) const {
  std::vector<float> values(texts_.size());
  if (task_ == Task::MULTICLASS) {
    const ClassFinder known(classes.all);
    for (int32_t i = 0; i < texts_.size(); ++i) {
      const std::optional<size_t> position = known.find(texts_[i]);
      if (!position) fail(i, "is a label that training has not seen; it had " + quote_list(classes.all));
      values[i] = static_cast<float>(*position);
    }
    return values;
  }
  const auto is_usual_negative = [](std::string_view text) { return usual_value(text).value_or(1) <= 0; };
  const bool are_usual = usual_value(classes.positive) == 1.0 && is_usual_negative(classes.negative);
  for (int32_t i = 0; i < texts_.size(); ++i) {
    values[i] = is_same_class(texts_[i], classes.positive) ? 1 : 0;
    if (values[i] == 1 || is_same_class(texts_[i], classes.negative) || (are_usual && is_usual_negative(texts_[i])))
      continue;
    if (const std::optional<float> fraction = fraction_in(texts_[i]); fraction && are_usual) {
      values[i] = *fraction;
      continue;
    }
    fail(i, fmt::format("is a label that training has not seen; it had {} and {}", quote(classes.positive),
                        quote(classes.negative)));
  }
  return values;
}

void LabelTexts::translate(std::span<float> labels, std::span<const float> values) {
  for (float& label : labels) label = label >= 0 ? values[static_cast<size_t>(label)] : std::abs(label);
}

void LabelTexts::note(const std::string& name, std::vector<std::string>& notes) const {
  if (task_ == Task::BINARY && are_fractions())
    notes.push_back(name +
                    ": the labels are taken as probabilities; if they are amounts, use {.task = Task::REGRESSION}");
  for (int32_t i = 0; task_ == Task::MULTICLASS && i < texts_.size(); ++i) {
    if (is_missing(texts_[i]))
      notes.push_back(fmt::format("{}: {} is taken as a class, and not as a missing label", name, quote(texts_[i])));
    for (int32_t earlier = 0; earlier < i; ++earlier) {
      if (!is_one_of(texts_[i], {texts_[earlier]})) continue;
      notes.push_back(
          fmt::format("{}: {} and {} are taken as two classes", name, quote(texts_[earlier]), quote(texts_[i])));
      return;
    }
  }
}

}  // namespace lacuna::io
