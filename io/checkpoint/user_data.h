// A user's own metadata and vocabularies inside a checkpoint. docs/file-formats.md is the specification.
#pragma once

#include <lacuna/io/checkpoint.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "io/checkpoint/archive.h"

namespace lacuna::io {

/// Throws for a key that is reserved.
void store_user_data(const UserData& user_data, SafetensorsContents& contents);

/// How many words each of the file's vocabularies has.
std::map<std::string, int64_t> vocabulary_sizes(const Archive& archive);
/// Only a few words are in memory at a time.
void for_each_word(Archive& archive, const std::string& vocabulary, const std::function<void(std::string_view)>& use);

}  // namespace lacuna::io
