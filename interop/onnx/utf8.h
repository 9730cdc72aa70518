// Every string in an ONNX file must be UTF-8, and the texts in a user's data need not be.
#pragma once

#include <string>
#include <string_view>

namespace lacuna::interop {

/// Returns a UTF-8 text as it is. In any other text, each byte that is not ASCII is written as in a URL: "caf%E9".
std::string as_utf8(std::string_view text);

}  // namespace lacuna::interop
