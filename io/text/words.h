// The words of a sentence, in any script.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace lacuna::io {

/// The text's words, with one space between them. They are split by Unicode's rules, and by ICU's dictionaries for
/// scripts that have no spaces. Letter case and compatibility forms are folded, and punctuation is left out.
std::string words_of(std::string_view text);

/// How much a pair of words counts beside a word. Most pairs are rare, and would be learnt by heart.
inline constexpr float kWeightOfWordPair = 0.5;

/// Calls `use` with each word of what `words_of` gave and with each pair of neighbours, and with its weight.
template <class Use>
void for_each_word_and_pair(std::string_view words, const Use& use) {
  for (size_t previous = 0, begin = 0; begin < words.size();) {
    const size_t end = std::min(words.find(' ', begin), words.size());
    use(words.substr(begin, end - begin), 1.0F);
    if (begin > 0) use(words.substr(previous, end - previous), kWeightOfWordPair);
    previous = begin;
    begin = end + 1;
  }
}

}  // namespace lacuna::io
