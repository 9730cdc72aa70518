// Vectors that another program has trained, with the value that each stands for. See docs/file-formats.md.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace lacuna::io {

using UseVector = std::function<void(std::string_view value, std::span<const float> row)>;

/// Reads word2vec text, a .npy file or a safetensors file, which may be given as FILE:TENSOR. Calls `use` with each row
/// in the file's order, so a value may come twice. Every row has `width` finite numbers. Only a few rows are in memory
/// at a time, so a fault further down throws after `use` has had the rows above it.
void read_vectors(const std::string& path, int64_t width, const UseVector& use);

}  // namespace lacuna::io
