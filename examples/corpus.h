// Text as word ids, for the examples that learn from it.
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <clocale>
#include <cstdint>
#include <cwchar>
#include <cwctype>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

struct Corpus {
  /// By id, commonest first. Id 0 stands for all the words that were too rare.
  std::vector<std::string> words{"<rare>"};
  std::vector<int64_t> counts{0};
  std::vector<int64_t> text;
};

/// Sentences such as "the cat eats some rice in the park", in which the words of a kind can stand for one another.
inline std::string generated_text() {
  const std::map<std::string, std::vector<std::string>> kinds{
      {"ANIMAL", {"cat", "dog", "horse", "goat", "fox", "rabbit"}},
      {"PERSON", {"baker", "doctor", "farmer", "pilot", "sailor", "tailor"}},
      {"FOOD", {"bread", "rice", "cheese", "apples", "beans", "corn"}},
      {"VEHICLE", {"car", "bus", "truck", "van", "tram", "tractor"}},
      {"PLACE", {"park", "market", "harbour", "village", "forest", "station"}}};
  constexpr std::array kPatterns{"the ANIMAL eats some FOOD in the PLACE", "a PERSON drives a VEHICLE to the PLACE",
                                 "every PERSON buys fresh FOOD and feeds an old ANIMAL"};
  std::mt19937 random(1);
  std::string text;
  for (int sentence = 0; sentence < 10'000; ++sentence) {
    std::istringstream pattern(kPatterns[random() % kPatterns.size()]);
    for (std::string word; pattern >> word;) text += (kinds.contains(word) ? kinds.at(word)[random() % 6] : word) + ' ';
  }
  return text;
}

/// The runs of letters and digits in UTF-8 text, in lower case.
inline std::vector<std::string> split_words(const std::string& text) {
  std::setlocale(LC_CTYPE, "C.UTF-8");
  std::vector<wchar_t> letters(text.size() + 1);
  if (text.find('\0') != std::string::npos || std::mbstowcs(letters.data(), text.c_str(), letters.size()) > text.size())
    throw std::runtime_error("the text is not UTF-8");
  std::vector<std::string> words(1);
  for (const wchar_t letter : letters) {
    if (std::array<char, MB_LEN_MAX> bytes{}; std::iswalnum(letter) != 0) {
      words.back().append(bytes.data(), std::wctomb(bytes.data(), static_cast<wchar_t>(std::towlower(letter))));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  words.pop_back();
  return words;
}

/// From a file or, if the path is null, from generated text. It keeps the commonest words that occur five times.
inline Corpus read_corpus(const char* path, size_t most_words) {
  std::ostringstream bytes;
  if (path != nullptr && !(bytes << std::ifstream(path).rdbuf()))
    throw std::runtime_error(std::string(path) + ": cannot be read, or is empty");
  const std::vector<std::string> words = split_words(path != nullptr ? bytes.str() : generated_text());

  std::map<std::string, int64_t> counts, ids;
  for (const std::string& word : words) ++counts[word];
  std::vector<std::pair<std::string, int64_t>> ranked(counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, [](const auto& a, const auto& b) { return a.second > b.second; });
  Corpus corpus;
  for (const auto& [word, count] : ranked) {
    if (count < 5 || corpus.words.size() > most_words) break;
    ids[word] = std::ssize(corpus.words);
    corpus.words.push_back(word);
    corpus.counts.push_back(count);
  }
  if (ids.size() < 10) throw std::runtime_error("the text is too short: fewer than ten words occur five times");
  for (const std::string& word : words) corpus.text.push_back(ids[word]);
  return corpus;
}
