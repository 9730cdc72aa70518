// The items of a cell that holds a list, such as Comedy|Drama or ['red', 'blue'].
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "io/text/text.h"

namespace lacuna::io {

/// The text without its first and last letters, if those are one of the pairs.
inline std::string_view inside(std::string_view text, std::initializer_list<std::string_view> pairs) {
  const auto encloses = [&](std::string_view pair) {
    return text.size() > 1 && text.front() == pair[0] && text.back() == pair[1];
  };
  return std::ranges::any_of(pairs, encloses) ? text.substr(1, text.size() - 2) : text;
}

/// Calls `use` with each item, empty ones included. A space as the separator stands for any run of spaces.
template <class Use>
void for_each_item(std::string_view list, char separator, bool may_be_enclosed, const Use& use) {
  if (may_be_enclosed) list = trim(inside(list, {"[]", "{}"}));
  for (size_t begin = 0, end = 0; !list.empty() && begin <= list.size(); begin = end + 1) {
    end = std::min(list.size(), list.find(separator, begin));
    const std::string_view item = trim(list.substr(begin, end - begin));
    if (!item.empty() || separator != ' ') use(may_be_enclosed ? inside(item, {"''", "\"\""}) : item);
  }
}

}  // namespace lacuna::io
