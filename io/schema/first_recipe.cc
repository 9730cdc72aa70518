#include "io/schema/first_recipe.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "io/schema/schema.h"

namespace lacuna::io::first_recipe {
namespace {

/// 95.0 and 9.5e+01 give 95, and every missing value gives an empty text.
std::string_view plain_spelling(std::string_view text, std::forward_list<std::string>& spare) {
  if (text.empty() || is_whole_number(text)) return text;
  if (is_missing(text)) return {};
  const size_t mark = text.find_first_of(".,");
  // The digits are cut, and not parsed, because an id may have more of them than a double keeps.
  if (mark != text.npos && is_whole_number(text.substr(0, mark)) && text.find_first_not_of('0', mark + 1) == text.npos)
    return may_group_thousands(text) ? text : text.substr(0, mark);
  const bool has_exponent = text.find("e+") != text.npos || text.find("E+") != text.npos;
  const std::optional<double> number = has_exponent ? to_number(text) : std::nullopt;
  if (!number || *number != std::floor(*number) || std::abs(*number) > 0x1p53) return text;
  return spare.emplace_front(fmt::format("{:.0f}", *number));
}

std::optional<double> to_seconds(std::string_view text, DateOrder order) {
  const DateText date(text);
  if (date.form == DateText::Form::NAMED || date.form == DateText::Form::COMPACT || date.has_short_year ||
      date.is_informal || (date.needs_order() && order == DateOrder::UNKNOWN))
    return std::nullopt;
  return date.seconds(order);
}

/// A key that is the same for all the spellings of an instant: its whole seconds, and the digits of their fraction.
std::optional<std::string> instant_key(std::string_view text, DateOrder order) {
  const std::optional<double> seconds = to_seconds(text, order);
  if (!seconds) return std::nullopt;
  std::string key(reinterpret_cast<const char*>(&*seconds), sizeof *seconds);
  if (const size_t mark = text.find_first_of(".,", text.find(':')); mark != std::string_view::npos) {
    std::string_view digits = text.substr(mark + 1);
    digits = digits.substr(0, digits.find_first_not_of("0123456789"));
    key += digits.substr(0, digits.find_last_not_of('0') + 1);
  }
  return key;
}

template <class Texts>
int32_t find_any(const Vocabulary& values, const Texts& texts) {
  for (const std::string_view text : texts) {
    if (const int32_t number = values.find(text); number != kUnseen) return number;
  }
  return kUnseen;
}

}  // namespace

std::string_view value_in(const ColumnFeature& column, std::string_view text, std::forward_list<std::string>& spare) {
  if ((column.reading != Reading::WHOLE_NUMBER && !column.holds_ids()) || short_count(text)) return text;
  const std::string_view plain = plain_spelling(text, spare);
  return plain.empty() && column.holds_ids() ? text : plain;
}

float amount_in(const ColumnFeature& column, std::string_view text) {
  const std::optional<double> amount = column.holds_dates()        ? to_seconds(text, column.date_order())
                                       : may_group_thousands(text) ? std::nullopt
                                                                   : to_number(text);
  return amount ? to_float(*amount) : std::numeric_limits<float>::quiet_NaN();
}

void index_instants(detail::SchemaData& schema) {
  for (ColumnFeature& column : schema.columns) {
    if (column.is_canonical || column.encoding != Encoding::VOCABULARY || !column.holds_dates()) continue;
    const std::optional<int32_t> companion = schema.companion_of(column.name);
    const DateOrder order = companion ? schema.columns[*companion].date_order() : DateOrder::UNKNOWN;
    column.instants = {};
    for (int32_t number = 0; number < column.values.size(); ++number) {
      const std::optional<std::string> key = instant_key(column.values[number], order);
      if (key && column.instants.keys.add(*key) == std::ssize(column.instants.numbers))
        column.instants.numbers.push_back(number);
    }
  }
}

int32_t find_other_spelling(const ColumnFeature& column, std::string_view text, bool from_table) {
  if (!column.instants.numbers.empty()) {
    const std::optional<std::string> key = instant_key(text, DateOrder::UNKNOWN);
    const int32_t found = key ? column.instants.keys.find(*key) : kUnseen;
    return found == kUnseen ? kUnseen : column.instants.numbers[found];
  }
  if (column.holds_ids() || column.is_ordered() || column.encoding == Encoding::SPARSE) return kUnseen;
  using Spellings = std::array<std::string_view, 3>;
  for (const Spellings& truth : {Spellings{"True", "true", "TRUE"}, Spellings{"False", "false", "FALSE"}}) {
    if (std::ranges::count(truth, text) > 0) return find_any(column.values, truth);
  }
  const std::string_view whole = text.substr(0, text.size() - (text.ends_with(".0") ? 2 : 0));
  if (!from_table || !is_whole_number(whole)) return kUnseen;
  return find_any(column.values, std::array{std::string(whole), std::string(whole) + ".0"});
}

}  // namespace lacuna::io::first_recipe
