#include "io/vocabulary.h"

#include <xxhash.h>

namespace lacuna::io {

int32_t Vocabulary::add(std::string_view text) {
  const size_t slot = slot_of(text);
  if (slots_[slot] != kUnseen) return slots_[slot];
  slots_[slot] = size();
  bytes_ += text;
  offsets_.push_back(std::ssize(bytes_));
  if (static_cast<size_t>(size()) > slots_.size() / 2) {
    slots_.assign(2 * slots_.size(), kUnseen);
    for (int32_t number = 0; number < size(); ++number) slots_[slot_of((*this)[number])] = number;
  }
  return size() - 1;
}

size_t Vocabulary::slot_of(std::string_view text) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = XXH3_64bits(text.data(), text.size()) & mask;
  while (slots_[slot] != kUnseen && (*this)[slots_[slot]] != text) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace lacuna::io
