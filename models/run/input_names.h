// The names by which a stream on several ranks knows its inputs, from one run to the next.
#pragma once

#include <string>

namespace lacuna::models {

/// A hash of the path, and for a file one of some of its bytes. So a file that takes another's path gets a name of its
/// own. So does a short file that has grown. `rank` tells the ranks' standard inputs apart.
std::string input_name(const std::string& path, int rank = 0);

}  // namespace lacuna::models
