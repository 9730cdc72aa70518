// Distinct byte strings, numbered from 0 in the order they were first added.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::io {

/// The number of a value that is not in a vocabulary. As an id, it is padding.
inline constexpr int32_t kUnseen = -1;

/// Holds each text once, in one buffer, at a cost of 16 to 24 bytes beside the text. The caller keeps it below 2^31
/// texts.
class Vocabulary {
 public:
  /// The text's number, old or new.
  int32_t add(std::string_view text);
  /// The text's number, or kUnseen.
  int32_t find(std::string_view text) const { return slots_[slot_of(text)]; }

  int32_t size() const { return static_cast<int32_t>(offsets_.size() - 1); }
  std::string_view operator[](int32_t number) const {
    return std::string_view(bytes_).substr(offsets_[number], offsets_[number + 1] - offsets_[number]);
  }

  /// Text i lies in `bytes()` from `offsets()[i]` to `offsets()[i + 1]`.
  const std::string& bytes() const { return bytes_; }
  const std::vector<int64_t>& offsets() const { return offsets_; }

 private:
  /// The slot that holds the text, or the free one where it belongs.
  size_t slot_of(std::string_view text) const;

  std::string bytes_;
  std::vector<int64_t> offsets_{0};
  /// Open addressing: a power of two in size, and at most half full.
  std::vector<int32_t> slots_{kUnseen, kUnseen};
};

}  // namespace lacuna::io
