#include "io/checkpoint/user_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "io/checkpoint/model_files.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr std::string_view kOwnFields = "lacuna.";

std::string bytes_tensor(const std::string& vocabulary) { return reserved_tensor_name("user/bytes/" + vocabulary); }
std::string offsets_tensor(const std::string& vocabulary) { return reserved_tensor_name("user/offsets/" + vocabulary); }

}  // namespace

void store_user_data(const UserData& user_data, SafetensorsContents& contents) {
  for (const auto& [key, value] : user_data.metadata) {
    if (key.starts_with(kOwnFields))
      throw Error(fmt::format("the metadata key {} starts with \"{}\", which is reserved", quote(key), kOwnFields));
    contents.metadata[key] = value;
  }
  for (const auto& [name, words] : user_data.vocabularies) {
    std::string bytes;
    std::vector<int64_t> offsets{0};
    for (const std::string& word : words) offsets.push_back(std::ssize(bytes += word));
    contents.tensors[bytes_tensor(name)] = owning_tensor("U8", std::move(bytes));
    contents.tensors[offsets_tensor(name)] = owning_tensor("I64", std::move(offsets));
  }
}

std::map<std::string, int64_t> vocabulary_sizes(const Archive& archive) {
  std::map<std::string, int64_t> sizes;
  const std::string prefix = bytes_tensor("");
  for (const std::string& tensor : archive.tensor_names()) {
    if (!tensor.starts_with(prefix)) continue;
    const std::string name = tensor.substr(prefix.size());
    sizes[name] = static_cast<int64_t>(archive.size_of(offsets_tensor(name)) / sizeof(int64_t)) - 1;
  }
  return sizes;
}

void for_each_word(Archive& archive, const std::string& vocabulary, const std::function<void(std::string_view)>& use) {
  constexpr int64_t kBytesAtOnce = 1 << 18;
  const std::string bytes = bytes_tensor(vocabulary), offsets = offsets_tensor(vocabulary);
  const auto size = static_cast<int64_t>(archive.size_of(bytes));
  const auto check = [&](bool holds) {
    if (!holds) archive.fail(fmt::format("the file is corrupted: vocabulary {} is inconsistent", quote(vocabulary)));
  };
  archive.expect(bytes, {"U8", archive.type_of(bytes).shape});
  archive.expect(offsets, {"I64", archive.type_of(offsets).shape});
  archive.verify(bytes);
  archive.verify(offsets);
  std::string piece;
  int64_t piece_begin = 0, begin = -1;
  archive.for_each<int64_t>(offsets, [&](int64_t end) {
    check(begin < 0 ? end == 0 : end >= begin && end <= size);
    if (end > piece_begin + std::ssize(piece)) {
      piece_begin = begin;
      piece.resize(std::clamp(kBytesAtOnce, end - begin, size - begin));
      archive.read(bytes, std::as_writable_bytes(std::span(piece)), begin);
    }
    if (begin >= 0) use(std::string_view(piece).substr(begin - piece_begin, end - begin));
    begin = end;
  });
  check(begin == size);
}

UserData load_user_data(const std::string& path) {
  const Archive first(path, Archive::Accepts::A_FOREIGN_FILE);
  Archive archive = first.has_field(kTakesDeltasKey) ? Archive(ModelFiles(path).newest()) : first;
  UserData user_data{.metadata = archive.fields()};
  std::erase_if(user_data.metadata, [](const auto& field) { return field.first.starts_with(kOwnFields); });
  for (const auto& [name, size] : vocabulary_sizes(archive)) {
    std::vector<std::string>& words = user_data.vocabularies[name];
    for_each_word(archive, name, [&](std::string_view word) { words.emplace_back(word); });
  }
  return user_data;
}

}  // namespace lacuna::io
