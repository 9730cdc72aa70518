// word2vec text: an optional line with the number of rows and their width, then on each line a word and its numbers.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace lacuna::io {

/// Throws unless each row has `width` finite numbers, and there are as many rows as the first line says.
void read_word2vec(const std::string& path, int64_t width,
                   const std::function<void(std::string_view word, std::span<const float> row)>& use);

}  // namespace lacuna::io
