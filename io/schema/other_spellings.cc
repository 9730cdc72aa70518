#include "io/schema/other_spellings.h"

#include <array>
#include <optional>
#include <string>

#include "io/text/dates.h"

namespace lacuna::io {
namespace {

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

void index_instants(detail::SchemaData& schema) {
  for (ColumnFeature& column : schema.columns) {
    if (column.encoding != Encoding::VOCABULARY || column.reading != Reading::DATE) continue;
    const std::optional<int32_t> companion = schema.companion_of(column.name);
    const DateOrder order = companion ? schema.columns[*companion].date_order() : DateOrder::YEAR_FIRST;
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
    const std::optional<std::string> key = instant_key(text, DateOrder::YEAR_FIRST);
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

}  // namespace lacuna::io
