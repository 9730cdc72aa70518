// A made-up log of a library. Reader r borrows only books of shelf r % kShelves, and book b is on shelf b % kShelves.
#pragma once

#include <random>
#include <string>

#include "tests/io/scratch.h"

namespace lacuna::test {

inline constexpr int kShelves = 4;
inline constexpr int kReaders = 40;
inline constexpr int kBooks = 48;

inline std::string loans(int count, unsigned seed, int books = kBooks) {
  std::mt19937 random(seed);
  std::string text = "day,book,reader\n";
  for (int i = 0; i < count; ++i) {
    const size_t reader = random() % kReaders;
    const size_t book = reader % kShelves + kShelves * (random() % (books / kShelves));
    text += std::to_string(i) + ',' + std::to_string(book) + ",r" + std::to_string(reader) + '\n';
  }
  return text;
}

inline int walk_length(int reader) { return 3 + reader % 4; }

/// Each of the readers [first, end) starts at the book of its own number, and goes on to the next book each day, around
/// a circle of `books`. The latest day comes first in the file.
inline std::string walks(int first, int end, int first_book = 0, int books = kBooks) {
  std::string text = "day,book,reader\n";
  for (int day = 5; day >= 0; --day) {
    for (int reader = first; reader < end; ++reader) {
      if (day >= walk_length(reader)) continue;
      text += std::to_string(day) + ',' + std::to_string(first_book + (reader + day) % books) + ",r" +
              std::to_string(reader) + '\n';
    }
  }
  return text;
}

/// The features of books [first, end): the shelf among some tags, a number of pages, and a title that no other has.
inline std::string book_features(int first, int end) {
  std::string text = "title,book,tags,pages\n";
  for (int book = first; book < end; ++book) {
    text += "Title " + std::to_string(book) + ',' + std::to_string(book) + ",shelf" + std::to_string(book % kShelves) +
            (book % 3 == 0 ? "|worn," : ",") + std::to_string(100 + book % 7) + '\n';
  }
  return text;
}

inline std::string reader_features(int first, int end) {
  std::string text = "reader,club\n";
  for (int reader = first; reader < end; ++reader)
    text += 'r' + std::to_string(reader) + ",club" + std::to_string(reader % kShelves) + '\n';
  return text;
}

}  // namespace lacuna::test
