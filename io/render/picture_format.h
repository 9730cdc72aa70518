#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "io/text/text.h"

namespace lacuna::io {

inline constexpr std::string_view kPictureEndings = "the name must end in .svg, .png, .dot or .txt";

/// "svg", "png", "dot" or "txt" from the path's ending; nothing for any other.
inline std::optional<std::string> picture_format(const std::string& path) {
  const std::string ending = std::filesystem::path(path).extension();
  for (const std::string_view known : {".svg", ".png", ".dot", ".txt"}) {
    if (is_one_of(ending, {known})) return std::string(known.substr(1));
  }
  return std::nullopt;
}

}  // namespace lacuna::io
