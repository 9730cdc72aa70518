#include "interop/onnx/spellings.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "io/text/cell_values.h"

namespace lacuna::interop {
namespace {

constexpr std::array kDateForms{"%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d",    "%d.%m.%Y",  "%d/%m/%Y", "%m/%d/%Y",
                                "%d-%m-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y"};
constexpr std::array kTimeForms{" %H:%M:%S",        "T%H:%M:%S",       "T%H:%M:%SZ",     " %H:%M:%S+00:00",
                                " %H:%M",           "T%H:%M:%S+00:00", "T%H:%M:%S.000Z", " %H:%M:%S.000",
                                "T%H:%M:%S.000000", " %H:%M:%S.000000"};

/// 03/04/2025 gives 3/4/2025.
std::string without_leading_zeros(std::string date) {
  for (size_t i = 0; i + 1 < date.size(); ++i) {
    if (date[i] == '0' && io::is_digit(date[i + 1]) && (i == 0 || !io::is_digit(date[i - 1]))) date.erase(i, 1);
  }
  return date;
}

void add_dates(std::string_view value, std::vector<std::string>& texts) {
  const io::DateText date(value);
  if (date.form != io::DateText::Form::YEAR_FIRST || !date.day_first) return;
  const std::tm parts = fmt::gmtime(static_cast<std::time_t>(*date.day_first));
  const auto written = [&](const std::string& form) { return fmt::format(fmt::runtime("{:" + form + "}"), parts); };
  for (const std::string form : kDateForms) {
    texts.push_back(written(form));
    texts.push_back(without_leading_zeros(texts.back()));
    if (value.size() > 10) texts.push_back(written(form + kTimeForms[0]));
  }
  for (const char* const form : kTimeForms) texts.push_back(written(std::string(kDateForms[0]) + form));
  for (const char* const form : {"%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ"}) texts.push_back(written(form));
}

/// Some of these may stand for another value, or for none.
std::vector<std::string> candidates_for(std::string_view value, bool is_thorough) {
  const std::string text(value);
  std::vector<std::string> texts{text};
  if (io::is_whole_number(text)) texts.push_back(text + ".0");
  if (!is_thorough) return texts;
  if (io::to_number(text)) {
    const std::string pointed = texts.back();
    for (const char* const zeros : {"0", "00", "00000"}) texts.push_back(pointed + zeros);
  }
  if (text == "1") texts.insert(texts.end(), {"true", "True", "TRUE"});
  if (text == "0") texts.insert(texts.end(), {"false", "False", "FALSE"});
  if (text.size() == 36) {
    std::string& upper = texts.emplace_back(text);
    std::ranges::transform(upper, upper.begin(), [](unsigned char letter) { return std::toupper(letter); });
  }
  add_dates(text, texts);
  for (const std::string space : {" ", "\xC2\xA0"})
    texts.insert(texts.end(), {space + text, text + space, fmt::format("{0}{1}{0}", space, text)});
  return texts;
}

}  // namespace

void for_each_spelling(const io::ColumnFeature& column, const io::Vocabulary& values,
                       const std::function<void(std::string text, int32_t number)>& use) {
  constexpr int32_t kMostSpelledThoroughly = 20'000;
  const auto offer = [&](std::string text) {
    std::forward_list<std::string> spare;
    std::string_view value;
    try {
      value = column.value_in(io::trim(text), column.rules(), spare);
    } catch (const io::UnclearValue&) {
      return;
    }
    // Bytes from a table may end in a space.
    int32_t number = values.find(!column.is_canonical && values.find(text) != io::kUnseen ? text : value);
    if (number == io::kUnseen && !column.is_canonical)
      number = io::first_recipe::find_other_spelling(column, value, false);
    if (number != io::kUnseen && !(value.empty() && (column.holds_ids() || column.is_bag())))
      use(std::move(text), number);
  };
  for (int32_t number = 0; number < values.size(); ++number) {
    for (std::string& text :
         candidates_for(values[number], column.is_canonical && values.size() <= kMostSpelledThoroughly))
      offer(std::move(text));
  }
  for (const std::string_view missing : io::kMissingSpellings) {
    std::string lower(missing);
    std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
    std::ranges::for_each(std::array{std::string(missing), lower}, offer);
  }
  offer("NaT");
  if (!column.is_canonical) std::ranges::for_each(std::array{"true", "True", "TRUE", "false", "False", "FALSE"}, offer);
}

}  // namespace lacuna::interop
